"""Easier problems whose solution is, or is near, that of a very tall, wide or stiff one.

What they give is only a start: the solver proves its gap on the data itself.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin.runtime.arrays import Indices
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import LinearSolution, WarmStart
from widemargin.solvers.settings import Settings

Solver = Callable[[Design, Loss, Settings, WarmStart | None], LinearSolution]

SAMPLE_ROWS, SAMPLE_EACH, SAMPLE_RATIO = 1000, 30, 30  # at least; for each column; one row in
TALL, TALL_ROWS = 10, 40_000  # times the sample's rows; and at least, to repay the extra steps
ROUGH_TOL = 0.03
REACH = 0.5  # in score, beyond the margin: the rows that the next plane may bring inside it
NEAR_SHARE, NEAR_ROUNDS = 0.3, 3
LEAST_ITERATIONS = 100  # a lower limit on them is all kept for the data itself
HUGE_COST, COST_RATIO = 1000, 10  # times a typical entry; from one cap to the next


def for_one_class(design: Design, loss: Loss) -> WarmStart | None:
    """If only one side has any weight, a free intercept alone brings the objective to 0."""
    side = np.sign(loss.targets @ loss.costs)
    if not (design.is_free and loss.is_one_sided) or (loss.targets != side) @ loss.costs:
        return None
    theta = np.append(np.zeros(design.width - 1), side)
    return WarmStart(theta, np.zeros(len(design.rows)), may_be_optimal=True)


def from_fewer_rows(
    solve: Solver, design: Design, loss: Loss, settings: Settings
) -> WarmStart | None:
    """Solve a sample, and then just the rows near its margin if they are few."""
    count = len(design.rows)
    size = max(SAMPLE_ROWS, SAMPLE_EACH * design.width, count // SAMPLE_RATIO)
    is_tall = count >= max(TALL * size, TALL_ROWS)
    if not (is_tall and loss.is_one_sided and (limits := _limits(settings))):
        return None
    quiet = replace(limits, report=None)
    sample, sample_loss = _sample(loss, size)
    rough = replace(quiet, tol=max(settings.tol, ROUGH_TOL))
    found = solve(design.take(sample), sample_loss, rough, None)
    start = WarmStart(found.theta, np.zeros(count), found.iterations)
    is_near = np.zeros(count, bool)
    for _ in range(NEAR_ROUNDS):
        margins = loss.targets * design.times(start.theta, settings.workers)
        if not ((margins < 1) & ~is_near).any() and is_near.any():
            break
        is_near |= margins < max(1, margins.min()) + REACH
        near = is_near.nonzero()[0]
        if len(near) > NEAR_SHARE * count:
            break
        part = WarmStart(start.theta, start.multipliers[near], start.iterations)
        found = solve(design.take(near), loss.take(near), quiet, part)
        start.multipliers[near] = found.multipliers
        start = WarmStart(found.theta, start.multipliers, found.iterations, may_be_optimal=True)
    return start


def from_lower_costs(
    solve: Solver, design: Design, loss: Loss, settings: Settings
) -> WarmStart | None:
    """Follow the solution as a cap on the costs rises.

    With huge costs the loss is all but a wall, and each step from afar stops at the first row.
    """
    entry_size = np.sqrt(design.squared_norms.sum() / max(1, design.rows.n_entries))
    highest = loss.costs.max()
    if not (HUGE_COST < highest * entry_size < np.inf and (limits := _limits(settings))):
        return None
    start, cap, quiet = None, 1 / entry_size, replace(limits, report=None)
    while cap < highest:
        found = solve(design, loss._replace(costs=np.minimum(loss.costs, cap)), quiet, start)
        start, cap = WarmStart(found.theta, found.multipliers, found.iterations), cap * COST_RATIO
    return start


def _limits(settings: Settings) -> Settings | None:
    """A warm start may spend half of the iterations."""
    limit = settings.max_iter
    return None if 0 <= limit < LEAST_ITERATIONS else replace(settings, max_iter=limit // 2)


def _sample(loss: Loss, size: int) -> tuple[Indices, Loss]:
    """Evenly spaced rows of each class, with costs that stand for the rest."""
    sides = [((loss.targets * sign > 0) & (loss.costs > 0)).nonzero()[0] for sign in (1, -1)]
    picks = [side[:: 1 + 2 * len(side) // size] for side in sides]
    factors = [len(side) / max(1, len(pick)) for side, pick in zip(sides, picks, strict=True)]
    part = loss.take(sample := np.concatenate(picks))
    return sample, part._replace(costs=part.costs * np.repeat(factors, list(map(len, picks))))


def from_row_space(
    solve: Callable[[Design, Settings], LinearSolution], design: Design, settings: Settings
) -> WarmStart | None:
    """With a squared penalty w lies in the span of the rows, which wide data has few of."""
    if not ((limits := _limits(settings)) and (space := design.row_space)):
        return None
    small = Design.of(
        space.coordinates,
        bool(design.intercept_scaling),
        None if design.is_free else design.intercept_scaling,
    )
    found = solve(small, limits)
    theta = np.empty((*found.theta.shape[:-1], design.width))
    for weights, solved in zip(*np.atleast_2d(theta, found.theta), strict=True):
        w, b = small.plane(solved)
        weights[:] = design.weighted_sum(space.factors(w))
        weights[-1] = b / (design.intercept_scaling or 1.0)
    return WarmStart(theta, found.multipliers, found.iterations, may_be_optimal=True)
