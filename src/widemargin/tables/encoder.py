"""From cells to rows of numbers: gaps filled, numbers standardised, a column for each category."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.data.moments import Moments, column_moments
from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.tables.columns import Cells

MAX_CATEGORIES = 10_000  # the commonest of a column; the rest encode as all zeros
SPARSE_FROM = 8  # encoded columns for each column of the table
FAR = 3  # deviations beyond the training range


class Profile(NamedTuple):
    """What an encoder learns from some rows. Those of several batches can be pooled."""

    moments: Moments  # of the cells that are not missing
    low: Floats
    high: Floats
    n_stored: Array | None  # in each column, if sparse
    categories: list[Counter[str]]

    @classmethod
    def of(cls, cells: Cells) -> "Profile":
        X, categories = cells.numbers, [_commonest(keys) for keys in cells.texts]
        count, n_stored = np.full(X.shape[1], X.shape[0]), None
        if sparse.issparse(X):
            low, high, n_stored = (
                X.min(axis=0).toarray(),
                X.max(axis=0).toarray(),
                X.count_nonzero(0),
            )
        else:
            low, high = np.fmin.reduce(X, initial=np.inf), np.fmax.reduce(X, initial=-np.inf)
            if (is_gap := np.isnan(X)).any():
                count = count - is_gap.sum(axis=0)
                X = np.where(is_gap, np.nansum(X / np.maximum(count, 1), axis=0), X)
        mean, deviation = column_moments(Rows(X)) if X.shape[1] else (low, low)
        deviation = deviation * np.sqrt(X.shape[0] / np.maximum(count, 1))
        return cls(Moments(count, mean, deviation), low.ravel(), high.ravel(), n_stored, categories)


@dataclass(frozen=True, eq=False)
class Encoder:
    """The numbers come first, and then each text column's categories."""

    mean: Floats  # fills a gap
    centre: Floats
    scale: Floats
    least: Floats  # a value outside these is far outside the training range
    most: Floats
    categories: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def learn(cls, profiles: Sequence[Profile], *, standardises: bool) -> "Encoder":
        count, mean, deviation = Moments.pooled([profile.moments for profile in profiles])
        low = np.min([profile.low for profile in profiles], axis=0)
        high = np.max([profile.high for profile in profiles], axis=0)
        centre, spread = mean, np.where(low < high, deviation, 0.0)
        if (n_stored := profiles[0].n_stored) is not None:
            # By its deviation a rare column would grow huge, so its non-zeros are made about 1.
            size = np.hypot(mean, deviation) * np.sqrt(count / np.maximum(n_stored, 1))
            centre, spread = np.zeros_like(mean), np.where(2 * n_stored < count, size, spread)
        scale = np.where(spread > 0, spread, 1.0) if standardises else np.ones_like(mean)
        categories = tuple(
            tuple(sorted(dict(sum(counts, Counter[str]()).most_common(MAX_CATEGORIES))))
            for counts in zip(*(profile.categories for profile in profiles), strict=True)
        )
        limits = low - FAR * spread, high + FAR * spread
        return cls(mean, centre * standardises, scale, *limits, categories)

    @classmethod
    def identity(cls, width: int) -> "Encoder":
        """For a model that came with none. It cannot fill gaps."""
        mean, centre, scale, least, most = np.tile([[np.nan], [0], [1], [-np.inf], [np.inf]], width)
        return cls(mean, centre, scale, least, most)

    @property
    def is_identity(self) -> bool:
        return bool(np.isnan(self.mean).any())

    @cached_property
    def edges(self) -> Indices:
        """Where each column of the table starts among the encoded ones, and where the last ends."""
        return np.cumsum([0, *[1] * len(self.mean), *map(len, self.categories)])

    @property
    def width(self) -> int:
        return int(self.edges[-1])

    def encode(self, cells: Cells) -> Rows:
        X: Any = cells.numbers
        if not sparse.issparse(X) and (is_gap := np.isnan(X)).any():
            X = np.where(is_gap, self.mean, X)
        numbers = Rows(X).standardised(self.centre, self.scale)
        if not self.categories:
            return numbers
        codes = np.column_stack(self.codes(cells))
        rows, places = (codes >= 0).nonzero()
        columns = codes[rows, places] + self.edges[len(self.mean) + places]
        flags = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(codes), self.width))
        if self.width < SPARSE_FROM * (len(self.edges) - 1):
            matrix = flags.toarray()
            matrix[:, : len(self.mean)] = numbers.matrix
            return Rows(matrix)
        blocks = [sparse.csr_array(numbers.matrix), flags[:, len(self.mean) :]]
        return Rows(sparse.csr_array(sparse.hstack(blocks, format="csr")))

    def codes(self, cells: Cells) -> list[Indices]:
        """For each text column, each cell's place among the categories, or -1."""
        return [
            keys.replace_strict(
                known, range(len(known)), default=-1, return_dtype=pl.Int64
            ).to_numpy()
            for keys, known in zip(cells.texts, self.categories, strict=True)
        ]

    def far_cells(self, cells: Cells) -> tuple[Indices, Indices]:
        """The rows and columns of the numbers that lie far outside the training range."""
        X = cells.numbers
        if not sparse.issparse(X):
            rows, columns = np.nonzero((self.least > X) | (self.most < X))
            return rows, columns
        X = X.tocoo()
        is_far = (X.data < self.least[X.col]) | (X.data > self.most[X.col])
        return X.row[is_far], X.col[is_far]


def _commonest(keys: pl.Series) -> Counter[str]:
    counts = keys.alias("key").value_counts().sort("count", "key", descending=[True, False])
    return Counter(dict(counts.head(2 * MAX_CATEGORIES).iter_rows()))
