"""Kernels that the user supplies, as a matrix or as a function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.kernels.gram import SERIAL, Gram, Panel, Precision
from widemargin.kernels.tiles import Output
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_allocating
from widemargin.runtime.threads import Workers

Lookup = Callable[[Indices, Indices], Floats]

# A function is asked for many values at once; a matrix is read in pieces that stay cached.
BLOCK_VALUES, PICKED_VALUES = 1 << 21, 1 << 16


@dataclass(frozen=True, eq=False)
class LookupPanel(Panel):
    lookup: Lookup
    index: Indices
    n_values: int

    precision = np.float64

    def __len__(self) -> int:
        return len(self.index)

    def take(self, places: Indices | slice) -> LookupPanel:
        return LookupPanel(self.lookup, self.index[places], self.n_values)

    def evaluate(self, targets: Any, output: Output, workers: Workers = SERIAL) -> None:
        height = max(1, self.n_values // max(1, len(targets)))
        for start in range(0, len(self), height):
            piece = slice(start, start + height)
            values = self.lookup(self.index[piece], targets.index)
            if len(output.coefficients):
                output.sums[0] += output.coefficients[:, piece] @ values
            if len(output.slots):
                output.store[output.slots[piece]] = values


class LookupGram(Gram):
    row_entries = 1

    def __init__(self, lookup: Lookup, count: int, *, is_cheap: bool) -> None:
        self.lookup, self.is_cheap = lookup, is_cheap
        sample = np.arange(0, count, 1 + count // 64)
        self._size = float(np.abs(lookup(sample, sample)).max())

    def panel(self, index: Indices, precision: Precision) -> Panel:
        return LookupPanel(self.lookup, index, PICKED_VALUES if self.is_cheap else BLOCK_VALUES)

    def sensitivities(self, index: Indices) -> Floats:
        return np.full(len(index), self._size)

    def suits_single_precision(self, index: Indices) -> bool:
        return False


@jit_allocating
def pick(matrix: Array, rows: Indices, columns: Indices) -> Floats:
    values = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        row = matrix[rows[i]]
        for j in range(len(columns)):
            values[i, j] = row[np.uintp(columns[j])]
    return values
