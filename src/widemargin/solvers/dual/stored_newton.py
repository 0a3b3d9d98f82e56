"""Newton's method on stored rows, for many small linear problems in one compiled call.

With the linear kernel, the primal of a dual problem has w and an intercept for each group:

    minimise ½‖w‖² + b·sums + Σₖ max over βₖ of -βₖ(xₖ·w + b + pₖ).

The method is that of `linear/newton`, whose Python loop takes far longer than such a problem does.
A problem starts from the scores of the first on the same rows, and updates the last one's Hessian
by the rows that differ. One that is out of the ordinary is left for the general solver.
"""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices, add_multiple, copy, dot
from widemargin.runtime.jit import jit_allocating, jit_part, jit_vectorised
from widemargin.solvers.dual.problem import DualProblems
from widemargin.solvers.linear.newton import ROUNDING, SOLVED, exact_length
from widemargin.solvers.settings import Settings

MAX_STEPS = 200
# A step costs so little here that more smoothing, and more rounds, take fewer steps in all.
WARM_SMOOTHING, SHARPENING = 0.4, 1.8
CALL_WORK = 1 << 30  # multiplications, after which a call returns to let Ctrl-C in


class StoredRows(NamedTuple):
    X: Floats  # one or more versions of all the rows
    versions: Indices  # for each weighting, the one that it reads
    places: Indices  # in X, of the problems' rows
    period: int  # problems that lie so far apart have the same rows, under the next weighting


class PrimalForm(NamedTuple):
    """Where a linear estimator's problem departs from that of the linear kernel."""

    ridge: float = 0.0  # as in `Loss`. If it is not 0, β is bounded only in sign
    intercept_scaling: float = 1.0
    is_free: bool = True  # if not, the intercept is penalised and the sum of β is not fixed


class PrimalSolutions(NamedTuple):
    beta: Floats
    scores: Floats  # x·w + b, for each variable
    iterations: Indices  # for each problem; 0 until it is solved

    @classmethod
    def blank(cls, problems: DualProblems) -> "PrimalSolutions":
        beta, scores = np.zeros((2, len(problems.variables.linear)))
        return cls(beta, scores, np.zeros(len(problems.sums), np.intp))


class _Problem(NamedTuple):
    """Each array but `sums` has an entry for each variable."""

    design: Floats  # its row, and a column for each group's intercept
    linear: Floats
    lower: Floats
    upper: Floats
    costs: Floats
    sums: Floats
    unit: float


def solve_stored_rows(
    rows: StoredRows,
    problems: DualProblems,
    form: PrimalForm,
    settings: Settings,
    found: PrimalSolutions,
) -> None:
    """A problem that `found` has already solved, on other columns, starts from there."""
    done, tol, is_warm = 0, float(settings.tol), found.iterations > 0
    found.iterations[:] = 0
    with suppress(np.linalg.LinAlgError):  # rounding has outweighed the penalty
        while done < len(problems.sums):
            settings.deadline.raise_if_abandoned()
            done = _solve_some(rows, problems, form, tol, found, is_warm, done)


