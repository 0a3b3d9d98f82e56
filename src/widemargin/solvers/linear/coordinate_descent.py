"""Coordinate descent on the dual, with shrinking (Hsieh et al. 2008), for soft and hard margins.

Each visit costs one row, which suits wide data. A free intercept's constraint Σβ = 0 is held by an
augmented Lagrangian.
"""

from typing import NamedTuple, Protocol

import numpy as np

from widemargin.data.storage import Storage, add_row, prefetch_row, row_dot
from widemargin.runtime.arrays import Floats, Indices, prefetch
from widemargin.runtime.jit import jit, jit_vectorised
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss, best_multiplier, row_dual, row_loss
from widemargin.solvers.linear.monitor import Monitor, check

AHEAD = 6  # rows between asking for one's entries and using them
# The places in `scalars` of the intercept; the part of it that is the penalty on Σβ; the
# dual's sum over the rows; and the gap and the worst violation that the epoch has met.
INTERCEPT, EXCESS, LINEAR, GAP, WORST = range(5)

BURST_ENTRIES = 1 << 23  # visited in one compiled call
LEAST_ENTRIES = 20_000  # what an epoch costs in any case
ITERATION_EPOCHS = 10  # count as one iteration
UNSHRINK_AFTER = 30  # a fall of the gap by this factor brings the shrunken rows back


class CoordinateState(NamedTuple):
    theta: Floats
    multipliers: Floats
    diagonal: Floats  # each row's squared norm plus `bias_square`, or less than that to overshoot
    bias_square: float  # the square of the intercept's column
    scalars: Floats


@jit
def shuffle(rows: Indices, seed: int) -> None:
    """Fisher-Yates on a linear congruential generator, several times quicker than NumPy's."""
    state = np.uint64(seed)
    for place in range(1, len(rows)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> np.uint64(32)) * np.uint64(place + 1)) >> np.uint64(32)
        rows[place], rows[other] = rows[other], rows[place]


@jit_vectorised
def run_epoch(X: Storage, loss: Loss, iterate: CoordinateState, rows: Indices, reach: float) -> int:
    """Optimise each row's multiplier in turn.

    Those that a change of score within `reach` would move go to the front. Return their number.
    """
    theta, multipliers, diagonal, bias_square, scalars = iterate
    n_kept = 0
    b, excess, linear = scalars[INTERCEPT], scalars[EXCESS], scalars[LINEAR]
    gap, worst = scalars[GAP], scalars[WORST]
    for place in range(len(rows)):
        # Rows come in random order, so each would otherwise wait for memory several times.
        later = rows[min(place + 2 * AHEAD, len(rows) - 1)]
        prefetch(multipliers, later)
        prefetch(diagonal, later)
        prefetch(loss.costs, later)
        prefetch(loss.targets, later)
        prefetch_row(X, rows[min(place + AHEAD, len(rows) - 1)], later)
        row = rows[n_kept] = rows[place]
        old, cost, target = multipliers[row], loss.costs[row], loss.targets[row]
        residual, curvature = target - row_dot(X, row, theta) - b, max(cost * diagonal[row], 1e-30)
        new, _ = best_multiplier(loss, row, residual, old, curvature)
        if new == old:
            higher, _ = best_multiplier(loss, row, residual + reach, old, curvature)
            lower, _ = best_multiplier(loss, row, residual - reach, old, curvature)
            n_kept += not higher == lower == old
            continue
        n_kept, change = n_kept + 1, cost * (new - old)
        multipliers[row] = new
        add_row(theta, change, X, row)
        b, excess = b + bias_square * change, excess + bias_square * change
        linear += cost * (row_dual(loss, target, new) - row_dual(loss, target, old))
        gap += cost * (row_loss(loss, row, residual) - row_dual(loss, residual, old))
        worst = max(worst, abs(new - old) * (curvature + loss.ridge))
    scalars[INTERCEPT], scalars[EXCESS], scalars[LINEAR] = b, excess, linear
    scalars[GAP], scalars[WORST] = gap, worst
    return n_kept


