"""Learned scales: what turns a model's columns into the features that its kernel compares."""

from dataclasses import dataclass, replace

import numpy as np

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Floats, Indices

DENSE_ENTRIES = 1 << 17  # at once


@dataclass(frozen=True, eq=False)
class Scales:
    """The features are stretches of the `curved` columns, and then the `straight` columns.

    A curved column goes through a rising, piecewise linear function, which is flat beyond its
    knots. A stretch is the result, clipped to an interval. Each feature has its own factor.
    """

    n_columns: int
    curved: Indices
    knots: Floats  # a row for each curved column
    heights: Floats  # at the knots
    owners: Indices  # each stretch's place in `curved`
    lows: Floats
    highs: Floats
    straight: Indices
    factors: Floats

    @property
    def columns(self) -> Indices:
        """The one that each feature comes from."""
        return np.append(self.curved[self.owners], self.straight)

    @property
    def has_stretches(self) -> bool:
        """Besides the whole of a column."""
        return len(np.unique(self.owners)) < len(self.owners)

    def apply(self, rows: Rows) -> Rows:
        rows.require_width(self.n_columns)
        length = 1 + DENSE_ENTRIES // max(1, len(self.curved), len(self.owners))
        parts = (
            rows.take(slice(start, start + length)) for start in range(0, len(rows) or 1, length)
        )
        return Rows.stacked(list(map(self._features, parts)))

    def _features(self, rows: Rows) -> Rows:
        """A 0 stays 0, so that sparse rows stay sparse."""
        values, count = (
            np.pad(rows.in_columns(self.curved), ((1, 0), (0, 0))).T.copy(),
            len(self.owners),
        )
        for column, knots, heights in zip(values, self.knots, self.heights, strict=True):
            column[:] = np.interp(column, knots, heights)
        stretches = values.T.take(self.owners, axis=1).clip(self.lows, self.highs)
        stretches = (stretches[1:] - stretches[0]) * self.factors[:count]
        others = Rows(rows.matrix[:, self.straight])
        others = others.standardised(np.zeros(len(self.straight)), 1 / self.factors[count:])
        return Rows.side_by_side([stretches, others.matrix])

    def times(self, factors: Floats) -> "Scales":
        """A feature whose factor is 0 is left out."""
        is_kept: Array = factors > 0
        stretches, straight = np.split(is_kept, [len(self.owners)])
        return replace(
            self,
            owners=self.owners[stretches],
            lows=self.lows[stretches],
            highs=self.highs[stretches],
            straight=self.straight[straight],
            factors=(self.factors * factors)[is_kept],
        )
