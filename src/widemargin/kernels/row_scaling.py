"""How rows are centred, scaled and stored for a kernel, in training and in prediction alike."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, entry, row_length
from widemargin.kernels.functions import Kernel
from widemargin.kernels.matrix import Precision
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit, jit_vectorised

# Sparse rows are centred, at the cost of a look at every column, if at least this share is non-zero
# and if a dense copy would stay this small or no larger than the sparse form.
CENTRED_SHARE, CENTRED_ENTRIES = 0.06, 1 << 24
CENTRE_SAMPLE = 63
# The share of non-zeros, after centring, below which skipping the zeros pays. It is higher while
# the targets fit the first cache.
SPARSE_SHARE, NARROW_SPARSE_SHARE, NARROW_COLUMNS = 0.25, 0.6, 150
SPARSE_FROM = 2000  # rows; fewer cannot repay compressing them
BLOCK_ENTRIES = 1 << 16


@dataclass(frozen=True, eq=False)
class RowScaling:
    kernel: Kernel
    centre: Floats | None  # None for sparse rows that are only scaled
    density: float = 1.0  # about the share of non-zeros in centred rows, if they are kept sparse

    @classmethod
    def choose(cls, kernel: Kernel, rows: Rows, index: Indices, *, may_shift: bool) -> "RowScaling":
        """Centre between the quartiles, which outliers cannot drag away from the bulk.

        A column that often holds its median is centred on that. One-hot columns and counts are
        then mostly zero again, even if they were standardised.
        """
        size = len(rows) * rows.n_columns
        is_dense_enough = rows.n_entries >= CENTRED_SHARE * size
        if not (is_dense_enough and size <= max(CENTRED_ENTRIES, 3 * rows.n_entries)):
            return cls(kernel, None)
        sample = np.sort(rows.take(index[:: 1 + len(index) // CENTRE_SAMPLE]).dense(), axis=0)
        centre = np.zeros(rows.n_columns)
        if may_shift or kernel.function.decays:
            low, median, high = (sample[quarters * len(sample) // 4] for quarters in (1, 2, 3))
            centre = np.where((median == low) | (median == high), median, (low + high) / 2)
        density = np.count_nonzero(sample != centre) / sample.size
        limit = NARROW_SPARSE_SHARE if rows.n_columns <= NARROW_COLUMNS else SPARSE_SHARE
        return cls(
            kernel, centre, density if density < limit and len(index) >= SPARSE_FROM else 1.0
        )

    @property
    def is_sparse(self) -> bool:
        return self.centre is None or self.density < 1

    def row_entries(self, rows: Rows) -> int:
        """About how many values a scaled row stores."""
        dense = rows.n_entries / max(1, len(rows)) if self.centre is None else rows.n_columns
        return max(1, round(dense * self.density))

    def scale(self, rows: Rows, index: Indices, precision: Precision) -> tuple[Rows, Floats]:
        """The scaled rows, and half their squared norms."""
        if not self.is_sparse:
            matrix, half_norms = self._centred(rows, index, precision)
            return Rows(matrix), half_norms
        if self.centre is None:
            scaled = sparse.csr_array(rows.take(index).matrix) * self.kernel.row_scale
            data, indices, starts = scaled.data.astype(precision), scaled.indices, scaled.indptr
            half_norms = Rows(scaled).squared_norms() / 2
        else:
            parts = [
                (*_compressed(matrix), half_norms)
                for matrix, half_norms in self._blocks(rows, index, precision)
            ]
            data, indices, lengths, half_norms = map(np.concatenate, zip(*parts, strict=True))
            starts = np.append(0, lengths.cumsum())
        arrays = data, *map(np.int32, (indices, starts))
        return Rows(sparse.csr_array(arrays, shape=(len(index), rows.n_columns))), half_norms

    def half_norms(self, rows: Rows, index: Indices | None = None) -> Floats:
        """What `scale` gives for these rows or all, without keeping a copy."""
        index = np.arange(len(rows)) if index is None else index
        if self.centre is None:
            return rows.squared_norms()[index] * (self.kernel.row_scale**2 / 2)
        blocks = self._blocks(rows, index, np.float64)
        return np.concatenate([half_norms for _, half_norms in blocks])

    def _blocks(
        self, rows: Rows, index: Indices, precision: Precision
    ) -> Iterator[tuple[Array, Floats]]:
        length = 1 + BLOCK_ENTRIES // rows.n_columns
        for start in range(0, max(1, len(index)), length):
            yield self._centred(rows, index[start : start + length], precision)

    def _centred(self, rows: Rows, index: Indices, precision: Precision) -> tuple[Array, Floats]:
        assert self.centre is not None
        matrix, half_norms = np.empty((len(index), rows.n_columns), precision), np.empty(len(index))
        scale_rows(rows.storage, index, self.centre, self.kernel.row_scale, matrix, half_norms)
        return matrix, half_norms


def _compressed(matrix: Array) -> tuple[Array, Array, Array]:
    """The non-zeros, their columns and their number in each row. The matrix is overwritten."""
    values, columns = matrix.ravel(), np.empty(matrix.size, np.int32)
    count = _compress(matrix, values, columns, lengths := np.empty(len(matrix), np.int32))
    return values[:count].copy(), columns[:count].copy(), lengths


@jit
def _compress(matrix: Array, values: Array, columns: Array, lengths: Array) -> int:
    count = 0
    for row in range(len(matrix)):
        before = count
        for column in range(matrix.shape[1]):
            value, place = matrix[row, column], np.uintp(count)
            values[place], columns[place] = value, column
            count += value != 0
        lengths[row] = count - before
    return count


@jit_vectorised
def scale_rows(
    X: Storage, index: Indices, centre: Floats, scale: float, matrix: Array, half_norms: Floats
) -> None:
    for i in range(len(index)):
        row = index[i]
        if row_length(X, row) < len(centre):
            for column in range(len(centre)):
                matrix[i, column] = -centre[column] * scale
        for position in range(row_length(X, row)):
            column, value = entry(X, row, position)
            matrix[i, column] = (value - centre[column]) * scale
        total = 0.0
        for column in range(len(centre)):
            total += np.float64(matrix[i, column]) ** 2
        half_norms[i] = total / 2
