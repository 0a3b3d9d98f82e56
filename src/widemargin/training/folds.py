"""Splitting rows for cross-validation."""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Indices

FOLDS = 5


class Fold(NamedTuple):
    train: Indices
    test: Indices


def deal(strata: Array, count: int, seed: int) -> Indices:
    """A number below `count` for each row, at random but evenly within each stratum."""
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    hands = np.empty(len(strata), np.intp)
    hands[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % count
    return hands


def make_folds(strata: Array, seed: int, count: int = FOLDS) -> list[Fold]:
    """The strata are class codes, or the values to predict."""
    hands = deal(strata, count, seed)
    return [
        Fold((hands != hand).nonzero()[0], (hands == hand).nonzero()[0])
        for hand in range(min(count, len(strata)))
    ]
