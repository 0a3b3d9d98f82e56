"""Descent on the exponential loss, which turns towards a maximum-margin plane.

With the intercept at its best, the loss Σ exp(-y(w·x + b)) is 2·exp(F/2), where

    F(w) = log Σ₊ exp(-w·x) + log Σ₋ exp(w·x).

The driver descends F, which cannot overflow. Its gradient is minus the difference between the two
classes' softmax-weighted means.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widemargin.data.dataset import two_classes
from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows, as_rows
from widemargin.descent.rules import Rule, Schedule, Sign, drive, step_sizes
from widemargin.geometry.hyperplane import Hyperplane, check_norm, length
from widemargin.runtime.arrays import Floats, Signs


@dataclass(frozen=True, eq=False)
class MarginDescent:
    """What `margin_descent` reached.

    Attributes
    ----------
    hyperplane : Hyperplane
        The last w, with the intercept that puts it midway between the classes.
    margins : ndarray of shape (steps,)
        The margin after each step. It is negative while the plane does not separate the classes.
    """

    hyperplane: Hyperplane
    margins: Floats = field(repr=False)
    rule: str
    norm: float

    @property
    def margin(self) -> float:
        """The margin after the last step."""
        return float(self.margins[-1])


def margin_descent(
    X: Any, y: ArrayLike, rule: str = "momentum", max_steps: int = 1000, *, norm: float = 2
) -> MarginDescent:
    """Descend the exponential loss from w = 0, and record the margin at each step.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, d)
    y : array-like of shape (n,)
        Any two labels. The larger is the positive side.
    rule : {"momentum", "normalised", "plain", "sign"}, default="momentum"
        The first three tend to the Euclidean margin, fastest first. "sign" tends to the margin
        for ``norm=inf``.
    max_steps : int, default=1000
    norm : {1, 2, inf}, default=2
        The norm of w by which the margins are measured. It does not affect the steps.
    """
    check_norm(norm)
    rows = as_rows(X)
    _, signs = two_classes(y, len(rows))
    loss = _Loss(rows, signs, norm)
    stepper, schedule = _rule(rule, loss.diameter)
    start, steps = np.zeros(rows.n_columns), step_sizes(schedule, max_steps)
    w = drive(loss.value, loss.gradient, start, stepper, steps, tol=0, keep_path=False).points[-1]
    if not w.any():
        cause = "The classes have the same mean" if max_steps else "max_steps is 0"
        raise ValueError(f"{cause}, so descent stays at w = 0, which is no plane.")
    return MarginDescent(Hyperplane(w, loss.intercept), np.array(loss.margins[1:]), rule, norm)


class _Loss:
    """F and its gradient. The driver asks for the value first, which leaves the rest behind."""

    def __init__(self, rows: Rows, signs: Signs, norm: float) -> None:
        mean, _ = column_moments(rows)
        self._rows, self._norm = rows.take(np.argsort(signs, kind="stable")), norm
        self._centre = self._rows.shiftable(mean)
        self._rows = self._rows.shifted(self._centre)
        self._n_negative = int(np.count_nonzero(signs < 0))
        offset = mean - self._centre
        squares = self._rows.squared_norms() - 2 * self._rows.times(offset) + offset @ offset
        self.diameter = 2 * math.sqrt(squares.max()) or 1.0
        self.margins: list[float] = []

    def value(self, w: Floats) -> float:
        self._weights = self._rows.times(w)
        negative, positive = self._weights[: self._n_negative], self._weights[self._n_negative :]
        highest, lowest = float(negative.max()), float(positive.min())
        self.margins.append((lowest - highest) / 2 / (length(w, self._norm) or 1.0))
        self.intercept = -(lowest + highest) / 2 - float(w @ self._centre)
        np.exp(negative - highest, out=negative)
        np.exp(lowest - positive, out=positive)
        sums = negative.sum(), positive.sum()
        negative /= sums[0]
        positive /= -sums[1]
        return highest - lowest + math.log(sums[0] * sums[1])

    def gradient(self, w: Floats) -> Floats:
        return self._rows.weighted_sum(self._weights)


class _Plain(Rule):
    """Gradient descent on the loss itself, whose gradient fades as the loss falls."""

    first_value: float | None = None

    def advance(self, x: Any, value: float, gradient: Any, step: Any) -> Any:
        self.first_value = self.first_value if self.first_value is not None else value
        return x - step * math.exp((value - self.first_value) / 2) * gradient


class _Accelerated(Rule):
    """Ji, Srebro and Telgarsky (2021): the margin's shortfall falls like log(t)/t²."""

    count = 0

    def advance(self, x: Any, value: float, gradient: Any, step: Any) -> Any:
        self.velocity = self.count / (self.count + 1) * (self.velocity + gradient)
        self.count += 1
        return x - step * (self.velocity + gradient)


def _rule(name: str, diameter: float) -> tuple[Rule, Schedule]:
    # Descending F is the normalised descent of Ji and Telgarsky (2021).
    rules = {"momentum": _Accelerated, "normalised": Rule, "normalized": Rule, "plain": _Plain}
    if name in rules:
        return rules[name](), 1 / diameter**2
    if name == "sign":
        return Sign(), lambda count: 1 / math.sqrt(count + 1)
    raise ValueError(f"rule must be 'momentum', 'normalised', 'plain' or 'sign', not {name!r}.")
