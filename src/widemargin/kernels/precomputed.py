"""Kernels that the user supplies, as a matrix or as a function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from widemargin.kernels.matrix import SERIAL, Cache, KernelMatrix, Precision, RowBlock
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_allocating
from widemargin.runtime.threads import Workers

Lookup = Callable[[Indices, Indices], Floats]

# A function is asked for many values at once; a matrix is read in pieces that stay cached.
BLOCK_VALUES, PICKED_VALUES = 1 << 21, 1 << 16


@dataclass(frozen=True, eq=False)
class LookupBlock(RowBlock):
    lookup: Lookup
    index: Indices
    n_values: int

    precision = np.float64

    def __len__(self) -> int:
        return len(self.index)

    def restrict(self, places: Indices | slice) -> LookupBlock:
        return LookupBlock(self.lookup, self.index[places], self.n_values)

    def block(self, targets: Any, workers: Workers = SERIAL) -> Array:
        return self.lookup(self.index, targets.index)

    def product(
        self,
        coefficients: Floats,
        targets: Any,
        workers: Workers = SERIAL,
        edges: Indices | None = None,
        cache: Cache | None = None,
    ) -> Floats:
        height = max(1, self.n_values // max(1, len(targets)))
        ends = [0, len(self)] if edges is None else edges
        sums = np.zeros((len(ends) - 1, *coefficients.shape[:-1], len(targets)))
        for group, (first, stop) in enumerate(pairwise(ends)):
            for start in range(first, stop, height):
                piece = slice(start, min(start + height, stop))
                values = self.restrict(piece).block(targets)
                sums[group] += coefficients[..., piece] @ values
                if cache and len(cache[1]):
                    cache[0][cache[1][piece]] = values
        return sums[0] if edges is None else sums


class LookupMatrix(KernelMatrix):
    row_entries = 1

    def __init__(self, lookup: Lookup, count: int, *, is_cheap: bool) -> None:
        self.lookup, self.is_cheap = lookup, is_cheap
        sample = np.arange(0, count, 1 + count // 64)
        self._size = float(np.abs(lookup(sample, sample)).max())

    def row_block(self, index: Indices, precision: Precision) -> RowBlock:
        return LookupBlock(self.lookup, index, PICKED_VALUES if self.is_cheap else BLOCK_VALUES)

    def error_bounds(self, index: Indices) -> Floats:
        return np.full(len(index), self._size)


@jit_allocating
def pick(matrix: Array, rows: Indices, columns: Indices) -> Floats:
    values = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        row = matrix[rows[i]]
        for j in range(len(columns)):
            values[i, j] = row[np.uintp(columns[j])]
    return values
