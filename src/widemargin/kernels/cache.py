"""The kernel cache: values that a solver keeps between uses, where they are costly to compute."""

from typing import NamedTuple

import numpy as np

from widemargin.data.storage import entry, row_length
from widemargin.kernels.cpu import CpuBlock, spans
from widemargin.kernels.functions import Kernel, kernel_values
from widemargin.kernels.matrix import RowBlock
from widemargin.kernels.tiles import Operand
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit, jit_allocating, jit_vectorised
from widemargin.runtime.simd import VECTOR_BYTES, aligned, broadcast, load_vector, store_vector
from widemargin.runtime.threads import Workers

CROWDED = 0.25  # of the cache's rows
ON_DEMAND_ENTRIES = 100_000  # so few stay in the CPU's cache, though each kernel row reads all
READ_COST = 30  # of a cached value, in multiplications

STORE_VALUES = 1 << 20  # kept of a kernel computed on demand
ROOM = 4


class ActiveKernel:
    """The kernel among the rows that a solver is working on, which it names by their places."""

    is_crowded = True  # whether dropping rows would save work

    def __init__(self, rows: RowBlock, workers: Workers) -> None:
        self.rows, self.workers = rows, workers

    def block(self, places: Indices) -> Array:
        """The kernel among these rows."""
        chosen = self.rows.restrict(places)
        return chosen.block(chosen, self.workers)

    def product(self, places: Indices, coefficients: Floats) -> Floats:
        """Σ coefficientᵢ·K(placeᵢ, row) for every row. No place may repeat."""
        return self.rows.restrict(places).product(coefficients, self.rows, self.workers)

    def restrict(self, kept: Indices) -> None:
        self.rows = self.rows.restrict(kept)

    def on_demand(self) -> "KernelRows | None":
        """All of it, a row at a time, if that is cheap."""
        rows = self.rows
        if not isinstance(rows, CpuBlock) or len(rows.far):
            return None
        is_small = len(rows) * rows.scaled.n_columns <= ON_DEMAND_ENTRIES
        return (
            KernelRows.lazy(rows.kernel, rows.operand, rows.scaled.n_columns) if is_small else None
        )


