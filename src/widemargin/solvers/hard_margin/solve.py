"""The verdict: floating point first, checked against the data, then exact arithmetic if need be."""

from dataclasses import dataclass, replace

from widemargin.data.scan import score_floors
from widemargin.runtime.arrays import Floats
from widemargin.runtime.blas import single_threaded_blas
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.rounding import EPSILON
from widemargin.solvers.certificate import Status
from widemargin.solvers.hard_margin.bounds import Bounds, measure
from widemargin.solvers.hard_margin.overlap import contradiction, encloses_origin, without_traces
from widemargin.solvers.hard_margin.problem import Candidate, Problem
from widemargin.solvers.hard_margin.search import search
from widemargin.solvers.hard_margin.whitening import search_whitened

TIGHT = 1e-7  # bounds this close, relative to the margin, call for no exact arithmetic
# Up to this many entries, looking for a row with both labels costs less than a first solve.
CONTRADICTION_LIMIT = 1 << 20
# Exact arithmetic may take about this many seconds to reach a verdict, or to sharpen a margin.
VERDICT_ALLOWANCE, SHARPENING_ALLOWANCE = 20.0, 2.0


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
    units = VERDICT_ALLOWANCE if is_undecided else SHARPENING_ALLOWANCE
    allowance = exact.Allowance(units, deadline)
    try:
        face = exact.nearest_among(problem, best.candidate, allowance)
        if is_undecided and face.plane and (hint := search_whitened(problem, deadline)):
            if hint.w is None:
                face = exact.nearest_among(problem, hint, allowance)
            else:
                best = _with_plane(problem, best, hint.w, hint.b)
        face = exact.settle(problem, face, allowance)
        if face.plane is None:
            return _overlapping(face.rounded(problem))
        margin = face.margin
        bounds = Bounds(margin * (1 - 4 * EPSILON), margin * (1 + 4 * EPSILON))
        return Solution(face.rounded(problem), margin, bounds, Status.OPTIMAL)
    except (exact.OutOfReach, OverflowError):
        return replace(best, status=Status.TIME_LIMIT if deadline.passed else Status.STALLED)


def _with_plane(problem: Problem, solution: Solution, w: Floats, b: float) -> Solution:
    candidate = replace(solution.candidate, w=w, b=b)
    lowest_score = float(score_floors(problem.rows, problem.signs, w, b).min())
    return Solution(candidate, *measure(problem, candidate, lowest_score), solution.status)


def _overlapping(witness: Candidate) -> Solution:
    return Solution(witness, 0.0, Bounds(0.0, 0.0), Status.INFEASIBLE)
