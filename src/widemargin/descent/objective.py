"""The function to minimise, whether it came as a formula or a callable.

The driver evaluates one point at a time, in the form that the user's function takes: a float or
a vector. Verdicts and maps evaluate many, as the columns of a (variables, points) array.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from widemargin.runtime.arrays import Floats
from widemargin.runtime.rounding import EPSILON

Function = Callable[[Any], Any]

# What evaluating a function outside its domain may raise. A complex result raises TypeError.
UNDEFINED = (ArithmeticError, ValueError, TypeError)
DIFFERENCE_STEP = EPSILON ** (1 / 3)  # balances a central difference's two errors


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
