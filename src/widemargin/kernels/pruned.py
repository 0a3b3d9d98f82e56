"""The matrix of a kernel that decays within the data, with its negligible blocks skipped.

Each cell of targets meets only the sources near it. Both are taken about that cell's centre, so
single precision suits it however far it lies from the mean.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.storage import Storage
from widemargin.kernels.cpu import CpuMatrix, spans
from widemargin.kernels.functions import Kernel
from widemargin.kernels.matrix import (
    APPLY_COST,
    SERIAL,
    Cache,
    KernelMatrix,
    Precision,
    RowBlock,
)
from widemargin.kernels.partition import CellRows, Partition, sample_values
from widemargin.kernels.row_scaling import scale_rows
from widemargin.kernels.tiles import Operand, Output, Scratch, evaluate_tiles
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_allocating, jit_part
from widemargin.runtime.threads import Workers, cached_property

LOCAL = 1e-3  # the median kernel value, below which a row acts only on its neighbours
PACK_COST = 20  # of laying out a target, in sources
SHARES = 1024  # of a product's work, that are dealt out to the threads


class PrunableMatrix(CpuMatrix):
    """The whole matrix, which looks for cells when a large solve first asks."""

    @cached_property
    def partition(self) -> Partition | None:
        return Partition.find(self.scaling.kernel, self.rows) if self.is_cheap else None

    @cached_property
    def is_local(self) -> bool:
        return self.is_cheap and bool(
            np.median(sample_values(self.scaling.kernel, self.rows)) < LOCAL
        )

    def pruned(self, negligible: float) -> KernelMatrix:
        return PrunedMatrix(self, self.partition, negligible) if self.partition else self


class PrunedMatrix(CpuMatrix):
    """No value that it takes for 0 is over `negligible`."""

    is_local = is_pruned = True

    def __init__(self, matrix: CpuMatrix, partition: Partition, negligible: float) -> None:
        super().__init__(matrix.scaling, matrix.rows)
        self.partition, cells = partition, partition.cells
        self._half_norms = cells.half_norms[cells.starts[partition.cell_of] + cells.ranks]
        self._is_near = partition.is_near(partition, negligible)
        self.row_entries = max(1, len(cells.values) // len(self.rows))

    def cells_of(self, index: Indices) -> Array:
        return self.partition.cell_of[index]

    def row_block(self, index: Indices, precision: Precision) -> RowBlock:
        return PrunedBlock(self.partition, index, precision, self._is_near)

    def single_precision_error(self, index: Indices, far_share: float) -> float:
        return super().single_precision_error(index, 0.0)  # no value comes from differences here


class PrunedBlock(RowBlock):
    def __init__(
        self, partition: Partition, index: Indices, precision: Precision, is_near: Array
    ) -> None:
        """As targets, these rows meet the sources' cells that `is_near` names for their own."""
        self.partition, self.index, self.precision = partition, index, precision
        self._is_near, self._cell_of = is_near, partition.cell_of.take(index)

    def __len__(self) -> int:
        return len(self.index)

    def restrict(self, places: Indices | slice) -> PrunedBlock:
        return PrunedBlock(self.partition, self.index[places], self.precision, self._is_near)

    def is_near(self, sources: Any) -> Array:
        return np.asarray(self._is_near[:, sources._cell_of].any(axis=1).take(self._cell_of))

    def block(self, targets: Any, workers: Workers = SERIAL) -> Array:
        store = np.zeros((len(self), len(targets)), self.precision)
        self._evaluate(targets, Output.for_block(store), workers)
        return PrunedBlock._in_given_order(targets, store)

    def product(
        self,
        coefficients: Floats,
        targets: Any,
        workers: Workers = SERIAL,
        edges: Indices | None = None,
        cache: Cache | None = None,
    ) -> Floats:
        output = Output.for_product(coefficients, self.precision, len(targets), edges, None)
        self._evaluate(targets, output, workers)
        return PrunedBlock._in_given_order(targets, output.shaped_sums(coefficients, edges))

    @cached_property
    def _targets(self) -> tuple[_Targets, Indices | None]:
        """These rows by cells, and each one's place among those unless they are in that order."""
        index, cell_of, places = self.index, self._cell_of, None
        if (cell_of[:-1] > cell_of[1:]).any():
            order, places = cell_of.argsort(kind="stable"), np.empty(len(self), np.intp)
            index, cell_of, places[order] = index[order], cell_of[order], np.arange(len(self))
        own = self.partition
        starts = cell_of.searchsorted(np.arange(len(own.centres) + 1, dtype=cell_of.dtype))
        cells = own.in_single if self.precision is np.float32 else own.cells
        return _Targets(cells, starts, cells.ranks[index], self._is_near), places

    def _in_given_order(self, values: Array) -> Array:
        places = self._targets[1]
        return values if places is None else values.take(places, axis=-1)

    def _evaluate(self, targets: PrunedBlock, output: Output, workers: Workers) -> None:
        """Threads get equal work. A target's arithmetic is the same in whichever share it falls."""
        own, (by_cells, _) = self.partition, targets._targets
        starts, widths = by_cells.starts, by_cells.cells.columns.sum(axis=1)
        n_near = by_cells.is_near @ np.bincount(self._cell_of, minlength=len(widths))
        costs = (
            (n_near + PACK_COST * (n_near > 0)) * (widths + APPLY_COST) * (starts[1:] - starts[:-1])
        )
        work = np.append(0, costs.cumsum()) + starts  # which then rises with every target
        sources = _Sources(own.rows.storage, self.index, self._cell_of, own is targets.partition)

        def evaluate(shares: tuple[int, int]) -> None:
            start, stop = np.interp(np.array(shares) / SHARES * work[-1], work, starts)
            scratch = Scratch.of(own.rows.n_columns, own.rows.n_columns, self.precision)
            span, scale = (round(start), round(stop)), own.kernel.row_scale
            _evaluate_cells(own.kernel, scale, sources, by_cells, span, output, scratch)

        workers.map(evaluate, spans(SHARES, 1, work[-1] / SHARES, workers))


