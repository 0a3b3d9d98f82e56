"""From cells to rows of numbers: gaps filled, numbers standardised, a column for each category."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.tables.columns import Cells
from widemargin.tables.spread import Spread

MAX_CATEGORIES = 10_000  # the commonest of a column; the rest encode as all zeros
SPARSE_FROM = 8  # encoded columns for each column of the table
FAR = 3  # deviations beyond the training range


class Profile(NamedTuple):
    """What an encoder learns from some rows. Those of several batches can be pooled."""

    spread: Spread
    n_stored: Array | None  # in each column, if sparse
    categories: list[Counter[str]]

    @classmethod
    def of(cls, cells: Cells) -> "Profile":
        X, categories = cells.numbers, [_commonest(keys) for keys in cells.texts]
        return cls(Spread.of(X), X.count_nonzero(0) if sparse.issparse(X) else None, categories)


@dataclass(frozen=True, eq=False)
class Encoder:
    """The numbers come first, and then each text column's categories."""

    mean: Floats  # fills a gap
    centre: Floats
    scale: Floats
    least: Floats  # a value outside these is far outside the training range
    most: Floats
    is_capped: NDArray[np.bool_]  # whether such a value is brought back to them
    categories: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def learn(cls, profiles: Sequence[Profile], *, standardises: bool) -> "Encoder":
        pooled = Spread.pooled([profile.spread for profile in profiles])
        (count, mean, deviation), low, high = pooled.usual if standardises else pooled.whole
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
        least, most = low - FAR * spread, high + FAR * spread
        is_capped = pooled.is_swamped & standardises
        return cls(mean, centre * standardises, scale, least, most, is_capped, categories)

    @classmethod
    def identity(cls, width: int) -> "Encoder":
        """For a model that came with none. It cannot fill gaps."""
        mean, centre, scale, least, most = np.tile([[np.nan], [0], [1], [-np.inf], [np.inf]], width)
        return cls(mean, centre, scale, least, most, np.zeros(width, bool))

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
        if self.is_capped.any():
            X = np.where(self.is_capped, X.clip(self.least, self.most), X)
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
