"""Cross-validation: folds, samples, and the scores of predictions. A higher score is better."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import row_groups
from widemargin.models.scales import Scales
from widemargin.runtime.arrays import Array, Floats, Indices

FOLDS = 5
LATER_FOLDS = 3  # by time; an earlier one would have too few rows to learn from


class Fold(NamedTuple):
    train: Indices
    test: Indices
    scales: Scales | None = None  # learned from its training rows


def assign_folds(strata: Array, groups: Indices, count: int, seed: int) -> Indices:
    """A number below `count` for each group's rows, at random but evenly within each stratum."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    shuffled, fold_ids = np.random.default_rng(seed).permutation(len(firsts)), np.empty_like(firsts)
    order = shuffled[np.argsort(strata[firsts[shuffled]], kind="stable")]
    fold_ids[order] = np.arange(len(firsts)) % count
    return fold_ids[places]


class HoldOut(NamedTuple):
    """Rows held out for their time, their group or both, which any batch can tell on its own.

    With both, a row that is only late or only in a held-out group is on neither side.
    """

    period: tuple[float, float] | None  # from the first, and before the second
    groups: tuple[int, int] | None  # the first and the last

    @classmethod
    def of(
        cls, times: Floats | None, groups: Indices | None, share: float, step: int = 0
    ) -> "HoldOut":
        """About this share of such rows: the latest, or those so many steps before them."""
        period = None
        if times is not None:
            later = np.quantile(times, 1 - share * np.array([step + 1, step]), method="higher")
            start = max(later[0], times.min(initial=np.inf, where=times > times.min()))
            period = start, later[1] if step else np.inf
            groups = None if groups is None else groups[(period[0] <= times) & (times < period[1])]
        if groups is None or not len(groups):
            return cls(period, None)
        last = np.quantile(groups, 1 / 3 if period else share, method="lower")
        last = min(last, groups.max(initial=groups.min(), where=groups < groups.max()))
        return cls(period, (int(groups.min()) if period else 0, int(last)))

    def sides(self, times: Any, groups: Any) -> tuple[Array, Array]:
        """For each row, whether it is for training, and whether it is held out."""
        may_train = is_held_out = np.ones(len(times if self.period else groups), bool)
        if self.period:
            may_train = times < self.period[0]
            is_held_out = ~may_train & (times < self.period[1])
        if self.groups:
            is_member = (self.groups[0] <= groups) & (groups <= self.groups[1])
            may_train, is_held_out = may_train & ~is_member, is_held_out & is_member
        return may_train, is_held_out


def make_folds(dataset: Dataset, seed: int, count: int = FOLDS) -> list[Fold]:
    """They respect the rows' times and groups, unless too few of those differ to split by."""
    times, groups = dataset.times, dataset.groups
    if times is not None:
        rules = (HoldOut.of(times, groups, 1 / FOLDS, step) for step in range(LATER_FOLDS))
        sides = ([*map(np.flatnonzero, rule.sides(times, groups))] for rule in rules)
        if folds := [Fold(train, test) for train, test in sides if len(train) and len(test)]:
            return folds
    if groups is None or not np.ptp(groups):
        groups = row_groups(dataset.rows)
    return folds_of(assign_folds(dataset.targets, groups, count, seed))


def kept_together(dataset: Dataset) -> Indices | None:
    """What folds that cover every row must not part: the groups, or else stretches of time."""
    if dataset.groups is not None or (times := dataset.times) is None:
        return dataset.groups
    return np.asarray(np.sort(times).searchsorted(times) * FOLDS // len(times))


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


def split_sample(dataset: Dataset, size: int, n_folds: int) -> tuple[Dataset, Dataset]:
    """A sample of about this size, as rows to fit and one fold of rows to score."""
    sample = dataset.take(np.flatnonzero(sample_turns(dataset.codes, FOLDS) < size))
    fold = make_folds(sample, 0, n_folds)[0]
    return sample.take(fold.train), sample.take(fold.test)


def with_scales(dataset: Dataset, scales: Scales | None) -> Dataset:
    return replace(dataset, rows=scales.apply(dataset.rows)) if scales else dataset


def accuracy(truth: Array, predictions: Array, weights: Floats | None = None) -> float:
    return float(np.average(truth == predictions, weights=weights))


def r_squared(truth: Floats, predictions: Floats, weights: Floats | None = None) -> float:
    error = float(np.average((truth - predictions) ** 2, weights=weights))
    mean = np.average(truth, weights=weights)
    return explained(error, float(np.average((truth - mean) ** 2, weights=weights)))


def explained(error: float, variance: float) -> float:
    """R² from the mean squared error. A constant target is explained wholly or not at all."""
    return 1 - error / variance if variance else float(error == 0)
