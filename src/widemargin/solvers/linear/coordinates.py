"""Sweeps of coordinate descent towards a soft margin, with shrinking."""

from typing import Protocol

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.threads import Workers
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import Monitor, check
from widemargin.solvers.linear.sweep import EXCESS, GAP, INTERCEPT, LINEAR, Iterate, shuffle, sweep

BURST_ENTRIES = 1 << 23  # visited in one compiled call
LEAST_ENTRIES = 20_000  # what a sweep costs in any case
BURST_SWEEPS = 10  # count as one iteration
WAKE_AFTER = 30  # a fall of the gap by this factor brings the shrunken rows back


class Sweeper(Protocol):
    iterate: Iterate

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

    def __init__(
        self, design: Design, loss: Loss, multipliers: Floats, b: float, workers: Workers
    ) -> None:
        self.design, self.loss, lift = design, loss, intercept_lift(design)
        theta = design.weighted_sum(multipliers * loss.costs, workers)
        excess = lift * float(multipliers @ loss.costs)
        duals = multipliers * (loss.targets - loss.ridge / 2 * multipliers)
        linear = float(loss.costs @ (duals - loss.epsilon * np.abs(multipliers)))
        scalars = np.array([excess + b * design.is_free, excess, linear, 0, 0])
        self.iterate = Iterate(theta, multipliers, design.squared_norms + lift, lift, scalars)

    def wake(self) -> Indices:
        return np.flatnonzero(self.loss.costs != 0)

    def sweep(self, chosen: Indices, reach: float) -> int:
        return sweep(self.design.rows.storage, self.loss, self.iterate, chosen, reach)

    def check(self, monitor: Monitor) -> None:
        check(self.design, self.loss, monitor, self.iterate.theta, self.iterate.multipliers)
