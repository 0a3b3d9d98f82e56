"""Rows with what is to be learned from them: labels of any sortable type, or values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices, Signs
from widemargin.runtime.errors import listed

MAX_CLASSES = 1000  # in a file or in chunked data
CLASSES_SHOWN = 6  # in an error message


@dataclass(frozen=True, eq=False)
class Dataset:
    rows: Any  # `Rows`; for a callable kernel, whatever that takes
    targets: Array  # each row's place in `classes`, or the value to predict if there are none
    weights: Floats  # a row of weight 0 counts as absent
    classes: Array | None = None
    groups: Indices | None = None  # that no split may part; by default each row's copies
    times: Floats | None = None  # if given, a split holds out rows that come later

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
        groups = None if self.groups is None else self.groups[index]
        times = None if self.times is None else self.times[index]
        rows, targets, weights = self.rows.take(index), self.targets[index], self.weights[index]
        return Dataset(rows, targets, weights, self.classes, groups, times)


def as_labels(y: Any, n_rows: int) -> Array:
    """One label for each row, none of them missing."""
    labels = np.asarray(y)
    if labels.dtype.kind == "U" and not isinstance(y, np.ndarray) and (labels == "nan").any():
        labels = np.array(y, dtype=object)  # among strings, NumPy has spelled a NaN as "nan"
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y must hold one label for each row, but its shape is {labels.shape}.")
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(labels)} labels.")
    if labels.dtype.kind in "fO":
        usable = np.isfinite(labels) if labels.dtype.kind == "f" else _are_present(labels)
        if not usable.all():
            row = int(np.argmin(usable))
            shown = {"nan": "NaN", "inf": "infinity"}.get(str(labels[row]), labels[row])
            raise ValueError(f"y contains {shown} in row {row}. Label that row or drop it.")
    return labels


def _are_present(labels: Array) -> Array:
    # NaN differs from itself, and pandas.NA answers a comparison with NA.
    missing = {label for label in set(labels) if label is None or str(label == label) != "True"}
    if not missing:
        return np.ones(len(labels), dtype=bool)
    return np.array([label not in missing for label in labels])


def find_classes(labels: Array) -> tuple[Array, Array]:
    """The classes in order, and each row's place among them."""
    is_first = labels == labels[0]
    other = int(np.argmin(is_first))
    # Two comparisons find two classes far sooner than a sort.
    if (is_first | (labels == labels[other])).all():
        classes = np.sort(labels[[0, other][: 1 + (other > 0)]])
        return classes, (is_first != (classes[0] == labels[0])).view(np.int8)
    classes = np.unique(labels)
    return classes, classes.searchsorted(labels)


def two_classes(y: Any, n_rows: int) -> tuple[Array, Signs]:
    """The two labels in order, and for each row -1 if it has the smaller and +1 if the larger."""
    labels = as_labels(y, n_rows)
    try:
        classes, codes = find_classes(labels)
    except TypeError as error:
        shown = " and ".join(map(repr, list(dict.fromkeys(labels.tolist()))[:2]))
        raise ValueError(f"The labels {shown} cannot be ordered. Use one type.") from error
    require_two(classes)
    return classes, codes * np.int8(2) - np.int8(1)


def require_two(classes: Array) -> None:
    found = classes.tolist()
    if len(found) == 1:
        raise ValueError(f"There is only one class, {found[0]!r}, and a margin needs two.")
    if len(found) > 2:
        shown = listed(found, CLASSES_SHOWN)
        raise ValueError(f"A margin lies between two classes, but there are {len(found)}: {shown}.")