class Coordinates(Protocol):
    iterate: CoordinateState

    def unshrink(self) -> Indices:
        """Undo all shrinking, and return the rows to visit."""

    def run_epoch(self, chosen: Indices, reach: float) -> int:
        """Visit these rows. Move those that may still matter to the front, and count them."""

    def check(self, monitor: Monitor) -> None:
        """Record both objectives, computed afresh."""


def coordinate_descent(
    coordinates: Coordinates, design: Design, monitor: Monitor, allowed_entries: float
) -> Floats:
    """Improve the multipliers in place, until done or the work runs out. Return θ."""
    theta, scalars = coordinates.iterate.theta, coordinates.iterate.scalars
    rng = np.random.default_rng(0)
    row_entries, active = max(1.0, design.rows.n_entries / len(design.rows)), coordinates.unshrink()
    burst = int(BURST_ENTRIES / row_entries / np.size(scalars[0])) + 1
    reach, unshrunk_at, demand, epochs = np.inf, np.inf, 1.0, 0
    while allowed_entries > 0 and not monitor.is_spent:
        allowed_entries -= max(len(active) * row_entries, design.width / 4, LEAST_ENTRIES)
        shuffle(active, int(rng.integers(1 << 62)))
        scalars[GAP:] = 0
        parts = (active[start : start + burst] for start in range(0, len(active) + 1, burst))
        active = np.concatenate([part[: coordinates.run_epoch(part, reach)] for part in parts])
        if design.is_free:
            scalars[INTERCEPT] += scalars[EXCESS]
        linear, gap, reach = scalars[LINEAR:].reshape(3, -1)[:, 0].tolist()
        epochs, theta[..., -1] = epochs + 1, 0
        monitor.iterations += epochs % ITERATION_EPOCHS == 1
        objective = max(linear - float(np.vdot(theta, theta)) / 2, 0) + gap
        theta[..., -1] = scalars[INTERCEPT] / (design.intercept_scaling or 1.0)
        monitor.report(gap, objective)
        # The gap summed during an epoch is only an estimate, since the scores move meanwhile.
        if is_promising := gap <= demand * monitor.settings.tol * objective:
            coordinates.check(monitor)
            if monitor.is_finished:
                break
            demand /= 2
        if is_promising or gap < unshrunk_at / UNSHRINK_AFTER:
            active, unshrunk_at = coordinates.unshrink(), gap
    theta[..., -1] = scalars[INTERCEPT] / (design.intercept_scaling or 1.0)
    monitor.reset_idle()
    return theta


def squared_bias(design: Design) -> float:
    """A free intercept acts as one more column, about as large as an ordinary entry."""
    if not design.is_free:
        return design.intercept_scaling**2
    return float(design.squared_norms.sum() / max(design.rows.n_entries, len(design.rows))) or 1.0


class RowCoordinates:
    """For a loss with one multiplier to a row, which it improves in place."""

    def __init__(self, design: Design, loss: Loss, multipliers: Floats, b: float) -> None:
        self.design, self.loss, bias_square = design, loss, squared_bias(design)
        theta = design.weighted_sum(multipliers * loss.costs)
        excess = bias_square * float(multipliers @ loss.costs)
        duals = multipliers * (loss.targets - loss.ridge / 2 * multipliers)
        linear = float(loss.costs @ (duals - loss.epsilon * np.abs(multipliers)))
        scalars = np.array([excess + b * design.is_free, excess, linear, 0, 0])
        self.iterate = CoordinateState(
            theta, multipliers, design.squared_norms + bias_square, bias_square, scalars
        )

    def unshrink(self) -> Indices:
        return np.flatnonzero(self.loss.costs != 0)

    def run_epoch(self, chosen: Indices, reach: float) -> int:
        return run_epoch(self.design.rows.storage, self.loss, self.iterate, chosen, reach)

    def check(self, monitor: Monitor) -> None:
        check(self.design, self.loss, monitor, self.iterate.theta, self.iterate.multipliers)
