"""The hard margin in a kernel's space.

A pivoted Cholesky factor of a pool's kernel matrix gives its rows coordinates, in which the linear
solver applies as it is. The bounds come from the kernel itself, over all the rows.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.data.rows import Rows
from widemargin.kernels.matrix import KernelMatrix
from widemargin.runtime.arrays import EPSILON, Floats, Indices, Signs
from widemargin.solvers.active_set import in_own_span
from widemargin.solvers.dual.problem import nearest_points
from widemargin.solvers.dual.solve import solve_dual
from widemargin.solvers.hard_margin.problem import Bounds, Problem, groups_of, normalised
from widemargin.solvers.hard_margin.search import search
from widemargin.solvers.result import Status
from widemargin.solvers.settings import Settings

TIGHT = 1e-6
FIRST_POOL, MAX_POOL = 300, 3000  # the largest pool's matrices take about 200 MB
MAX_ROUNDS = 60  # only rounding could call for so many
SMO_ITERATIONS_EACH = 100  # for each row, before a slow SMO gives way to factoring


@dataclass(frozen=True)
class KernelMargin:
    """Points of the two hulls, and the plane Σ coefficientᵢ·K(supportᵢ, x) + b between them."""

    support: Indices  # places among the problem's rows
    weights: Floats
    coefficients: Floats
    b: float
    bounds: Bounds
    status: Status
    scores: Floats  # y times the plane's value, for each row


@dataclass(frozen=True)
class KernelProblem:
    matrix: KernelMatrix
    index: Indices
    signs: Signs
    fit_intercept: bool

    def groups(self, places: Indices) -> Indices:
        return groups_of(self.signs[places], self.fit_intercept)


def solve_in_kernel_space(problem: KernelProblem, settings: Settings) -> KernelMargin:
    """The best found. If its lower bound is 0, its weights are a guess at a witness."""
    count, best = len(problem.index), None
    if count > MAX_POOL and problem.fit_intercept:
        best = _by_smo(problem, settings)
        if best.status == Status.OPTIMAL or (best.bounds.lower and len(best.support) > MAX_POOL):
            return best
    each_class = [problem.signs.argmin(), problem.signs.argmax()]
    pool = np.union1d(np.arange(0, count, 1 + count // FIRST_POOL), each_class)
    for _ in range(MAX_ROUNDS):
        found = _by_factoring(problem, pool, settings)
        if best is None or found.bounds.lower >= best.bounds.lower:
            best = found
        room = min(max(FIRST_POOL, len(found.support)), MAX_POOL - len(found.support))
        worst = np.argsort(found.scores, kind="stable")[: max(0, room)]
        is_new = (found.scores[worst] < min(1, found.scores[found.support].min())) & ~np.isin(
            worst, pool
        )
        if found.status == Status.OPTIMAL or not is_new.any():
            break
        if settings.deadline.passed:
            return replace(best, status=Status.TIME_LIMIT)
        pool = np.union1d(found.support, worst)
    assert best is not None
    return best


def _by_smo(problem: KernelProblem, settings: Settings) -> KernelMargin:
    limit = SMO_ITERATIONS_EACH * len(problem.index)
    dual = nearest_points(problem.index, problem.signs.astype(np.float64))
    beta = solve_dual(dual, problem.matrix, replace(settings, tol=TIGHT / 4, max_iter=limit)).beta
    return _measure(problem, beta.nonzero()[0], np.abs(beta[beta != 0]), settings)


def _by_factoring(problem: KernelProblem, pool: Indices, settings: Settings) -> KernelMargin:
    rows = problem.matrix.row_block(problem.index[pool], np.float64)
    K = rows.block(rows, settings.workers)
    if not np.isfinite(K).all():
        raise ValueError("Kernel values overflow. Standardise X, or lower gamma or the degree.")
    floor = 4 * EPSILON * math.sqrt(len(pool)) * K.diagonal().max()
    coordinates, _ = in_own_span(K, floor)
    linear = Problem(Rows(coordinates), problem.signs[pool], problem.fit_intercept)
    candidate, _ = search(linear, settings.deadline)
    return _measure(problem, pool[candidate.support], candidate.weights, settings)


def _measure(
    problem: KernelProblem, support: Indices, weights: Floats, settings: Settings
) -> KernelMargin:
    matrix, index, signs = problem.matrix, problem.index, problem.signs
    weights, n_groups = normalised(weights, problem.groups(support)), 1 + problem.fit_intercept
    signed = weights * signs[support]
    outputs = matrix.product(index[support], signed, index, np.float64, settings)
    error = 4 * EPSILON * float(matrix.error_bounds(index[support]).max())
    square = float(signed @ outputs[support])  # ‖v‖²
    upper = math.sqrt(max(square, 0) + error) / n_groups
    if square <= error:
        return KernelMargin(
            support, weights, signed, 0.0, Bounds(0.0, upper), Status.STALLED, np.ones(len(index))
        )
    level = square / n_groups
    b = -float(weights @ outputs[support]) / 2 / level if problem.fit_intercept else 0.0
    scores = signs * (outputs / level + b)
    lower = max(0.0, float(scores.min()) * level - error) / math.sqrt(square + error)
    status = Status.OPTIMAL if lower > (1 - TIGHT) * upper else Status.STALLED
    return KernelMargin(support, weights, signed / level, b, Bounds(lower, upper), status, scores)
