"""One sweep of coordinate descent on the dual (Hsieh et al. 2008), for soft and hard margins.

Each visit costs one row, which suits wide data. A free intercept's constraint Σβ = 0 is held by an
augmented Lagrangian.
"""

from typing import NamedTuple

import numpy as np

from widemargin.data.storage import Storage, add_row, prefetch_row, row_dot
from widemargin.runtime.arrays import Floats, Indices, prefetch
from widemargin.runtime.jit import jit, jit_vectorised
from widemargin.solvers.linear.loss import Loss, best_multiplier, row_dual, row_loss

AHEAD = 6  # rows between asking for one's entries and using them
# The places in `Iterate.scalars` of the intercept; the part of it that is the penalty on Σβ; the
# dual's sum over the rows; and the gap and the worst violation that the sweep has met.
INTERCEPT, EXCESS, LINEAR, GAP, WORST = range(5)


class Iterate(NamedTuple):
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
def sweep(X: Storage, loss: Loss, iterate: Iterate, rows: Indices, reach: float) -> int:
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
