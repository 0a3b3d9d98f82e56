"""Wide dense rows in an orthonormal basis of their own span."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.span import in_own_span

WIDE, MOST_ROWS = 4, 1000  # columns for each row; beyond so many rows, sweeps cost less than this
BLOCK_ENTRIES = 1 << 20


@dataclass(frozen=True, eq=False)
class RowSpace:
    coordinates: Rows
    basis: Indices  # the rows that span the others, whose coordinates form a triangle

    @classmethod
    def of(cls, rows: Rows) -> "RowSpace | None":
        """None unless that is worth its cost."""
        count = len(rows)
        if rows.is_sparse or count > MOST_ROWS or rows.n_columns < WIDE * count:
            return None
        gram = np.zeros((count, count))
        with np.errstate(all="ignore"):
            for columns in Rows(rows.matrix.T).blocks(size=BLOCK_ENTRIES):
                gram += Rows(np.asarray(rows.matrix[:, columns], np.float64)).gram()
        if not 0 < gram.trace() < np.inf:
            return None
        coordinates, basis = in_own_span(gram)
        return cls(Rows(coordinates), basis)

    def factors(self, coordinates: Floats) -> Floats:
        """The multiples of the rows that add up to the vector with these coordinates."""
        factors, triangle = np.zeros(len(self.coordinates)), self.coordinates.matrix[self.basis]
        factors[self.basis] = solve_triangular(triangle, coordinates, trans="T", lower=True)
        return factors
