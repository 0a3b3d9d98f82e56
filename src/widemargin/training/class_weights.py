"""How much each class's rows count."""

from typing import Any

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices


def class_weights(choice: Any, classes: Array, codes: Indices, weights: Floats) -> Floats:
    """The factor for each class, after which two of them must still have weight."""
    totals = np.bincount(codes, weights, len(classes))
    factors = class_factors(choice, classes, totals)
    if np.count_nonzero(totals * factors) < 2:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class."
        )
    return factors


def class_factors(choice: Any, classes: Array, totals: Array) -> Floats:
    """`choice` is None, a dict or "balanced", which counts a row of weight 5 as five rows."""
    factors = np.ones(len(classes))
    if isinstance(choice, dict):
        labels = classes.tolist()
        factors = np.array([choice.get(label, 1.0) for label in labels], np.float64)
        if (missing := set(labels) - set(choice)) and set(choice) - set(labels):
            raise ValueError(f"The classes, {sorted(missing)}, are not in class_weight.")
        if not (np.isfinite(factors).all() and factors.min() >= 0):
            raise ValueError(f"Class weights must be finite and 0 or more, not {choice}.")
    elif choice == "balanced":
        np.divide(totals.sum() / np.count_nonzero(totals), totals, out=factors, where=totals > 0)
    return factors