class KernelCache(ActiveKernel):
    """Keeps the kernel rows most recently used in products."""

    def __init__(self, rows: RowBlock, workers: Workers, cache_bytes: int) -> None:
        super().__init__(rows, workers)
        size = min(len(rows) ** 2, cache_bytes // np.dtype(rows.precision).itemsize)
        self._memory = np.empty(size, rows.precision)
        self._slot_of = np.full(len(rows), -1)
        self._last_use = np.zeros(len(rows), np.intp)
        self._clock = self._n_used = self._n_evicted = 0

    @property
    def _store(self) -> Array:
        count = len(self.rows)
        n_slots = min(count, len(self._memory) // count)
        return self._memory[: n_slots * count].reshape(n_slots, count)

    @property
    def is_crowded(self) -> bool:  # type: ignore[override]
        """Shrinking wastes what the cache holds for those rows, so it waits for many evictions."""
        return self._n_evicted > CROWDED * len(self._store)

    def block(self, places: Indices) -> Array:
        block, slots = np.empty((len(places),) * 2, self.rows.precision), self._slot_of[places]
        cached, missing = (slots >= 0).nonzero()[0], (slots < 0).nonzero()[0]
        values = super().block(places[missing]) if len(missing) else block[:0]
        if not len(cached):
            return values
        _fill_block(self._store, slots, places, np.concatenate([cached, missing]), values, block)
        return block

    def product(self, places: Indices, coefficients: Floats) -> Floats:
        self._clock += 1
        self._last_use[places] = self._clock
        store, slots, sums = self._store, self._slot_of[places], np.zeros(len(self.rows))
        is_cached = slots >= 0
        cached, factors = slots[is_cached], coefficients[is_cached].astype(store.dtype)
        parts = spans(len(self.rows), 1024, len(cached) * READ_COST, self.workers)
        self.workers.map(lambda span: _add_rows(store, cached, factors, span, sums), parts)

        missing, factors = places[~is_cached], coefficients[~is_cached]
        count = len(slots := self._claim_slots(len(missing)))
        self._slot_of[missing[:count]] = slots
        for part, kept in ((slice(count), slots), (slice(count, None), slots[:0])):
            if len(missing[part]):
                sources = self.rows.restrict(missing[part])
                sums += sources.product(factors[part], self.rows, self.workers, cache=(store, kept))
        return sums

    def restrict(self, kept: Indices) -> None:
        """Squeeze out the other rows and columns, which makes room for more rows."""
        slots = self._slot_of[kept]
        survivors = np.sort(slots[slots >= 0])
        _squeeze(self._memory, len(self.rows), survivors, kept)
        self._slot_of = np.where(slots >= 0, np.searchsorted(survivors, slots), -1)
        self._last_use, self._n_used = self._last_use[kept], len(survivors)
        self._n_evicted = 0
        super().restrict(kept)

    def _claim_slots(self, wanted: int) -> Indices:
        fresh = np.arange(self._n_used, min(self._n_used + wanted, len(self._store)))
        self._n_used += len(fresh)
        if len(fresh) == wanted:
            return fresh
        self._n_evicted += wanted - len(fresh)
        idle = ((self._slot_of >= 0) & (self._last_use < self._clock)).nonzero()[0]
        evicted = idle[np.argsort(self._last_use[idle], kind="stable")[: wanted - len(fresh)]]
        slots = np.concatenate([fresh, self._slot_of[evicted]])
        self._slot_of[evicted] = -1
        return slots


@jit
def _fill_block(
    store: Array, slots: Indices, places: Indices, order: Indices, values: Array, block: Array
) -> None:
    """The cached rows lead `order`, and `values` are among the others. Symmetry gives the rest."""
    cached, missing = order[: len(order) - len(values)], order[len(order) - len(values) :]
    for row in cached:
        source, target = store[slots[row]], block[row]
        for j in range(len(places)):
            target[j] = source[np.uintp(places[j])]
    for i in range(len(missing)):
        target = block[missing[i]]
        for row in cached:
            target[np.uintp(row)] = block[np.uintp(row), np.uintp(missing[i])]
        for j in range(len(missing)):
            target[np.uintp(missing[j])] = values[i, j]


@jit_vectorised
def _add_rows(
    store: Array, slots: Indices, factors: Array, span: tuple[int, int], sums: Floats
) -> None:
    total = sums[span[0] : span[1]]
    for i in range(len(slots)):
        row = store[slots[i], span[0] : span[1]]
        for j in range(len(total)):
            total[j] += factors[i] * row[j]


@jit
def _squeeze(memory: Array, old_width: int, survivors: Indices, kept: Indices) -> None:
    for slot in range(len(survivors)):  # each value moves down, so none is overwritten unread
        old, new = memory[survivors[slot] * old_width :], memory[slot * len(kept) :]
        for j in range(len(kept)):
            new[j] = old[np.uintp(kept[j])]


class KernelRows(NamedTuple):
    """The kernel as SMO reads it: all stored, or computed a row at a time."""

    store: Array
    slots: Indices  # each row's place in the store, or -1; and last, the number of places taken
    diagonal: Array
    kernel: Kernel
    columns: Array  # the scaled rows, transposed, and then their half squared norms
    room: Array  # for a solver: ROOM vectors in the same precision

    @classmethod
    def lazy(cls, kernel: Kernel, operand: Operand, n_columns: int) -> "KernelRows":
        count, precision = len(operand.places), operand.half_norms.dtype
        height = min(count, STORE_VALUES // count)
        memory = aligned(ROOM + n_columns + 2 + height, precision, count)
        slots = np.empty(count + 1, int)
        columns = memory[1 + ROOM : -height]
        lazy = cls(memory[-height:], slots, memory[0], kernel, columns, memory[1 : 1 + ROOM])
        _prepare(lazy, operand, memory[:1])
        return lazy

    @property
    def is_whole(self) -> bool:
        return not len(self.columns)


@jit_allocating
def stored_rows(K: Array) -> KernelRows:
    room, slots = np.empty((ROOM + 1, len(K) + 1), K.dtype), np.empty(len(K) + 1, np.intp)
    for row in range(len(K)):
        room[ROOM, row], slots[row] = K[row, row], row
    slots[-1] = len(K)
    return KernelRows(K, slots, room[ROOM], Kernel(0, 1.0, 3, 0.0), K[:0], room)


@jit
def fetch(K: KernelRows, row: int) -> int:
    """The row's place in the store, or -1 if it is missing and the store is full."""
    columns, last = K.columns, len(K.columns) - 1
    if K.slots[row] < 0 and K.slots[-1] < len(K.store):
        slot = K.slots[row] = K.slots[-1]
        K.slots[-1] += 1
        for first in range(0, columns.shape[1], VECTOR_BYTES // columns.itemsize):
            products = broadcast(columns, 0)
            for column in range(last):
                products = products + columns[column, row] * load_vector(columns, column, first)
            half_norms = load_vector(columns, last, first)
            store_vector(
                K.store,
                slot,
                first,
                kernel_values(K.kernel, products, columns[last, row], half_norms),
            )
    return int(K.slots[row])


@jit
def _prepare(K: KernelRows, operand: Operand, diagonal: Array) -> None:
    columns, last, width = K.columns, len(K.columns) - 1, VECTOR_BYTES // K.columns.itemsize
    for first in range(0, columns.shape[1], width):
        for column in range(len(columns)):
            store_vector(columns, column, first, broadcast(columns, 0))
        for place in range(first, min(first + width, len(operand.places))):
            row, K.slots[place] = operand.places[place], -1
            columns[last, place] = operand.half_norms[row]
            for position in range(row_length(operand.rows, row)):
                column, value = entry(operand.rows, row, position)
                columns[column, place] = value
        half_norms = load_vector(columns, last, first)
        store_vector(
            diagonal, 0, first, kernel_values(K.kernel, 2 * half_norms, half_norms, half_norms)
        )
    K.slots[-1] = 0
