"""The kernel among a block's rows, whether it is all at hand or computed a row at a time."""

from typing import NamedTuple

import numpy as np

from widemargin.data.storage import entry, row_length
from widemargin.kernels.formulas import LINEAR, Kernel, kernel_values
from widemargin.kernels.tiles import Side
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.jit import jit, jit_allocating
from widemargin.runtime.simd import LANE_BYTES, aligned, filled, load, save

STORE_VALUES = 1 << 20  # kept of a kernel computed on demand
ROOM = 4


class KernelRows(NamedTuple):
    store: Array
    slots: Indices  # each row's place in the store, or -1; and last, the number of places taken
    diagonal: Array
    kernel: Kernel
    columns: Array  # the scaled rows, transposed, and then their halves
    room: Array  # for a solver: ROOM vectors in the same precision

    @classmethod
    def lazy(cls, kernel: Kernel, side: Side, n_columns: int) -> "KernelRows":
        count, precision = len(side.places), side.halves.dtype
        height = min(count, STORE_VALUES // count)
        memory, slots = (
            aligned(ROOM + n_columns + 2 + height, precision, count),
            np.empty(count + 1, int),
        )
        columns = memory[1 + ROOM : -height]
        lazy = cls(memory[-height:], slots, memory[0], kernel, columns, memory[1 : 1 + ROOM])
        _prepare(lazy, side, memory[:1])
        return lazy

    @property
    def is_whole(self) -> bool:
        return not len(self.columns)


@jit_allocating
def at_hand(K: Array) -> KernelRows:
    room, slots = np.empty((ROOM + 1, len(K) + 1), K.dtype), np.empty(len(K) + 1, np.intp)
    for row in range(len(K)):
        room[ROOM, row], slots[row] = K[row, row], row
    slots[-1] = len(K)
    return KernelRows(K, slots, room[ROOM], Kernel(LINEAR, 1.0, 3, 0.0), K[:0], room)


@jit
def fetch(K: KernelRows, row: int) -> int:
    """The row's place in the store, or -1 if it is missing and the store is full."""
    columns, last = K.columns, len(K.columns) - 1
    if K.slots[row] < 0 and K.slots[-1] < len(K.store):
        slot = K.slots[row] = K.slots[-1]
        K.slots[-1] += 1
        for first in range(0, columns.shape[1], LANE_BYTES // columns.itemsize):
            products = filled(columns, 0)
            for column in range(last):
                products = products + columns[column, row] * load(columns, column, first)
            halves = load(columns, last, first)
            save(
                K.store, slot, first, kernel_values(K.kernel, products, columns[last, row], halves)
            )
    return int(K.slots[row])


@jit
def _prepare(K: KernelRows, side: Side, diagonal: Array) -> None:
    columns, last, width = K.columns, len(K.columns) - 1, LANE_BYTES // K.columns.itemsize
    for first in range(0, columns.shape[1], width):
        for column in range(len(columns)):
            save(columns, column, first, filled(columns, 0))
        for place in range(first, min(first + width, len(side.places))):
            row, K.slots[place] = side.places[place], -1
            columns[last, place] = side.halves[row]
            for position in range(row_length(side.rows, row)):
                column, value = entry(side.rows, row, position)
                columns[column, place] = value
        halves = load(columns, last, first)
        save(diagonal, 0, first, kernel_values(K.kernel, 2 * halves, halves, halves))
    K.slots[-1] = 0
