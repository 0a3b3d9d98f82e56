"""One plane, by the chosen method and then by those that finish for it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.coordinate_descent import (
    LEAST_ENTRIES,
    RowCoordinates,
    coordinate_descent,
)
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import BLAS_ADVANTAGE, MAX_DIRECT
from widemargin.solvers.linear.interior_point import Pieces, interior_point, may_help
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import LinearSolution, Monitor, WarmStart, check
from widemargin.solvers.linear.newton import InMemoryObjective, newton
from widemargin.solvers.linear.warm_start import for_one_class, from_fewer_rows, from_row_space
from widemargin.solvers.settings import Method, Settings

EPOCHS_SHARE = 0.35  # coordinate descent may spend this share of what Newton's matrices would cost
LEAST_EPOCHS, MOST_EPOCHS = 4, 300  # its budget, in passes over all the data
NEWTON_ITERATIONS = 250  # that are tried before the interior-point method
WARM_SMOOTHING = 0.1  # a start near the optimum needs this much less smoothing


def solve_linear(
    design: Design,
    loss: Loss,
    settings: Settings,
    start: WarmStart | None = None,
    accept: Callable[[Floats], bool] | None = None,
    *,
    is_wide: bool = False,
) -> LinearSolution:
    """With `is_wide`, the rows stand for wide ones, on which coordinate descent converges fast."""
    monitor, entries = Monitor(settings, accept), max(design.rows.n_entries, LEAST_ENTRIES)
    theta, multipliers = np.zeros(design.width), np.zeros(len(design.rows))
    smoothing = initial_smoothing(loss)
    solve_wide = partial(solve_linear, accept=accept, is_wide=True)
    start = (
        for_one_class(design, loss)
        or start
        or from_row_space(lambda small, limits: solve_wide(small, loss, limits), design, settings)
        or from_fewer_rows(solve_linear, design, loss, settings)
    )
    if start is not None:
        theta, multipliers = start.theta, start.multipliers.copy()
        smoothing = WARM_SMOOTHING * smoothing
        monitor.iterations = start.iterations
        if start.may_be_optimal:
            check(design, loss, monitor, theta, multipliers)
            if monitor.is_optimal:
                return monitor.solution()
    elif design.is_free and not loss.is_one_sided:
        theta[-1] = np.average(loss.targets, weights=loss.costs)

    if settings.method == Method.COORDINATE_DESCENT:
        cost = (
            np.inf
            if is_wide
            else newton_cost(len(design.rows), design.rows.n_entries, design.width)
        )
        budget = min(max(EPOCHS_SHARE * cost, LEAST_EPOCHS * entries), MOST_EPOCHS * entries)
        coordinates = RowCoordinates(design, loss, multipliers, theta[-1])
        theta = coordinate_descent(coordinates, design, monitor, budget)
        smoothing *= WARM_SMOOTHING if start is None else 1
        if monitor.is_spent:
            coordinates.check(monitor)
    return finish(
        monitor,
        lambda: newton(
            InMemoryObjective(design, loss, settings, multipliers),
            design.penalties,
            monitor,
            theta,
            smoothing,
        ),
        partial(_by_interior_point, design, loss, monitor),
        lambda: not (loss.ridge or accept) and may_help(design, loss.costs, 1),
    )


def finish(
    monitor: Monitor,
    by_newton: Callable[[], None],
    by_interior_point: Callable[[], None],
    is_stiff: Callable[[], bool],
) -> LinearSolution:
    """By Newton's method, unless that is needless. On a stiff problem it may have to hand over."""
    if monitor.settings.method == Method.INTERIOR_POINT:
        by_interior_point()
    elif not monitor.is_optimal:
        if may_hand_over := is_stiff():
            monitor.hands_over_at = monitor.iterations + NEWTON_ITERATIONS
        by_newton()
        if may_hand_over and not monitor.is_optimal:
            by_interior_point()
    return monitor.solution()


def _by_interior_point(design: Design, loss: Loss, monitor: Monitor) -> None:
    """Each piece of the loss is its value at one end of the multiplier's range, or at 0."""
    ends = loss.targets[:, None] * [0, 1] if loss.is_one_sided else np.array([[0.0, 1, -1]])
    offsets = ends * loss.targets[:, None] - loss.epsilon * np.abs(ends)
    pieces = Pieces(offsets, np.broadcast_to(-ends, offsets.shape)[:, :, None])

    def record(theta: Floats, fractions: Floats) -> None:
        check(design, loss, monitor, theta[0], (fractions * ends).sum(axis=1))

    interior_point(design, pieces, loss.costs, monitor, record)


def initial_smoothing(loss: Loss) -> float:
    """The size of the scores that matter, or 0 for a loss that needs no smoothing."""
    if loss.ridge:
        return 0.0
    if loss.is_one_sided:
        return 1.0
    mean = np.average(loss.targets, weights=loss.costs)
    return float(np.average(np.abs(loss.targets - mean), weights=loss.costs) or abs(mean) or 1.0)


def newton_cost(n_rows: int, n_entries: float, width: int) -> float:
    """Of its matrices and their factors, in visits to an entry."""
    if width > MAX_DIRECT:
        return np.inf
    outer_product = min((n_entries / n_rows) ** 2, width**2 / BLAS_ADVANTAGE)
    return n_rows * outer_product / 2 + 10 * width**3 / BLAS_ADVANTAGE
