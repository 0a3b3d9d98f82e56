"""What both solvers share: a feasible start, the tolerance, and what the last iterate says."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit, jit_allocating
from widemargin.solvers.dual.problem import DualProblems, Iterate, Variables
from widemargin.solvers.result import STATUSES, Certificate

DUST = 1e-14  # what rounding leaves of a sum, which must not pass for a free variable


@dataclass(frozen=True, eq=False)
class DualSolution:
    beta: Floats
    outputs: Floats  # Kc, for each row
    rho: Floats  # the gradient of each group's free variables: minus an intercept
    square: float  # cᵀKc, which is ‖w‖²
    error: float  # about the most that the output of a free variable is off by
    certificate: Certificate
    iterations: int
    w: Floats | None = None  # from the linear solver, whose ρ is in the data's own units


class DualSolutions(NamedTuple):
    """Those of `DualProblems`. Each array but the first has a leading axis over the values of C."""

    n_solved: Indices  # for each problem, at how many values of C
    beta: Floats
    outputs: Floats
    rho: Floats
    squares: Floats
    errors: Floats
    dual_objectives: Floats
    gaps: Floats
    violations: Floats
    iterations: Indices
    statuses: Indices  # places in `STATUSES`

    @classmethod
    def blank(cls, problems: DualProblems, n_steps: int) -> "DualSolutions":
        shape = n_steps, len(problems.sums)
        sizes = len(problems.variables.linear), len(problems.parts.rows)
        arrays: list[Any] = [np.zeros((n_steps, size)) for size in sizes]
        arrays += [np.zeros((n_steps, *problems.sums.shape)), *np.zeros((5, *shape))]
        return cls._make([np.zeros(shape[1], np.intp), *arrays, *np.zeros((2, *shape), np.intp)])

    def certificate(self, count: int) -> Certificate:
        """The joint one of so many of the first problems, at the first C."""
        dual, gap = (float(x[0, :count].sum()) for x in (self.dual_objectives, self.gaps))
        status = STATUSES[self.statuses[0, :count].max()]
        return Certificate(status, dual + gap, dual, float(self.violations[0, :count].max()))

    def add(self, place: int, variables: Indices, found: DualSolution) -> None:
        """A problem's solution at its next value of C."""
        step, certificate = self.n_solved[place], found.certificate
        at, self.n_solved[place] = (step, place), step + 1
        self.beta[step, variables] = found.beta
        self.outputs[step, variables[: len(found.outputs)]] = found.outputs
        self.rho[at], self.squares[at], self.errors[at] = found.rho, found.square, found.error
        self.dual_objectives[at], self.gaps[at] = certificate.dual_objective, certificate.gap
        self.violations[at], self.iterations[at] = certificate.violation, found.iterations
        self.statuses[at] = STATUSES.index(certificate.status)


@jit
def fill_in_order(variables: Variables, sums: Floats, order: Indices, beta: Floats) -> None:
    """Give each group's sum to its first variables."""
    for group in range(len(sums)):
        left, dust = abs(sums[group]), DUST * abs(sums[group])
        for k in order:
            if variables.groups[k] == group:
                room = variables.upper[k] - variables.lower[k]
                share = 0.0 if left <= dust else room if left >= room - dust else left
                beta[k], left = math.copysign(share, sums[group]), left - share


@jit
def make_feasible(variables: Variables, sums: Floats, beta: Floats) -> None:
    """Move a guess into its bounds and to its sums, giving few zeros a value.

    The free variables take what a sum lacks, then those at a bound, and only then the zeros.
    """
    _, lower, upper, groups = variables
    for k in range(len(beta)):
        beta[k] = min(max(beta[k], lower[k]), upper[k])
    for turn in range(3 * len(sums)):
        group, stage = divmod(turn, 3)
        missing, size = sums[group], 0.0
        for k in range(len(beta)):
            missing, size = missing - beta[k] * (groups[k] == group), size + abs(beta[k])
        if abs(missing) <= 2.0**-52 * size:
            continue
        share = 0.0  # of its room, that each takes. The first pass only adds the room up
        for _ in range(2):
            total = 0.0
            for k in range(len(beta)):
                may_move = lower[k] < beta[k] < upper[k] or stage > (beta[k] == 0)
                if may_move and groups[k] == group:
                    room = min(max(missing, lower[k] - beta[k]), upper[k] - beta[k])
                    beta[k] = min(max(beta[k] + share * room, lower[k]), upper[k])
                    total += room
            share = min(1.0, missing / total) if total else 0.0
    drop_dust(variables, beta)


