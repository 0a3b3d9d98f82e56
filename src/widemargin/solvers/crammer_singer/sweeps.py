"""Coordinate descent on one row's shares at a time (Keerthi et al. 2008).

A class far behind in a row is left out of it, by a margin of -∞, until the rows are woken.
"""

import numpy as np

from widemargin.data.storage import Storage, add_row, row_dot
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit
from widemargin.solvers.crammer_singer.gap import check, pulls_of
from widemargin.solvers.crammer_singer.shares import Smoothed, highest, project
from widemargin.solvers.linear.coordinates import intercept_lift
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.monitor import Monitor
from widemargin.solvers.linear.sweep import EXCESS, GAP, INTERCEPT, LINEAR, WORST, Iterate


class ShareSweeper:
    """It improves the anchors of `rows` in place. Its iterate has scalars for each class."""

    def __init__(self, design: Design, rows: Smoothed, theta: Floats) -> None:
        self.design, self.rows, self._room = design, rows, np.empty(len(theta))
        truth, lift = np.eye(len(theta))[rows.codes], intercept_lift(design)
        pulls, scalars = pulls_of(rows, truth), np.zeros((WORST + 1, len(theta)))
        scalars[EXCESS], scalars[LINEAR, 0] = (
            lift * np.ones(len(pulls)) @ pulls,
            np.vdot(pulls, truth),
        )
        scalars[INTERCEPT] = scalars[EXCESS] + theta[:, -1] * design.is_free
        weights = np.ascontiguousarray(design.weighted_sums(pulls))
        self.iterate = Iterate(weights, rows.anchors, design.squared_norms + lift, lift, scalars)

    def wake(self) -> Indices:
        self.rows.margins[:] = 0
        return self.rows.costs.nonzero()[0]

    def sweep(self, chosen: Indices, reach: float) -> int:
        return _sweep(self.design.rows.storage, self.rows, self.iterate, chosen, reach, self._room)

    def check(self, monitor: Monitor) -> None:
        check(self.design, self.rows, monitor, self.iterate.theta)


@jit
def _sweep(
    X: Storage, rows: Smoothed, iterate: Iterate, chosen: Indices, reach: float, new: Floats
) -> int:
    theta, shares, curvatures, lift, scalars = iterate
    n_kept = 0
    for i in chosen:
        own, cost, margins, old = rows.codes[i], rows.costs[i], rows.margins[i], shares[i]
        pull = max(cost * curvatures[i], 1e-30)
        for m in range(len(new)):
            if margins[m] > -np.inf:
                margins[m] = (m != own) + row_dot(X, i, theta[m]) + scalars[INTERCEPT, m]
        top, n_rivals = highest(margins), -1
        for m in range(len(new)):
            new[m] = old[m] + (margins[m] - top) / pull
        project(new)
        for m in range(len(new)):
            change = cost * (old[m] - new[m])
            if change != 0:
                add_row(theta[m], change, X, i)
                scalars[INTERCEPT, m] += lift * change
                scalars[EXCESS, m] += lift * change
                scalars[LINEAR, 0] -= change * (m != own)
                scalars[GAP, 0] += cost * old[m] * (top - margins[m])
                scalars[WORST, 0] = max(scalars[WORST, 0], abs(old[m] - new[m]) * pull)
                old[m] = new[m]
            elif old[m] == 0 and margins[m] < top - reach:
                margins[m] = -np.inf
            n_rivals += margins[m] > -np.inf
        chosen[n_kept] = i
        n_kept += n_rivals > 0
    return n_kept
