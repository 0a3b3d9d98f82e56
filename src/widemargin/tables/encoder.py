"""From cells to rows of numbers: missing values filled, numbers scaled, categories one-hot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import cached_property
from widemargin.tables.columns import Cells
from widemargin.tables.statistics import RobustStatistics

SPARSE_FROM = 8  # encoded columns for each column of the table
FAR = 3  # standard deviations beyond the training range

MAX_CATEGORIES = 10_000  # the commonest of a column
RARE_ROWS, RARE_SHARE = 10, 0.02  # a rare category has fewer rows than both
SIGNIFICANT = 2.5  # standard errors
ENOUGH_ROWS = 50  # rare ones, to compare with each other. Fewer are compared with all


class Profile(NamedTuple):
    """What an encoder learns from some rows. Those of several batches can be pooled."""

    statistics: RobustStatistics
    n_stored: Array | None  # in each column, if sparse
    categories: list[Counter[str]]
    target: RobustStatistics
    n_rows: int

    @classmethod
    def of(cls, cells: Cells, truths: Array) -> "Profile":
        X, categories = cells.numbers, [count_keys(keys) for keys in cells.texts]
        n_stored = X.count_nonzero(0) if sparse.issparse(X) else None
        return cls(
            RobustStatistics.of(X),
            n_stored,
            categories,
            RobustStatistics.of(truths[:, None] * 1.0),
            X.shape[0],
        )


@dataclass(frozen=True, eq=False)
class Encoder:
    """The numbers come first, and then each text column's categories and any pool of rare ones."""

    mean: Floats  # fills a missing value
    centre: Floats
    scale: Floats
    least: Floats  # a value outside these is far outside the training range
    most: Floats
    is_capped: NDArray[np.bool_]  # whether such a value is brought back to them
    categories: tuple[tuple[str, ...], ...] = ()
    # For each text column with a pool, by its place, the share of the training rows in it.
    pools: dict[int, float] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        profiles: Sequence[Profile],
        vocabulary: Sequence[frozenset[str]],
        *,
        standardises: bool,
    ) -> "Encoder":
        pooled = RobustStatistics.pooled([profile.statistics for profile in profiles])
        (count, mean, std), low, high = pooled.usual if standardises else pooled.whole
        centre, spread = mean, np.where(low < high, std, 0.0)
        if (n_stored := profiles[0].n_stored) is not None:
            # Standardised, a rare column would grow huge, so its non-zeros are made about 1.
            size = np.hypot(mean, std) * np.sqrt(count / np.maximum(n_stored, 1))
            spread = np.where(2 * n_stored < count, size, spread)
            is_full = n_stored == count  # so that centring it fills nothing in
            centre = mean * (is_full & (np.abs(mean) > FAR * spread))
        scale = np.where(spread > 0, spread, 1.0) if standardises else np.ones_like(mean)
        n_rows, categories, pools = sum(profile.n_rows for profile in profiles), [], {}
        for place, (counts, known) in enumerate(zip(_added(profiles), vocabulary, strict=True)):
            kept = {key: count for key, count in counts.items() if key in known}
            categories.append(tuple(sorted(kept)))
            if n_pooled := n_rows - sum(kept.values()):
                pools[place] = n_pooled / n_rows
        least, most = low - FAR * spread, high + FAR * spread
        is_capped = pooled.has_outliers & standardises
        return cls(
            mean, centre * standardises, scale, least, most, is_capped, tuple(categories), pools
        )

    @classmethod
    def identity(cls, width: int) -> "Encoder":
        """For a model that came with none. It cannot fill missing values."""
        mean, centre, scale, least, most = np.tile([[np.nan], [0], [1], [-np.inf], [np.inf]], width)
        return cls(mean, centre, scale, least, most, np.zeros(width, bool))

    @cached_property
    def edges(self) -> Indices:
        """Where each column of the table starts among the encoded ones, and where the last ends."""
        widths = (len(known) + (k in self.pools) for k, known in enumerate(self.categories))
        return np.cumsum([0, *[1] * len(self.mean), *widths])

    @property
    def width(self) -> int:
        return int(self.edges[-1])

    def encode(self, cells: Cells) -> Rows:
        X: Any = cells.numbers
        if not sparse.issparse(X) and (is_null := np.isnan(X)).any():
            X = np.where(is_null, self.mean, X)
        if self.is_capped.any():
            X = np.where(self.is_capped, X.clip(self.least, self.most), X)
        if sparse.issparse(X) and self.centre.any():
            return Rows(X).shifted(self.centre).standardised(0 * self.centre, self.scale)
        numbers = Rows(X).standardised(self.centre, self.scale)
        if not self.categories:
            return numbers
        codes = np.column_stack(self.codes(cells))
        for place in self.pools:
            codes[codes[:, place] < 0, place] = len(self.categories[place])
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


def vocabularies(
    profiles: Sequence[Profile], cells: Cells, truths: Array, groups: Indices
) -> list[frozenset[str]]:
    """Each text column's own categories. They are chosen once, for every fold alike."""
    n_rows, firsts = sum(profile.n_rows for profile in profiles), np.unique(groups)
    return [
        choose_categories(counts, n_rows, keys.gather(firsts), truths[firsts])
        for counts, keys in zip(_added(profiles), cells.texts, strict=True)
    ]


def _added(profiles: Sequence[Profile]) -> Iterator[Counter[str]]:
    columns = zip(*(profile.categories for profile in profiles), strict=True)
    return (sum(parts, Counter[str]()) for parts in columns)


def is_rare(count: int, n_rows: int) -> bool:
    return count < min(RARE_ROWS, RARE_SHARE * n_rows)


def count_keys(keys: pl.Series) -> Counter[str]:
    """Of enough of the commonest that those of several batches can be added up."""
    counts = keys.alias("key").value_counts().sort("count", "key", descending=[True, False])
    return Counter(dict(counts.head(2 * MAX_CATEGORIES).iter_rows()))


def choose_categories(
    counts: Counter[str], n_rows: int, keys: pl.Series, truths: Array
) -> frozenset[str]:
    """Rare ones are kept only if they bear on the target, and are no e-mail addresses.

    `counts` are over all the rows. The keys and their class codes or values may be a sample's, and
    are those of distinct rows, since a copy's target says nothing.
    """
    commonest = counts.most_common(MAX_CATEGORIES)
    common = {key for key, count in commonest if not (key and is_rare(count, n_rows))}
    rare = [key for key, _ in commonest if key not in common and "@" not in key]
    is_telling = rare and _bears_on(keys, keys.is_in(rare).to_numpy(), truths)
    return frozenset(common.union(rare) if is_telling else common)


def _bears_on(keys: pl.Series, is_tested: Array, truths: Array) -> bool:
    """Whether two tested rows of one category have closer targets than two at random."""
    if truths.dtype.kind == "f":
        truths = np.unique(truths, return_inverse=True)[1] * 1.0  # ranks, which no outlier sways
    shuffled = np.random.default_rng(0).permutation(len(keys))
    tested = shuffled[is_tested[shuffled]]
    codes = keys.gather(tested).rank("dense").to_numpy()
    order, others = codes.argsort(kind="stable"), tested if len(tested) >= ENOUGH_ROWS else shuffled
    steps = np.diff(truths[tested[order]])[np.diff(codes[order]) == 0], np.diff(truths[others])
    within, at_random = (np.abs(step) if step.dtype.kind == "f" else step != 0 for step in steps)
    if not len(within):
        return False
    error = at_random.std() * np.sqrt(1 / len(within) + 1 / len(at_random))
    return bool(at_random.mean() - within.mean() > SIGNIFICANT * error)
