"""The rows with one more column, whose weight makes the intercept."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, add_row, row_dot
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit_vectorised
from widemargin.runtime.threads import Workers, cached_property, thread_map
from widemargin.solvers.active_set import in_own_span

WIDE, MOST_ROWS = 4, 1000  # columns for each row; beyond so many rows, epochs cost less than this
BLOCK_ENTRIES = 1 << 20

FAR_OFFSET = 100  # standard deviations from the origin, at which centring a column is worth a copy
CENTRED_FROM = 200  # dense columns; coordinate descent then runs, and needs centred rows
THREADED_ENTRIES, THREADED_SUM = 1 << 18, 1 << 20  # in a block; in a sum that repays new threads


@dataclass(frozen=True, eq=False)
class RowSpace:
    """Wide dense rows in an orthonormal basis of their own span."""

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


@dataclass(frozen=True, eq=False)
class Design:
    """Weights θ have an entry for each column and a last one for the intercept."""

    rows: Rows
    centre: Floats | None  # already subtracted from the rows
    intercept_scaling: float  # the last column's value: 0 for no intercept
    is_free: bool  # whether the last weight goes unpenalised

    @classmethod
    def of(cls, rows: Rows, fit_intercept: bool, intercept_scaling: float | None) -> "Design":
        """The data is copied only to centre it, or to put it in row order."""
        rows.require_finite()
        if not fit_intercept:
            return cls(rows.in_row_order(), None, 0.0, is_free=False)
        if intercept_scaling is not None:
            return cls(rows.in_row_order(), None, float(intercept_scaling), is_free=False)
        centre = _centre_if_needed(rows)
        return cls(
            rows.in_row_order() if centre is None else rows.shifted(centre),
            centre,
            1.0,
            is_free=True,
        )

    def of_other(self, rows: Rows) -> "Design":
        """Other rows of the same data, for which a θ means the same."""
        return replace(
            self, rows=rows.in_row_order() if self.centre is None else rows.shifted(self.centre)
        )

    @property
    def width(self) -> int:
        return self.rows.n_columns + 1

    @cached_property
    def penalties(self) -> Floats:
        return np.append(np.ones(self.rows.n_columns), 0.0 if self.is_free else 1.0)

    @cached_property
    def squared_norms(self) -> Floats:
        """Without the last column."""
        return self.rows.squared_norms()

    @cached_property
    def row_space(self) -> RowSpace | None:
        return RowSpace.of(self.rows)

    def plane(self, theta: Floats) -> tuple[Floats, float]:
        """w and b in the data's own units."""
        w, b = theta[:-1].copy(), float(theta[-1] * self.intercept_scaling)
        return w, b if self.centre is None else b - float(w @ self.centre)

    def weights_for(self, w: Floats, b: float) -> Floats:
        """The inverse of `plane`."""
        shift = 0.0 if self.centre is None else w @ self.centre
        return np.append(w, (b + shift) / self.intercept_scaling if self.intercept_scaling else 0.0)

    def times(self, theta: Floats, workers: Workers) -> Floats:
        """Each row's score."""
        X, scores = self.rows.storage, np.empty(len(self.rows))
        b = theta[-1] * self.intercept_scaling
        workers.map(lambda part: _times(X, theta, b, part.start, scores[part]), self._blocks)
        return scores

    def weighted_sum(self, factors: Floats) -> Floats:
        """Σ factorᵢ·xᵢ, skipping the rows whose factor is 0."""
        X, bias, blocks = self.rows.storage, self.intercept_scaling, self._blocks
        if len(blocks) < 2 or self.width * len(blocks) > THREADED_ENTRIES:
            total = np.zeros(self.width)
            for block in blocks:
                _add_rows(X, factors[block], block.start, bias, total)
            return total

        def block_total(block: slice) -> Floats:
            _add_rows(X, factors[block], block.start, bias, own := np.zeros(self.width))
            return own

        # Each block has its own total, so that threads do not change the arithmetic.
        is_dear = np.mean(factors[::64] != 0) * self.rows.n_entries > THREADED_SUM
        totals = thread_map(block_total, blocks) if is_dear else list(map(block_total, blocks))
        return np.asarray(np.sum(totals, axis=0))

    def times_each(self, thetas: Floats) -> Floats:
        """Scores for several sets of weights, shaped (rows, sets)."""
        return np.ascontiguousarray(
            self.rows.times(thetas[:, :-1].T) + self.intercept_scaling * thetas[:, -1]
        )

    def weighted_sums(self, factors: Floats) -> Floats:
        """`weighted_sum` for each column of factors."""
        last = np.full(len(factors), self.intercept_scaling) @ factors
        return np.column_stack([self.rows.weighted_sum(factors.T), last])

    def take(self, index: Indices) -> "Design":
        return replace(self, rows=self.rows.take(index))

    @cached_property
    def _blocks(self) -> list[slice]:
        size = max(THREADED_ENTRIES, min(self.rows.n_entries // 8, 1 << 23))
        return self.rows.blocks(size=size)


def _centre_if_needed(rows: Rows) -> Floats | None:
    sample = rows.take(slice(0, None, 1 + len(rows) // 256))
    if not sample.shiftable(np.ones(rows.n_columns)).any():
        return None
    means, stds = column_moments(sample)
    centre = rows.shiftable(means)
    is_far = np.abs(centre) > FAR_OFFSET * np.where(stds > 0, stds, 1.0)
    is_wide = rows.n_columns >= CENTRED_FROM and rows.matrix.dtype == np.float64
    return centre if is_far.any() or (is_wide and not rows.is_sparse) else None


@jit_vectorised
def _times(X: Storage, theta: Floats, b: float, start: int, scores: Floats) -> None:
    for i in range(len(scores)):
        scores[i] = row_dot(X, start + i, theta) + b


@jit_vectorised
def _add_rows(X: Storage, factors: Floats, start: int, bias: float, total: Floats) -> None:
    for i in range(len(factors)):
        if factors[i] != 0:
            add_row(total, factors[i], X, start + i)
            total[-1] += factors[i] * bias
