"""The built-in kernels, computed from the rows by matrix products."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.twins import first_copies
from widemargin.kernels.embedding import Embedding
from widemargin.kernels.formulas import POLY, RBF, SIGMOID, Kernel
from widemargin.kernels.gram import SERIAL, Gram, Output, Panel, Precision
from widemargin.kernels.on_demand import KernelRows
from widemargin.kernels.tiles import Side, sweep_tiles
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import Workers

# An RBF exponent formed from inner products is off by roundoff × the rows' squared norms. So two
# rows that both lie beyond this half squared norm get their distance from their differences. If
# only one does, either it is not much further out or the kernel value is 0 regardless.
FAR = {np.float32: 64.0, np.float64: 1024.0}
REMOTE = 1e6  # rows beyond this are blanked, lest their products overflow
MAX_FAR_SHARE = 0.03  # for single precision; differences are far slower than products

# Sources × targets in a tile. BLAS multiplies narrow rows in place if they fit the first cache;
# wide ones it repacks, which only a large tile repays.
NARROW_TILE, WIDE_TILE, SPARSE_TILE = (64, 96), (496, 256), (2048, 8)
NARROW = 160
ON_DEMAND_ENTRIES = 100_000  # reading all the rows for each kernel row is quick from the cache
CACHE_FROM = 180  # entries in a row
APPLY_COST = 20  # of the kernel function, in multiplications
THREAD_WORK, TASK_WORK = 5e6, 4e9  # multiplications that repay a thread, and that delay Ctrl-C

_Job = tuple[Side, Array, Indices]  # some sources, with their coefficients and slots
_NO_SLOTS, _NO_SUMS = np.empty(0, np.intp), np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class ComputedPanel(Panel):
    kernel: Kernel
    precision: Precision
    embedded: Rows
    halves: Array
    origin: Rows  # the data itself, for rows far out
    index: Indices
    far: Indices

    @classmethod
    def of(
        cls, embedding: Embedding, rows: Rows, index: Indices, precision: Precision
    ) -> ComputedPanel:
        matrix, halves = embedding.embed(rows, index, precision)
        far = (halves > FAR[precision]).nonzero()[0] if embedding.kernel.kind == RBF else _NO_SLOTS
        if len(far):
            Rows(matrix).blank(halves > REMOTE)
        halves = np.minimum(halves, REMOTE).astype(precision)
        return cls(embedding.kernel, precision, Rows(matrix), halves, rows, index, far)

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def _work(self) -> int:
        """Multiplications for the kernel between these rows and one target."""
        return self.embedded.n_entries + APPLY_COST * len(self)

    @cached_property
    def _side(self) -> Side:
        return Side(self.embedded.storage, self.halves)

    def take(self, places: Indices | slice) -> ComputedPanel:
        halves = self.halves[places]
        far = (halves > FAR[self.precision]).nonzero()[0] if len(self.far) else self.far
        embedded, index = Rows(self.embedded.matrix[places]), self.index[places]
        return ComputedPanel(self.kernel, self.precision, embedded, halves, self.origin, index, far)

    def on_demand(self) -> KernelRows | None:
        if self.embedded.is_sparse or len(self.far) or self.embedded.n_entries > ON_DEMAND_ENTRIES:
            return None
        return KernelRows.lazy(self.kernel, self.embedded.matrix, self.halves)

    def evaluate(self, targets: Any, output: Output, workers: Workers = SERIAL) -> None:
        self._evaluate(self._jobs(output), targets, output, workers)

    def multiplier(self, coefficients: Floats) -> Callable[[ComputedPanel], Floats]:
        """`product` with these coefficients, made ready for many calls."""
        jobs = self._jobs(Output(coefficients))

        def multiply(targets: ComputedPanel) -> Floats:
            sums = np.zeros((len(coefficients), len(targets)))
            self._evaluate(jobs, targets, Output(coefficients, sums), SERIAL)
            return sums

        return multiply

    def _evaluate(
        self, jobs: list[_Job], targets: ComputedPanel, output: Output, workers: Workers
    ) -> None:
        if not (len(self.far) and len(targets.far)):
            self._by_products(jobs, targets, output, workers)
            return
        far_sums = None if output.sums is None else output.sums[:, targets.far].copy()
        self._by_products(jobs, targets, output, workers)
        if far_sums is not None:
            near_only = Output(output.coefficients.copy(), far_sums)
            near_only.coefficients[:, self.far] = 0
            self._by_products(self._jobs(near_only), targets.take(targets.far), near_only, workers)
        for places, values in self._by_differences(targets):
            if far_sums is not None:
                far_sums += output.coefficients[:, places] @ values
            if output.store is not None:
                output.store[np.ix_(output.slots[places], targets.far)] = values
        if far_sums is not None:
            output.sums[:, targets.far] = far_sums

    @cached_property
    def _tile(self) -> tuple[int, int]:
        if self.embedded.is_sparse:
            return SPARSE_TILE
        return NARROW_TILE if self.embedded.n_columns <= NARROW else WIDE_TILE

    def _jobs(self, output: Output) -> list[_Job]:
        """These rows as sources, in pieces of a tile's size."""
        jobs, size = [], self._tile[0]
        for start in range(0, len(self), size):
            piece = slice(start, start + size)
            columns = self.embedded.matrix[piece].T
            storage = Rows(columns.tocsr()).storage if self.embedded.is_sparse else columns.copy()
            factors = _NO_SUMS if output.coefficients is None else output.coefficients[:, piece]
            slots = _NO_SLOTS if output.slots is None else output.slots[piece]
            jobs.append(
                (Side(storage, self.halves[piece]), factors.astype(self.precision, "C"), slots)
            )
        return jobs

    def _by_products(
        self, jobs: list[_Job], targets: ComputedPanel, output: Output, workers: Workers
    ) -> None:
        sums = _NO_SUMS if output.sums is None else output.sums
        store = np.empty((0, 0), self.precision) if output.store is None else output.store

        def sweep(span: tuple[int, int, int]) -> None:
            for side, coefficients, slots in jobs:
                sweep_tiles(
                    self.kernel, side, targets._side, span, coefficients, sums, store, slots
                )

        workers.map(sweep, spans(len(targets), self._tile[1], self._work, workers))

    def _by_differences(self, targets: ComputedPanel) -> Iterator[tuple[Indices, Floats]]:
        """The kernel between the far rows of both panels, a few of these rows at a time."""
        others = targets.origin.take(targets.index[targets.far])
        length = max(1, int(TASK_WORK / 100 * len(self) / len(others) / self._work))
        for start in range(0, len(self.far), length):
            places = self.far[start : start + length]
            squares = self.origin.take(self.index[places]).squared_distances(others)
            yield places, np.exp(-np.minimum(self.kernel.gamma * squares, 700))


