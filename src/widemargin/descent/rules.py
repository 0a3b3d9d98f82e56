"""How the next point follows from the gradient, and the one loop that every single run takes.

Each rule takes floats and arrays alike. The loop owns the limits and the checks.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, MutableSequence
from dataclasses import dataclass
from itertools import count, islice, repeat
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.linalg import blas

from widemargin.descent.objective import UNDEFINED, Function
from widemargin.descent.verdicts import STEEPEST, TAIL_LENGTH
from widemargin.runtime.arrays import EPSILON

Schedule = float | Callable[[int], float] | Iterable[float]


class Rule:
    """x ← x - αg. Subclasses vary the update."""

    velocity: Any = 0.0  # all that a rule with a given step remembers

    def advance(self, x: Any, value: float, gradient: Any, step: Any) -> Any:
        return x - step * gradient


class Sign(Rule):
    """x ← x - α·sgn g."""

    def advance(self, x: Any, value: float, gradient: Any, step: Any) -> Any:
        if isinstance(gradient, float):  # NumPy would cost more than the rest of the step
            return x - math.copysign(step, gradient) if gradient else x
        return x - step * np.sign(gradient)


class Momentum(Rule):
    """Polyak's heavy ball: v ← βv - αg, x ← x + v."""

    def __init__(self, momentum: float) -> None:
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be at least 0 and below 1, not {momentum!r}.")
        self.momentum = momentum

    def advance(self, x: Any, value: float, gradient: Any, step: Any) -> Any:
        self.velocity = self.momentum * self.velocity - step * gradient
        return x + self.velocity


class Nesterov(Momentum):
    """v ← βv - αg, x ← x + βv - αg: the form in which x is the look-ahead point."""

    def advance(self, x: Any, value: float, gradient: Any, step: Any) -> Any:
        kick = step * gradient
        self.velocity = self.momentum * self.velocity - kick
        return x + (self.momentum * self.velocity - kick)


class Adaptive(Rule):
    """Barzilai-Borwein steps, alternating as in Frassoldati, Zanni and Zanghirati (2008).

    Backtracking keeps each value below the highest of the last few. The first move is tiny and no
    move exceeds twice the longest so far, so the run feels its way down the valley that it is in.
    """

    FIRST_MOVE = 1e-6  # relative to the start

    def __init__(self, function: Function) -> None:
        self._function = function
        self._last: tuple[Any, Any] | None = None
        self._values: deque[float] = deque(maxlen=10)
        self._short_steps: deque[float] = deque(maxlen=5)
        self._reach = 0.0
        self._trial: tuple[Any, float] = None, math.nan

    def value(self, x: Any) -> float:
        """f(x), which the line search has just found if x is the point that it returned."""
        if x is not self._trial[0]:
            self._trial = x, self._function(x)
        return self._trial[1]

    def advance(self, x: Any, value: float, gradient: Any, step: Any) -> Any:
        slope = norm(gradient)
        if not slope:
            return x
        self._values.append(value)
        self._reach = self._reach or self.FIRST_MOVE * (norm(x) or 1.0)
        length = min(self._reach, slope * self._secant_step(x, gradient))
        self._last, direction = (x, gradient), gradient / slope
        ceiling = max(self._values) + 4 * EPSILON * abs(value)
        while length and not self._is_below(
            x - length * direction, ceiling - 1e-4 * length * slope
        ):
            length /= 4
        self._reach = max(self._reach, 2 * length)
        return self._trial[0] if length else x

    def _secant_step(self, x: Any, gradient: Any) -> float:
        """One over the curvature along the last move, or infinity if that is not positive."""
        if self._last is None:
            return math.inf
        move, change = x - self._last[0], gradient - self._last[1]
        curvature = np.dot(move, change)
        if not 0 < curvature < math.inf:
            return math.inf
        long, short = np.dot(move, move) / curvature, curvature / np.dot(change, change)
        self._short_steps.append(short)
        return float(min(self._short_steps) if short < 0.5 * long else long)

    def _is_below(self, x: Any, ceiling: float) -> bool:
        try:
            return bool(self.value(x) <= ceiling)
        except UNDEFINED:
            return False