class _Sources(NamedTuple):
    X: Storage
    rows: Indices
    cell_of: Array
    share_cells: bool  # whether they are rows of the targets' own partition


class _Targets(NamedTuple):
    cells: CellRows
    starts: Indices  # of each cell among the targets
    ranks: Indices
    is_near: Array  # for each cell of the targets, and each of the sources


@jit_allocating
def _evaluate_cells(
    kernel: Kernel,
    scale: float,
    sources: _Sources,
    targets: _Targets,
    span: tuple[int, int],
    output: Output,
    scratch: Scratch,
) -> None:
    cells, near = targets.cells, np.empty(len(sources.rows) + 1, np.intp)
    for cell in range(len(cells.centres)):
        start, stop = max(span[0], targets.starts[cell]), min(span[1], targets.starts[cell + 1])
        edges, count = np.zeros(len(output.edges), np.intp), 0
        for group in range(len(edges) - 1 if start < stop else 0):
            for place in range(output.edges[group], output.edges[group + 1]):
                if targets.is_near[cell, np.uintp(sources.cell_of[place])]:
                    near[count], count = place, count + 1
            edges[group + 1] = count
        if not count:
            continue
        coefficients = np.empty((len(output.coefficients), count), cells.values.dtype)
        for k in range(len(coefficients)):
            for i in range(count):
                coefficients[k, i] = output.coefficients[k, near[i]]
        first, size = cells.starts[cell], cells.starts[cell + 1] - cells.starts[cell]
        values = cells.values[cells.offsets[cell] : cells.offsets[cell + 1]]
        own = Operand(
            values.reshape(size, len(values) // size), cells.half_norms[first:], targets.ranks
        )
        others = _about_centre(sources, near[:count], scale, cells, cell, own)
        piece = Output(edges, coefficients, output.sums, output.store, near[: len(output.slots)])
        evaluate_tiles(kernel, math.inf, others, own, (start, stop), piece, scratch)


@jit_part
def _about_centre(
    sources: _Sources, near: Indices, scale: float, cells: CellRows, cell: int, own: Any
) -> Operand:
    """Sources as the cell's `own` rows are held. Those among them are only copied."""
    centre, precision = cells.centres[cell], cells.values.dtype
    values, half_norms = (
        np.empty((len(near), own.rows.shape[1]), precision),
        np.empty(len(near), precision),
    )
    whole, whole_norm = np.empty((1, len(centre)), precision), np.empty(1)
    for i in range(len(near)):
        place = near[i]
        if sources.share_cells and sources.cell_of[place] == cell:
            rank = cells.ranks[sources.rows[place]]
            half_norms[i] = own.half_norms[rank]
            for k in range(values.shape[1]):
                values[i, k] = own.rows[rank, k]
            continue
        scale_rows(sources.X, sources.rows[place : place + 1], centre, scale, whole, whole_norm)
        half_norms[i], k = whole_norm[0], 0
        for column in range(len(centre)):
            if cells.columns[cell, column]:
                values[i, k], k = whole[0, column], k + 1
    return Operand(values, half_norms, np.arange(len(near)))
