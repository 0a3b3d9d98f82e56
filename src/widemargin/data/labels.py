"""Class labels of any sortable type, turned into signs."""

from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array, Signs

CLASSES_SHOWN = 6  # in an error message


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


def two_classes(y: Any, n_rows: int) -> tuple[Array, Signs]:
    """The two labels in order, and for each row -1 if it has the smaller and +1 if the larger."""
    labels = as_labels(y, n_rows)
    # Two comparisons find two classes far sooner than a sort.
    is_first = labels == labels[0]
    other = int(np.argmin(is_first))
    if other == 0:
        raise ValueError(
            f"There is only one class, {labels[:1].tolist()[0]!r}, and a margin needs two."
        )
    if not (is_first | (labels == labels[other])).all():
        found = list(dict.fromkeys(labels.tolist()))
        shown = ", ".join(map(repr, found[:CLASSES_SHOWN])) + ", …" * (len(found) > CLASSES_SHOWN)
        raise ValueError(f"A margin lies between two classes, but there are {len(found)}: {shown}.")
    try:
        classes = np.sort(labels[[0, other]])
    except TypeError as error:
        raise ValueError(
            f"The labels {labels[0]!r} and {labels[other]!r} cannot be ordered. Use one type."
        ) from error
    is_larger = is_first if classes[1] == labels[0] else ~is_first
    return classes, is_larger.view(np.int8) * np.int8(2) - np.int8(1)