def norm(vector: Any) -> float:
    """The length of a float or a vector."""
    return float(
        blas.dnrm2(vector) if isinstance(vector, np.ndarray) and vector.ndim else abs(vector)
    )


def rule_with_step(name: str, momentum: float) -> Rule:
    match name:
        case "gradient":
            return Rule()
        case "sign":
            return Sign()
        case "momentum":
            return Momentum(momentum)
        case "nesterov":
            return Nesterov(momentum)
    raise ValueError(
        f"rule must be 'gradient', 'sign', 'momentum' or 'nesterov' with a step, or 'adaptive' "
        f"without one, not {name!r}."
    )


@dataclass(frozen=True)
class Run:
    points: MutableSequence[Any]  # all of them, or the last WINDOW
    values: list[float]
    slope: float  # the norm of the last gradient
    failure: float | None  # f at the point that ended the run, which may be infinite or NaN


def drive(
    value_at: Function,
    gradient_at: Function,
    x: Any,
    rule: Rule,
    steps: Iterable[float],
    tol: float,
    *,
    keep_path: bool,
) -> Run:
    """Step until the gradient is within a positive `tol`, the steps run out, or f is undefined."""
    with np.errstate(all="ignore"):
        value, gradient = _evaluate_start(value_at, gradient_at, x)
        points: MutableSequence[Any] = [x] if keep_path else deque([x], TAIL_LENGTH)
        values, slope, failure = [value], norm(gradient), None
        advance, enough = rule.advance, tol or -1.0
        for step in steps:
            if slope <= enough:
                break
            x = advance(x, value, gradient, step)
            try:
                value = float(value_at(x))
                gradient = gradient_at(x)
                next_slope = norm(gradient)
            except UNDEFINED as error:
                is_falling = len(values) > 1 and values[-1] < values[-2]
                overflow = -math.inf if is_falling else math.inf
                failure = overflow if isinstance(error, OverflowError) else math.nan
                break
            if not (math.isfinite(value) and next_slope < STEEPEST):
                failure = value
                break
            slope = next_slope
            points.append(x)
            values.append(value)
    return Run(points, values, slope, failure)


def step_sizes(step: Schedule, max_steps: int) -> Iterable[float]:
    """A number, a function of the step's index or a sequence, as at most `max_steps` sizes."""
    if not isinstance(max_steps, Integral) or max_steps < 0:
        raise ValueError(f"max_steps must be a whole number, 0 or more, not {max_steps!r}.")
    if isinstance(step, Real):
        return repeat(_checked(step), max_steps)
    sizes: Any = map(step, count()) if callable(step) else step
    return map(_checked, islice(sizes, max_steps))


def check_tol(tol: float) -> None:
    if not tol >= 0:
        raise ValueError(f"tol must be 0 or more, not {tol!r}.")


def _checked(step: Any) -> float:
    if not 0 < step < math.inf:
        raise ValueError(f"A step must be positive and finite, not {step!r}.")
    return float(step)


def _evaluate_start(value_at: Function, gradient_at: Function, x: Any) -> tuple[float, Any]:
    """Here an exception is more likely a bug in f than the edge of its domain, so it passes."""
    value, gradient = value_at(x), gradient_at(x)
    if np.ndim(value):
        raise ValueError(f"f must return one number, but it returned shape {np.shape(value)}.")
    if np.shape(gradient) != np.shape(x):
        raise ValueError(f"grad returned shape {np.shape(gradient)} for a point of {np.shape(x)}.")
    if not (np.isrealobj(value) and np.isfinite(value) and np.isfinite(gradient).all()):
        raise ValueError(
            "The function or its gradient is not defined, or not finite, at the start."
        )
    return float(value), gradient