@jit_allocating
def _solve_some(
    rows: StoredRows,
    problems: DualProblems,
    form: PrimalForm,
    tol: float,
    found: PrimalSolutions,
    is_warm: Array,
    first: int,
) -> int:
    """Take the problems in turn, those on the same rows together. Return the next turn."""
    stated, starts, n_rows = problems.variables, problems.parts.starts, len(rows.places)
    n_columns, n_groups, work = rows.X.shape[2], problems.sums.shape[1], 0
    design = hessian = np.empty((0, 0))
    curvatures = np.empty(0)  # those that `hessian` was summed with
    for turn in range(first, len(problems.sums)):
        if work > CALL_WORK:
            return turn
        leader, weighting = divmod(turn, len(rows.versions))
        place, version = weighting * rows.period + leader, rows.versions[weighting]
        start, count = starts[place], starts[place + 1] - starts[place]
        size, width = count * len(stated.linear) // n_rows, n_columns + n_groups
        if turn == first or not weighting or version != rows.versions[weighting - 1]:
            design, hessian = np.zeros((size, width)), np.zeros((width, width))
            curvatures = np.zeros(size)
            for k in range(size):
                own, row = start + k + k // count * (n_rows - count), rows.places[start + k % count]
                copy(design[k, :n_columns], rows.X[version, row])
                design[k, n_columns + stated.groups[own]] = form.intercept_scaling

        follows = not is_warm[place] and found.iterations[leader] > 0
        shift, has_start = (start - starts[leader]) * follows, follows or is_warm[place]
        table = np.empty((6, size))
        linear, lower, upper, costs = table[0], table[1], table[2], table[3]
        beta, scores = table[4], table[5]
        for k in range(size):
            own = start + k + (k >= count) * (n_rows - count)
            linear[k], lower[k], upper[k] = stated.linear[own], stated.lower[own], stated.upper[own]
            costs[k] = upper[k] - lower[k]
            if form.ridge and costs[k]:
                lower[k], upper[k] = (0.0, np.inf) if upper[k] else (-np.inf, 0.0)
            beta[k] = min(max(found.beta[own - shift] * has_start, lower[k]), upper[k])
            scores[k] = found.scores[own - shift] if has_start else 0.0

        sums, unit = problems.sums[place], problems.units[place]
        problem = _Problem(design, linear, lower, upper, costs, sums, unit)
        steps = _newton(problem, form, tol, beta, scores, hessian, curvatures, has_start)
        found.iterations[place] = steps * (steps < MAX_STEPS)
        work += steps * width**2 * (width + size // 8)
        for k in range(size):
            own = start + k + (k >= count) * (n_rows - count)
            found.beta[own], found.scores[own] = beta[k] * (steps < MAX_STEPS), scores[k]
    return len(problems.sums)


@jit_part
def _newton(
    problem: _Problem,
    form: PrimalForm,
    tol: float,
    beta: Floats,
    scores: Floats,
    hessian: Floats,
    curvatures: Floats,
    has_start: bool,
) -> int:
    """Improve β and the scores in place. Return the number of steps, or `MAX_STEPS` on failure.

    A start's scores need not be those of any plane, so the first step goes to the minimum of the
    quadratic model around them. That lets it come from other columns, or from another scaling.
    """
    design, _, _, _, costs, sums, unit = problem
    size, width = design.shape
    n_penalised, n_columns = width - len(sums) * form.is_free, width - len(sums)
    vectors, table = np.zeros((3, width)), np.empty((3, size))
    theta, gradient, step = vectors[0], vectors[1], vectors[2]
    centres, moves, wanted_curvatures = table[0], table[1], table[2]
    copy(centres, beta)
    smoothing = 0.0 if form.ridge else _score_scale(problem) * (WARM_SMOOTHING if has_start else 1)
    promised, typical_cost = np.inf, np.sqrt(dot(costs, costs) / size)

    for n_steps in range(1, MAX_STEPS):
        kappa, is_detached = 1 / (smoothing + form.ridge), has_start and n_steps == 1
        loss, shortfall, violation = _respond(
            problem, scores, centres, smoothing, form.ridge, beta, wanted_curvatures
        )
        for k in range(size if is_detached else 0):
            beta[k], scores[k] = beta[k] + kappa * wanted_curvatures[k] * scores[k], 0.0
        np.dot(beta, design, gradient)
        objective, gap = loss + dot(theta[:n_penalised], theta) / 2, 0.0
        for j in range(width):
            total = sums[j - n_columns] if j >= n_penalised else 0.0
            gradient[j] = (theta[j] if j < n_penalised else total) - gradient[j]
            objective += total * theta[j]
            gap += gradient[j] ** 2 / (2 if j < n_penalised else 2 * typical_cost)

        is_stuck = promised <= ROUNDING * objective
        is_exact = not is_detached and gap <= tol * (1.0 if is_stuck else tol / 100) * objective
        is_sharp = shortfall <= tol * objective and violation <= tol * unit / 4
        if is_exact and is_sharp:
            return n_steps
        if not is_sharp and (is_exact or is_stuck or promised <= SOLVED * shortfall):
            copy(centres, beta)
            smoothing, promised = smoothing / SHARPENING, np.inf
            continue

        _update_hessian(design, wanted_curvatures, hessian, curvatures)
        _newton_step(hessian, kappa, n_penalised, typical_cost, gradient, step)
        np.dot(design, step, moves)
        length, first_slope = 1.0, dot(gradient, step)
        if not is_detached:
            slope = dot(theta[:n_penalised], step) + dot(step[n_penalised:], sums)
            penalty = slope, dot(step[:n_penalised], step)
            line = problem, scores, moves, centres, smoothing, kappa, penalty
            length = _exact_length(_derivatives, line, first_slope)
            promised = -first_slope * max(length, 1) / 2 * (length > 0)
        add_multiple(theta, length, step)
        add_multiple(scores, length, moves)
    return MAX_STEPS


_exact_length = jit_part(exact_length)


@jit_part
def _score_scale(problem: _Problem) -> float:
    """The size of the scores that matter: the targets' standard deviation."""
    total = mean = square = 0.0
    for k in range(len(problem.costs)):
        offset = problem.linear[k] - problem.linear[0]
        total, mean = total + problem.costs[k], mean + problem.costs[k] * offset
        square += problem.costs[k] * offset**2
    return math.sqrt(max(square / total - (mean / total) ** 2, 0.0)) or 1.0


@jit_vectorised
def _respond(
    problem: _Problem,
    scores: Floats,
    centres: Floats,
    smoothing: float,
    ridge: float,
    beta: Floats,
    curvatures: Floats,
) -> tuple[float, float, float]:
    """Set the best β. Return the loss, by how much β falls short of it, and the KKT violation."""
    _, linear, lower, upper, costs, _, _ = problem
    kappa, attained, shortfall, violation = 1 / (smoothing + ridge), 0.0, 0.0, 0.0
    for k in range(len(scores)):
        slope = scores[k] + linear[k]
        wanted = kappa * (smoothing * centres[k] - costs[k] * slope)
        beta[k] = min(max(wanted, lower[k]), upper[k])
        curvatures[k] = costs[k] * ((lower[k] < wanted) & (wanted < upper[k]))
        attained -= beta[k] * slope
    for k in range(0 if ridge else len(scores)):
        slope = scores[k] + linear[k]
        room = beta[k] - (lower[k] if slope > 0 else upper[k])
        shortfall, violation = shortfall + slope * room, max(violation, abs(slope) * (room != 0))
    return attained / 2 if ridge else attained + shortfall, shortfall, violation


@jit_vectorised
def _derivatives(line: Any, length: float) -> tuple[float, float]:
    """The smoothed objective's first and second, this far along a step."""
    (_, linear, lower, upper, costs, _, _), scores, moves, centres, smoothing, kappa, penalty = line
    slope = curvature = 0.0
    for k in range(len(scores)):
        gradient = scores[k] + length * moves[k] + linear[k]
        wanted = kappa * (smoothing * centres[k] - costs[k] * gradient)
        slope -= min(max(wanted, lower[k]), upper[k]) * moves[k]
        curvature += costs[k] * ((lower[k] < wanted) & (wanted < upper[k])) * moves[k] ** 2
    return slope + penalty[0] + length * penalty[1], kappa * curvature + penalty[1]


@jit_part
def _update_hessian(design: Floats, wanted: Floats, hessian: Floats, curvatures: Floats) -> None:
    changed, n_changed = np.empty(len(wanted), np.intp), 0
    for k in range(len(wanted)):
        changed[n_changed] = k
        n_changed += wanted[k] != curvatures[k]
    if n_changed:
        shape = n_changed, len(hessian)
        rows, multiples = np.empty(shape), np.zeros(shape)
        for i in range(n_changed):
            k = changed[i]
            copy(rows[i], design[k])
            add_multiple(multiples[i], wanted[k] - curvatures[k], design[k])
            curvatures[k] = wanted[k]
        add_multiple(hessian.reshape(-1), 1.0, np.dot(rows.T, multiples).reshape(-1))


@jit_part
def _newton_step(
    hessian: Floats, kappa: float, n_penalised: int, cost: float, gradient: Floats, step: Floats
) -> None:
    matrix = np.zeros(hessian.shape)
    add_multiple(matrix.reshape(-1), kappa, hessian.reshape(-1))
    for j in range(len(step)):
        # With no free row an intercept has no curvature, and the line search sizes its step.
        floor = kappa * cost * (hessian[j, j] < 1e-9 * cost)
        matrix[j, j] = matrix[j, j] * (1 + 1e-13) + (1.0 if j < n_penalised else floor)
    factor = np.linalg.cholesky(matrix)
    for j in range(len(step)):
        step[j] = (-gradient[j] - dot(step[:j], factor[j])) / factor[j, j]
    for j in range(len(step) - 1, -1, -1):
        step[j] /= factor[j, j]
        add_multiple(step[:j], -step[j], factor[j])
