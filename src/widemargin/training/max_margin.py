"""The widest margin between two classes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widemargin.data.labels import require_two, two_classes
from widemargin.data.rows import as_rows
from widemargin.distributed.chunks import is_chunked
from widemargin.distributed.collections import as_chunks
from widemargin.distributed.survey import Survey
from widemargin.geometry.hyperplane import Hyperplane, check_norm
from widemargin.models.margin import MarginResult, Witness
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.deadline import Deadline
from widemargin.solvers.hard_margin.out_of_core import solve_in_passes
from widemargin.solvers.hard_margin.problem import Candidate, Problem, certify
from widemargin.solvers.hard_margin.solve import Solution, solve_hard_margin
from widemargin.solvers.result import Status


def max_margin(
    X: Any,
    y: ArrayLike,
    fit_intercept: bool = True,
    *,
    norm: float = 2,
    max_time: float | None = None,
) -> MarginResult:
    """Find the plane furthest from both classes, or show that none separates them.

    The data is used in its own units, and large data is not copied.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask collection of shape (n, d)
    y : array-like of shape (n,)
        Any two labels. The larger is the positive side.
    fit_intercept : bool, default=True
        If False, the plane passes through the origin.
    norm : {1, 2, inf}, default=2
        The norm of w: the margin is the least y(w·x + b)/‖w‖. The 1-norm favours a sparse w.
    max_time : float, optional
        Stop after about this many seconds, with the bounds reached so far.

    Examples
    --------
    >>> result = max_margin([[0, 0], [6, 8]], ["no", "yes"])
    >>> result.separable, round(result.margin, 12)
    (True, 5.0)
    >>> max_margin([[0], [1], [2]], ["a", "b", "a"]).witness.weights.round(12).tolist()
    [0.5, 1.0, 0.5]
    """
    check_norm(norm)
    deadline = Deadline(max_time)
    solve = partial(_solve, deadline=deadline, norm=norm)
    if not is_chunked(X):
        rows = as_rows(X)
        classes, signs = two_classes(y, len(rows))
        problem = Problem(rows, signs, bool(fit_intercept))
        return _result(problem, solve(problem), classes, norm)
    survey = Survey.of(as_chunks(X, y), has_classes=True)
    assert survey.classes is not None
    require_two(survey.classes)
    pair = survey.classes[1], survey.classes[0]
    held, (solved,) = solve_in_passes(survey, [pair], bool(fit_intercept), solve, deadline, norm)
    return _result(solved.problem, solved.solution, survey.classes, norm).renumbered(
        held.numbers.take
    )


def _solve(problem: Problem, deadline: Deadline, norm: float) -> Solution:
    solution = solve_hard_margin(problem, deadline)
    if norm == 2 or solution.candidate.w is None:
        return solution
    from widemargin.solvers.hard_margin.linear_program import change_norm  # slow to import

    return change_norm(problem, solution, norm, deadline)


def _result(problem: Problem, solution: Solution, classes: Array, norm: float) -> MarginResult:
    found, lower = solution.candidate, solution.bounds.lower
    certificate = certify(solution.bounds, solution.status)
    undecided = MarginResult(
        None, solution.bounds, classes, problem.fit_intercept, norm, certificate
    )
    if solution.status == Status.INFEASIBLE:
        return replace(undecided, separable=False, witness=Witness(found.support, found.weights))
    if found.w is None or not lower > 0:
        return undecided
    plane = Hyperplane(found.w, found.b)
    is_optimal = solution.status == Status.OPTIMAL
    return replace(
        undecided,
        separable=True,
        margin=solution.margin if is_optimal else lower,
        hyperplane=plane,
        support=found.support,
        weights=found.weights,
        nearest_points=_nearest_points(problem, found),
    )


def _nearest_points(problem: Problem, found: Candidate) -> Floats:
    signs = problem.signs[found.support]
    shares = [signs < 0, signs > 0] if problem.fit_intercept else [-signs, signs]
    return problem.rows.take(found.support).weighted_sum(found.weights * np.array(shares))
