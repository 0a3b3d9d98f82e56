"""The one loop that every single run goes through. It owns the limits and the checks."""

import math
from collections import deque
from collections.abc import Callable, Iterable, MutableSequence
from dataclasses import dataclass
from itertools import count, islice, repeat
from numbers import Integral, Real
from typing import Any

import numpy as np

from widemargin.descent.objective import UNDEFINED, Function
from widemargin.descent.rules import Rule, norm
from widemargin.descent.verdicts import STEEPEST, WINDOW

Schedule = float | Callable[[int], float] | Iterable[float]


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
        points: MutableSequence[Any] = [x] if keep_path else deque([x], WINDOW)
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
