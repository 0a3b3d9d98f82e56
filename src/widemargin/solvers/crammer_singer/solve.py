"""Coordinate descent on one row's shares at a time (Keerthi et al. 2008), and Newton if it crawls.

A class far behind in a row is left out of it, by a margin of -∞, until the rows are woken.
"""

from functools import partial

import numpy as np

from widemargin.data.storage import Storage, add_row, row_dot
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit
from widemargin.solvers.crammer_singer.duals import Smoothed, check, highest, project, pulls_of
from widemargin.solvers.crammer_singer.newton import newton
from widemargin.solvers.linear.coordinate_descent import (
    EXCESS,
    GAP,
    INTERCEPT,
    LINEAR,
    WORST,
    CoordinateState,
    coordinate_descent,
    intercept_lift,
)
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.interior_point import Pieces, interior_point, may_help
from widemargin.solvers.linear.monitor import LinearSolution, Monitor, Start
from widemargin.solvers.linear.solve import (
    LEAST_SWEEPS,
    MOST_SWEEPS,
    WARM_PULL,
    finish,
    newton_cost,
)
from widemargin.solvers.linear.warm_start import from_row_space
from widemargin.solvers.settings import Method, Settings

LEAST_SHARE = 1e-6


def solve_crammer_singer(
    design: Design,
    codes: Indices,
    costs: Floats,
    n_classes: int,
    settings: Settings,
    start: Start | None,
) -> LinearSolution:
    def solve_small(small: Design, limits: Settings) -> LinearSolution:
        return solve_crammer_singer(small, codes, costs, n_classes, limits, None)

    monitor, shares = Monitor(settings), np.eye(n_classes)[codes]
    start = start or from_row_space(solve_small, design, settings)
    theta = np.zeros((n_classes, design.width)) if start is None else start.theta
    if start is not None and start.multipliers.shape == shares.shape:
        shares = start.multipliers.copy()
    rows = Smoothed(codes, costs, np.empty(shares.shape), shares, WARM_PULL)
    if start is not None and start.may_be_optimal:
        monitor.iterations = start.iterations
        check(design, rows, monitor, theta)
        if monitor.is_optimal:
            return monitor.solution()
    if settings.method == Method.COORDINATE_DESCENT:
        entries = design.rows.n_entries
        cost = n_classes * newton_cost(len(codes), entries, design.width)
        allowance = LEAST_SWEEPS * entries + min(cost, MOST_SWEEPS * entries)
        theta = coordinate_descent(ShareSweeper(design, rows, theta), design, monitor, allowance)

    def by_newton() -> None:
        # Where C hardly binds, rows give tiny shares away, and smoothing must be as much wider.
        given = 1 - shares[np.arange(len(codes)), codes]
        typical = max(float(given[given != 0].mean()), LEAST_SHARE) if given.any() else 1.0
        newton(design, rows._replace(pull=WARM_PULL / typical), monitor, theta)

    by_interior_point = partial(_by_interior_point, design, rows, monitor)
    return finish(
        monitor, by_newton, by_interior_point, partial(may_help, design, costs, n_classes)
    )


def _by_interior_point(design: Design, rows: Smoothed, monitor: Monitor) -> None:
    classes = np.eye(rows.anchors.shape[1])
    pieces = Pieces(1 - classes[rows.codes], classes - classes[rows.codes, None])

    def record(theta: Floats, shares: Floats) -> None:
        check(design, rows._replace(anchors=shares), monitor, theta)

    interior_point(design, pieces, rows.costs, monitor, record)


class ShareSweeper:
    """It improves the anchors of `rows` in place. Its iterate has scalars for each class."""

    def __init__(self, design: Design, rows: Smoothed, theta: Floats) -> None:
        self.design, self.rows, self._room = design, rows, np.empty(len(theta))
        truth, lift = np.eye(len(theta))[rows.codes], intercept_lift(design)
        pulls, scalars = pulls_of(rows, truth), np.zeros((WORST + 1, len(theta)))
        scalars[EXCESS] = lift * np.ones(len(pulls)) @ pulls
        scalars[LINEAR, 0] = np.vdot(pulls, truth)
        scalars[INTERCEPT] = scalars[EXCESS] + theta[:, -1] * design.is_free
        weights = np.ascontiguousarray(design.weighted_sums(pulls))
        self.iterate = CoordinateState(
            weights, rows.anchors, design.squared_norms + lift, lift, scalars
        )

    def wake(self) -> Indices:
        self.rows.margins[:] = 0
        return self.rows.costs.nonzero()[0]

    def sweep(self, chosen: Indices, reach: float) -> int:
        return _sweep(self.design.rows.storage, self.rows, self.iterate, chosen, reach, self._room)

    def check(self, monitor: Monitor) -> None:
        check(self.design, self.rows, monitor, self.iterate.theta)


@jit
def _sweep(
    X: Storage, rows: Smoothed, iterate: CoordinateState, chosen: Indices, reach: float, new: Floats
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
