"""Rows with what is to be learned from them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices


@dataclass(frozen=True, eq=False)
class Dataset:
    rows: Any  # `Rows`; for a callable kernel, whatever that takes
    targets: Array  # each row's place in `classes`, or the value to predict if there are none
    weights: Floats  # a row of weight 0 counts as absent
    classes: Array | None = None

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def n_classes(self) -> int:
        """With no classes, all the rows count as one."""
        return 1 if self.classes is None else len(self.classes)

    @property
    def codes(self) -> Indices:
        """Each row's class."""
        return np.zeros(len(self), np.intp) if self.classes is None else self.targets

    def class_totals(self) -> Floats:
        return np.bincount(self.codes, self.weights, self.n_classes).astype(np.float64)

    def class_weights(self, choice: Any) -> Floats:
        """`choice` is None, a dict or "balanced", which counts a row of weight 5 as five rows."""
        factors = np.ones(self.n_classes)
        if isinstance(choice, dict) and self.classes is not None:
            labels = self.classes.tolist()
            factors = np.array([choice.get(label, 1.0) for label in labels], np.float64)
            if (missing := set(labels) - set(choice)) and set(choice) - set(labels):
                raise ValueError(f"The classes, {sorted(missing)}, are not in class_weight.")
            if not (np.isfinite(factors).all() and factors.min() >= 0):
                raise ValueError(f"Class weights must be finite and 0 or more, not {choice}.")
        elif choice == "balanced":
            totals = self.class_totals()
            np.divide(
                totals.sum() / np.count_nonzero(totals), totals, out=factors, where=totals > 0
            )
        return factors

    def costs(self, class_weight: Any) -> Floats:
        """Each row's weight times that of its class."""
        if class_weight is None:
            return self.weights
        return self.weights * self.class_weights(class_weight)[self.codes]

    def only(self, index: Indices) -> "Dataset":
        """All the rows, of which only these have weight, each as often as it is named."""
        return replace(self, weights=self.weights * np.bincount(index, minlength=len(self)))

    def take(self, index: Indices) -> "Dataset":
        return Dataset(
            self.rows.take(index), self.targets[index], self.weights[index], self.classes
        )