@jit
def drop_dust(variables: Variables, beta: Floats) -> bool:
    """Put at its bound each variable that only rounding keeps from it. Return whether any was.

    One that passed for free would move ρ from the middle of its range to an end.
    """
    dust, is_changed = 0.0, False
    for value in beta:
        dust = max(dust, 32 * DUST * abs(value))
    for k in range(len(beta)):
        lower, upper = variables.lower[k], variables.upper[k]
        if 0 < min(beta[k] - lower, upper - beta[k]) <= min(dust, (upper - lower) * 1e-6):
            beta[k], is_changed = lower if beta[k] - lower < upper - beta[k] else upper, True
    return is_changed


@jit
def raise_cost(variables: Variables, ratio: float, beta: Floats) -> float:
    """Start from the solution for bounds that were smaller by this ratio. Return β's factor.

    Variables at a bound stay there. If none is at one, C did not bind, and the solution stands.
    """
    binds = False
    for k in range(len(beta)):
        binds |= 0 < variables.upper[k] - variables.lower[k] <= abs(beta[k]) * ratio * (1 + DUST)
    for k in range(len(beta) if binds else 0):
        bound = variables.lower[k] + variables.upper[k]
        beta[k] = bound if abs(bound) <= abs(beta[k]) * ratio * (1 + DUST) else beta[k] * ratio
    return ratio if binds else 1.0


@jit
def tolerance_at(tol: float, unit: float, is_rescaled: bool, extremes: Floats) -> float:
    """On the KKT violation. See `DualProblem`."""
    if not is_rescaled:
        return tol * unit
    gap = 0.0
    for group in range(2):
        low, high = extremes[group, 0], extremes[group, 1]
        middle = low if math.isinf(high) else high if math.isinf(low) else (low + high) / 2
        gap = middle - gap
    return tol * min(1.0, max(gap / 2, unit))


@jit_allocating
def summarise(
    variables: Variables, iterate: Iterate, extremes: Floats
) -> tuple[Floats, float, float, float]:
    """The groups' ρ, cᵀKc, the dual objective and the duality gap."""
    linear, lower, upper, groups = variables
    beta, outputs = iterate
    rho, counts = np.zeros(len(extremes)), np.zeros(len(extremes))
    for k in range(len(beta)):
        if min(beta[k] - lower[k], upper[k] - beta[k]) > 0:
            rho[groups[k]] += outputs[k if k < len(outputs) else k - len(outputs)] + linear[k]
            counts[groups[k]] += 1
    for group in range(len(extremes)):
        rising, falling = extremes[group, 0], extremes[group, 1]
        if counts[group]:
            rho[group] /= counts[group]
        elif math.isfinite(rising - falling):  # any ρ between the two is optimal
            rho[group] = (rising + falling) / 2
        else:
            rho[group] = rising if math.isfinite(rising) else falling
    square = objective = gap = 0.0
    for k in range(len(beta)):
        output = outputs[k if k < len(outputs) else k - len(outputs)]
        square += beta[k] * output
        objective -= beta[k] * (output / 2 + linear[k])
        slope = output + linear[k] - rho[groups[k]]
        room = beta[k] - (upper[k], lower[k])[int(slope > 0)]
        gap += slope * room if math.isfinite(room) else abs(slope * beta[k])
    return rho, square, objective, gap
