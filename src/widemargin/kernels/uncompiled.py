"""Kernel values by NumPy alone, for predictions that compiled code would not speed up.

A few rows leave most of its lanes idle. And a process that only predicts can finish a modest job
sooner than it can compile that code, or even load it.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.kernels.cpu import FEW_TARGETS
from widemargin.kernels.functions import FAR
from widemargin.kernels.row_scaling import RowScaling
from widemargin.kernels.tiles import evaluate_tiles
from widemargin.runtime.arrays import Floats

UNCOMPILED_WORK = 1e10  # multiplications in a process, after which compiling is worth its time
APPLY_COST, BLOCK_VALUES = 100, 1 << 17  # of the kernel function, in multiplications; at once
_work_left = [UNCOMPILED_WORK]


def expect(jobs: Iterable[tuple[int, Rows]]) -> float:
    """The work of scoring so many rows by these vectors. Too much brings in the compiled code.

    Jobs that run side by side are announced together, so that the threads' order decides nothing.
    """
    work = sum(n * (own.n_entries + APPLY_COST * len(own)) for n, own in jobs if n >= FEW_TARGETS)
    if work > _work_left[0] or getattr(evaluate_tiles, "signatures", None):
        _work_left[0] = -1.0
    return work


def stays_uncompiled(n_rows: int, vectors: Rows) -> bool:
    work = expect([(n_rows, vectors)])
    _work_left[0] -= work
    return n_rows < FEW_TARGETS or _work_left[0] >= 0


class UncompiledKernel:
    """Between some vectors and any rows."""

    def __init__(self, scaling: RowScaling, vectors: Rows) -> None:
        self.scaling, self.n_vectors = scaling, len(vectors)
        scaled, self._half_norms = self._scaled(vectors)
        self._vectors = sparse.csr_array(scaled) if scaling.is_sparse else scaled

    def apply(self, rows: Rows, use: Callable[[Floats], Floats]) -> Floats | None:
        """`use` takes blocks of K, with a row for each vector. None if rows are too far out."""
        kernel, found = self.scaling.kernel, []
        width = (
            rows.n_entries // max(1, len(rows)) if self.scaling.centre is None else rows.n_columns
        )
        length = max(FEW_TARGETS, BLOCK_VALUES // max(1, self.n_vectors, width))
        for start in range(0, len(rows), length):
            scaled, half_norms = self._scaled(rows.take(slice(start, start + length)))
            if kernel.function.decays and not half_norms.max() <= FAR[np.float64]:
                return None
            with np.errstate(all="ignore"):
                products = Rows(self._vectors @ scaled.T).dense()
                K = kernel.function.on_arrays(
                    kernel, products, self._half_norms[:, None], half_norms
                )
                found.append(use(K))
        return np.concatenate(found)

    def _scaled(self, rows: Rows) -> tuple[Any, Floats]:
        centre = self.scaling.centre
        with np.errstate(all="ignore"):
            matrix = (
                sparse.csr_array(rows.matrix, dtype=float)
                if centre is None
                else rows.dense() - centre
            )
            matrix = matrix * self.scaling.kernel.row_scale
            return matrix, (matrix * matrix).sum(axis=1) / 2
