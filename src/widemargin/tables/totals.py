"""The row of totals with which a spreadsheet often ends, and which is no row of data."""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats

LEAST_ROWS, LEAST_RATIO = 6, 3  # above a total; and its size over the largest of theirs


class Sums(NamedTuple):
    """Of some columns: the last row, and the number, sums and greatest sizes of those before it."""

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
        is_total = np.isclose(self.last, self.totals, rtol=1e-5, atol=0)
        # Small whole numbers can add up by chance, and so can one number among zeros.
        is_fraction = (self.last % 1 > 0) & (np.abs(self.last) != self.largest)
        is_total &= is_fraction | (np.abs(self.last) > LEAST_RATIO * self.largest)
        n_filled = np.count_nonzero(~np.isnan(self.last))
        if self.n_before >= LEAST_ROWS and 2 * is_total.sum() > n_filled:
            raise ValueError(f"{place}: this is the total of the rows above. Remove it.")
