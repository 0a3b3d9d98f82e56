"""One against one: a model for each pair of classes, in the layout that LIBSVM established.

Pairs run (0, 1), (0, 2), …, (1, 2), …. A pair's score is positive for its first class, except
that with only two classes it is positive for the second.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from widemargin.kernels.matrix import SERIAL, RowBlock
from widemargin.runtime.arrays import Floats, Indices, add_multiple
from widemargin.runtime.jit import jit
from widemargin.runtime.threads import Workers


def class_pairs(n_classes: int) -> list[tuple[int, int]]:
    """Each pair as (positive class, negative class). With no classes there is one, (0, 0)."""
    return [(n_classes - 1, 0)] if n_classes <= 2 else list(combinations(range(n_classes), 2))


class Coefficients(NamedTuple):
    """Those that are not zero, of any number of pairs."""

    pairs: Indices
    rows: Indices
    values: Floats  # it may have a leading axis, for several models on the same support

    @classmethod
    def joined(cls, parts: Sequence["Coefficients"]) -> "Coefficients":
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class PairwiseSupport:
    """The support vectors of all pairs, each stored once and grouped by class.

    A row of class i keeps its coefficient against class j in `coefficients[j - (j > i)]`.
    """

    rows: Indices
    counts: Indices
    coefficients: Floats

    @property
    def edges(self) -> Indices:
        """Rows are scored in groups: one for each class, or a single one if there is one score."""
        ends = self.counts.cumsum()
        return np.append(0, ends if len(ends) > 2 else ends[-1])

    @property
    def groups(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.edges.tolist())]

    def by_score(self) -> Any:
        """The coefficients as CSR, with a row for each score and a column for each vector."""
        if len(self.counts) <= 2:
            return sparse.csr_array(self.coefficients)
        size, (slots, vectors) = len(self.counts), self.coefficients.nonzero()
        own = np.arange(size).repeat(self.counts)[vectors]
        places = pair_places(own, slots + (slots >= own), size), vectors
        shape = size * (size - 1) // 2, len(self.rows)
        return sparse.csr_array((self.coefficients[slots, vectors], places), shape)

    def scores(self, vectors: RowBlock, targets: RowBlock, workers: Workers = SERIAL) -> Floats:
        """Less the intercepts. Each support vector's kernel value serves all its class's pairs."""
        *shape, count = self.coefficients.shape
        table = self.coefficients.reshape(math.prod(shape), count)
        sums = vectors.product(table, targets, workers, self.edges)
        return combine(sums.reshape(len(sums), *shape, -1))

    @classmethod
    def gather(cls, codes: Indices, n_classes: int, found: Coefficients) -> "PairwiseSupport":
        """`codes` is each row's class."""
        pairs, rows, values = found
        is_support = np.zeros(len(codes), dtype=bool)
        is_support[rows] = True
        support = np.flatnonzero(is_support)
        support = support[np.argsort(codes[support], kind="stable")]
        places = np.empty(len(codes), np.intp)
        places[support] = np.arange(len(support))
        coefficients = np.zeros((*values.shape[:-1], max(1, n_classes - 1), len(support)))
        rivals = pair_table(n_classes).sum(axis=0)[pairs] - (own := codes[rows])
        coefficients[..., rivals - (rivals > own), places[rows]] = values
        return cls(support, np.bincount(codes[support], minlength=n_classes), coefficients)


def combine(sums: ArrayLike) -> Floats:
    """From each group's sums against each other class to a column for each pair."""
    table = np.asarray(sums)
    if len(table) == 1:
        return np.asarray(table[0].mT)
    first, second = pair_table(len(table))
    scores = table[first, ..., second - 1, :]
    scores += table[second, ..., first, :]
    return np.asarray(scores.transpose(*range(1, scores.ndim), 0))


def leads(pair_scores: Floats, codes: Indices, n_classes: int) -> Floats:
    """For each row, the least score in favour of the class `codes` among that class's pairs."""
    first, second = pair_table(n_classes)
    for_first = pair_scores.min(axis=1, initial=np.inf, where=first == codes[:, None])
    for_second = -pair_scores.max(axis=1, initial=-np.inf, where=second == codes[:, None])
    return np.asarray(np.minimum(for_first, for_second))


@cache
def pair_table(n_classes: int) -> Indices:
    """`class_pairs` as two rows."""
    return np.array(class_pairs(n_classes)).T


def pair_places(one: Indices, other: Indices, n_classes: int) -> Indices:
    """Where the pairs of these classes are in `class_pairs`."""
    low, high = np.minimum(one, other), np.maximum(one, other)
    return np.asarray(low * n_classes - low * (low + 1) // 2 + high - low - 1)


def class_scores(pair_scores: Floats, n_classes: int, *, break_ties: bool) -> Floats:
    """For each row and class, the pairs won. To break ties, the scores add or take less than ⅓."""
    if n_classes == 2:
        return np.hstack([pair_scores < 0, pair_scores >= 0]).astype(np.float64)
    totals, confidence = np.zeros((2, n_classes, len(pair_scores)))
    least_win = 0.0 if break_ties else sys.float_info.min
    _tally(np.ascontiguousarray(pair_scores.T), least_win, totals, confidence)
    if break_ties:
        totals += confidence / (3 * (np.abs(confidence) + 1))
    return totals.T


def decisions_from(pair_scores: Floats, n_classes: int) -> Floats:
    """A score for each class, or just the one score if there are at most two."""
    if n_classes <= 2:
        return pair_scores[:, 0]
    return class_scores(pair_scores, n_classes, break_ties=True)


@jit
def _tally(pair_scores: Floats, least_win: float, wins: Floats, confidence: Floats) -> None:
    """Every array has a column for each row of the data."""
    pair = 0
    for first in range(len(wins)):
        for second in range(first + 1, len(wins)):
            for row in range(wins.shape[1]):
                score = pair_scores[pair, row]
                wins[first, row] += score >= least_win
                wins[second, row] += not score >= least_win
            add_multiple(confidence[first], 1.0, pair_scores[pair])
            add_multiple(confidence[second], -1.0, pair_scores[pair])
            pair += 1
