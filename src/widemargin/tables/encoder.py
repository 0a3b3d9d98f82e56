"""From cells to rows of numbers: missing values filled, numbers scaled, categories one-hot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from widemargin.data.duplicates import row_groups
from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import cached_property
from widemargin.tables.columns import Cells, Schema
from widemargin.tables.derived import WEEK, Derived, periods_of
from widemargin.tables.statistics import RobustStatistics, Statistics
from widemargin.tables.text import MAX_TERMS, TermWeights, document_frequencies

OWN_SCALES = 32  # categories of a column that each get a learned scale; more share one
SPARSE_FROM = 8  # encoded columns for each column of the table
LOOKUP_ROWS = 200  # up to so many, a dict finds categories sooner than Polars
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
    vectors: list[Statistics]
    terms: list[Any]  # their document frequencies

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
            list(map(Statistics.of, cells.vectors)),
            list(map(document_frequencies, cells.terms)),
        )


class Layout(NamedTuple):
    """Which features there are. It is chosen once, for every fold alike."""

    categories: Sequence[frozenset[str]]  # of each text column, those that are not pooled
    derived: tuple[Derived, ...] = ()
    max_terms: int = MAX_TERMS

    @classmethod
    def choose(
        cls,
        schema: Schema,
        profiles: Sequence[Profile],
        cells: Cells,
        truths: Array,
        *,
        derives: bool,
    ) -> "Layout":
        """The profiles are of all the rows. The cells may be a sample's."""
        n_rows = sum(profile.n_rows for profile in profiles)
        categories = []
        derived = list[Derived]()
        if cells.texts:
            firsts = np.unique(row_groups(cells.coded(), len(cells.texts)))
            categories = [
                choose_categories(counts, n_rows, keys.gather(firsts), truths[firsts])
                for counts, keys in zip(_added(profiles), cells.texts, strict=True)
            ]
        if derives and schema.numbers:
            present = sum(profile.statistics.whole.moments.count for profile in profiles)
            derived += periods_of(schema.numbers, cells.numbers)
            derived += [
                Derived(place, "missing")
                for place, count in enumerate((n_rows - np.asarray(present)).tolist())
                if count and not is_rare(count, n_rows)
            ]
        return cls(categories, tuple(derived))


@dataclass(frozen=True, eq=False)
class VectorScale:
    """A column of vectors is centred, and has one scale for all its entries."""

    mean: Floats  # fills a missing value
    centre: Floats
    scale: float

    @classmethod
    def learn(cls, parts: Sequence[Statistics], variance: float | None) -> "VectorScale":
        """For this total variance, or else to leave the vectors as they are."""
        _, mean, std = Statistics.pooled(parts).moments
        if variance is None:
            return cls(mean, 0 * mean, 1.0)
        return cls(mean, mean, float(np.sqrt(std @ std / min(variance, len(std)))) or 1.0)

    @property
    def width(self) -> int:
        return len(self.mean)

    def encode(self, vectors: Floats) -> Floats:
        return (np.where(np.isnan(vectors), self.mean, vectors) - self.centre) / self.scale


