"""Row access for compiled loops, so that each is written once for dense and sparse data.

A loop asks for `row_length` and then for each `entry`. Numba picks the version when it compiles
the loop, and the dense one vectorises like plain indexing.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import types
from numba.extending import overload

from widemargin.runtime.arrays import Array, Floats, prefetch
from widemargin.runtime.jit import Function, jit_inner


class Csr(NamedTuple):
    data: Array
    indices: Array
    indptr: Array


Storage: TypeAlias = Array | Csr


def _by_storage(dense: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorates the version for CSR, with that for an array. Only compiled code may call it."""

    def register(for_csr: Function) -> Function:
        def choose(X: Any, *_: Any) -> Any:
            return dense if isinstance(X, types.Array) else for_csr

        overload(for_csr, strict=False)(functools.wraps(for_csr)(choose))
        return for_csr

    return register


@_by_storage(lambda X, row: X.shape[1])
def row_length(X: Any, row: int) -> int:
    """How many entries the row stores."""
    return X.indptr[row + 1] - X.indptr[row]  # type: ignore[no-any-return]


@_by_storage(lambda X, row, position: (position, np.float64(X[row, position])))
def entry(X: Any, row: int, position: int) -> tuple[Any, float]:
    """The column and the float64 value of one of the row's stored entries."""
    at = np.uintp(X.indptr[row] + position)  # unsigned indices skip the check for negative ones
    return np.uintp(X.indices[at]), np.float64(X.data[at])


@_by_storage(lambda X, row, position, value: operator.setitem(X, (row, position), value))
def set_entry(X: Any, row: int, position: int, value: float) -> None:
    X.data[np.uintp(X.indptr[row] + position)] = value


@_by_storage(lambda X, slots, column: column + 1)
def slot(X: Any, slots: Array, column: int) -> Any:
    """Where a column is, among those in use counted from 1. Dense rows use all, in order."""
    return slots[column]


@_by_storage(lambda X, row, later: prefetch(X[row], 0))
def prefetch_row(X: Any, row: int, later: int) -> None:
    """Start loading a row's first entries, and what is needed to find a later row's."""
    prefetch(X.indptr, later)
    for at in range(X.indptr[row], min(X.indptr[row + 1] + 7, X.indptr[row] + 64), 8):
        prefetch(X.data, at)
        prefetch(X.indices, at)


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
