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
        return cls(np.nan_to_num(X[-1]), len(before), np.nansum(before, axis=0), largest)

    def then(self, later: "Sums") -> "Sums":
        totals = self.totals + self.last + later.totals
        largest = np.max([self.largest, np.abs(self.last), later.largest], axis=0)
        return Sums(later.last, self.n_before + 1 + later.n_before, totals, largest)

    def refuse_total(self, place: str) -> None:
        """If the last row, at this place, is the total in most of the columns."""
        is_total = np.isclose(self.last, self.totals, rtol=1e-5, atol=0)
        is_total &= np.abs(self.last) > LEAST_RATIO * self.largest
        if self.n_before >= LEAST_ROWS and 2 * is_total.sum() > len(is_total):
            raise ValueError(f"{place}: this is the total of the rows above. Remove it.")
