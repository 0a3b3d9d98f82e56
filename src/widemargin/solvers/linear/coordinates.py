"""Coordinate descent on the dual (Hsieh et al. 2008), with shrinking.

Each visit costs one row, which suits wide data. A free intercept's constraint Σβ = 0 is held by an
augmented Lagrangian.
"""

from typing import NamedTuple

import numpy as np

from widemargin.data.storage import Storage, add_row, prefetch_row, row_dot
from widemargin.runtime.arrays import Array, Floats, Indices, prefetch
from widemargin.runtime.jit import jit, jit_inner
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss, best_multiplier, row_dual, row_loss
from widemargin.solvers.linear.monitor import Monitor, check

BURST_ENTRIES = 1 << 23  # visited in one compiled call
BURST_SWEEPS = 10  # count as one iteration
AHEAD = 6  # rows between asking for one's entries and using them
WAKE_AFTER = 30  # a fall of the gap by this factor brings the shrunken rows back


class _Iterate(NamedTuple):
    theta: Floats
    multipliers: Floats
    norms: Floats
    lift: float  # the square of the intercept's column
    # The intercept b; the part of it that is the penalty on Σβ; the dual's sum over the rows; and
    # the sweep's gap and worst violation so far.
    scalars: Floats


def coordinate_descent(
    design: Design,
    loss: Loss,
    monitor: Monitor,
    multipliers: Floats,
    b: float,
    allowed_entries: float,
) -> Floats:
    """Improve the multipliers in place, until done or the work runs out. Return θ."""
    X, norms, count = design.rows.storage, design.squared_norms, len(multipliers)
    row_entries = max(1.0, design.rows.n_entries / count)
    theta = design.weighted_sum(multipliers * loss.costs, monitor.settings.workers)
    lift = (norms.mean() / row_entries or 1.0) if design.is_free else design.lift**2
    excess = lift * float(multipliers @ loss.costs)
    linear = float(
        loss.costs
        @ (
            multipliers * (loss.targets - loss.ridge / 2 * multipliers)
            - loss.epsilon * np.abs(multipliers)
        )
    )
    iterate = _Iterate(
        theta,
        multipliers,
        norms,
        lift,
        np.array([excess + b * design.is_free, excess, linear, 0, 0]),
    )
    scalars, rng = iterate.scalars, np.random.default_rng(0)
    burst = int(BURST_ENTRIES / row_entries) + 1
    everything = active = loss.costs.nonzero()[0]
    reach, woken_at, demand, sweeps = np.inf, np.inf, 1.0, 0
    while allowed_entries > 0 and not monitor.is_spent:
        _shuffle(active, int(rng.integers(1 << 62)))
        is_kept, scalars[3:] = np.empty(len(active), bool), 0
        for start in range(0, len(active), burst):
            part = slice(start, start + burst)
            _sweep(X, loss, iterate, active[part], reach, is_kept[part])
        if design.is_free:
            scalars[0] += scalars[1]
        allowed_entries -= max(len(active) * row_entries, design.width / 4, 20_000)
        active, (gap, reach), sweeps = active[is_kept], scalars[3:], sweeps + 1
        monitor.iterations += sweeps % BURST_SWEEPS == 1
        objective = max(scalars[2] - theta[:-1] @ theta[:-1] / 2, 0) + gap
        monitor.report(gap, objective)
        # The gap summed during a sweep is only an estimate, since the scores move meanwhile.
        if is_promising := gap <= demand * monitor.settings.tol * objective:
            theta[-1] = scalars[0] / (design.lift or 1.0)
            check(design, loss, monitor, theta, multipliers)
            if monitor.is_finished:
                break
            demand /= 2
        if is_promising or gap < woken_at / WAKE_AFTER:
            active, woken_at = everything, gap
    theta[-1] = scalars[0] / (design.lift or 1.0)
    return theta


@jit
def _shuffle(rows: Indices, seed: int) -> None:
    """Fisher-Yates on a linear congruential generator, several times quicker than NumPy's."""
    state = np.uint64(seed)
    for place in range(1, len(rows)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> np.uint64(32)) * np.uint64(place + 1)) >> np.uint64(32)
        rows[place], rows[other] = rows[other], rows[place]


@jit_inner
def _sweep(
    X: Storage, loss: Loss, iterate: _Iterate, rows: Indices, reach: float, is_kept: Array
) -> None:
    """Optimise each multiplier in turn. A row goes if no score within reach would move it."""
    theta, multipliers, norms, lift, scalars = iterate
    b, excess, linear, gap, worst = scalars[0], scalars[1], scalars[2], scalars[3], scalars[4]
    for place in range(len(rows)):
        # Rows come in random order, so each would otherwise wait for memory several times.
        later = rows[min(place + 2 * AHEAD, len(rows) - 1)]
        prefetch(multipliers, later)
        prefetch(norms, later)
        prefetch(loss.costs, later)
        prefetch(loss.targets, later)
        prefetch_row(X, rows[min(place + AHEAD, len(rows) - 1)], later)
        row = rows[place]
        old, cost, target = multipliers[row], loss.costs[row], loss.targets[row]
        residual, pull = target - row_dot(X, row, theta) - b, max(cost * (norms[row] + lift), 1e-30)
        new, _ = best_multiplier(loss, row, residual, old, pull)
        if new == old:
            higher, _ = best_multiplier(loss, row, residual + reach, old, pull)
            lower, _ = best_multiplier(loss, row, residual - reach, old, pull)
            is_kept[place] = not higher == lower == old
            continue
        is_kept[place], change = True, cost * (new - old)
        multipliers[row] = new
        add_row(theta, change, X, row)
        b, excess = b + lift * change, excess + lift * change
        linear += cost * (row_dual(loss, target, new) - row_dual(loss, target, old))
        gap += cost * (row_loss(loss, row, residual) - row_dual(loss, residual, old))
        worst = max(worst, abs(new - old) * (pull + loss.ridge))
    scalars[0], scalars[1], scalars[2], scalars[3], scalars[4] = b, excess, linear, gap, worst
