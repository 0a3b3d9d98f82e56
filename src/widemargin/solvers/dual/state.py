"""A solve in progress: the iterate, how far it is from optimal, and whether to stop."""

import math

import numpy as np

from widemargin.kernels.gram import Gram, Precision
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.selection import Iterate, find_slacks, survey
from widemargin.solvers.result import Status
from widemargin.solvers.settings import Settings

# With no limit given, a solve still ends: after this many iterations, or this many for each
# variable if that is more.
ITERATIONS, ITERATIONS_EACH = 20_000_000, 1000


OVERFLOW = (
    "The dual coefficients or intercepts are not finite, because the kernel overflows or "
    "underflows. Standardise X, or lower gamma or the degree."
)


class State:
    def __init__(self, problem: DualProblem, gram: Gram, settings: Settings, beta: Floats) -> None:
        self.problem, self.gram, self.settings = problem, gram, settings
        self.all_rows = np.arange(len(problem.rows))
        self.iterate = Iterate(beta, np.zeros(len(problem.rows)))
        self.ends = np.empty((len(problem.sums), 2))
        self.sensitivities = gram.sensitivities(problem.rows)
        self._typical_sensitivity = float(self.sensitivities.sum()) / len(problem.rows)
        self.violation, self.tolerance = math.inf, 0.0
        self.rounds, self.iterations, self.max_iterations = 0, 0, settings.max_iterations
        if self.max_iterations < 0:
            self.max_iterations = max(ITERATIONS, ITERATIONS_EACH * len(beta))

    @property
    def coefficients(self) -> Floats:
        return self.problem.coefficients(self.iterate.beta)

    def survey(self, rows: Indices) -> None:
        """Measure the violation among these rows."""
        self.violation = survey(self.problem.variables, self.iterate, rows, self.ends)
        if math.isnan(self.violation) or not math.isfinite(self._typical_sensitivity):
            raise ValueError(OVERFLOW)
        unit = self.problem.unit
        if self.problem.is_rescaled:
            middles = np.where(np.isfinite(self.ends), self.ends, self.ends[:, ::-1]).mean(axis=1)
            unit = min(1.0, max(float(middles[1] - middles[0]) / 2, unit))
        self.tolerance = self.settings.tol * unit

    def slacks(self, rows: Indices) -> Floats:
        slacks = np.full(len(rows), np.inf)
        find_slacks(self.problem.variables, self.iterate, rows, self.ends, slacks)
        return slacks

    def status(self, precision: Precision) -> Status | None:
        """Why to stop after the last survey, if there is a reason."""
        if self.violation <= self.tolerance:
            return Status.OPTIMAL
        if self.violation <= self.noise(precision):
            return Status.STALLED
        if self.iterations >= self.max_iterations:
            return Status.ITERATION_LIMIT
        return Status.TIME_LIMIT if self.settings.deadline.passed else None

    def noise(self, precision: Precision) -> float:
        """About the least violation that outputs in this precision can show."""
        beta, roundoff = self.iterate.beta, 2.0**-24 if precision is np.float32 else 2.0**-53
        return roundoff * self._typical_sensitivity * math.sqrt(beta @ beta)

    def catch_up(self, rows: Indices, then: Floats | float, precision: Precision) -> None:
        """Update outputs that were right when the coefficients were `then`."""
        changes, index = self.coefficients - then, self.problem.rows
        if len(moved := (changes != 0).nonzero()[0]) and len(rows):
            self.iterate.outputs[rows] += self.gram.product(
                index[moved], changes[moved], index[rows], precision, self.settings
            )
