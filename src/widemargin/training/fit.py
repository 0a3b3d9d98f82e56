"""The one way into training."""

from dataclasses import replace

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.rows import Rows
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.models.predictor import LinearModel
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.settings import Settings
from widemargin.training.kernel import KernelTrainer
from widemargin.training.linear import LinearTrainer
from widemargin.training.local import LocalTrainer
from widemargin.training.method import is_a_family
from widemargin.training.out_of_core import fit_out_of_core
from widemargin.training.scheduling import fit_in_time
from widemargin.training.spec import Fit, ModelSpec
from widemargin.training.targets import SharedRows


def fit(
    dataset: Dataset | ChunkedDataset,
    spec: ModelSpec,
    settings: Settings,
    warm_start: Fit | None = None,
) -> Fit:
    """Under a time limit, the model may be that of a sample. Its certificate then says so."""
    if isinstance(dataset, ChunkedDataset):
        return fit_out_of_core(dataset, spec, settings, warm_start)
    if spec.is_primal and dataset.rows.has_many_empty_columns:
        return _without_empty_columns(dataset, spec, settings, warm_start)
    if is_a_family(dataset, spec, settings) and not warm_start:
        shared = SharedRows(dataset, spec, settings, dataset.n_classes)
        if solved := shared.fit(dataset, spec, settings):
            return solved
    kind = LinearTrainer if spec.is_primal else LocalTrainer if spec.cell_size else KernelTrainer
    trainer = kind(dataset, spec, settings)
    if spec.is_hard_margin or not settings.deadline.is_limited:  # a sample's margin is no answer
        return trainer.fit(None, settings, warm_start)
    used = dataset.weights.nonzero()[0]

    def attempt(sample: Indices | None, settings: Settings) -> Fit:
        return trainer.fit(None if sample is None else used[sample], settings, warm_start)

    found, size = fit_in_time(attempt, dataset.codes[used], settings)
    return found.certified(trainer.certify_sample(found, size)) if size else found


def _without_empty_columns(
    dataset: Dataset, spec: ModelSpec, settings: Settings, warm_start: Fit | None
) -> Fit:
    """Their weights are 0, so the planes are fitted to the others and then spread out."""
    rows, columns = dataset.rows.without_empty_columns()
    if not rows.n_entries:  # or it would have an empty column still
        rows = Rows(rows.dense())
    start = None
    if warm_start and warm_start.predictor.n_columns == dataset.rows.n_columns:
        model = warm_start.predictor.linear_model
        start = _with_planes(warm_start, model.planes[:, columns]) if model else None
    found = fit(replace(dataset, rows=rows), spec, settings, start)
    planes = np.zeros((len(found.predictor.model.planes), dataset.rows.n_columns))
    planes[:, columns] = found.predictor.model.planes
    return _with_planes(found, planes)


def _with_planes(found: Fit, planes: Floats) -> Fit:
    model = LinearModel(planes, found.predictor.model.intercepts)
    predictor = replace(found.predictor, n_columns=planes.shape[1], linear_model=model)
    return replace(found, predictor=predictor)