def spans(count: int, width: int, work_each: float, workers: Workers) -> list[tuple[int, int, int]]:
    """Share out `count` targets in whole tiles, so that threads do not change the arithmetic."""
    work, n_tiles = count * work_each, -(-count // width)
    n_parts = max(min(workers.count, int(work / THREAD_WORK)), 1)
    n_parts *= 1 + int(work / n_parts / TASK_WORK)
    length = max(1, -(-n_tiles // n_parts)) * width
    return [(start, min(start + length, count), width) for start in range(0, count, length)]


class ComputedGram(Gram):
    def __init__(self, embedding: Embedding, rows: Rows) -> None:
        self.embedding, self.rows = embedding, rows
        is_dense = embedding.centre is not None
        self.row_entries = rows.n_columns if is_dense else 1 + rows.n_entries // len(rows)
        self.is_cheap = self.row_entries < CACHE_FROM
        self._halves = embedding.half_norms(rows)

    def panel(self, index: Indices, precision: Precision) -> Panel:
        return ComputedPanel.of(self.embedding, self.rows, index, precision)

    def first_copies(self) -> Indices:
        return self._first_copies

    @cached_property
    def _first_copies(self) -> Indices:
        return first_copies(self.rows)

    def sensitivities(self, index: Indices) -> Floats:
        kernel, halves = self.embedding.kernel, self._halves[index]
        if kernel.kind == RBF:
            return 1 + np.minimum(halves, 2 * FAR[np.float32])
        squares = 2 * halves + abs(kernel.coef0)
        if kernel.kind == SIGMOID:
            return 1 + squares
        power = kernel.degree if kernel.kind == POLY else 1
        with np.errstate(all="ignore"):
            lengths = squares ** (power / 2)
            return np.asarray(power * lengths * np.sqrt(np.mean(lengths**2)))

    def magnitude(self, index: Indices) -> float:
        return 1.0 if self.embedding.kernel.kind in (RBF, SIGMOID) else super().magnitude(index)

    def suits_single_precision(self, index: Indices) -> bool:
        if self.embedding.kernel.kind == RBF:
            n_far = np.count_nonzero(self._halves[index] > FAR[np.float32])
            return bool(n_far <= MAX_FAR_SHARE * len(index))
        return bool(1e-12 < self.sensitivities(index).max() < 1e12)
