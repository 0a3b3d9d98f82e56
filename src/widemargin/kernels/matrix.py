"""The kernel matrix as an operator. Solvers and predictions see no more of a kernel than this."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Protocol, TypeAlias

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.threads import Workers, cached_property

Precision: TypeAlias = type[np.float32] | type[np.float64]
Cache: TypeAlias = tuple[Array, Indices]  # a store, and the place in it for each kernel row

BLOCK_ENTRIES = 1 << 22  # in a row block made only for one product
PRODUCT_WORK = 1 << 32  # multiplications between looks at the deadline
BLOCK_VALUES = 1 << 20  # of a stored matrix, computed between looks at the deadline
APPLY_COST = 10  # of the kernel function, in multiplications
SINGLE_WORK = 5e6  # multiplications; fewer cannot repay the checks that single precision needs
FAR_SHARE = 0.03  # that a solve in single precision can bear, since differences are slow
SERIAL = Workers()


class RowBlock(ABC):
    """Some rows, ready for kernel values against another block of the same kernel and precision.

    K has a row for each of these rows, and a column for each target.
    """

    precision: Precision

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def restrict(self, places: Indices | slice) -> RowBlock: ...

    def is_near(self, sources: RowBlock) -> Array:
        """For each of these rows, False if all its values with those sources are skipped."""
        return np.ones(len(self), bool)

    @abstractmethod
    def block(self, targets: RowBlock, workers: Workers = SERIAL) -> Array:
        """K itself."""

    @abstractmethod
    def product(
        self,
        coefficients: Floats,
        targets: RowBlock,
        workers: Workers = SERIAL,
        edges: Indices | None = None,
        cache: Cache | None = None,
    ) -> Floats:
        """coefficients·K, for one vector of coefficients or a matrix of them.

        With `edges`, the rows between each two are summed apart, along a new first axis.
        With a `cache`, K's rows are kept there.
        """


class Resources(Protocol):
    @property
    def workers(self) -> Workers: ...

    @property
    def deadline(self) -> Deadline: ...


class KernelMatrix(ABC):
    """The kernel between the rows of one data set."""

    row_entries: int  # in a row of a block
    is_cheap: bool  # whether a value is recomputed sooner than it is fetched from a cache
    is_local = False  # whether a row acts only on its neighbours
    is_pruned = False
    is_smooth = True  # whether `error_bounds` holds between any two rows

    def pruned(self, negligible: float) -> KernelMatrix:
        """A matrix that skips values up to this size, if it can tell where they are."""
        return self

    def cells_of(self, index: Indices) -> Array | None:
        """Each row's cell, if it skips by cells. It is quickest with rows in their order."""
        return None

    @abstractmethod
    def row_block(self, index: Indices, precision: Precision) -> RowBlock: ...

    @abstractmethod
    def error_bounds(self, index: Indices) -> Floats:
        """For each row, about how many units of roundoff its kernel values are off by."""

    def single_precision_error(self, index: Indices, far_share: float) -> float:
        """What float32 rounds off a value among these rows, or infinity if it does not suit."""
        return math.inf

    @cached_property
    def first_copies(self) -> Indices | None:
        """For each row, the one that stands for its duplicates, if those can be known."""
        return None

    def product(
        self,
        sources: Indices,
        coefficients: Floats,
        targets: Indices,
        precision: Precision,
        resources: Resources,
    ) -> Floats:
        """Σ coefficientᵢ·K(sourceᵢ, target) for each target, in bounded memory."""
        if (cells := self.cells_of(sources)) is not None:
            order = cells.argsort(kind="stable")
            sources, coefficients = sources[order], coefficients[order]
        sums, length = np.zeros(len(targets)), max(1024, BLOCK_ENTRIES // self.row_entries)
        for first in range(0, len(targets) if len(sources) else 0, length):
            part = self.row_block(targets[first : first + length], precision)
            work_each = len(part) * (self.row_entries + APPLY_COST)
            height = min(2 * length, max(1024, PRODUCT_WORK // work_each))
            for start in range(0, len(sources), height):
                chosen = slice(start, start + height)
                block = self.row_block(sources[chosen], precision)
                sums[first : first + length] += block.product(
                    coefficients[chosen], part, resources.workers
                )
                resources.deadline.raise_if_abandoned()
        return sums


def fill_matrix(block: RowBlock, K: Array, resources: Resources) -> None:
    """With the kernel among these rows."""
    height = 1 + BLOCK_VALUES // len(K)
    for start in range(0, len(K), height):
        resources.deadline.raise_if_abandoned()
        part = block.restrict(slice(start, start + height)) if height < len(K) else block
        K[start : start + height] = part.block(block, resources.workers)


def choose_precision(
    matrix: KernelMatrix,
    index: Indices,
    n_values: float,
    allowed_error: float = math.inf,
    far_share: float = FAR_SHARE,
) -> Precision:
    """Single, if so many values among these rows repay it and each may be off by so much.

    At most `far_share` of the rows may be so far out that their distances come from differences.
    """
    if n_values * (matrix.row_entries + APPLY_COST) < SINGLE_WORK:
        return np.float64
    error = matrix.single_precision_error(index, far_share)
    return np.float32 if error < allowed_error else np.float64
