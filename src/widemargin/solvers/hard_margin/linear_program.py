"""The widest margin for the 1-norm or the max-norm of w, as linear programs on a growing pool.

    minimise ‖w‖ subject to yᵢ(w·xᵢ + b) ≥ 1

Separability does not depend on the norm, so the Euclidean solve gives the verdict and a start.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import optimize, sparse

from widemargin.data.moments import column_moments
from widemargin.data.scan import score_floors
from widemargin.geometry.hyperplane import length
from widemargin.runtime.arrays import Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.threads import interruptibly
from widemargin.solvers.hard_margin.problem import Candidate, Problem, measure, normalised
from widemargin.solvers.hard_margin.solve import Solution
from widemargin.solvers.result import Status

MIN_NEW_ROWS = 200
TOLERANCE = 1e-9  # on a score, for HiGHS and for adding a row
TIGHT = 1e-6


def change_norm(problem: Problem, euclidean: Solution, norm: float, deadline: Deadline) -> Solution:
    """From the Euclidean solution of a separable problem to the solution for another norm."""
    candidate, pool = euclidean.candidate, np.empty(0, np.intp)
    is_start, best = True, None
    while candidate.w is not None:
        floors = score_floors(problem.rows, problem.signs, candidate.w, candidate.b)
        found = Solution(
            candidate, *measure(problem, candidate, floors.min(), norm), Status.OPTIMAL
        )
        if _tightness(found) > 1 - TOLERANCE:
            return found
        best = found if best is None or _tightness(found) >= _tightness(best) else best
        floors[pool] = np.inf
        if deadline.passed or not (is_start or floors.min() < 1 - TOLERANCE):
            break
        nearest = np.argsort(floors)[: max(MIN_NEW_ROWS, 2 * len(candidate.support))]
        pool, is_start = np.union1d(np.union1d(pool, nearest), candidate.support), False
        candidate = _solve_pool(problem, pool, candidate, norm, deadline)
    assert best is not None
    if _tightness(best) > 1 - TIGHT:
        return best
    return replace(best, status=Status.TIME_LIMIT if deadline.passed else Status.STALLED)


def _tightness(solution: Solution) -> float:
    return solution.bounds.lower / solution.bounds.upper


def _solve_pool(
    problem: Problem, pool: Indices, guide: Candidate, norm: float, deadline: Deadline
) -> Candidate:
    """HiGHS's tolerances are absolute, so the unknown is u = w/‖guide‖, on centred rows."""
    assert guide.w is not None
    rows, columns = problem.rows.take(pool).compact()
    centre = rows.shiftable(column_moments(rows)[0]) * problem.fit_intercept
    size, signs, width = length(guide.w, norm), problem.signs[pool], len(columns)
    Z = sparse.diags_array(signs * size) @ sparse.csr_array(rows.shifted(centre).matrix)
    intercept = sparse.csr_array(signs[:, None] * float(problem.fit_intercept))
    ranges: list[tuple[int | None, int | None]]
    if norm == 1:  # u = u₊ - u₋; minimise their sum
        A, limits = sparse.hstack([-Z, Z, -intercept]), -np.ones(len(pool))
        cost, ranges = np.append(np.ones(2 * width), 0), [*[(0, None)] * (2 * width), (None, None)]
    else:  # |u| ≤ 1; maximise the least score
        A, limits = sparse.hstack([-Z, np.ones((len(pool), 1)), -intercept]), np.zeros(len(pool))
        cost = np.append(np.zeros(width), [-1, 0])
        ranges = [*[(-1, 1)] * width, (None, None), (None, None)]
    options = {
        "primal_feasibility_tolerance": TOLERANCE,
        "dual_feasibility_tolerance": TOLERANCE,
        "time_limit": deadline.seconds_left,
    }
    answer = interruptibly(
        partial(optimize.linprog, cost, A, limits, bounds=ranges, options=options)
    )
    if not answer.success or answer.fun == 0:
        return replace(guide, w=None)
    x, level = answer.x, 1.0 if norm == 1 else answer.x[-2]
    w = np.zeros(problem.rows.n_columns)
    w[columns] = (x[:width] - x[width:-1] if norm == 1 else x[:width]) * (size / level)
    b = x[-1] / level * problem.fit_intercept - w[columns] @ centre
    is_support = answer.ineqlin.marginals < 0
    weights = normalised(-answer.ineqlin.marginals[is_support], problem.groups(pool[is_support]))
    return Candidate(pool[is_support], weights, w, float(b))
