"""Cross-validation: folds, samples, and the scores of predictions. A higher score is better."""

from typing import NamedTuple

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.runtime.arrays import Array, Floats, Indices

FOLDS = 5


class Fold(NamedTuple):
    train: Indices
    test: Indices


def assign_folds(strata: Array, groups: Indices, count: int, seed: int) -> Indices:
    """A number below `count` for each group's rows, at random but evenly within each stratum."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    shuffled, fold_ids = np.random.default_rng(seed).permutation(len(firsts)), np.empty_like(firsts)
    order = shuffled[np.argsort(strata[firsts[shuffled]], kind="stable")]
    fold_ids[order] = np.arange(len(firsts)) % count
    return fold_ids[places]


def make_folds(strata: Array, groups: Indices, seed: int) -> list[Fold]:
    """The strata are class codes, or the values to predict."""
    return folds_of(assign_folds(strata, groups, FOLDS, seed))


def folds_of(fold_ids: Indices) -> list[Fold]:
    return [
        Fold((fold_ids != fold_id).nonzero()[0], (fold_ids == fold_id).nonzero()[0])
        for fold_id in range(fold_ids.max() + 1)
    ]


def sample_turns(strata: Array, least_each: int) -> Indices:
    """The sample size from which each row takes part. A stratum has its share, and a few rows."""
    turns = np.random.default_rng(0).permutation(len(strata))
    order, counts = np.lexsort((turns, strata)), np.bincount(strata)
    places = np.arange(len(turns)) - (counts.cumsum() - counts).repeat(counts)
    turns[order] = places * len(turns) // counts.repeat(counts) * (places >= least_each)
    return turns


def split_sample(
    dataset: Dataset, groups: Indices, size: int, held_out_share: float
) -> tuple[Dataset, Dataset]:
    """A sample of about this size, as rows to fit and rows to score. No group is parted."""
    sample = np.flatnonzero(sample_turns(dataset.codes, FOLDS) < size)
    fold_ids = assign_folds(dataset.targets[sample], groups[sample], round(1 / held_out_share), 0)
    return dataset.take(sample[fold_ids > 0]), dataset.take(sample[fold_ids == 0])


def accuracy(truth: Array, predictions: Array, weights: Floats | None = None) -> float:
    return float(np.average(truth == predictions, weights=weights))


def r_squared(truth: Floats, predictions: Floats, weights: Floats | None = None) -> float:
    error = float(np.average((truth - predictions) ** 2, weights=weights))
    mean = np.average(truth, weights=weights)
    return explained(error, float(np.average((truth - mean) ** 2, weights=weights)))


def explained(error: float, variance: float) -> float:
    """R² from the mean squared error. A constant target is explained wholly or not at all."""
    return 1 - error / variance if variance else float(error == 0)
