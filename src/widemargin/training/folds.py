"""Splitting rows for cross-validation, and sampling them."""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Indices

FOLDS = 5


class Fold(NamedTuple):
    train: Indices
    test: Indices


def deal(strata: Array, groups: Indices, count: int, seed: int) -> Indices:
    """A number below `count` for each group's rows, at random but evenly within each stratum."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    shuffled, hands = np.random.default_rng(seed).permutation(len(firsts)), np.empty_like(firsts)
    order = shuffled[np.argsort(strata[firsts[shuffled]], kind="stable")]
    hands[order] = np.arange(len(firsts)) % count
    return hands[places]


def make_folds(strata: Array, groups: Indices, seed: int) -> list[Fold]:
    """The strata are class codes, or the values to predict."""
    return folds_of(deal(strata, groups, FOLDS, seed))


def folds_of(hands: Indices) -> list[Fold]:
    return [
        Fold((hands != hand).nonzero()[0], (hands == hand).nonzero()[0])
        for hand in range(hands.max() + 1)
    ]


def count_apart(codes: Indices, groups: Indices, n_classes: int) -> Indices:
    """For each class, how many of its rows can be held out apart from one another."""
    return np.bincount(codes[np.unique(groups, return_index=True)[1]], minlength=n_classes)


def sample_turns(strata: Array, least_each: int) -> Indices:
    """The sample size from which each row takes part. A stratum has its share, and a few rows."""
    turns = np.random.default_rng(0).permutation(len(strata))
    order, counts = np.lexsort((turns, strata)), np.bincount(strata)
    places = np.arange(len(turns)) - (counts.cumsum() - counts).repeat(counts)
    turns[order] = places * len(turns) // counts.repeat(counts) * (places >= least_each)
    return turns
