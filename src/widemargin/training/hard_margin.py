"""The hard margin between two classes as a binary fit, or the error that says why there is none."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from widemargin.data.dataset import Dataset
from widemargin.data.scan import score_floors
from widemargin.geometry.hyperplane import length
from widemargin.models.margin import Witness
from widemargin.models.one_vs_one import Coefficients, pair_table
from widemargin.runtime.arrays import Floats, Indices, Signs
from widemargin.runtime.deadline import OutOfTime
from widemargin.runtime.errors import NotSeparableError, UndecidedError
from widemargin.solvers.hard_margin.kernel_space import KernelProblem, solve_in_kernel_space
from widemargin.solvers.hard_margin.problem import Problem, certify
from widemargin.solvers.hard_margin.solve import Solution, contradiction, solve_hard_margin
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Method, Settings
from widemargin.training.calibration import Calibrator
from widemargin.training.family import Family
from widemargin.training.kernel_data import KernelData
from widemargin.training.one_vs_one import BinaryFits
from widemargin.training.scheduling import GRACE

Labels = tuple[Any, Any]


class Margin(NamedTuple):
    support: Indices
    coefficients: Floats
    b: float
    norm: float
    certificate: Certificate
    w: Floats | None = None

    def as_fits(self, place: int) -> BinaryFits:
        found = Coefficients(np.full(len(self.support), place), self.support, self.coefficients)
        planes = {} if self.w is None else {place: sparse.csr_array(self.w[None])}
        places, intercepts, norms, iterations = (
            np.array([x]) for x in (place, self.b, self.norm, 0)
        )
        return BinaryFits(
            places, found, found.values, intercepts, norms, iterations, self.certificate, planes
        )


def solve_hard_margins(
    family: Family, calibrator: Calibrator | None, place: int, settings: Settings
) -> BinaryFits:
    batch, data = family.batches[place], family.data
    rows, targets, weights, starts = parts = family.subproblems(batch)
    labels, scores = labels_of(data.dataset, batch.places[0]), np.zeros(len(rows))
    solve = _in_input_space if batch.method == Method.NEAREST_POINTS else _in_kernel_space
    whole = solve(data, rows[: starts[1]], targets[: starts[1]].astype(np.int8), labels, settings)
    for start, stop in pairwise(starts[1:]):
        kept, held_out = (start + np.flatnonzero((weights[start:stop] > 0) == x) for x in (1, 0))
        part = solve(data, rows[kept], targets[kept].astype(np.int8), labels, settings)
        outputs = data.outputs(part.support, part.coefficients, part.w, rows[held_out], settings)
        scores[held_out] = outputs + part.b
    if calibrator and batch.n_weightings > 1:
        calibrator.add_folds(batch.places, parts, scores)
    return whole.as_fits(int(batch.places[0]))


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
    problem, deadline = (
        KernelProblem(data.matrix, rows, signs, data.spec.fit_intercept),
        settings.deadline,
    )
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
