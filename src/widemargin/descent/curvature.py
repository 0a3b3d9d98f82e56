"""Curvature, which decides the stable steps and tells a minimum from a saddle."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from widemargin.descent.objective import (
    DIFFERENCE_STEP,
    Function,
    Objective,
    as_objective,
    as_point,
    central_differences,
)
from widemargin.runtime.arrays import Floats
from widemargin.runtime.rounding import EPSILON

MAX_DENSE = 200  # variables; beyond this the Hessian is only ever multiplied by a vector


def stable_steps(f: str | Function, at: Any, grad: Function | None = None) -> tuple[float, float]:
    """The open interval (0, 2/L) of steps for which gradient descent is stable near a point.

    L is the largest curvature there. If f bends upwards in no direction, the end is infinite.

    Examples
    --------
    >>> stable_steps("θ^2", at=0)
    (0.0, 1.0)
    """
    point = as_point(at, "at")
    largest = largest_curvature(as_objective(f, grad, point), point)
    if not math.isfinite(largest):
        raise ValueError(f"The curvature is not defined at {at!r}.")
    return 0.0, 2 / largest if largest > 0 else math.inf


def largest_curvature(objective: Objective, point: Any) -> float:
    column = np.reshape(point, (-1, 1))
    with np.errstate(all="ignore"):
        if len(column) > MAX_DENSE:
            return _extreme_mode(objective, column, "LA")[0]
        hessian = _hessians(objective, column)[0]
    return float(np.linalg.eigvalsh(hessian)[-1]) if np.isfinite(hessian).all() else math.nan


def softest_directions(objective: Objective, points: Floats, count: int) -> Floats:
    """Up to `count` directions of least curvature, shaped (directions, variables, points)."""
    if len(points) == 1:
        return np.ones((1, *points.shape))
    if len(points) > MAX_DENSE:
        modes = [_extreme_mode(objective, x[:, None], "SA")[1] for x in points.T]
        return np.asarray(np.column_stack(modes)[None], np.float64)
    hessians = np.nan_to_num(_hessians(objective, points), posinf=0, neginf=0)
    return np.asarray(np.linalg.eigh(hessians).eigenvectors.T[:count])


def _hessians(objective: Objective, points: Floats) -> Floats:
    if objective.hessians:
        return objective.hessians(points)
    gradients, step = objective.gradients, DIFFERENCE_STEP
    if objective.noise:  # differences of differences need a longer step, the more so if f is large
        step = (EPSILON * max(1.0, np.abs(objective.values(points)).max())) ** 0.25
        gradients = partial(central_differences, objective.values, step=step)
    slopes = central_differences(gradients, points, step).reshape(len(points), *points.shape).T
    return np.asarray((slopes + slopes.mT) / 2)


def _extreme_mode(objective: Objective, column: Floats, which: str) -> tuple[float, Floats]:
    """One end of the spectrum, by Lanczos on differences of the gradient."""
    reach = DIFFERENCE_STEP * max(1.0, float(np.abs(column).max()))

    def bend(direction: Floats) -> Floats:
        sides = objective.gradients(column + reach * np.outer(direction, [1, -1]))
        return np.asarray((sides[:, 0] - sides[:, 1]) / (2 * reach))

    start = np.cos(np.arange(len(column)))
    hessian = LinearOperator((len(column),) * 2, bend, dtype=np.float64)
    try:
        values, vectors = eigsh(hessian, k=1, which=which, v0=start, tol=1e-3, maxiter=30)
    except ArpackError:
        return math.nan, start / np.linalg.norm(start)
    return float(values[0]), vectors[:, 0]
