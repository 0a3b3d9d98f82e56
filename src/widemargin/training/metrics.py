"""How good predictions are. Higher is better."""

import numpy as np

from widemargin.runtime.arrays import Array, Floats


def accuracy(truth: Array, predictions: Array, weights: Floats | None = None) -> float:
    return float(np.average(truth == predictions, weights=weights))


def r_squared(truth: Floats, predictions: Floats, weights: Floats | None = None) -> float:
    error = float(np.average((truth - predictions) ** 2, weights=weights))
    mean = np.average(truth, weights=weights)
    return explained(error, float(np.average((truth - mean) ** 2, weights=weights)))


def explained(error: float, variance: float) -> float:
    """R² from the mean squared error. A constant target is explained wholly or not at all."""
    return 1 - error / variance if variance else float(error == 0)
