"""Recursive feature elimination (Guyon et al. 2002), with each fit started from the last.

Dropping columns takes their outer products off the Gram matrix, so on wide data a step costs one
pass over the columns, for the weights.
"""

from typing import Any

import numpy as np

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.settings import Settings
from widemargin.training.method import can_store, choose_stored_methods
from widemargin.training.stored_data import gram_data, linear_data
from widemargin.training.stored_family import Solved

LEAST_TRACE = 1e-3  # of the Gram matrix as it was computed; less would be too much rounding


class Elimination:
    """`rows` is as the one fold of a `StoredFamily` sees them. With no family it only drops."""

    def __init__(self, family: Any, rows: Rows, settings: Settings) -> None:
        self.family, self.settings = family, settings
        self._solved: Solved | None = None
        self._keep(rows, np.arange(rows.n_columns))

    def _keep(self, rows: Rows, columns: Indices) -> None:
        self._rows, self._columns, self._count = rows.take(slice(None)), columns, len(columns)
        self._is_kept = np.ones(len(columns), bool)
        is_wide = len(columns) > len(rows) and can_store(2**0.5 * len(rows), self.settings)
        self._gram = self._rows.gram() if is_wide else None
        self._trace = 0.0 if self._gram is None else self._gram.trace()

    @property
    def columns(self) -> Indices:
        """Those that remain."""
        return self._columns[self._is_kept]

    def solve(self) -> Solved | None:
        """On the remaining columns, unless that fit has to be made alone."""
        family, gram = self.family, self._gram
        fits_each = 1 if gram is None else self._count
        facts = family.dataset, family.spec, self.settings, self._count, fits_each
        if not (methods := choose_stored_methods(*facts)):
            return None
        if gram is None or self._count <= len(gram):
            data = linear_data(Rows(self._rows.matrix[:, self._is_kept]), methods)
        else:
            data = gram_data(gram, methods)
        solved: Solved = family.solve(data, self.settings, self._solved)
        self._solved = solved if solved.is_optimal[0] else None
        return self._solved

    def planes(self, solved: Solved) -> Floats:
        """w for each pair or class, over the remaining columns."""
        return self._rows.weighted_sum(self.family.coefficient_table(solved))[:, self._is_kept]

    def drop(self, planes: Floats, count: int) -> Indices:
        """So many with the least sum of squared weights, and the first of equals. Return them."""
        importances = np.einsum("ij,ij->j", planes, planes)
        least = importances.argsort(kind="stable")[:count] if count > 1 else [importances.argmin()]
        places = self._is_kept.nonzero()[0][least]
        self._is_kept[places], self._count = False, self._count - count
        dropped: Indices = self._columns[places]
        is_worn = 2 * self._count < len(self._columns)
        if self._gram is not None and not is_worn:
            self._gram -= Rows(self._rows.matrix[:, places]).gram()
            is_worn = self._gram.trace() < LEAST_TRACE * self._trace
        if is_worn and self._count:
            self._keep(Rows(self._rows.matrix[:, self._is_kept]), self.columns)
        return dropped
