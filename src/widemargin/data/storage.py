"""Row access for compiled loops, so that each is written once for dense and sparse data.

A loop asks for `row_length` and then for each `entry`. Numba picks the version when it compiles
the loop, and the dense one vectorises like plain indexing.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload

from widemargin.runtime.arrays import Array, Floats, prefetch
from widemargin.runtime.jit import jit_inner


class Csr(NamedTuple):
    data: Array
    indices: Array
    indptr: Array


Storage: TypeAlias = Array | Csr


def row_length(X: Storage, row: int) -> int:
    """How many entries the row stores."""
    raise TypeError("row_length exists only in compiled code")


def entry(X: Storage, row: int, position: int) -> tuple[int, float]:
    """The column and the float64 value of one of the row's stored entries."""
    raise TypeError("entry exists only in compiled code")


def set_entry(X: Storage, row: int, position: int, value: float) -> None:
    raise TypeError("set_entry exists only in compiled code")


def prefetch_row(X: Storage, row: int, later: int) -> None:
    """Start loading a row's first entries, and what is needed to find a later row's."""
    raise TypeError("prefetch_row exists only in compiled code")


@overload(prefetch_row, strict=False)  # type: ignore[untyped-decorator]
def _prefetch_row(X: Any, row: Any, later: Any) -> Any:
    if isinstance(X, types.Array):
        return lambda X, row, later: prefetch(X[row], 0)

    def sparse_row(X: Any, row: Any, later: Any) -> None:
        prefetch(X.indptr, later)
        for at in range(X.indptr[row], min(X.indptr[row + 1] + 7, X.indptr[row] + 64), 8):
            prefetch(X.data, at)
            prefetch(X.indices, at)

    return sparse_row


@overload(row_length, strict=False)  # type: ignore[untyped-decorator]
def _row_length(X: Any, row: Any) -> Any:
    if isinstance(X, types.Array):
        return lambda X, row: X.shape[1]
    return lambda X, row: X.indptr[row + 1] - X.indptr[row]


@overload(entry, strict=False)  # type: ignore[untyped-decorator]
def _entry(X: Any, row: Any, position: Any) -> Any:
    if isinstance(X, types.Array):
        return lambda X, row, position: (position, np.float64(X[row, position]))

    def sparse_entry(X: Any, row: Any, position: Any) -> Any:
        at = np.uintp(X.indptr[row] + position)  # unsigned indices skip the check for negative ones
        return np.uintp(X.indices[at]), np.float64(X.data[at])

    return sparse_entry


@overload(set_entry, strict=False)  # type: ignore[untyped-decorator]
def _set_entry(X: Any, row: Any, position: Any, value: Any) -> Any:
    def in_array(X: Any, row: Any, position: Any, value: Any) -> None:
        X[row, position] = value

    def in_csr(X: Any, row: Any, position: Any, value: Any) -> None:
        X.data[np.uintp(X.indptr[row] + position)] = value

    return in_array if isinstance(X, types.Array) else in_csr


@jit_inner
def row_dot(X: Storage, row: int, vector: Floats) -> float:
    total = 0.0
    for position in range(row_length(X, row)):
        column, value = entry(X, row, position)
        total += value * vector[column]
    return total


@jit_inner
def add_row(vector: Floats, factor: float, X: Storage, row: int) -> None:
    for position in range(row_length(X, row)):
        column, value = entry(X, row, position)
        vector[column] += factor * value
