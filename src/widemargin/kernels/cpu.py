"""The built-in kernels' matrix on the CPU: how its products are cut up and shared among threads."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin.data.duplicates import first_copies
from widemargin.data.rows import Rows
from widemargin.kernels.functions import FAR, Kernel
from widemargin.kernels.matrix import APPLY_COST, SERIAL, Cache, KernelMatrix, Precision, RowBlock
from widemargin.kernels.row_scaling import RowScaling
from widemargin.kernels.tiles import Operand, Output, Scratch, evaluate_tiles
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.simd import MAX_LANES
from widemargin.runtime.threads import Workers, cached_property

FLAT = 1e-3  # the kernel's variation over its level; float32 keeps four digits of that
CACHE_FROM = 180  # entries in a row

REMOTE = 1e6  # rows beyond this half squared norm are blanked, lest their products overflow

# Dense rows wider than this overflow the first cache in lanes, so BLAS multiplies them. It repacks
# its arguments, which only a large tile of sources × targets repays.
NARROW, WIDE_TILE = 80, (512, 1024)
FEW_TARGETS = 8  # would leave most lanes idle, so they too go to BLAS
THREAD_WORK, TASK_WORK = 5e6, 2e9  # multiplications that repay a thread, and that delay Ctrl-C


class CpuMatrix(KernelMatrix):
    def __init__(self, scaling: RowScaling, rows: Rows) -> None:
        self.scaling, self.rows = scaling, rows
        self.row_entries = scaling.row_entries(rows)
        self.is_cheap = self.row_entries < CACHE_FROM
        self.is_smooth = scaling.kernel.function.is_smooth

    @cached_property
    def _half_norms(self) -> Floats:
        return self.scaling.half_norms(self.rows)

    def row_block(self, index: Indices, precision: Precision) -> RowBlock:
        if precision is np.float32 and (self.scaling.is_sparse or self.row_entries <= NARROW):
            return self._shared.restrict(index)
        return CpuBlock.of(self.scaling, self.rows, index, precision)

    @cached_property
    def _shared(self) -> CpuBlock:
        return CpuBlock.of(self.scaling, self.rows, np.arange(len(self.rows)), np.float32)

    @cached_property
    def first_copies(self) -> Indices:
        return first_copies(self.rows)

    def error_bounds(self, index: Indices) -> Floats:
        kernel = self.scaling.kernel
        return kernel.function.error_bounds(kernel, self._half_norms[index])

    def single_precision_error(self, index: Indices, far_share: float) -> float:
        kernel, half_norms = self.scaling.kernel, self._half_norms[index]
        function, sample = kernel.function, np.sort(half_norms[:: 1 + len(index) // 32])
        if sample[len(sample) // 2] < FLAT * function.offset(kernel):
            return math.inf
        if function.decays:
            n_far = np.count_nonzero(half_norms > FAR[np.float32])
            return 2.0**-24 if n_far <= far_share * len(index) else math.inf
        ends = np.array([half_norms.min(initial=1, where=half_norms > 0), half_norms.max()])
        bound = float(function.error_bounds(kernel, ends[1:])[0])
        is_in_range = 1e-12 < bound < 1e12 and ends[0] > 1e-24 and ends[1] < 1e24
        return 2.0**-24 * (1.0 if function.is_bounded else bound) if is_in_range else math.inf


@dataclass(frozen=True, eq=False)
class CpuBlock(RowBlock):
    kernel: Kernel
    precision: Precision
    scaled: Rows
    operand: Operand
    is_whole: bool  # whether the operand is all of `scaled`, in order
    origin: Rows  # the data itself, for rows far out
    index: Indices
    far: Indices

    @classmethod
    def of(cls, scaling: RowScaling, rows: Rows, index: Indices, precision: Precision) -> CpuBlock:
        scaled, half_norms = scaling.scale(rows, index, precision)
        far = index[:0]
        if scaling.kernel.function.decays and (half_norms > FAR[precision]).any():
            scaled.blank(half_norms > REMOTE)
            half_norms = np.minimum(half_norms, REMOTE)
            rounded: Array = half_norms.astype(precision)  # as the tiles will compare them
            far = np.flatnonzero(rounded > FAR[precision])
        operand = Operand(scaled.storage, half_norms.astype(precision), np.arange(len(index)))
        return cls(scaling.kernel, precision, scaled, operand, True, rows, index, far)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def is_wide(self) -> bool:
        return not self.scaled.is_sparse and self.scaled.n_columns > NARROW

    def error_bounds(self) -> Floats:
        return self.kernel.function.error_bounds(
            self.kernel, self.operand.half_norms[self.operand.places]
        )

    def restrict(self, places: Indices | slice) -> CpuBlock:
        """Rows are shared, unless BLAS needs them side by side."""
        scaled, (storage, half_norms, chosen) = self.scaled, self.operand
        operand = Operand(storage, half_norms, np.ascontiguousarray(chosen[places]))
        far = self.far
        if len(far):
            far = (half_norms[operand.places] > FAR[self.precision]).nonzero()[0]
        if is_whole := self.is_wide:
            scaled = Rows(scaled.matrix[operand.places])
            operand = Operand(scaled.storage, half_norms[operand.places], np.arange(len(scaled)))
        index = self.index[places]
        return CpuBlock(
            self.kernel, self.precision, scaled, operand, is_whole, self.origin, index, far
        )

    def block(self, targets: Any, workers: Workers = SERIAL) -> Array:
        store = np.empty((len(self), len(targets)), self.precision)
        self._evaluate(targets, Output.for_block(store), workers)
        return store

    def product(
        self,
        coefficients: Floats,
        targets: Any,
        workers: Workers = SERIAL,
        edges: Indices | None = None,
        cache: Cache | None = None,
    ) -> Floats:
        output = Output.for_product(coefficients, self.precision, len(targets), edges, cache)
        self._evaluate(targets, output, workers)
        return output.shaped_sums(coefficients, edges)

    def _evaluate(self, targets: CpuBlock, output: Output, workers: Workers) -> None:
        is_dense = self.is_whole and targets.is_whole and not self.scaled.is_sparse
        evaluate, width = self._evaluate_span, MAX_LANES
        if is_dense and (self.is_wide or len(targets) < FEW_TARGETS):
            evaluate, width = self._evaluate_by_blas, targets._tile_width
        parts = spans(len(targets), width, self._work, workers)
        workers.map(partial(evaluate, targets, output), parts)
        if len(self.far) and len(targets.far):
            self._add_far_pairs(targets, output)

    def _scratch(self) -> Scratch:
        """Room to lay out any of these rows as targets."""
        n_columns = n_packed = self.scaled.n_columns
        if self.scaled.is_sparse:
            starts, places = self.scaled.matrix.indptr, self.operand.places
            longest = int((starts[places + 1] - starts[places]).max(initial=0))
            n_packed = min(n_columns, self.scaled.n_entries, longest * MAX_LANES)
        return Scratch.of(n_columns, n_packed, self.precision)

    @property
    def _work(self) -> float:
        """Multiplications for the kernel between these rows and one target."""
        return len(self) * (self.scaled.n_entries / max(1, len(self.scaled)) + APPLY_COST)

    @property
    def _tile_width(self) -> int:
        """Splits these rows, as targets for BLAS, into an even number of tiles."""
        n_tiles = 2 * -(-len(self) // (2 * WIDE_TILE[1]))
        return len(self) if len(self) <= WIDE_TILE[0] // 2 else -(-len(self) // n_tiles)

    @property
    def _far_limit(self) -> float:
        return FAR[self.precision] if self.kernel.function.decays else np.inf

    def _evaluate_span(self, targets: CpuBlock, output: Output, span: tuple[int, int]) -> None:
        operands = self.operand, targets.operand
        evaluate_tiles(self.kernel, self._far_limit, *operands, span, output, targets._scratch())

    def _evaluate_by_blas(self, targets: CpuBlock, output: Output, span: tuple[int, int]) -> None:
        scratch, width = Scratch.of(0, 0, self.precision), targets._tile_width
        height = max(1, min(len(self), WIDE_TILE[0] * WIDE_TILE[1] // width))
        memory = np.empty(height * width + MAX_LANES, self.precision)  # vectors read past the end
        for top in range(0, len(self), height):
            sources = self.scaled.matrix[top : top + height]
            piece = output._replace(edges=np.minimum(np.maximum(output.edges, top), top + height))
            for first in range(*span, width):
                part = first, min(first + width, span[1])
                products = np.ndarray((len(sources), part[1] - first), self.precision, memory)
                np.dot(sources, targets.scaled.matrix[slice(*part)].T, products)
                given = scratch._replace(products=products)
                evaluate_tiles(
                    self.kernel, self._far_limit, self.operand, targets.operand, part, piece, given
                )

    def _add_far_pairs(self, targets: CpuBlock, output: Output) -> None:
        """The kernel between the far rows of both blocks, a few of these rows at a time."""
        others = targets.origin.take(targets.index[targets.far])
        formula = self.kernel.function.of_squared_distances
        assert formula is not None
        length = max(1, int(TASK_WORK / 50 * len(self) / len(others) / self._work))
        for group, (start, stop) in enumerate(pairwise(self.far.searchsorted(output.edges))):
            for first in range(start, stop, length):
                places = self.far[first : min(first + length, stop)]
                squares = self.origin.take(self.index[places]).squared_distances(others)
                values = formula(self.kernel, squares)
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
