"""Rows with what is to be learned from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.training.class_weights import class_factors


@dataclass(frozen=True, eq=False)
class Examples:
    rows: Rows
    targets: Array  # each row's place in `classes`, or the value to predict if there are none
    weights: Floats
    classes: Array | None = None
    class_weight: Any = None

    @property
    def strata(self) -> Indices:
        """What a sample keeps in proportion: the classes, if there are any."""
        return np.zeros(len(self.targets), np.intp) if self.classes is None else self.targets

    def factors(self, weights: Floats) -> Floats:
        """Each class's factor, if the rows have these weights."""
        assert self.classes is not None
        totals = np.bincount(self.targets, weights, len(self.classes))
        return class_factors(self.class_weight, self.classes, totals)

    def costs(self, weights: Floats) -> Floats:
        """These weights, times the class weights that go with them."""
        return weights if self.classes is None else weights * self.factors(weights)[self.targets]

    def weights_in(self, index: Indices) -> Floats:
        """The weights if only these rows count, each as often as it is named."""
        return self.weights * np.bincount(index, minlength=len(self.weights))

    def take(self, index: Indices) -> "Examples":
        parts = self.rows.take(index), self.targets[index], self.weights[index]
        return Examples(*parts, self.classes, self.class_weight)
