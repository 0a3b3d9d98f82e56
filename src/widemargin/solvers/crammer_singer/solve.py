"""Coordinate descent on one row's duals at a time (Keerthi et al. 2008), and Newton if it crawls.

A class far behind in a row is left out of it, by a margin of -∞, until shrinking is undone.
"""

from functools import partial

import numpy as np

from widemargin.data.storage import Storage, add_row, row_dot
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit
from widemargin.solvers.crammer_singer.duals import (
    Smoothed,
    check,
    coefficients_for,
    highest,
    project,
)
from widemargin.solvers.crammer_singer.newton import newton
from widemargin.solvers.linear.coordinate_descent import (
    EXCESS,
    GAP,
    INTERCEPT,
    LINEAR,
    WORST,
    CoordinateState,
    coordinate_descent,
    squared_bias,
)
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.interior_point import Pieces, interior_point, may_help
from widemargin.solvers.linear.monitor import LinearSolution, Monitor, WarmStart
from widemargin.solvers.linear.solve import (
    LEAST_EPOCHS,
    MOST_EPOCHS,
    WARM_SMOOTHING,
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
    start: WarmStart | None,
) -> LinearSolution:
    def solve_small(small: Design, limits: Settings) -> LinearSolution:
        return solve_crammer_singer(small, codes, costs, n_classes, limits, None)

    monitor, duals = Monitor(settings), np.eye(n_classes)[codes]
    start = start or from_row_space(solve_small, design, settings)
    theta = np.zeros((n_classes, design.width)) if start is None else start.theta
    if start is not None and start.multipliers.shape == duals.shape:
        duals = start.multipliers.copy()
    rows = Smoothed(codes, costs, np.empty(duals.shape), duals, WARM_SMOOTHING)
    if start is not None and start.may_be_optimal:
        monitor.iterations = start.iterations
        check(design, rows, monitor, theta)
        if monitor.is_optimal:
            return monitor.solution()
    if settings.method == Method.COORDINATE_DESCENT:
        entries = design.rows.n_entries
        cost = n_classes * newton_cost(len(codes), entries, design.width)
        budget = LEAST_EPOCHS * entries + min(cost, MOST_EPOCHS * entries)
        theta = coordinate_descent(ClassCoordinates(design, rows, theta), design, monitor, budget)

    def by_newton() -> None:
        # Where C hardly binds, other classes' duals are tiny, and smoothing must be as much wider.
        given = 1 - duals[np.arange(len(codes)), codes]
        typical = max(float(given[given != 0].mean()), LEAST_SHARE) if given.any() else 1.0
        newton(design, rows._replace(smoothing=WARM_SMOOTHING / typical), monitor, theta)

    by_interior_point = partial(_by_interior_point, design, rows, monitor)
    return finish(
        monitor, by_newton, by_interior_point, partial(may_help, design, costs, n_classes)
    )


def _by_interior_point(design: Design, rows: Smoothed, monitor: Monitor) -> None:
    classes = np.eye(rows.centres.shape[1])
    pieces = Pieces(1 - classes[rows.codes], classes - classes[rows.codes, None])

    def record(theta: Floats, duals: Floats) -> None:
        check(design, rows._replace(centres=duals), monitor, theta)

    interior_point(design, pieces, rows.costs, monitor, record)


class ClassCoordinates:
    """It improves the centres of `rows` in place. Its iterate has scalars for each class."""

    def __init__(self, design: Design, rows: Smoothed, theta: Floats) -> None:
        self.design, self.rows, self._room = design, rows, np.empty(len(theta))
        truth, bias_square = np.eye(len(theta))[rows.codes], squared_bias(design)
        coefficients, scalars = coefficients_for(rows, truth), np.zeros((WORST + 1, len(theta)))
        scalars[EXCESS] = bias_square * np.ones(len(coefficients)) @ coefficients
        scalars[LINEAR, 0] = np.vdot(coefficients, truth)
        scalars[INTERCEPT] = scalars[EXCESS] + theta[:, -1] * design.is_free
        weights = np.ascontiguousarray(design.weighted_sums(coefficients))
        self.iterate = CoordinateState(
            weights, rows.centres, design.squared_norms + bias_square, bias_square, scalars
        )

    def unshrink(self) -> Indices:
        self.rows.margins[:] = 0
        return self.rows.costs.nonzero()[0]

    def run_epoch(self, chosen: Indices, reach: float) -> int:
        return _run_epoch(
            self.design.rows.storage, self.rows, self.iterate, chosen, reach, self._room
        )

    def check(self, monitor: Monitor) -> None:
        check(self.design, self.rows, monitor, self.iterate.theta)


@jit
def _run_epoch(
    X: Storage, rows: Smoothed, iterate: CoordinateState, chosen: Indices, reach: float, new: Floats
) -> int:
    theta, duals, diagonal, bias_square, scalars = iterate
    n_kept = 0
    for i in chosen:
        own, cost, margins, old = rows.codes[i], rows.costs[i], rows.margins[i], duals[i]
        smoothing = max(cost * diagonal[i], 1e-30)
        for m in range(len(new)):
            if margins[m] > -np.inf:
                margins[m] = (m != own) + row_dot(X, i, theta[m]) + scalars[INTERCEPT, m]
        top, n_rivals = highest(margins), -1
        for m in range(len(new)):
            new[m] = old[m] + (margins[m] - top) / smoothing
        project(new)
        for m in range(len(new)):
            change = cost * (old[m] - new[m])
            if change != 0:
                add_row(theta[m], change, X, i)
                scalars[INTERCEPT, m] += bias_square * change
                scalars[EXCESS, m] += bias_square * change
                scalars[LINEAR, 0] -= change * (m != own)
                scalars[GAP, 0] += cost * old[m] * (top - margins[m])
                scalars[WORST, 0] = max(scalars[WORST, 0], abs(old[m] - new[m]) * smoothing)
                old[m] = new[m]
            elif old[m] == 0 and margins[m] < top - reach:
                margins[m] = -np.inf
            n_rivals += margins[m] > -np.inf
        chosen[n_kept] = i
        n_kept += n_rivals > 0
    return n_kept
