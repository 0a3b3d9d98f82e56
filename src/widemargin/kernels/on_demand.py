"""The kernel among a block's rows, whether it is all at hand or computed a row at a time."""

from typing import NamedTuple

import numpy as np

from widemargin.kernels.formulas import LINEAR, RBF, Kernel, apply_kernel
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.jit import jit

STORE_VALUES = 1 << 20  # kept of a kernel computed on demand


class KernelRows(NamedTuple):
    store: Array
    slots: Indices  # each row's place in the store, or -1; and last, the number of places taken
    diagonal: Array
    kernel: Kernel
    columns: Array  # the scaled rows, transposed
    halves: Array

    @classmethod
    def lazy(cls, kernel: Kernel, rows: Array, halves: Array) -> "KernelRows":
        count = len(rows)
        store = np.empty((min(count, STORE_VALUES // count), count), rows.dtype)
        slots, diagonal = np.full(count + 1, -1), np.ones_like(halves)
        slots[-1] = 0
        if kernel.kind != RBF:
            diagonal = 2 * halves
            apply_kernel(kernel, diagonal[None], halves[:1], halves)
        return cls(store, slots, diagonal, kernel, rows.T.copy(), halves)

    @property
    def is_whole(self) -> bool:
        return not len(self.halves)


@jit
def at_hand(K: Array) -> KernelRows:
    diagonal = np.empty(len(K), K.dtype)
    for row in range(len(K)):
        diagonal[row] = K[row, row]
    kernel = Kernel(LINEAR, 1.0, 3, 0.0)
    return KernelRows(K, np.arange(len(K) + 1), diagonal, kernel, K[:0], diagonal[:0])


@jit
def fetch(K: KernelRows, row: int) -> int:
    """The row's place in the store, or -1 if it is missing and the store is full."""
    if K.slots[row] < 0 and K.slots[-1] < len(K.store):
        slot = K.slots[row] = K.slots[-1]
        K.slots[-1] += 1
        own, values = np.empty((1, len(K.columns)), K.store.dtype), K.store[slot : slot + 1]
        for column in range(len(K.columns)):
            own[0, column] = K.columns[column, row]
        np.dot(own, K.columns, values)
        apply_kernel(K.kernel, values, K.halves[row : row + 1], K.halves)
    return int(K.slots[row])
