"""The compiled loop behind every kernel evaluation: multiply, apply the kernel, use the tile."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload

from widemargin.data.storage import Storage, add_row, entry, row_length
from widemargin.kernels.formulas import Kernel, apply_kernel
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_inner, jit_vectorised


class Side(NamedTuple):
    """Scaled rows with half their squared norms. Sources are stored transposed."""

    rows: Storage
    halves: Array


@jit_vectorised
def sweep_tiles(
    kernel: Kernel,
    sources: Side,
    targets: Side,
    span: tuple[int, int, int],
    coefficients: Array,
    sums: Floats,
    store: Array,
    slots: Indices,
) -> None:
    """For the targets in range(*span), add coefficients·K to `sums` and copy K to `store`.

    K has a row for each source, and row i goes to store[slots[i]]. Either job may be empty.
    """
    start, stop, height = span
    n_sources, n_sums = len(sources.halves), len(coefficients)
    buffer = np.empty((n_sources + n_sums) * min(height, stop - start), sources.halves.dtype)
    for first in range(start, stop, height):
        count = min(height, stop - first)
        last, split = first + count, n_sources * count
        tile = buffer[:split].reshape(count, n_sources)
        inner_products(targets.rows, first, sources.rows, tile)
        apply_kernel(kernel, tile, targets.halves[first:last], sources.halves)
        for i in range(len(slots)):
            row = store[slots[i], first:last]
            for j in range(count):
                row[j] = tile[j, i]
        partial = buffer[split : split + n_sums * count].reshape(n_sums, count)
        if n_sums == 1:
            for j in range(count):
                partial[0, j] = _row_times(tile, j, coefficients)
        elif n_sums:
            np.dot(coefficients, tile.T, partial)
        for i in range(n_sums):
            total = sums[i, first:last]
            for j in range(count):
                total[j] += partial[i, j]


@jit_inner
def _row_times(tile: Array, row: int, coefficients: Array) -> float:
    total: float = tile.dtype.type(0)
    for i in range(tile.shape[1]):
        total += tile[row, i] * coefficients[0, i]
    return total


def inner_products(targets: Storage, first: int, sources: Storage, tile: Array) -> None:
    """Fill the tile with each target from `first` on, times each source."""
    raise TypeError("inner_products exists only in compiled code")


@overload(inner_products, strict=False)  # type: ignore[untyped-decorator]
def _inner_products(targets: Any, first: Any, sources: Any, tile: Any) -> Any:
    def by_blas(targets: Any, first: Any, sources: Any, tile: Any) -> None:
        np.dot(targets[first : first + len(tile)], sources, tile)

    def by_shared_columns(targets: Any, first: Any, sources: Any, tile: Any) -> None:
        tile.fill(0)
        for j in range(len(tile)):
            for position in range(row_length(targets, first + j)):
                column, value = entry(targets, first + j, position)
                add_row(tile[j], value, sources, column)

    return by_blas if isinstance(sources, types.Array) else by_shared_columns
