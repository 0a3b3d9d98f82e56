"""Statistics of number columns that can be pooled over batches: ranges, outliers and totals.

One placeholder such as 999999999 would set a column's standard deviation, and flatten the rest.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widemargin.data.moments import Moments, column_moments
from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Floats

FENCE = 100  # interquartile ranges beyond the quartiles, from which a value is an outlier
SWAMPING = 10  # outliers are set aside only if they multiply the standard deviation by this
QUARTILE_ROWS = 1000

LEAST_ROWS, LEAST_RATIO = 6, 3  # above a total; and its size over the largest of theirs


class Statistics(NamedTuple):
    """Of the cells that are not missing."""

    moments: Moments
    low: Floats
    high: Floats

    @classmethod
    def of(cls, X: Any) -> "Statistics":
        count = np.full(X.shape[1], X.shape[0])
        if sparse.issparse(X):
            low, high = X.min(axis=0).toarray(), X.max(axis=0).toarray()
        else:
            low, high = np.fmin.reduce(X, initial=np.inf), np.fmax.reduce(X, initial=-np.inf)
            if (is_null := np.isnan(X)).any():
                count = count - is_null.sum(axis=0)
                X = np.where(is_null, np.nansum(X / np.maximum(count, 1), axis=0), X)
        mean, std = column_moments(Rows(X)) if X.shape[1] else (low, low)
        std = std * np.sqrt(X.shape[0] / np.maximum(count, 1))
        return cls(Moments(count, mean, std), low.ravel(), high.ravel())

    @classmethod
    def pooled(cls, parts: Sequence["Statistics"]) -> "Statistics":
        moments, lows, highs = zip(*parts, strict=True)
        return cls(Moments.pooled(moments), np.min(lows, axis=0), np.max(highs, axis=0))


class RobustStatistics(NamedTuple):
    """Those of several batches can be pooled."""

    whole: Statistics
    inliers: Statistics
    medians: Floats  # of samples

    @classmethod
    def of(cls, X: Any) -> "RobustStatistics":
        whole = Statistics.of(X)
        if sparse.issparse(X):
            return cls(whole, whole, np.zeros(X.shape[1]))
        least, medians, most = _fences(X)
        if ((least <= whole.low) & (whole.high <= most)).all():
            return cls(whole, whole, medians)
        return cls(whole, Statistics.of(np.where((least <= X) & (most >= X), X, np.nan)), medians)

    @classmethod
    def pooled(cls, parts: Sequence["RobustStatistics"]) -> "RobustStatistics":
        whole, inliers, medians = zip(*parts, strict=True)
        return cls(Statistics.pooled(whole), Statistics.pooled(inliers), np.median(medians, axis=0))

    @property
    def has_outliers(self) -> Array:
        inliers = self.inliers.moments.std
        return np.asarray((inliers > 0) & (self.whole.moments.std / SWAMPING > inliers))

    @property
    def usual(self) -> Statistics:
        """The inliers' in a column that `has_outliers`, and otherwise those of all its values."""
        inliers, whole = (
            [*extent.moments, extent.low, extent.high] for extent in (self.inliers, self.whole)
        )
        count, mean, std, low, high = np.where(self.has_outliers, inliers, whole)
        return Statistics(Moments(count, mean, std), low, high)

    def outliers(self, column: int) -> tuple[int, float]:
        """How many the column has, and the furthest."""
        whole, inliers = self.whole, self.inliers
        ends = whole.low[column], whole.high[column]
        furthest = max(ends, key=lambda end: abs(end - inliers.moments.mean[column]))
        return int(whole.moments.count[column] - inliers.moments.count[column]), float(furthest)


def _fences(X: Floats) -> tuple[Floats, Floats, Floats]:
    """With the medians between them. A column whose quartiles are equal has none."""
    sample = np.sort(X[:: 1 + len(X) // QUARTILE_ROWS], axis=0)  # NaN sorts last
    last = np.maximum(np.count_nonzero(~np.isnan(sample), axis=0) - 1, 0)
    places = np.array([last // 4, last // 2, last - last // 4])
    low, middle, high = np.take_along_axis(sample, places, axis=0)
    with np.errstate(over="ignore"):
        reach = np.where(low < high, FENCE * (high - low), np.inf)
    return np.nan_to_num(low) - reach, np.nan_to_num(middle), np.nan_to_num(high) + reach


class Sums(NamedTuple):
    """Enough to tell the row of totals with which a spreadsheet often ends.

    These are the last row, and the number, sums and greatest sizes of those before it.
    """

    last: Floats
    n_before: int
    totals: Floats
    largest: Floats

    @classmethod
    def of(cls, X: Floats) -> "Sums":
        before = X[:-1]
        largest = np.fmax.reduce(np.abs(before), initial=0)
        return cls(X[-1].copy(), len(before), np.nansum(before, axis=0), largest)

    def then(self, later: "Sums") -> "Sums":
        totals = self.totals + np.nan_to_num(self.last) + later.totals
        largest = np.fmax.reduce([self.largest, np.abs(self.last), later.largest])
        return Sums(later.last, self.n_before + 1 + later.n_before, totals, largest)

    def refuse_total(self, place: str) -> None:
        """If the last row, at this place, is the total in most of the columns that it fills."""
        if self.n_before < LEAST_ROWS:
            return
        is_total = np.isclose(self.last, self.totals, rtol=1e-5, atol=0)
        # Small whole numbers can add up by chance, and so can one number among zeros.
        is_fraction = (self.last % 1 > 0) & (np.abs(self.last) != self.largest)
        is_total &= is_fraction | (np.abs(self.last) > LEAST_RATIO * self.largest)
        n_filled = np.count_nonzero(~np.isnan(self.last))
        if 2 * is_total.sum() > n_filled:
            raise ValueError(f"{place}: this is the total of the rows above. Remove it.")
