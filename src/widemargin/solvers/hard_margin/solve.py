"""The verdict: floating point first, checked against the data, then exact arithmetic if need be."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from widemargin.data.duplicates import first_copies
from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.data.scan import accurate_scores, score_floors
from widemargin.runtime.arrays import EPSILON, Floats
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.hard_margin.problem import Bounds, Candidate, Problem, measure, normalised
from widemargin.solvers.hard_margin.search import search
from widemargin.solvers.result import Status

TIGHT = 1e-7  # bounds this close, relative to the margin, call for no exact arithmetic
# Up to this many entries, looking for a row with both labels costs less than a first solve.
CONTRADICTION_LIMIT = 1 << 20
# Exact arithmetic may take about this many seconds to reach a verdict, or to sharpen a margin.
VERDICT_BUDGET, SHARPENING_BUDGET = 20.0, 2.0

TRACE = 1e-14

MAX_PRODUCTS = 1 << 30  # rows × columns², which takes a few seconds in twice the precision
MAX_ENTRIES = 1 << 23


@dataclass(frozen=True)
class Solution:
    candidate: Candidate
    margin: float  # the best estimate
    bounds: Bounds
    status: Status


def solve_hard_margin(problem: Problem, deadline: Deadline) -> Solution:
    with single_threaded_blas():
        solution = _solve_in_floats(problem, deadline)
        if solution.status == Status.STALLED:
            return _solve_exactly(problem, solution, deadline)
        return solution


def _solve_in_floats(problem: Problem, deadline: Deadline) -> Solution:
    start = None
    if problem.rows.n_entries <= CONTRADICTION_LIMIT and (pair := contradiction(problem)):
        problem.rows.require_finite()
        return _overlapping(pair)
    # A second search starts from rows centred on the first one's answer, where rounding is least.
    for _ in range(2):
        candidate, lowest_score = search(problem, deadline, start)
        if candidate.w is None:
            problem.rows.require_finite()  # the search may have ended before it saw every row
            if encloses_origin(problem, witness := without_traces(problem, candidate)):
                return _overlapping(witness)
        margin, bounds = measure(problem, candidate, lowest_score)
        if bounds.lower > (1 - TIGHT) * bounds.upper:
            return Solution(candidate, margin, bounds, Status.OPTIMAL)
        start = candidate
    return Solution(candidate, margin, bounds, Status.STALLED)


def _solve_exactly(problem: Problem, best: Solution, deadline: Deadline) -> Solution:
    """Finish what floating point began, or return the best known if that is out of reach."""
    from widemargin.solvers.hard_margin import exact  # FLINT is slow to import

    is_undecided = best.bounds.lower == 0
    units = VERDICT_BUDGET if is_undecided else SHARPENING_BUDGET
    budget = exact.Budget(units, deadline)
    try:
        active_set = exact.nearest_among(problem, best.candidate, budget)
        if is_undecided and active_set.plane and (hint := search_whitened(problem, deadline)):
            if hint.w is None:
                active_set = exact.nearest_among(problem, hint, budget)
            else:
                best = _with_plane(problem, best, hint.w, hint.b)
        active_set = exact.settle(problem, active_set, budget)
        if active_set.plane is None:
            return _overlapping(active_set.rounded(problem))
        margin = active_set.margin
        bounds = Bounds(margin * (1 - 4 * EPSILON), margin * (1 + 4 * EPSILON))
        return Solution(active_set.rounded(problem), margin, bounds, Status.OPTIMAL)
    except (exact.OutOfReach, OverflowError):
        return replace(best, status=Status.TIME_LIMIT if deadline.passed else Status.STALLED)


def _with_plane(problem: Problem, solution: Solution, w: Floats, b: float) -> Solution:
    candidate = replace(solution.candidate, w=w, b=b)
    lowest_score = float(score_floors(problem.rows, problem.signs, w, b).min())
    return Solution(candidate, *measure(problem, candidate, lowest_score), solution.status)


def _overlapping(witness: Candidate) -> Solution:
    return Solution(witness, 0.0, Bounds(0.0, 0.0), Status.INFEASIBLE)


def contradiction(problem: Problem) -> Candidate | None:
    """Two equal rows with different labels, if a quick look finds them: the plainest witness."""
    firsts = first_copies(problem.rows)
    clashes = np.flatnonzero(problem.signs != problem.signs[firsts])
    if not len(clashes):
        return None
    return Candidate(
        np.sort([clashes[0], firsts[clashes[0]]]), np.full(2, problem.n_groups / 2), None
    )


def without_traces(problem: Problem, candidate: Candidate) -> Candidate:
    """Drop the weights that are only rounding, which on data with many zeros spoil the system."""
    is_real = candidate.weights > TRACE
    support = candidate.support[is_real]
    return Candidate(support, normalised(candidate.weights[is_real], problem.groups(support)), None)


def encloses_origin(problem: Problem, candidate: Candidate) -> bool:
    """Whether Σλᵢzᵢ = 0 certainly has a positive solution on the candidate's rows.

    That can be shown when the equations form a square system Mλ = t. With any approximate inverse
    B, the error of Bt is (I - BM)λ, which a bound on ‖I - BM‖ confines (Rump 2010).
    """
    X = problem.rows.take(candidate.support).compact()[0].dense()
    if problem.fit_intercept:
        X = X - X[0]
    reach = np.abs(X).max(axis=0)
    Z = X[:, reach > 0] / reach[reach > 0] * problem.signs[candidate.support, None]
    size = len(Z)
    if size != Z.shape[1] + problem.n_groups:
        return False
    M = np.vstack([problem.groups(candidate.support) == np.arange(problem.n_groups)[:, None], Z.T])
    factor, pivots, is_singular = lapack.dgetrf(M)
    if is_singular:
        return False
    inverse, _ = lapack.dgetri(factor, pivots, lwork=64 * size)
    weights = inverse[:, : problem.n_groups].sum(axis=1)
    # The second term covers the rounding in forming M and in the product.
    defects = np.abs(np.eye(size) - inverse @ M).sum(axis=1)
    defect = (defects + (size + 4) * EPSILON * np.abs(inverse) @ np.abs(M).sum(axis=1)).max()
    return bool(defect < 0.5 and weights.min() > 4 * defect * weights.max())


def search_whitened(problem: Problem, deadline: Deadline) -> Candidate | None:
    """A witness or a separating plane, in coordinates where floating point sees everything.

    A column that is the rounded sum of others leaves the data a direction 1e-16 thick, which would
    take exact arithmetic a long search. But separability survives any invertible linear map, so the
    search can run on data stretched to equal thickness in every direction. Its answer, for as many
    rows as is affordable, is a hint: the caller checks it against the data itself.
    """
    count, width = len(problem.rows), problem.rows.n_columns
    affordable = min(count, MAX_PRODUCTS // width**2, MAX_ENTRIES // width)
    if affordable < width or deadline.passed:
        return None
    each_class = [problem.signs.argmin(), problem.signs.argmax()]
    index = np.union1d(np.arange(affordable) * count // affordable, each_class)
    rows = problem.rows.take(index)
    centre = column_moments(rows)[0] * problem.fit_intercept
    centred = rows.dense() - centre
    reach = np.abs(centred).max(axis=0)
    reach[reach == 0] = 1
    axes = np.linalg.svd(centred / reach, full_matrices=False).Vh / reach
    offsets = -axes @ centre
    white = np.column_stack(
        [accurate_scores(rows, axis, b, 0.0) for axis, b in zip(axes, offsets, strict=True)]
    )
    stretch = 1 / np.maximum(np.abs(white).max(axis=0), 1e-30)
    found, _ = search(
        Problem(Rows(white * stretch), problem.signs[index], problem.fit_intercept), deadline
    )
    if found.w is None:
        return Candidate(index[found.support], found.weights, None)
    slopes = found.w * stretch
    return Candidate(index[found.support], found.weights, slopes @ axes, found.b + slopes @ offsets)
