"""The built-in kernels as a `Gram`, and how exact their values are."""

import numpy as np

from widemargin.data.duplicates import first_copies
from widemargin.data.rows import Rows
from widemargin.kernels.computed_panel import FAR, NARROW, ComputedPanel
from widemargin.kernels.embedding import Embedding
from widemargin.kernels.formulas import POLY, RBF, SIGMOID
from widemargin.kernels.gram import Gram, Panel, Precision
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.forks import cached_property

MAX_FAR_SHARE = 0.03  # for single precision; differences are far slower than products
FLAT = 1e-3  # the kernel's variation over its level; float32 keeps four digits of that
CACHE_FROM = 180  # entries in a row


class ComputedGram(Gram):
    def __init__(self, embedding: Embedding, rows: Rows) -> None:
        self.embedding, self.rows = embedding, rows
        self.row_entries = embedding.row_entries(rows)
        self.is_cheap = self.row_entries < CACHE_FROM
        self._halves = embedding.half_norms(rows)

    def panel(self, index: Indices, precision: Precision) -> Panel:
        if precision is np.float32 and (self.embedding.is_sparse or self.row_entries <= NARROW):
            return self._shared.take(index)
        return ComputedPanel.of(self.embedding, self.rows, index, precision)

    @cached_property
    def _shared(self) -> ComputedPanel:
        return ComputedPanel.of(self.embedding, self.rows, np.arange(len(self.rows)), np.float32)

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

    def is_flat(self, index: Indices) -> bool:
        kernel = self.embedding.kernel
        level = {RBF: 1.0, SIGMOID: 1.0, POLY: abs(kernel.coef0)}.get(kernel.kind, 0.0)
        return bool(np.median(self._halves[index[:: 1 + len(index) // 32]]) < FLAT * level)

    def suits_single_precision(self, index: Indices) -> bool:
        if self.is_flat(index):
            return False
        if self.embedding.kernel.kind == RBF:
            n_far = np.count_nonzero(self._halves[index] > FAR[np.float32])
            return bool(n_far <= MAX_FAR_SHARE * len(index))
        return bool(1e-12 < self.sensitivities(index).max() < 1e12)
