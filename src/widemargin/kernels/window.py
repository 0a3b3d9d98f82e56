"""The kernel among the rows that a solver is working on, with a cache where values are costly."""

import numpy as np

from widemargin.kernels.computed_panel import spans
from widemargin.kernels.gram import Panel
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit, jit_vectorised
from widemargin.runtime.threads import Workers

CROWDED = 0.25  # of the cache's rows
READ_COST = 30  # of a cached value, in multiplications


class Window:
    """Rows are named by their place in the panel."""

    is_crowded = True  # whether dropping rows would save work

    def __init__(self, panel: Panel, workers: Workers) -> None:
        self.panel, self.workers = panel, workers

    def block(self, places: Indices) -> Array:
        """The kernel among these rows."""
        chosen = self.panel.take(places)
        return chosen.matrix(chosen, self.workers)

    def product(self, places: Indices, coefficients: Floats) -> Floats:
        """Σ coefficientᵢ·K(placeᵢ, row) for every row. No place may repeat."""
        return self.panel.take(places).product(coefficients, self.panel, self.workers)

    def restrict(self, kept: Indices) -> None:
        self.panel = self.panel.take(kept)


class CachedWindow(Window):
    """Keeps the kernel rows most recently used in products."""

    def __init__(self, panel: Panel, workers: Workers, cache_bytes: int) -> None:
        super().__init__(panel, workers)
        size = min(len(panel) ** 2, cache_bytes // np.dtype(panel.precision).itemsize)
        self._memory = np.empty(size, panel.precision)
        self._slot_of = np.full(len(panel), -1)
        self._last_use = np.zeros(len(panel), np.intp)
        self._clock = self._n_used = self._n_evicted = 0

    @property
    def _store(self) -> Array:
        count = len(self.panel)
        n_slots = min(count, len(self._memory) // count)
        return self._memory[: n_slots * count].reshape(n_slots, count)

    @property
    def is_crowded(self) -> bool:  # type: ignore[override]
        """Parking wastes what the cache holds for those rows, so it waits for many evictions."""
        return self._n_evicted > CROWDED * len(self._store)

    def block(self, places: Indices) -> Array:
        block, slots = np.empty((len(places),) * 2, self.panel.precision), self._slot_of[places]
        cached, missing = (slots >= 0).nonzero()[0], (slots < 0).nonzero()[0]
        values = super().block(places[missing]) if len(missing) else block[:0]
        if not len(cached):
            return values
        _fill_block(self._store, slots, places, np.concatenate([cached, missing]), values, block)
        return block

    def product(self, places: Indices, coefficients: Floats) -> Floats:
        self._clock += 1
        self._last_use[places] = self._clock
        store, slots, sums = self._store, self._slot_of[places], np.zeros(len(self.panel))
        is_cached = slots >= 0
        cached, factors = slots[is_cached], coefficients[is_cached].astype(store.dtype)
        parts = spans(len(self.panel), 1024, len(cached) * READ_COST, self.workers)
        self.workers.map(lambda span: _add_rows(store, cached, factors, span, sums), parts)

        missing, factors = places[~is_cached], coefficients[~is_cached]
        count = len(slots := self._claim_slots(len(missing)))
        self._slot_of[missing[:count]] = slots
        for part, kept in ((slice(count), slots), (slice(count, None), slots[:0])):
            if len(missing[part]):
                sources = self.panel.take(missing[part])
                output = sources.output(factors[part], sums, store, kept)
                sources.evaluate(self.panel, output, self.workers)
        return sums

    def restrict(self, kept: Indices) -> None:
        """Squeeze out the other rows and columns, which makes room for more rows."""
        slots = self._slot_of[kept]
        survivors = np.sort(slots[slots >= 0])
        _squeeze(self._memory, len(self.panel), survivors, kept)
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
    """The cached rows lead `order`, and `values` are among the others. Symmetry gives half."""
    n_cached = len(order) - len(values)
    for i in range(len(order)):
        row = np.uintp(order[i])
        for j in order[: min(i, n_cached)]:
            block[row, np.uintp(j)] = block[np.uintp(j), row]
        if i < n_cached:
            source, target = store[slots[row]], block[row]
            for j in order[i:]:
                target[np.uintp(j)] = source[np.uintp(places[np.uintp(j)])]
        else:
            for j in range(len(values)):
                block[row, np.uintp(order[n_cached + j])] = values[i - n_cached, j]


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
