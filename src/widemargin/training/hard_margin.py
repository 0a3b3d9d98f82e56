"""The hard margin: `max_margin`, and each pair's fit or the error that says why there is none."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from widemargin.data.dataset import Dataset, require_two, two_classes
from widemargin.data.rows import as_rows
from widemargin.data.scan import score_floors
from widemargin.distributed.chunks import is_chunked
from widemargin.distributed.collections import as_chunks
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.geometry.hyperplane import Hyperplane, check_norm, length
from widemargin.models.margin import MarginResult, Witness
from widemargin.models.one_vs_one import Coefficients, pair_table
from widemargin.runtime.arrays import Array, Floats, Indices, Signs
from widemargin.runtime.deadline import Deadline, OutOfTime
from widemargin.runtime.errors import NotSeparableError, UndecidedError
from widemargin.solvers.hard_margin.kernel_space import KernelProblem, solve_in_kernel_space
from widemargin.solvers.hard_margin.out_of_core import solve_out_of_core
from widemargin.solvers.hard_margin.problem import Candidate, Problem, certify
from widemargin.solvers.hard_margin.solve import Solution, contradiction, solve_hard_margin
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Method, Settings
from widemargin.training.calibration import Calibrator
from widemargin.training.family import Family
from widemargin.training.kernel_data import KernelData, non_zeros
from widemargin.training.one_vs_one import PairFits
from widemargin.training.scheduling import GRACE
from widemargin.training.spec import ModelSpec

Labels = tuple[Any, Any]


class Margin(NamedTuple):
    support: Indices
    coefficients: Floats
    b: float
    norm: float
    certificate: Certificate
    w: Floats | None = None

    def record(self, fits: PairFits, place: int) -> None:
        found = Coefficients(np.full(len(self.support), place), self.support, self.coefficients)
        fits.add(place, found, self.coefficients, self.certificate)
        fits.intercepts[place], fits.norms[place] = self.b, self.norm
        if self.w is not None:
            fits.planes[place] = non_zeros(self.w)


def require_inner_product(spec: ModelSpec) -> None:
    if spec.function and not spec.function.is_inner_product(spec.kernel_at(1)):
        name = f"{spec.kernel} kernel" + " with coef0 < 0" * spec.function.is_polynomial
        raise ValueError(
            f"The {name} is not an inner product, so it has no hard margin. "
            "Use another kernel, or a finite C."
        )


def solve_hard_margins(
    family: Family, fits: PairFits, calibrator: Calibrator | None, batch: int, settings: Settings
) -> None:
    """Those of one pair: with all its rows, and without each fold if it is to be calibrated."""
    (place,), data = family.batches[batch].tolist(), family.data
    rows, targets, weights, starts = parts = family.subproblems(family.batches[batch])
    labels, signs = labels_of(data.dataset, place), targets.astype(np.int8)
    solve = _in_input_space if family.methods[place] == Method.NEAREST_POINTS else _in_kernel_space
    solve(data, rows[: starts[1]], signs[: starts[1]], labels, settings).record(fits, place)
    if calibrator and len(starts) > 2:
        scores = np.zeros(len(rows))
        for start, stop in pairwise(starts[1:]):
            kept, held_out = (
                start + np.flatnonzero((weights[start:stop] > 0) == x) for x in (1, 0)
            )
            part = solve(data, rows[kept], signs[kept], labels, settings)
            outputs = data.outputs(
                part.support, part.coefficients, part.w, rows[held_out], settings
            )
            scores[held_out] = outputs + part.b
        calibrator.add_folds(family.batches[batch], parts, scores)


def labels_of(dataset: Dataset, place: int) -> Labels:
    assert dataset.classes is not None
    return tuple(dataset.classes[np.sort(pair_table(dataset.n_classes)[:, place])].tolist())


def linear_margin(rows: Indices, problem: Problem, solution: Solution, labels: Labels) -> Margin:
    """`rows` are the numbers of the problem's own."""
    found = solution.candidate
    if solution.status == Status.INFEASIBLE:
        raise NotSeparableError(Witness(rows[found.support], found.weights), labels)
    if found.w is None or not solution.bounds.lower > 0:
        _give_up(labels, solution.bounds.upper)
    # A margin finer than the spacing of floats can be real, yet lost when the plane is rounded.
    if not score_floors(problem.rows, problem.signs, found.w, found.b, found.support).min() > 0:
        _give_up(labels, solution.bounds.upper)
    norm, certificate = length(found.w), certify(solution.bounds, solution.status)
    coefficients = problem.signs[found.support] * found.weights * (norm * norm / problem.n_groups)
    return Margin(rows[found.support], coefficients, found.b, norm, certificate, found.w)


def _in_input_space(
    data: KernelData, rows: Indices, signs: Signs, labels: Labels, settings: Settings
) -> Margin:
    problem = _linear_problem(data, rows, signs)
    return linear_margin(rows, problem, solve_hard_margin(problem, settings.deadline), labels)


def _in_kernel_space(
    data: KernelData, rows: Indices, signs: Signs, labels: Labels, settings: Settings
) -> Margin:
    problem = KernelProblem(data.matrix, rows, signs, data.spec.fit_intercept)
    deadline = settings.deadline
    if data.spec.function and (pair := contradiction(_linear_problem(data, rows, signs))):
        raise NotSeparableError(Witness(rows[pair.support], pair.weights), labels)
    if deadline.is_limited:  # measuring a plane on all the rows can take many times the limit
        settings = replace(settings, deadline=deadline.cutoff(GRACE))
    try:
        found = solve_in_kernel_space(problem, settings)
    except OutOfTime:
        _give_up(labels, math.inf)
    if not found.bounds.lower > 0:
        from widemargin.solvers.hard_margin.proof import exact_witness  # slow to import

        if witness := exact_witness(problem, found, deadline):
            raise NotSeparableError(Witness(rows[witness[0]], witness[1]), labels)
        _give_up(labels, found.bounds.upper)
    norm, certificate = np.abs(found.coefficients).sum() ** 0.5, certify(found.bounds, found.status)
    return Margin(rows[found.support], found.coefficients, found.b, norm, certificate)


def _linear_problem(data: KernelData, index: Indices, signs: Signs) -> Problem:
    rows = data.rows
    if len(index) < len(rows):
        rows.require_finite()  # here, where an error can name the row as the caller numbers it
        rows = rows.take(index)
    return Problem(rows, signs, bool(data.spec.fit_intercept))


def _give_up(labels: Labels, upper: float) -> NoReturn:
    bound = f" Their margin, if any, is at most {upper:.3g}." * math.isfinite(upper)
    raise UndecidedError(
        f"Undecided whether classes {labels[0]!r} and {labels[1]!r} separate: precision "
        f"or time ran out.{bound} Use a soft margin, such as SVC(C=1)."
    )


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
    chunked = ChunkedDataset.of(as_chunks(X, y), has_classes=True)
    assert chunked.classes is not None
    require_two(chunked.classes)
    pair = chunked.classes[1], chunked.classes[0]
    held, (solved,) = solve_out_of_core(chunked, [pair], bool(fit_intercept), solve, deadline, norm)
    return _result(solved.problem, solved.solution, chunked.classes, norm).renumbered(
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
