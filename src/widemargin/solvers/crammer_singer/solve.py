"""Coordinate descent goes first, and Newton's method finishes if that crawls."""

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.crammer_singer.gap import check
from widemargin.solvers.crammer_singer.newton import newton
from widemargin.solvers.crammer_singer.shares import Smoothed
from widemargin.solvers.crammer_singer.sweeps import ShareSweeper
from widemargin.solvers.linear.coordinates import coordinate_descent
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.head_start import from_row_space
from widemargin.solvers.linear.interior_point import (
    NEWTON_ITERATIONS,
    Pieces,
    interior_point,
    may_help,
)
from widemargin.solvers.linear.monitor import LinearSolution, Monitor, Start
from widemargin.solvers.linear.solve import LEAST_SWEEPS, MOST_SWEEPS, WARM_PULL, newton_cost
from widemargin.solvers.settings import Settings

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
    entries = design.rows.n_entries
    allowance = LEAST_SWEEPS * entries + min(n_classes * newton_cost(design), MOST_SWEEPS * entries)
    theta = coordinate_descent(ShareSweeper(design, rows, theta), design, monitor, allowance)
    if not monitor.is_optimal:
        # Where C hardly binds, rows give tiny shares away, and smoothing must be as much wider.
        given = 1 - shares[np.arange(len(codes)), codes]
        typical = max(float(given.sum()) / max(1, int(np.count_nonzero(given))), LEAST_SHARE)
        if has_resort := may_help(design, costs, n_classes):
            monitor.hands_over_at = monitor.iterations + NEWTON_ITERATIONS
        newton(design, rows._replace(pull=WARM_PULL / typical), monitor, theta)
        if has_resort and not monitor.is_optimal:
            _by_interior_point(design, rows, monitor)
    return monitor.solution()


def _by_interior_point(design: Design, rows: Smoothed, monitor: Monitor) -> None:
    classes = np.eye(rows.anchors.shape[1])
    pieces = Pieces(1 - classes[rows.codes], classes - classes[rows.codes, None])

    def record(theta: Floats, shares: Floats) -> None:
        check(design, rows._replace(anchors=shares), monitor, theta)

    interior_point(design, pieces, rows.costs, monitor, record)
