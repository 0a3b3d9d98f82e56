"""Rows made ready for a built-in kernel, and how their products are cut up and shared out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin.data.rows import Rows
from widemargin.kernels.embedding import Embedding
from widemargin.kernels.formulas import RBF, Kernel
from widemargin.kernels.gram import SERIAL, Panel, Precision
from widemargin.kernels.on_demand import KernelRows
from widemargin.kernels.tiles import Output, Scratch, Side, sweep_tiles
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.simd import MOST_LANES
from widemargin.runtime.threads import Workers

# An RBF exponent formed from inner products is off by roundoff × the rows' squared norms. So two
# rows that both lie beyond this half squared norm get their distance from their differences. If
# only one does, either it is not much further out or the kernel value is 0 regardless.
FAR = {np.float32: 64.0, np.float64: 1024.0}
REMOTE = 1e6  # rows beyond this are blanked, lest their products overflow

# Dense rows wider than this overflow the first cache in lanes, so BLAS multiplies them. It repacks
# its arguments, which only a large tile of sources × targets repays.
NARROW, WIDE_TILE = 80, (512, 1024)
FEW_TARGETS = 8  # would leave most lanes idle, so they too go to BLAS
ON_DEMAND_ENTRIES = 100_000  # reading all the rows for each kernel row is quick from the cache
APPLY_COST = 10  # of the kernel function, in multiplications
THREAD_WORK, TASK_WORK = 5e6, 2e9  # multiplications that repay a thread, and that delay Ctrl-C


@dataclass(frozen=True, eq=False)
class ComputedPanel(Panel):
    kernel: Kernel
    precision: Precision
    embedded: Rows
    side: Side
    is_whole: bool  # whether the side is all of `embedded`, in order
    origin: Rows  # the data itself, for rows far out
    index: Indices
    far: Indices

    @classmethod
    def of(
        cls, embedding: Embedding, rows: Rows, index: Indices, precision: Precision
    ) -> ComputedPanel:
        embedded, halves = embedding.embed(rows, index, precision)
        far = index[:0]
        if embedding.kernel.kind == RBF and (halves > FAR[precision]).any():
            embedded.blank(halves > REMOTE)
            halves = np.minimum(halves, REMOTE)
            rounded: Array = halves.astype(precision)  # as the tiles will compare them
            far = np.flatnonzero(rounded > FAR[precision])
        side = Side(embedded.storage, halves.astype(precision), np.arange(len(index)))
        return cls(embedding.kernel, precision, embedded, side, True, rows, index, far)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def halves(self) -> Array:
        return self.side.halves[self.side.places]

    @property
    def is_wide(self) -> bool:
        return not self.embedded.is_sparse and self.embedded.n_columns > NARROW

    def take(self, places: Indices | slice) -> ComputedPanel:
        """Rows are shared, unless BLAS needs them side by side."""
        embedded, (storage, halves, chosen) = self.embedded, self.side
        side = Side(storage, halves, np.ascontiguousarray(chosen[places]))
        far = self.far
        if len(far):
            far = (halves[side.places] > FAR[self.precision]).nonzero()[0]
        if is_whole := self.is_wide:
            embedded = Rows(embedded.matrix[side.places])
            side = Side(embedded.storage, halves[side.places], np.arange(len(embedded)))
        index = self.index[places]
        return ComputedPanel(
            self.kernel, self.precision, embedded, side, is_whole, self.origin, index, far
        )

    def on_demand(self) -> KernelRows | None:
        if len(self.far) or len(self) * self.embedded.n_columns > ON_DEMAND_ENTRIES:
            return None
        return KernelRows.lazy(self.kernel, self.side, self.embedded.n_columns)

    def evaluate(self, targets: Any, output: Output, workers: Workers = SERIAL) -> None:
        is_dense = self.is_whole and targets.is_whole and not self.embedded.is_sparse
        sweep, width = self._sweep, MOST_LANES
        if is_dense and (self.is_wide or len(targets) < FEW_TARGETS):
            sweep, width = self._sweep_by_blas, targets._tile_width
        parts = spans(len(targets), width, self._work, workers)
        workers.map(partial(sweep, targets, output), parts)
        if len(self.far) and len(targets.far):
            self._add_far_pairs(targets, output)

    def _scratch(self) -> Scratch:
        """Room to lay out any of these rows as targets."""
        n_columns = n_strips = self.embedded.n_columns
        if self.embedded.is_sparse:
            starts, places = self.embedded.matrix.indptr, self.side.places
            longest = int((starts[places + 1] - starts[places]).max(initial=0))
            n_strips = min(n_columns, self.embedded.n_entries, longest * MOST_LANES)
        return Scratch.of(n_columns, n_strips, self.precision)

    @property
    def _work(self) -> float:
        """Multiplications for the kernel between these rows and one target."""
        return len(self) * (self.embedded.n_entries / max(1, len(self.embedded)) + APPLY_COST)

    @property
    def _tile_width(self) -> int:
        """Splits these rows, as targets for BLAS, into an even number of tiles."""
        n_tiles = 2 * -(-len(self) // (2 * WIDE_TILE[1]))
        return len(self) if len(self) <= WIDE_TILE[0] // 2 else -(-len(self) // n_tiles)

    @property
    def _far_half(self) -> float:
        return FAR[self.precision] if self.kernel.kind == RBF else np.inf

    def _sweep(self, targets: ComputedPanel, output: Output, span: tuple[int, int]) -> None:
        sides = self.side, targets.side
        sweep_tiles(self.kernel, self._far_half, *sides, span, output, targets._scratch())

    def _sweep_by_blas(self, targets: ComputedPanel, output: Output, span: tuple[int, int]) -> None:
        scratch, width = Scratch.of(0, 0, self.precision), targets._tile_width
        height = max(1, min(len(self), WIDE_TILE[0] * WIDE_TILE[1] // width))
        memory = np.empty(height * width + MOST_LANES, self.precision)  # lanes read past the end
        for top in range(0, len(self), height):
            sources = self.embedded.matrix[top : top + height]
            piece = output._replace(edges=np.minimum(np.maximum(output.edges, top), top + height))
            for first in range(*span, width):
                part = first, min(first + width, span[1])
                products = np.ndarray((len(sources), part[1] - first), self.precision, memory)
                np.dot(sources, targets.embedded.matrix[slice(*part)].T, products)
                given = scratch._replace(products=products)
                sweep_tiles(
                    self.kernel, self._far_half, self.side, targets.side, part, piece, given
                )

    def _add_far_pairs(self, targets: ComputedPanel, output: Output) -> None:
        """The kernel between the far rows of both panels, a few of these rows at a time."""
        others = targets.origin.take(targets.index[targets.far])
        length = max(1, int(TASK_WORK / 50 * len(self) / len(others) / self._work))
        for group, (start, stop) in enumerate(pairwise(self.far.searchsorted(output.edges))):
            for first in range(start, stop, length):
                places = self.far[first : min(first + length, stop)]
                squares = self.origin.take(self.index[places]).squared_distances(others)
                values = np.exp(-np.minimum(self.kernel.gamma * squares, 700))
                if len(output.coefficients):
                    output.sums[group][:, targets.far] += output.coefficients[:, places] @ values
                if len(output.slots):
                    output.store[np.ix_(output.slots[places], targets.far)] = values


def spans(count: int, width: int, work_each: float, workers: Workers) -> list[tuple[int, int]]:
    """Share out `count` targets in whole tiles, so that threads do not change the arithmetic."""
    work, n_tiles = count * work_each, -(-count // width)
    n_parts = max(min(workers.count, int(work / THREAD_WORK)), 1)
    n_parts *= 1 + int(work / n_parts / TASK_WORK)
    length = max(1, -(-n_tiles // n_parts)) * width
    return [(start, min(start + length, count)) for start in range(0, count, length)]