@dataclass(frozen=True, eq=False)
class Encoder:
    """The features are the numbers, the categories, the vectors, the terms and the derived ones.

    A text column's pool of rare categories comes after its others. A column of vectors or of free
    text weighs as much as all the other columns together.
    """

    mean: Floats  # fills a missing value
    centre: Floats
    scale: Floats
    least: Floats  # a value outside these is far outside the training range
    most: Floats
    is_capped: NDArray[np.bool_]  # whether such a value is brought back to them
    categories: tuple[tuple[str, ...], ...] = ()
    # For each text column with a pool, by its place, the share of the training rows in it.
    pools: dict[int, float] = field(default_factory=dict)
    vectors: tuple[VectorScale, ...] = ()
    terms: tuple[TermWeights, ...] = ()
    derived: tuple[Derived, ...] = ()
    shares: Floats | None = None  # of the training rows, in each of the categories and pools
    medians: Floats | None = None

    @classmethod
    def learn(
        cls,
        profiles: Sequence[Profile],
        layout: Layout,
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
        sizes = list[int]()
        for place, (counts, known) in enumerate(
            zip(_added(profiles), layout.categories, strict=True)
        ):
            kept = {key: count for key, count in counts.items() if key in known}
            categories.append(tuple(sorted(kept)))
            sizes += [kept[key] for key in categories[-1]]
            if n_pooled := n_rows - sum(kept.values()):
                sizes.append(n_pooled)
                pools[place] = n_pooled / n_rows
        least, most = low - FAR * spread, high + FAR * spread
        is_capped = pooled.has_outliers & standardises
        weight = max(1, len(mean) + len(categories))
        vectors = tuple(
            VectorScale.learn(parts, weight if standardises else None)
            for parts in zip(*(profile.vectors for profile in profiles), strict=True)
        )
        terms = tuple(
            TermWeights.learn(parts, n_rows, layout.max_terms, weight**0.5)
            for parts in zip(*(profile.terms for profile in profiles), strict=True)
        )
        numbers = mean, centre * standardises, scale, least, most, is_capped
        shares = np.array(sizes, np.float64) / n_rows
        return cls(
            *numbers,
            tuple(categories),
            pools,
            vectors,
            terms,
            layout.derived,
            shares,
            pooled.medians,
        )

    @classmethod
    def identity(cls, width: int) -> "Encoder":
        """For a model that came with none. It cannot fill missing values."""
        mean, centre, scale, least, most = np.tile([[np.nan], [0], [1], [-np.inf], [np.inf]], width)
        return cls(mean, centre, scale, least, most, np.zeros(width, bool))

    @cached_property
    def category_edges(self) -> Indices:
        """Among the one-hot features, where each text column's start, and the last one's end."""
        widths = (len(known) + (k in self.pools) for k, known in enumerate(self.categories))
        return np.cumsum([0, *widths])

    @cached_property
    def owners(self) -> Indices:
        """For each feature, its column's place among the schema's names."""
        widths = np.diff(self.category_edges).tolist()
        widths += [block.width for block in (*self.vectors, *self.terms)]  # type: ignore[attr-defined]
        derived = [own.column for own in self.derived for _ in range(own.width)]
        others = len(self.mean) + np.arange(len(widths)).repeat(widths)
        return np.concatenate([np.arange(len(self.mean)), others, np.array(derived, np.intp)])

    @property
    def blocks(self) -> Indices:
        """The `owners` of the features that are to share a learned scale, and -1 for the rest."""
        is_shared = np.bincount(self.owners)[self.owners] > OWN_SCALES
        is_shared |= self.owners >= len(self.mean) + len(self.categories)
        return np.where(is_shared, self.owners, -1)

    @property
    def width(self) -> int:
        return len(self.owners)

    def typical_row(self, *, by_medians: bool) -> Floats:
        """Each number's mean or median, vector's mean and category's share. It has no terms."""
        middle = self.medians if by_medians and self.medians is not None else self.mean
        numbers, widths = (middle - self.centre) / self.scale, np.diff(self.category_edges)
        shares = (1 / widths).repeat(widths) if self.shares is None else self.shares  # in format 1
        known = np.concatenate([numbers, shares, *(own.encode(own.mean) for own in self.vectors)])
        derived = (np.full(own.width, (own.kind == "weekday") / WEEK) for own in self.derived)
        return np.concatenate([known, *(np.zeros(own.width) for own in self.terms), *derived])

    def encode(self, cells: Cells, codes: Indices | None = None) -> Rows:
        """`codes` saves finding them again."""
        X: Any = cells.numbers
        if not sparse.issparse(X) and (is_null := np.isnan(X)).any():
            X = np.where(is_null, self.mean, X)
        if self.is_capped.any():
            X = np.where(self.is_capped, X.clip(self.least, self.most), X)
        if sparse.issparse(X) and self.centre.any():
            return Rows(X).shifted(self.centre).standardised(0 * self.centre, self.scale)
        numbers = Rows(X).standardised(self.centre, self.scale)
        if self.width == len(self.mean):
            return numbers
        is_dense = not self.terms and self.width * len(numbers) < SPARSE_FROM * cells.n_entries
        is_dense |= not self.terms and len(numbers) == 1  # which saves building CSR
        codes = self.codes(cells) if codes is None else codes
        blocks = [
            numbers.matrix,
            *([self._one_hot(codes, is_dense=is_dense)] if self.categories else []),
            *map(VectorScale.encode, self.vectors, cells.vectors),
            *map(TermWeights.encode, self.terms, cells.terms),
            *(own.encode(cells.numbers) for own in self.derived),
        ]
        if is_dense:
            blocks = [Rows(block).dense() for block in blocks]
        return Rows.side_by_side(blocks)

    def _one_hot(self, codes: Indices, *, is_dense: bool) -> Any:
        edges, columns = self.category_edges, np.where(codes < 0, self._pool_codes, codes)
        rows, places = (columns >= 0).nonzero()
        ones, shape = (rows, columns[rows, places] + edges[places]), (len(codes), edges[-1])
        if not is_dense:
            return sparse.csr_array((np.ones(len(rows)), ones), shape)
        block = np.zeros(shape)
        block[ones] = 1
        return block

    @cached_property
    def _pool_codes(self) -> Indices:
        return np.array(
            [len(own) if k in self.pools else -1 for k, own in enumerate(self.categories)]
        )

    @cached_property
    def _lookups(self) -> list[dict[str, int]]:
        return [{key: code for code, key in enumerate(known)} for known in self.categories]

    def codes(self, cells: Cells) -> Indices:
        """For each row and text column, the cell's place among the categories, or -1."""
        codes = np.empty((len(cells.texts), cells.numbers.shape[0]), np.intp)
        for own, keys, lookup in zip(codes, cells.texts, self._lookups, strict=True):
            if len(own) <= LOOKUP_ROWS:
                own[:] = [lookup.get(key, -1) for key in keys.to_list()]
            else:
                own[:] = keys.replace_strict(lookup, default=-1, return_dtype=pl.Int64).to_numpy()
        return codes.T

    def far_cells(self, cells: Cells) -> tuple[Indices, Indices]:
        """The rows and columns of the numbers that lie far outside the training range."""
        X = cells.numbers
        if not sparse.issparse(X):
            rows, columns = np.nonzero((self.least > X) | (self.most < X))
            return rows, columns
        X = X.tocoo()
        is_far = (X.data < self.least[X.col]) | (X.data > self.most[X.col])
        return X.row[is_far], X.col[is_far]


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
