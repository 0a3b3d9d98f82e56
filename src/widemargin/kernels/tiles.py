"""The compiled loop behind every kernel evaluation: multiply, apply the kernel, use the tile.

Targets are laid side by side, one to a lane. Each entry that a source stores then costs a single
multiplication for all of them, and its zeros cost nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from widemargin.data.storage import Storage, entry, row_length, slot
from widemargin.kernels.functions import Kernel, kernel_values
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit, jit_part
from widemargin.runtime.simd import (
    ARE_REGISTERS_WIDE,
    aligned,
    broadcast,
    load_vector,
    store_vector,
)

DEPTH = 32  # sources in a tile, which shares the first cache with the targets
_HALVES, _NEAR_HALVES, _SUMS = range(DEPTH, DEPTH + 3)  # further rows of the tile


class Operand(NamedTuple):
    """The scaled rows at `places`. A half norm is ‖row‖²/2."""

    rows: Storage
    half_norms: Array
    places: Indices


class Output(NamedTuple):
    """What to do with K, which has a row for each source. Either job may be empty.

    Sources come in groups, and each adds its coefficients·K to sums[group].
    Row i of K goes to store[slots[i]].
    """

    edges: Indices  # where each group starts, and the last one ends
    coefficients: Array
    sums: Floats
    store: Array
    slots: Indices

    @classmethod
    def for_product(
        cls, coefficients: Floats, precision: Any, n_targets: int, edges: Any, cache: Any
    ) -> "Output":
        """See `RowBlock.product`."""
        table = np.array(coefficients, precision, copy=None, order="C", ndmin=2)
        ends = np.array([0, table.shape[1]]) if edges is None else edges
        sums = np.zeros((len(ends) - 1, len(table), n_targets))
        return cls(ends, table, sums, *(cache or (np.empty((0, 0), precision), ends[:0])))

    @classmethod
    def for_block(cls, store: Array) -> "Output":
        """K itself goes to `store`."""
        count = len(store)
        return cls(np.array([0, count]), store[:0], np.empty((1, 0, 0)), store, np.arange(count))

    def shaped_sums(self, coefficients: Floats, edges: Indices | None) -> Floats:
        groups = () if edges is None else (len(self.sums),)
        return self.sums.reshape(*groups, *coefficients.shape[:-1], -1)


class Scratch(NamedTuple):
    tile: Array
    packed: Array  # a row of zeros, and then the targets' values in each column that they use
    slot_of: Array  # for each column
    column_of: Array  # for each slot
    # If not empty, the inner products are read from here: a row for each source from edges[0] on.
    products: Array

    @classmethod
    def of(cls, n_columns: int, n_packed: int, precision: Any) -> "Scratch":
        rows = aligned(DEPTH + 4 + n_packed, precision)
        places = np.zeros(n_columns + n_packed + 1, np.uint32)
        return cls(
            rows[: DEPTH + 3], rows[DEPTH + 3 :], places[:n_columns], places[n_columns:], rows[:0]
        )


@jit
def evaluate_tiles(
    kernel: Kernel,
    far: float,
    sources: Operand,
    targets: Operand,
    span: tuple[int, int],
    output: Output,
    scratch: Scratch,
) -> None:
    """Fill the output for the targets in the span. K is 0 where both half norms exceed `far`."""
    tile, edges, width = scratch.tile, output.edges, scratch.tile.shape[1]
    for first in range(span[0], span[1], width):
        count = min(width, span[1] - first)
        n_packed = _pack(targets, first, count, far, scratch)
        for group in range(len(edges) - 1):
            for top in range(edges[group], edges[group + 1], DEPTH):
                depth = min(DEPTH, edges[group + 1] - top)
                for i in range(depth):
                    row = sources.places[np.uintp(top + i)]
                    if len(scratch.products):
                        products = load_vector(
                            scratch.products, top + i - edges[0], first - span[0]
                        )
                    else:
                        products = _times_packed(sources.rows, row, scratch)
                    half_norm = sources.half_norms[row]
                    half_norms = load_vector(tile, _NEAR_HALVES if half_norm > far else _HALVES, 0)
                    store_vector(tile, i, 0, kernel_values(kernel, products, half_norm, half_norms))
                _deliver(tile, top, depth, first, count, output, group)
        for used in range(1, n_packed):
            scratch.slot_of[scratch.column_of[used]] = 0


@jit_part
def _pack(targets: Operand, first: int, count: int, far: float, scratch: Scratch) -> int:
    """Put each of these targets in its lane. Return how many columns they use."""
    tile, packed, slot_of, column_of, products = scratch
    zeros, n_packed = broadcast(tile, 0), 1
    store_vector(packed, 0, 0, zeros)
    store_vector(tile, _HALVES, 0, zeros)
    store_vector(tile, _NEAR_HALVES, 0, zeros)
    for lane in range(count):
        row = targets.places[first + lane]
        tile[_HALVES, lane] = half_norm = targets.half_norms[row]
        tile[_NEAR_HALVES, lane] = np.inf if half_norm > far else half_norm
        for position in range(0 if len(products) else row_length(targets.rows, row)):
            column, value = entry(targets.rows, row, position)
            if not slot_of[column]:
                store_vector(packed, n_packed, 0, zeros)
                slot_of[column], column_of[n_packed] = n_packed, column
                n_packed += 1
            packed[slot_of[column], lane] = value
    return n_packed


@jit_part
def _times_packed(X: Storage, row: int, scratch: Scratch) -> Any:
    """The row's inner product with each target. Two sums, if they fit, hide each other's delay."""
    packed, slot_of, length = scratch.packed, scratch.slot_of, row_length(X, row)
    even = odd = broadcast(packed, 0)
    n_pairs = length // 2 if ARE_REGISTERS_WIDE else 0
    for pair in range(n_pairs):
        column, value = entry(X, row, 2 * pair)
        even = even + value * load_vector(packed, slot(X, slot_of, column), 0)
        column, value = entry(X, row, 2 * pair + 1)
        odd = odd + value * load_vector(packed, slot(X, slot_of, column), 0)
    for position in range(2 * n_pairs, length):
        column, value = entry(X, row, position)
        even = even + value * load_vector(packed, slot(X, slot_of, column), 0)
    return even + odd


@jit_part
def _deliver(
    tile: Array, top: int, depth: int, first: int, count: int, output: Output, group: int
) -> None:
    for i in range(depth if len(output.slots) else 0):
        place = output.slots[top + i]
        if count == tile.shape[1]:
            store_vector(output.store, place, first, load_vector(tile, i, 0))
        else:
            for lane in range(count):
                output.store[place, first + lane] = tile[i, lane]
    for k in range(len(output.coefficients)):
        total = broadcast(tile, 0)
        for i in range(depth):
            total = total + output.coefficients[k, np.uintp(top + i)] * load_vector(tile, i, 0)
        store_vector(tile, _SUMS, 0, total)
        sums = output.sums[group, k, first:]
        for lane in range(count):
            sums[lane] += tile[_SUMS, lane]
