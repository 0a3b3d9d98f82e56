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

    def feasible(self, guess: Floats) -> Floats:
        """The multipliers nearest a guess, or zeros if it is for other rows."""
        if len(guess) != len(self.targets):
            return np.zeros(len(self.targets))
        has_right_sign = guess * self.targets > 0 if self.is_one_sided else True
        return np.asarray(np.clip(guess, -self.cap, self.cap) * has_right_sign, np.float64)


@jit_inner
def best_multiplier(
    loss: Loss, row: int, residual: float, anchor: float, pull: float
) -> tuple[float, bool]:
    """The a that attains the loss if charged pull·(a - anchor)²/2, and whether it is free."""
    shifted = residual + pull * anchor
    shrunk = shifted - min(max(shifted, -loss.epsilon), loss.epsilon)
    wanted = shrunk / (pull + loss.ridge)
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
    anchors: Floats,
    pull: float,
    multipliers: Floats,
    curvatures: Floats,
) -> None:
    """Set each row's best multiplier, and its cost as its curvature if that multiplier is free."""
    for row in range(len(scores)):
        multiplier, is_free = best_multiplier(
            loss, row, loss.targets[row] - scores[row], anchors[row], pull
        )
        multipliers[row], curvatures[row] = multiplier, loss.costs[row] * is_free


@jit_vectorised
def along(
    loss: Loss, scores: Floats, moves: Floats, length: float, anchors: Floats, pull: float
) -> tuple[float, float]:
    """The first and second derivative of the smoothed loss, this far along a move of the scores."""
    slope = bend = 0.0
    for row in range(len(scores)):
        residual = loss.targets[row] - scores[row] - length * moves[row]
        multiplier, is_free = best_multiplier(loss, row, residual, anchors[row], pull)
        slope -= loss.costs[row] * multiplier * moves[row]
        bend += loss.costs[row] * is_free * moves[row] ** 2
    return slope, bend / (pull + loss.ridge)
