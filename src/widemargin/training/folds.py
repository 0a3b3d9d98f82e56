"""Splitting rows for cross-validation, and sampling them.

A copy of a training row says nothing about new rows, so equal rows stay on one side of every split.
"""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Indices

FOLDS = 5
# A row with more copies than both of these is one that new data will have too.
COMMON_COPIES, COMMON_SHARE = 10, 0.02


class Fold(NamedTuple):
    train: Indices
    test: Indices


def is_common(n_copies: Array, count: int = FOLDS) -> Array:
    """For each distinct row, whether its copies are split up like any other rows.

    They all are, if too few rows are distinct to fill `count` folds.
    """
    limit = max(COMMON_COPIES, COMMON_SHARE * n_copies.sum())
    return np.asarray((n_copies > limit) | (len(n_copies) < 2 * count))


def leaders_of(copies: Array, count: int = FOLDS) -> Indices:
    """For each row, the first of those that it must stay with. Equal rows share a `copies` key."""
    _, firsts, places, sizes = np.unique(copies, True, True, True)
    return np.where(is_common(sizes, count)[places], np.arange(len(copies)), firsts[places])


def deal(strata: Array, copies: Array, count: int, seed: int) -> Indices:
    """A number below `count` for each row, at random but evenly within each stratum."""
    leaders, hands = leaders_of(copies), np.empty(len(strata), np.intp)
    dealt = np.flatnonzero(leaders == np.arange(len(leaders)))
    shuffled = np.random.default_rng(seed).permutation(dealt)
    hands[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(dealt)) % count
    return hands[leaders]


def make_folds(strata: Array, copies: Array, seed: int) -> list[Fold]:
    """The strata are class codes, or the values to predict."""
    return folds_of(deal(strata, copies, FOLDS, seed))


def folds_of(hands: Indices) -> list[Fold]:
    return [
        Fold((hands != hand).nonzero()[0], (hands == hand).nonzero()[0])
        for hand in range(hands.max() + 1)
    ]


def count_apart(codes: Indices, copies: Array, n_classes: int) -> Indices:
    """For each class, how many of its rows can be held out apart from one another."""
    return np.bincount(codes[leaders_of(copies) == np.arange(len(codes))], minlength=n_classes)


def sample_turns(strata: Array, least_each: int) -> Indices:
    """The sample size from which each row takes part. A stratum has its share, and a few rows."""
    turns = np.random.default_rng(0).permutation(len(strata))
    order, counts = np.lexsort((turns, strata)), np.bincount(strata)
    places = np.arange(len(turns)) - (counts.cumsum() - counts).repeat(counts)
    turns[order] = places * len(turns) // counts.repeat(counts) * (places >= least_each)
    return turns
