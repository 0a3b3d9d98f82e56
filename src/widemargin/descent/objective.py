"""The function to minimise, with its derivatives and curvature, from a formula or a callable.

The driver evaluates one point at a time, in the form that the user's function takes: a float or
a vector. Verdicts and maps evaluate many, as the columns of a (variables, points) array.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from widemargin.runtime.arrays import EPSILON, Floats

Function = Callable[[Any], Any]

# What evaluating a function outside its domain may raise. A complex result raises TypeError.
UNDEFINED = (ArithmeticError, ValueError, TypeError)
DIFFERENCE_STEP = EPSILON ** (1 / 3)  # balances a central difference's two errors

MAX_DENSE = 200  # variables; beyond this the Hessian is only ever multiplied by a vector


@dataclass(frozen=True)
class Objective:
    value: Function
    gradient: Function
    values: Callable[[Floats], Floats]
    gradients: Callable[[Floats], Floats]
    hessians: Callable[[Floats], Floats] | None  # shaped (points, variables, variables)
    variables: tuple[str, ...] | None = None
    noise: float = 0.0  # the error of a numerical gradient, relative to the function's value


def as_point(start: Any, name: str = "start") -> Any:
    """A float, or a vector of its own."""
    point = np.array(start, dtype=np.float64)
    if point.ndim > 1 or not point.size:
        raise ValueError(f"{name} must be a number or a vector, but its shape is {point.shape}.")
    if not np.isfinite(point).all():
        raise ValueError(f"{name} contains NaN or infinity.")
    return point if point.ndim else float(point)


def as_objective(
    f: str | Function, grad: Function | None, point: Any, samples: Floats | None = None
) -> Objective:
    """`point` shows the form of the argument. `samples` test whether a callable takes many."""
    is_scalar = isinstance(point, float)
    if isinstance(f, str):
        if grad is not None:
            raise ValueError("A formula is differentiated exactly, so it takes no grad.")
        return _from_formula(f, np.size(point), is_scalar)
    if not callable(f):
        raise TypeError(f"f must be a formula or a callable, not {type(f).__name__}.")
    if np.shape(point) == (1,):  # f may then be written for a number, and return shape (1,)
        f = _squeezed(f)
    values = _for_many(f, is_scalar, samples, is_gradient=False)
    if grad is not None:
        gradients = _for_many(grad, is_scalar, samples, is_gradient=True)
        return Objective(f, grad if is_scalar else _as_vector(grad), values, gradients, None)

    def differences(points: Floats) -> Floats:
        return central_differences(values, points)

    gradient = _for_one(differences, is_scalar)
    return Objective(f, gradient, values, differences, None, noise=4 * EPSILON / DIFFERENCE_STEP)


def central_differences(
    function: Callable[[Floats], Floats], points: Floats, step: float = DIFFERENCE_STEP
) -> Floats:
    """Derivatives by each variable at each point, along a new first axis."""
    scale, origin = np.maximum(1, np.abs(points)), np.zeros(len(points))

    def shifted(shift: Floats) -> Floats:
        return function(points + scale * shift[:, None]).ravel()

    sides = [optimize.approx_fprime(origin, shifted, h) for h in (step, -step)]
    slopes = np.reshape(sides[0] + sides[1], (-1, points.shape[1], len(points))) / (2 * scale.T)
    return np.asarray(np.moveaxis(slopes[0] if len(slopes) == 1 else slopes, -1, 0))


def _from_formula(text: str, n_variables: int, is_scalar: bool) -> Objective:
    from widemargin.descent.formula import Formula  # SymPy is optional, and slow to import

    formula = Formula(text)
    if len(formula.variables) != n_variables:
        raise ValueError(
            f"The formula's variables are {', '.join(formula.variables)}, so a point needs "
            f"{len(formula.variables)} number(s), not {n_variables}."
        )

    def stacked(parts: list[Any], points: Floats) -> Floats:
        if len(parts) == 1 and np.ndim(parts[0]):
            return np.asarray(parts[0])[None]
        return np.array([np.broadcast_to(part, points.shape[1]) for part in parts], np.float64)

    def hessians(points: Floats) -> Floats:
        return stacked(formula.hessian(*points), points).T.reshape(-1, n_variables, n_variables)

    objective = Objective(
        value=lambda x: formula.value(*x),
        gradient=lambda x: np.array(formula.gradient(*x), np.float64),
        values=lambda points: stacked([formula.value(*points)], points)[0],
        gradients=lambda points: stacked(formula.gradient(*points), points),
        hessians=hessians,
        variables=formula.variables,
    )
    if not is_scalar:
        return objective
    return replace(
        objective,
        value=lambda x: formula.value(np.float64(x)),
        gradient=lambda x: float(formula.gradient(np.float64(x))[0]),
    )


def _squeezed(f: Function) -> Function:
    return lambda x: np.squeeze(f(x))


def _as_vector(grad: Function) -> Function:
    return lambda x: np.array(grad(x), np.float64)  # a copy, in case grad reuses its buffer


def _for_one(gradients: Callable[[Floats], Floats], is_scalar: bool) -> Function:
    if is_scalar:
        return lambda x: float(gradients(np.array([[x]]))[0, 0])
    return lambda x: gradients(x[:, None])[:, 0]


def _for_many(
    function: Function, is_scalar: bool, samples: Floats | None, *, is_gradient: bool
) -> Callable[[Floats], Floats]:
    """Call the function on whole arrays if that gives the same answers, or else point by point."""

    def shape(points: Floats) -> tuple[int, ...]:
        return points.shape if is_gradient else points.shape[1:]

    def one_by_one(points: Floats) -> Floats:
        results = np.full(shape(points), np.nan)
        for place, point in enumerate(points[0].tolist() if is_scalar else points.T.copy()):
            with suppress(*UNDEFINED):
                results[..., place] = np.squeeze(function(point)).astype(float, casting="same_kind")
        return results

    def all_at_once(points: Floats) -> Floats:
        results = function(points[0] if is_scalar else points)
        return np.asarray(results, np.float64).reshape(shape(points))

    with suppress(*UNDEFINED, IndexError):
        if samples is not None and np.allclose(
            all_at_once(samples), one_by_one(samples), rtol=1e-9, atol=0, equal_nan=True
        ):
            return all_at_once
    return one_by_one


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

    def curvature(direction: Floats) -> Floats:
        sides = objective.gradients(column + reach * np.outer(direction, [1, -1]))
        return np.asarray((sides[:, 0] - sides[:, 1]) / (2 * reach))

    start = np.cos(np.arange(len(column)))
    hessian = LinearOperator((len(column),) * 2, curvature, dtype=np.float64)
    try:
        values, vectors = eigsh(hessian, k=1, which=which, v0=start, tol=1e-3, maxiter=30)
    except ArpackError:
        return math.nan, start / np.linalg.norm(start)
    return float(values[0]), vectors[:, 0]
