"""Linear and local models from chunked data, by the solvers that fit them in memory."""

import time
from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.distributed.shuffle import map_cells
from widemargin.runtime.arrays import Indices
from widemargin.runtime.deadline import Cutoff, OutOfTime
from widemargin.runtime.progress import Progress
from widemargin.solvers.hard_margin.out_of_core import solve_out_of_core
from widemargin.solvers.hard_margin.solve import solve_hard_margin
from widemargin.solvers.linear.hessian import MAX_DIRECT
from widemargin.solvers.linear.monitor import LinearSolution, Monitor
from widemargin.solvers.linear.newton import newton
from widemargin.solvers.linear.out_of_core import OutOfCoreObjective
from widemargin.solvers.linear.solve import WARM_SMOOTHING, initial_smoothing
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Method, Settings
from widemargin.training.hard_margin import labels_of, linear_margin
from widemargin.training.kernel_data import KernelData
from widemargin.training.linear import LinearTrainer, linear_fit, previous_weights
from widemargin.training.local import (
    LocalTrainer,
    fit_cell,
    grow_tree,
    is_in_share,
    joined,
    tree_share,
    with_fixed_class_weights,
)
from widemargin.training.method import choose_method
from widemargin.training.one_vs_one import ClassPairs, PairFits
from widemargin.training.scheduling import solve_each, with_grace
from widemargin.training.spec import Fit, ModelSpec


def fit_out_of_core(
    chunked: ChunkedDataset, spec: ModelSpec, settings: Settings, warm_start: Fit | None
) -> Fit:
    for name, value in (("penalty", "l1"), ("multi_class", "crammer_singer")):
        if getattr(spec, name) == value:
            raise ValueError(
                f"{name}={value!r} cannot run on a Dask collection, since its solver works "
                "row by row. Leave it out, or compute() the data first."
            )
    if spec.cell_size:
        return _fit_cells(chunked, spec, settings)
    if choose_method(chunked, spec, settings) == Method.OUT_OF_CORE_NEAREST_POINTS:
        return _fit_hard_margin(chunked, spec, settings)
    return _fit_planes(chunked, spec, replace(settings, method=None), warm_start)


def _fit_planes(
    chunked: ChunkedDataset, spec: ModelSpec, settings: Settings, warm_start: Fit | None
) -> Fit:
    """The start is the last fit, or else that to the data's sample."""
    trainer = LinearTrainer(
        sample := chunked.dataset(), replace(spec, calibration_seed=None), settings
    )
    design, losses = trainer.design, replace(trainer.losses, labels=chunked.labels)
    if design.width > MAX_DIRECT:
        raise ValueError(
            f"Chunked data may have at most {MAX_DIRECT - 1:,} columns, since each pass sums a "
            f"Hessian, but this has {design.rows.n_columns:,}."
        )
    if (thetas := previous_weights(warm_start, design, len(losses))) is None:
        rough = replace(with_grace(settings), tol=max(settings.tol, 1e-4), progress=Progress())
        thetas = previous_weights(trainer.fit(None, rough, None), design, len(losses))

    def solve(place: int, settings: Settings) -> LinearSolution:
        assert thetas is not None
        if settings.deadline.passed:
            return LinearSolution(thetas[place], np.zeros(1), Certificate.of_sample(len(sample)), 0)
        loss, monitor = losses.of(place, *chunked.sample[2:]), Monitor(settings)
        smoothed = OutOfCoreObjective(chunked.chunks, design, partial(losses.of, place), loss.ridge)
        newton(
            smoothed,
            design.penalties,
            monitor,
            thetas[place],
            WARM_SMOOTHING * initial_smoothing(loss),
        )
        return monitor.solution()

    solutions = solve_each(solve, [1] * len(losses), settings, 1)
    found = linear_fit(design, solutions, chunked.classes, len(chunked))
    if spec.calibration_seed is None:
        return found
    # On the sample, since five more streamed fits would take five times as long.
    calibrated = LinearTrainer(sample, spec, settings).fit(None, with_grace(settings), None)
    predictor = replace(found.predictor, calibration=calibrated.predictor.calibration)
    return replace(found, predictor=predictor)


def _fit_hard_margin(chunked: ChunkedDataset, spec: ModelSpec, settings: Settings) -> Fit:
    """Support vectors and witness rows are numbered as in the whole data."""
    assert chunked.labels is not None
    pairs, deadline = ClassPairs(sample := chunked.dataset(), sample.weights > 0), settings.deadline
    places = pairs.has_both.nonzero()[0].tolist()
    wanted = list(map(tuple, chunked.labels[pairs.table.T[places]].tolist()))
    solve = partial(solve_hard_margin, deadline=deadline)
    held, solved = solve_out_of_core(chunked, wanted, spec.fit_intercept, solve, deadline)
    dataset = chunked.dataset(held)
    fits = PairFits(KernelData(dataset, spec, settings), ClassPairs(dataset, dataset.weights > 0))
    # A pair with a witness goes first, since the passes stop for it and leave the others undecided.
    for k in np.argsort(
        [found.solution.status != Status.INFEASIBLE for found in solved], kind="stable"
    ):
        rows, problem, solution = solved[k]
        margin = linear_margin(held.numbers[rows], problem, solution, labels_of(sample, places[k]))
        margin._replace(support=held.numbers.searchsorted(margin.support)).record(fits, places[k])
    return replace(fits.result().renumbered(held.numbers), n_rows=len(chunked), duals=None)


def _fit_cells(chunked: ChunkedDataset, spec: ModelSpec, settings: Settings) -> Fit:
    """Under a time limit the first sample is fitted too, in case the cells do not finish."""
    sample, deadline, cell_size = chunked.dataset(), settings.deadline, spec.cell_size
    assert cell_size is not None
    spec, fallback = with_fixed_class_weights(spec, sample), None
    if deadline.is_limited and not isinstance(deadline, Cutoff):
        unweighted = replace(sample, weights=np.ones(len(sample)))
        fallback = LocalTrainer(unweighted, spec, settings).fit(None, with_grace(settings), None)
    share = tree_share(chunked.n_used, cell_size)
    tree = grow_tree(chunked.pick(partial(is_in_share, share=share)).rows, cell_size * share)
    limits = Settings(settings.tol, settings.max_iter, settings.shrinking, settings.cache_size)
    job = partial(_fit_cell, spec, limits, time.time() + deadline.seconds_left)
    try:
        deadline.cutoff().raise_if_abandoned()
        return joined(tree, map_cells(chunked, tree, job, settings.progress), len(chunked))
    except OutOfTime:
        if fallback is None:
            raise
        return fallback.certified(Certificate.of_sample(len(sample)))


def _fit_cell(
    spec: ModelSpec, limits: Settings, end: float, cell: Dataset, numbers: Indices
) -> Fit:
    found = fit_cell(cell, numbers, spec, replace(limits, deadline=Cutoff.at(end)))
    return replace(found, duals=None)
