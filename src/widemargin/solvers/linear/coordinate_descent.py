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
# dual's sum over the rows; and the gap and the worst violation that the sweep has met.
INTERCEPT, EXCESS, LINEAR, GAP, WORST = range(5)

BURST_ENTRIES = 1 << 23  # visited in one compiled call
LEAST_ENTRIES = 20_000  # what a sweep costs in any case
BURST_SWEEPS = 10  # count as one iteration
WAKE_AFTER = 30  # a fall of the gap by this factor brings the shrunken rows back


class CoordinateState(NamedTuple):
    theta: Floats
    multipliers: Floats
    curvatures: Floats  # each row's squared norm plus `lift`, or less than that to overshoot
    lift: float  # the square of the intercept's column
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
def sweep(X: Storage, loss: Loss, iterate: CoordinateState, rows: Indices, reach: float) -> int:
    """Optimise each row's multiplier in turn.

    Those that a change of score within `reach` would move go to the front. Return their number.
    """
    theta, multipliers, curvatures, lift, scalars = iterate
    n_kept = 0
    b, excess, linear = scalars[INTERCEPT], scalars[EXCESS], scalars[LINEAR]
    gap, worst = scalars[GAP], scalars[WORST]
    for place in range(len(rows)):
        # Rows come in random order, so each would otherwise wait for memory several times.
        later = rows[min(place + 2 * AHEAD, len(rows) - 1)]
        prefetch(multipliers, later)
        prefetch(curvatures, later)
        prefetch(loss.costs, later)
        prefetch(loss.targets, later)
        prefetch_row(X, rows[min(place + AHEAD, len(rows) - 1)], later)
        row = rows[n_kept] = rows[place]
        old, cost, target = multipliers[row], loss.costs[row], loss.targets[row]
        residual, pull = target - row_dot(X, row, theta) - b, max(cost * curvatures[row], 1e-30)
        new, _ = best_multiplier(loss, row, residual, old, pull)
        if new == old:
            higher, _ = best_multiplier(loss, row, residual + reach, old, pull)
            lower, _ = best_multiplier(loss, row, residual - reach, old, pull)
            n_kept += not higher == lower == old
            continue
        n_kept, change = n_kept + 1, cost * (new - old)
        multipliers[row] = new
        add_row(theta, change, X, row)
        b, excess = b + lift * change, excess + lift * change
        linear += cost * (row_dual(loss, target, new) - row_dual(loss, target, old))
        gap += cost * (row_loss(loss, row, residual) - row_dual(loss, residual, old))
        worst = max(worst, abs(new - old) * (pull + loss.ridge))
    scalars[INTERCEPT], scalars[EXCESS], scalars[LINEAR] = b, excess, linear
    scalars[GAP], scalars[WORST] = gap, worst
    return n_kept


class Sweeper(Protocol):
    iterate: CoordinateState

    def wake(self) -> Indices:
        """Undo all shrinking, and return the rows to visit."""

    def sweep(self, chosen: Indices, reach: float) -> int:
        """Visit these rows. Move those that may still matter to the front, and count them."""

    def check(self, monitor: Monitor) -> None:
        """Record both objectives, computed afresh."""


def coordinate_descent(
    sweeper: Sweeper, design: Design, monitor: Monitor, allowed_entries: float
) -> Floats:
    """Improve the multipliers in place, until done or the work runs out. Return θ."""
    theta, scalars, rng = sweeper.iterate.theta, sweeper.iterate.scalars, np.random.default_rng(0)
    row_entries, active = max(1.0, design.rows.n_entries / len(design.rows)), sweeper.wake()
    burst = int(BURST_ENTRIES / row_entries / np.size(scalars[0])) + 1
    reach, woken_at, demand, sweeps = np.inf, np.inf, 1.0, 0
    while allowed_entries > 0 and not monitor.is_spent:
        allowed_entries -= max(len(active) * row_entries, design.width / 4, LEAST_ENTRIES)
        shuffle(active, int(rng.integers(1 << 62)))
        scalars[GAP:] = 0
        parts = (active[start : start + burst] for start in range(0, len(active) + 1, burst))
        active = np.concatenate([part[: sweeper.sweep(part, reach)] for part in parts])
        if design.is_free:
            scalars[INTERCEPT] += scalars[EXCESS]
        linear, gap, reach = scalars[LINEAR:].reshape(3, -1)[:, 0].tolist()
        sweeps, theta[..., -1] = sweeps + 1, 0
        monitor.iterations += sweeps % BURST_SWEEPS == 1
        objective = max(linear - float(np.vdot(theta, theta)) / 2, 0) + gap
        theta[..., -1] = scalars[INTERCEPT] / (design.lift or 1.0)
        monitor.report(gap, objective)
        # The gap summed during a sweep is only an estimate, since the scores move meanwhile.
        if is_promising := gap <= demand * monitor.settings.tol * objective:
            sweeper.check(monitor)
            if monitor.is_finished:
                break
            demand /= 2
        if is_promising or gap < woken_at / WAKE_AFTER:
            active, woken_at = sweeper.wake(), gap
    theta[..., -1] = scalars[INTERCEPT] / (design.lift or 1.0)
    monitor.renew_patience()
    return theta


def intercept_lift(design: Design) -> float:
    """A free intercept acts as one more column, about as large as an ordinary entry."""
    if not design.is_free:
        return design.lift**2
    return float(design.squared_norms.sum() / max(design.rows.n_entries, len(design.rows))) or 1.0


class RowSweeper:
    """For a loss with one multiplier to a row, which it improves in place."""

    def __init__(self, design: Design, loss: Loss, multipliers: Floats, b: float) -> None:
        self.design, self.loss, lift = design, loss, intercept_lift(design)
        theta = design.weighted_sum(multipliers * loss.costs)
        excess = lift * float(multipliers @ loss.costs)
        duals = multipliers * (loss.targets - loss.ridge / 2 * multipliers)
        linear = float(loss.costs @ (duals - loss.epsilon * np.abs(multipliers)))
        scalars = np.array([excess + b * design.is_free, excess, linear, 0, 0])
        self.iterate = CoordinateState(
            theta, multipliers, design.squared_norms + lift, lift, scalars
        )

    def wake(self) -> Indices:
        return np.flatnonzero(self.loss.costs != 0)

    def sweep(self, chosen: Indices, reach: float) -> int:
        return sweep(self.design.rows.storage, self.loss, self.iterate, chosen, reach)

    def check(self, monitor: Monitor) -> None:
        check(self.design, self.loss, monitor, self.iterate.theta, self.iterate.multipliers)
