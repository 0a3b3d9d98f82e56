"""A family of binary problems: the pairs of classes, under several weightings and values of C.

A fit is the family with one weighting and one C. Its calibration adds a weighting for each fold, in
which the held-out rows have weight 0. A search has only those, and a rising sequence of C.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.dual.problem import (
    DualProblem,
    DualProblems,
    Iterate,
    Subproblems,
    c_classification,
    coefficients_of,
    epsilon_regression,
    nu_classification,
    nu_regression,
    one_class,
)
from widemargin.solvers.dual.solution import DualSolution, DualSolutions, raise_cost, summarise
from widemargin.solvers.dual.solve import solve_dual
from widemargin.solvers.dual.stored import StoredMatrix, solve_stored
from widemargin.solvers.dual.working_set import kkt_violation
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import Start
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Method, Settings
from widemargin.training.kernel_data import KernelData
from widemargin.training.method import PRIMAL_METHODS, can_store, choose_method
from widemargin.training.one_vs_one import THREADED_FROM, ClassPairs, StoredKernel
from widemargin.training.spec import ModelSpec

Result = TypeVar("Result")

BATCH_ROWS = 16_000  # in a batch of pairs whose kernel is not stored
CACHE_SHARES = 4  # with many pairs each has this fraction of the cache, whatever the threads
SINGLE_SHARE = 1 / 8  # of a search's tolerance, that float32 may round off one coefficient's term
MAX_NEWTON_STEPS = 1000


class PairBatch(NamedTuple):
    places: Indices  # of its pairs
    method: Method
    n_weightings: int


class SolvedBatch(NamedTuple):
    batch: PairBatch
    parts: Subproblems
    solutions: DualSolutions
    planes: dict[int, Floats]  # w, for each subproblem that the linear solver took


class Family:
    def __init__(
        self,
        data: KernelData,
        pairs: ClassPairs,
        weightings: Floats,
        settings: Settings,
        *,
        Cs: Floats | None = None,
        takes_folds: Array | None = None,
        warm_start: Any = None,
    ) -> None:
        """Given `Cs`, it is a search. A pair that `takes_folds` has more than the first weighting.

        `warm_start` is a CSR matrix of coefficients, with a row for each pair.
        """
        self.data, self.pairs, self.weightings, self._warm_start = (
            data,
            pairs,
            weightings,
            warm_start,
        )
        self.is_search, self._Cs = Cs is not None, np.ones(1) if Cs is None else Cs
        facts = {"is_warm": warm_start is not None, "is_search": self.is_search}
        choose = functools.cache(partial(choose_method, data.dataset, data.spec, settings, **facts))
        methods = list(map(choose, pairs.sizes.tolist()))
        is_stored = np.array([method is Method.STORED_SMO for method in methods])
        takes_folds = np.full(len(pairs), self.is_search) if takes_folds is None else takes_folds
        kinds = 2 * np.array(list(map(list(Method).index, methods))) + takes_folds
        self.batches = [
            PairBatch(own, methods[own[0]], len(weightings) if takes_folds[own[0]] else 1)
            for own in pairs.batches(
                is_stored, kinds, 0 if data.spec.is_hard_margin else BATCH_ROWS
            )
        ]
        if is_stored.any():
            allowed = self.allowed_error(settings, self._Cs[-1] * weightings.max()) * self.is_search
            self._stored = StoredKernel(data.matrix, pairs, allowed, settings.cache_bytes)

    def allowed_error(self, settings: Settings, largest_coefficient: float) -> float:
        """In a search's kernel values. The tolerance shrinks with a target's span below 1."""
        dataset = self.data.dataset
        span = 1.0 if dataset.classes is not None else min(1.0, np.ptp(dataset.targets) or 1.0)
        return SINGLE_SHARE * settings.tol * span / max(largest_coefficient, 1e-300)

    def schedule(self, settings: Settings) -> tuple[list[int], Settings, int]:
        """The batches' sizes, their settings and how many may run at once, for `solve_each`."""
        sizes = [self.pairs.sizes[b.places].sum() * b.n_weightings for b in self.batches]
        at_once = len(sizes) if sum(sizes) > THREADED_FROM * len(sizes) else 1
        if len(sizes) > 1 and any(batch.method == Method.SMO for batch in self.batches):
            at_once = at_once if self.data.matrix.is_cheap else min(at_once, CACHE_SHARES)
            settings = replace(settings, cache_size=settings.cache_size / CACHE_SHARES)
        return sizes, settings, at_once

    def subproblems(self, batch: PairBatch) -> Subproblems:
        by_class = batch.method == Method.STORED_SMO or len(batch.places) > 1
        return self.pairs.subproblems(
            batch.places, self.weightings[: batch.n_weightings], by_class=by_class
        )

    def solve(
        self, read: Callable[[SolvedBatch], Result], place: int, settings: Settings
    ) -> Result:
        """Solve a batch. The general solver takes whatever the batch's own method leaves."""
        batch, Cs, matrix = self.batches[place], self._Cs, None
        problems = _state(self.data.spec, parts := self.subproblems(batch))
        solved = SolvedBatch(batch, parts, solutions := DualSolutions.blank(problems, len(Cs)), {})
        if batch.method == Method.STORED_SMO:
            matrix = self._stored_matrix(batch, parts.rows, settings)
        while True:
            if matrix:
                solve_stored(matrix, problems, Cs, settings, solutions)
            if not len(unsolved := (solutions.n_solved < len(Cs)).nonzero()[0]):
                return read(solved)
            for k in unsolved.tolist():
                problem, variables = problems.one(k, Cs[solutions.n_solved[k]])
                start, found = self._start(solved, k, problem, variables), None
                if not len(variables):  # a fold that holds out both classes whole
                    solutions.n_solved[k] += 1
                    continue
                if batch.method in PRIMAL_METHODS:
                    targets = parts.targets[variables[: len(problem.rows)]]
                    own = replace(settings, method=batch.method)
                    found = _solve_primal(self.data, problem, targets, own, start)
                    start = found.beta
                if found is None or found.certificate.status == Status.STALLED:
                    found = solve_dual(problem, self.data.matrix, settings, start)
                solutions.add(k, variables, found)
                self._complete(solved, k, problem, found, settings)

    def _stored_matrix(
        self, batch: PairBatch, rows: Indices, settings: Settings
    ) -> StoredMatrix | None:
        size = self.pairs.sizes[batch.places].max()
        is_double = self.is_search and self._stored.precision is np.float64
        if is_double and not can_store(2**0.5 * size, settings):
            return None
        (K, own), places = (
            self._stored.of(batch.places, settings),
            np.empty(len(self.data.dataset), np.intp),
        )
        places[own], roundoff = (
            np.arange(len(own)),
            2.0**-53 * self.data.matrix.error_bounds(own).mean(),
        )
        return StoredMatrix(K, places[rows], float(roundoff), len(batch.places))

    def _start(
        self, solved: SolvedBatch, k: int, problem: DualProblem, variables: Indices
    ) -> Floats | None:
        """Where SMO stopped; or the solution at the last C, first weighting or last fit."""
        step, betas, starts = (
            solved.solutions.n_solved[k],
            solved.solutions.beta,
            solved.parts.starts,
        )
        first, beta = k % len(solved.batch.places), betas[step, variables]
        if step and not beta.any():
            beta = betas[step - 1, variables]
            raise_cost(problem.variables, self._Cs[step] / self._Cs[step - 1], beta)
        elif k != first and not beta.any():
            beta = betas[0, variables - (starts[k] - starts[first])]
        elif self._warm_start is not None and not beta.any():
            coefficients = self._warm_start[[solved.batch.places[k]]].toarray()[0, problem.rows]
            beta = np.resize(coefficients, len(variables))
        return beta if beta.any() else None

    def _complete(
        self,
        solved: SolvedBatch,
        k: int,
        problem: DualProblem,
        found: DualSolution,
        settings: Settings,
    ) -> None:
        """Keep the plane, and for a calibration the outputs of the held-out rows."""
        rows, _, weights, starts = solved.parts
        if found.w is not None:
            solved.planes[k] = found.w
        if k >= len(solved.batch.places) and not self.is_search:
            held_out = starts[k] + (weights[starts[k] : starts[k + 1]] == 0).nonzero()[0]
            support = found.beta.nonzero()[0]
            solved.solutions.outputs[0, held_out] = self.data.outputs(
                problem.rows[support], found.beta[support], found.w, rows[held_out], settings
            )


