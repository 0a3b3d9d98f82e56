"""How rows are centred, scaled and stored for a kernel, in training and in prediction alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, entry, row_length
from widemargin.kernels.formulas import RBF, Kernel
from widemargin.kernels.gram import Precision
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_vectorised

# Sparse rows are filled in if at least this share is non-zero, as BLAS is then quicker, and if
# the copy stays this small or no larger than the sparse form.
DENSE_SHARE, DENSE_ENTRIES = 0.06, 1 << 24
CENTRE_SAMPLE = 63


@dataclass(frozen=True, eq=False)
class Embedding:
    kernel: Kernel
    centre: Floats | None  # None keeps rows sparse

    @classmethod
    def choose(cls, kernel: Kernel, rows: Rows, index: Indices, *, may_shift: bool) -> "Embedding":
        """Centre between the quartiles, which outliers cannot drag away from the bulk."""
        size = len(rows) * rows.n_columns
        is_dense_enough = rows.n_entries >= DENSE_SHARE * size
        if not (is_dense_enough and size <= max(DENSE_ENTRIES, 3 * rows.n_entries)):
            return cls(kernel, None)
        if not (may_shift or kernel.kind == RBF):
            return cls(kernel, np.zeros(rows.n_columns))
        sample = np.sort(rows.take(index[:: 1 + len(index) // CENTRE_SAMPLE]).dense(), axis=0)
        return cls(kernel, (sample[len(sample) // 4] + sample[3 * len(sample) // 4]) / 2)

    def embed(self, rows: Rows, index: Indices, precision: Precision) -> tuple[Any, Floats]:
        """The scaled rows, and half their squared norms."""
        scale = self.kernel.row_scale
        if self.centre is None:
            matrix = sparse.csr_array(rows.take(index).matrix) * scale
            arrays = matrix.data.astype(precision), *map(np.int32, (matrix.indices, matrix.indptr))
            return sparse.csr_array(arrays, shape=matrix.shape), Rows(matrix).squared_norms() / 2
        matrix, halves = np.empty((len(index), rows.n_columns), precision), np.empty(len(index))
        _embed(rows.storage, index, self.centre, scale, matrix, halves)
        return matrix, halves

    def half_norms(self, rows: Rows) -> Floats:
        """What `embed` gives for all the rows, without keeping a copy."""
        parts = (np.arange(block.start, block.stop) for block in rows.blocks(size=1 << 17))
        return np.concatenate([self.embed(rows, part, np.float64)[1] for part in parts])


@jit_vectorised
def _embed(
    X: Storage, index: Indices, centre: Floats, scale: float, matrix: Array, halves: Floats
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
        halves[i] = total / 2
