"""All four losses as one: loss(r) = max over a of a·r - ε|a| - ridge·a²/2, with a in a range."""

import math
from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit_inner, jit_vectorised


class Loss(NamedTuple):
    targets: Floats
    costs: Floats
    is_one_sided: bool  # a classifier's: targets are ±1, and a has the target's sign
    epsilon: float
    ridge: float
    cap: float  # on |a|

    @classmethod
    def of(
        cls, targets: Floats, costs: Floats, *, is_squared: bool, epsilon: float | None = None
    ) -> "Loss":
        """The hinge loss or, given an epsilon, the ε-insensitive one; plain or squared."""
        ridge, cap = (0.5, math.inf) if is_squared else (0.0, 1.0)
        return cls(targets, costs, epsilon is None, float(epsilon or 0), ridge, cap)

    def take(self, index: Indices) -> "Loss":
        return self._replace(targets=self.targets[index], costs=self.costs[index])

    def feasible(self, start: Floats) -> Floats:
        """The multipliers nearest a guess, or zeros if it is for other rows."""
        if len(start) != len(self.targets):
            return np.zeros(len(self.targets))
        has_right_sign = start * self.targets > 0 if self.is_one_sided else True
        return np.asarray(np.clip(start, -self.cap, self.cap) * has_right_sign, np.float64)


@jit_inner
def best_multiplier(
    loss: Loss, row: int, residual: float, centre: float, smoothing: float
) -> tuple[float, bool]:
    """The a that attains the loss if charged smoothing·(a - centre)²/2, and whether it is free."""
    shifted = residual + smoothing * centre
    shrunk = shifted - min(max(shifted, -loss.epsilon), loss.epsilon)
    wanted = shrunk / (smoothing + loss.ridge)
    lower = 0.0 if loss.is_one_sided & (loss.targets[row] > 0) else -loss.cap
    upper = 0.0 if loss.is_one_sided & (loss.targets[row] < 0) else loss.cap
    return min(max(wanted, lower), upper), (lower < wanted) & (wanted < upper) & (
        abs(shifted) >= loss.epsilon
    )


@jit_inner
def row_loss(loss: Loss, row: int, residual: float) -> float:
    excess = max(
        0.0, residual * loss.targets[row] if loss.is_one_sided else abs(residual) - loss.epsilon
    )
    return excess * excess if loss.ridge > 0 else excess


@jit_inner
def row_dual(loss: Loss, residual: float, multiplier: float) -> float:
    """What this multiplier makes of the loss: at most the loss itself."""
    return multiplier * (residual - loss.ridge / 2 * multiplier) - loss.epsilon * abs(multiplier)


@jit_vectorised
def totals(loss: Loss, scores: Floats, multipliers: Floats) -> tuple[float, float]:
    """The whole loss at these scores, and by how much the multipliers fall short of it."""
    total = shortfall = 0.0
    for row in range(len(scores)):
        residual = loss.targets[row] - scores[row]
        value = row_loss(loss, row, residual)
        total += loss.costs[row] * value
        shortfall += loss.costs[row] * (value - row_dual(loss, residual, multipliers[row]))
    return total, shortfall


@jit_vectorised
def respond(
    loss: Loss,
    scores: Floats,
    centres: Floats,
    smoothing: float,
    multipliers: Floats,
    hessian_weights: Floats,
) -> None:
    """Set each row's best multiplier, and its cost as its curvature if that multiplier is free."""
    for row in range(len(scores)):
        multiplier, is_free = best_multiplier(
            loss, row, loss.targets[row] - scores[row], centres[row], smoothing
        )
        multipliers[row], hessian_weights[row] = multiplier, loss.costs[row] * is_free


@jit_vectorised
def along(
    loss: Loss, scores: Floats, moves: Floats, length: float, centres: Floats, smoothing: float
) -> tuple[float, float]:
    """The first and second derivative of the smoothed loss, this far along a move of the scores."""
    slope = curvature = 0.0
    for row in range(len(scores)):
        residual = loss.targets[row] - scores[row] - length * moves[row]
        multiplier, is_free = best_multiplier(loss, row, residual, centres[row], smoothing)
        slope -= loss.costs[row] * multiplier * moves[row]
        curvature += loss.costs[row] * is_free * moves[row] ** 2
    return slope, curvature / (smoothing + loss.ridge)