def _state(spec: ModelSpec, parts: Subproblems) -> DualProblems:
    match spec.kind:
        case "nu_svc":
            return nu_classification(parts, spec.nu)
        case "epsilon_svr":
            return epsilon_regression(parts, spec.C, spec.epsilon)
        case "nu_svr":
            return nu_regression(parts, spec.C, spec.nu)
        case "one_class":
            return one_class(parts, spec.nu)
    return c_classification(parts, spec.C)


def _solve_primal(
    data: KernelData,
    problem: DualProblem,
    targets: Floats,
    settings: Settings,
    start: Floats | None,
) -> DualSolution:
    """The linear kernel by the linear solver, whose multipliers are judged as SMO's would be."""
    data.moments  # noqa: B018  (for its checks)
    rows, variables, extremes = data.rows, problem.variables, np.empty((1, 2))
    design = Design.of(rows if len(targets) == len(rows) else rows.take(problem.rows), True, None)
    costs = (variables.upper - variables.lower)[: len(targets)]
    epsilon = data.spec.epsilon if data.dataset.classes is None else None
    loss = Loss.of(targets, costs, is_squared=False, epsilon=epsilon)

    def assess(multipliers: Floats) -> tuple[Iterate, float, Floats]:
        beta = np.resize(multipliers * costs, len(variables.linear)).clip(*variables[1:3])
        theta = design.weighted_sum(multipliers * costs, settings.workers) * design.penalties
        iterate = Iterate(beta, design.times(theta, settings.workers))
        return iterate, kkt_violation(variables, iterate, np.arange(len(targets)), extremes), theta

    warm_start, tolerance = None, settings.tol * problem.unit
    if start is not None:
        multipliers = loss.feasible(
            coefficients_of(start.clip(*variables[1:3]), len(costs)) / costs
        )
        theta = assess(multipliers)[2]
        theta[-1] = -np.mean(extremes[np.isfinite(extremes)])
        warm_start = Start(theta, multipliers)
    limited = replace(settings, max_iter=MAX_NEWTON_STEPS) if settings.max_iter < 0 else settings
    found = solve_linear(design, loss, limited, warm_start, lambda a: assess(a)[1] <= tolerance)
    iterate, violation, theta = assess(found.multipliers)
    rho, _, objective, gap = summarise(variables, iterate, extremes)
    status = Status.OPTIMAL if violation <= tolerance else found.certificate.status
    theta[-1] = -rho[0]
    certificate, (w, b) = (
        Certificate(status, objective + gap, objective, violation),
        design.plane(theta),
    )
    return DualSolution(
        iterate.beta,
        iterate.outputs,
        np.array([-b]),
        float(w @ w),
        0.0,
        certificate,
        found.iterations,
        w,
    )
