"""The one way into training."""

from widemargin.data.dataset import Dataset
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.runtime.arrays import Indices
from widemargin.solvers.settings import Settings
from widemargin.training.kernel import KernelTrainer
from widemargin.training.linear import LinearTrainer
from widemargin.training.local import LocalTrainer
from widemargin.training.out_of_core import fit_out_of_core
from widemargin.training.scheduling import fit_in_time
from widemargin.training.spec import Fit, ModelSpec


def fit(
    dataset: Dataset | ChunkedDataset,
    spec: ModelSpec,
    settings: Settings,
    warm_start: Fit | None = None,
) -> Fit:
    """Under a time limit, the model may be that of a sample. Its certificate then says so."""
    if isinstance(dataset, ChunkedDataset):
        return fit_out_of_core(dataset, spec, settings, warm_start)
    kind = LinearTrainer if spec.is_primal else LocalTrainer if spec.cell_size else KernelTrainer
    trainer = kind(dataset, spec, settings)
    if spec.is_hard_margin or not settings.deadline.is_limited:  # a sample's margin is no answer
        return trainer.fit(None, settings, warm_start)
    used = dataset.weights.nonzero()[0]

    def attempt(sample: Indices | None, settings: Settings) -> Fit:
        return trainer.fit(None if sample is None else used[sample], settings, warm_start)

    found, size = fit_in_time(attempt, dataset.codes[used], settings)
    return found.certified(trainer.certify_sample(found, size)) if size else found
