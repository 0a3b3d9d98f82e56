"""Linear models from chunked data, by the solvers that fit them in memory."""

from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.distributed.chunks import Chunk
from widemargin.distributed.survey import Survey
from widemargin.models.kernel_model import KernelModel
from widemargin.models.margin_result import Witness
from widemargin.models.pairs import PairwiseSupport, class_pairs
from widemargin.runtime.errors import NotSeparableError
from widemargin.runtime.progress import Progress
from widemargin.solvers.hard_margin.out_of_core import solve_in_passes
from widemargin.solvers.hard_margin.solve import solve_hard_margin
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import MAX_DIRECT
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import LinearSolution, Monitor
from widemargin.solvers.linear.newton import newton
from widemargin.solvers.linear.out_of_core import ChunkTerms
from widemargin.solvers.linear.solve import WARM_PULL, first_pull, solve_linear
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.training.classification import Labelling, fit_pairs
from widemargin.training.hard_margin import linear_machine
from widemargin.training.linear import LinearFit, Objective
from widemargin.training.machine import Machine
from widemargin.training.parallel import solve_each
from widemargin.training.space import KernelChoice, Space
from widemargin.training.task import Task
from widemargin.training.time_limit import with_grace


def fit_planes_in_passes(
    survey: Survey,
    design: Design,
    objective: Objective,
    settings: Settings,
    progress: Progress,
    previous: LinearFit | None = None,
) -> LinearFit:
    """`design` is that of the survey's sample, whose own solution is the start."""
    if design.width > MAX_DIRECT:
        raise ValueError(
            f"Chunked data may have at most {MAX_DIRECT - 1:,} columns, since each pass sums a "
            f"Hessian, but this has {design.rows.n_columns:,}."
        )
    sample, sizes = Chunk(*survey.sample[1:]), [1] * len(objective)

    def fit_sample(place: int, settings: Settings) -> LinearSolution:
        rough = replace(settings, tol=max(settings.tol, 1e-4), report=None)
        return solve_linear(design, _loss(objective, place, sample), rough)

    def fit(place: int, settings: Settings) -> LinearSolution:
        if settings.deadline.passed:
            certificate = Certificate.of_sample(len(sample.y))
            return LinearSolution(starts[place], np.zeros(1), certificate, 0)
        loss, monitor = _loss(objective, place, sample), Monitor(settings)
        terms = ChunkTerms(survey.chunks, design, partial(_loss, objective, place), loss.ridge)
        newton(terms, design.penalties, monitor, starts[place], WARM_PULL * first_pull(loss))
        return monitor.solution()

    if previous and (thetas := previous.thetas(design, len(objective))) is not None:
        starts = thetas
    else:
        solutions = solve_each(fit_sample, sizes, with_grace(settings), Progress(), 1)
        starts = np.array([solution.theta for solution in solutions])
    return LinearFit.of(design, solve_each(fit, sizes, settings, progress, 1))


def _loss(objective: Objective, place: int, chunk: Chunk) -> Loss:
    return objective.losses(chunk.y, chunk.weights)[place]


def fit_hard_margin_in_passes(
    survey: Survey, fit_intercept: bool, settings: Settings, progress: Progress
) -> tuple[KernelModel, list[Machine]]:
    """Support and witness rows are numbered as in the whole data."""
    assert survey.classes is not None
    classes, present = survey.classes, set(survey.sample.y.tolist())
    pairs = [tuple(classes[list(pair)].tolist()) for pair in class_pairs(len(classes))]
    pairs = [pair for pair in pairs if present.issuperset(pair)]
    solve = partial(solve_hard_margin, deadline=settings.deadline)
    held, solved = solve_in_passes(survey, pairs, fit_intercept, solve, settings.deadline)
    by_labels = dict(zip(map(frozenset, pairs), solved, strict=True))
    for pair, (index, _, solution) in zip(pairs, solved, strict=True):
        if solution.status == Status.INFEASIBLE:
            found = solution.candidate
            witness = Witness(held.numbers[index[found.support]], found.weights)
            raise NotSeparableError(witness, tuple(sorted(pair)))

    def adopt(task: Task) -> Machine:
        return linear_machine(task, *by_labels[frozenset(task.labels)][1:])

    labelling = Labelling(
        classes, classes.searchsorted(held.y), np.ones(len(held.y)), np.ones(len(classes))
    )
    space = Space(held.rows, KernelChoice("linear"), labelling.weights, 0)
    machines, _ = fit_pairs(space, labelling, adopt, settings, progress)
    rows = [(machine.rows, machine.coefficients) for machine in machines]
    model = space.model(
        support := PairwiseSupport.gather(labelling.codes, len(classes), rows), machines
    )
    return replace(model, support=replace(support, rows=held.numbers[support.rows])), machines
