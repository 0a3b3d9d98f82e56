"""The kernel matrix as an operator. Solvers see no more of a kernel than this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Protocol, TypeAlias

import numpy as np

from widemargin.kernels.on_demand import KernelRows
from widemargin.kernels.tiles import Output
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.threads import Workers

Precision: TypeAlias = type[np.float32] | type[np.float64]

PANEL_ENTRIES = 1 << 22  # in a panel made only for one product
PRODUCT_WORK = 1 << 32  # multiplications between looks at the deadline
SERIAL = Workers()
_NO_SLOTS, _NO_FLOATS = np.empty(0, np.intp), np.empty((0, 0))


class Panel(ABC):
    """Some rows, ready for kernel values against another panel of the same kernel and precision."""

    precision: Precision

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, places: Indices | slice) -> Panel: ...

    @abstractmethod
    def evaluate(self, targets: Panel, output: Output, workers: Workers = SERIAL) -> None:
        """Compute K, with a row for each of these rows and a column for each target."""

    def on_demand(self) -> KernelRows | None:
        """The kernel among these rows, a row at a time, if that is cheap."""
        return None

    def matrix(self, targets: Panel, workers: Workers = SERIAL) -> Array:
        store = np.empty((len(self), len(targets)), self.precision)
        self.evaluate(targets, self.output(store=store, slots=np.arange(len(self))), workers)
        return store

    def product(self, coefficients: Floats, targets: Panel, workers: Workers = SERIAL) -> Floats:
        """coefficients·K, for one vector of coefficients or several."""
        sums = np.zeros((*coefficients.shape[:-1], len(targets)))
        self.evaluate(targets, self.output(coefficients, sums), workers)
        return sums

    def output(
        self,
        coefficients: Floats = _NO_FLOATS,
        sums: Floats = _NO_FLOATS,
        store: Array | None = None,
        slots: Indices = _NO_SLOTS,
    ) -> Output:
        """With these rows as one group of sources."""
        table = np.array(coefficients, self.precision, order="C", ndmin=2)
        store = table[:0] if store is None else store
        return Output(np.array([0, len(self)]), table, np.atleast_2d(sums)[None], store, slots)


class Crew(Protocol):
    @property
    def workers(self) -> Workers: ...

    @property
    def deadline(self) -> Deadline: ...


class Gram(ABC):
    """The kernel between the rows of one data set."""

    row_entries: int  # in a row of a panel
    is_cheap: bool  # whether a value is recomputed sooner than it is fetched from a cache

    @abstractmethod
    def panel(self, index: Indices, precision: Precision) -> Panel: ...

    @abstractmethod
    def sensitivities(self, index: Indices) -> Floats:
        """For each row, about how many units of roundoff its kernel values are off by."""

    @abstractmethod
    def suits_single_precision(self, index: Indices) -> bool: ...

    def is_flat(self, index: Indices) -> bool:
        """Whether the values differ so little that single precision would blur them."""
        return False

    def magnitude(self, index: Indices) -> float:
        """About the largest kernel value among these rows."""
        return float(self.sensitivities(index).max())

    def first_copies(self) -> Indices | None:
        """For each row, the one that stands for all rows equal to it, if that can be known."""
        return None

    def product(
        self,
        sources: Indices,
        coefficients: Floats,
        targets: Indices,
        precision: Precision,
        crew: Crew,
    ) -> Floats:
        """Σ coefficientᵢ·K(sourceᵢ, target) for each target, in bounded memory."""
        sums, length = np.zeros(len(targets)), max(1024, PANEL_ENTRIES // self.row_entries)
        for first in range(0, len(targets) if len(sources) else 0, length):
            part = self.panel(targets[first : first + length], precision)
            height = min(
                2 * length, max(1024, PRODUCT_WORK // len(part) // (self.row_entries + 10))
            )
            for start in range(0, len(sources), height):
                chosen = slice(start, start + height)
                panel = self.panel(sources[chosen], precision)
                sums[first : first + length] += panel.product(
                    coefficients[chosen], part, crew.workers
                )
                crew.deadline.raise_if_abandoned()
        return sums
