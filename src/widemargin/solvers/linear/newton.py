"""Semismooth Newton on the augmented Lagrangian.

Charging each multiplier for leaving its anchor smooths the hinge's kink. Newton's method minimises
the smoothed objective; then the anchors move to the multipliers, and the smoothing is sharpened.
A squared loss is smooth as it is. Newton's steps do not depend on the columns' scales.
"""

from functools import partial

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.curvature import MAX_DIRECT, Curvature
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.line_search import exact_length
from widemargin.solvers.linear.loss import Loss, along, respond, totals
from widemargin.solvers.linear.monitor import Monitor, check

SHARPENING = 2.3  # of the smoothing in each round: faster takes fewer rounds but more steps in each
SOLVED = 0.1  # a round ends once a step promises this share of what smoothing leaves of the gap
ROUNDING = 1e-14  # a step that promises this share of the objective promises nothing
LEAST_PULL = 1e-9  # relative to the first; beyond this the multipliers are mostly rounding


def newton(
    design: Design, loss: Loss, monitor: Monitor, theta: Floats, anchors: Floats, pull: float
) -> None:
    """`pull` is the width, in units of the scores, over which the kink is first smoothed."""
    workers, penalties, tol = monitor.settings.workers, design.penalties, monitor.settings.tol
    curvature = Curvature(design, workers, is_direct=design.width <= MAX_DIRECT)
    scores, least_pull = design.times(theta, workers), LEAST_PULL * pull
    multipliers, curvatures, summed = np.zeros((3, len(scores)))
    total, promised = np.zeros(design.width), np.inf  # Σβx for the multipliers in `summed`

    def derivatives(step: Floats, moves: Floats, length: float) -> tuple[float, float]:
        slope, bend = along(loss, scores, moves, length, anchors, pull)
        penalised = penalties * step
        return slope + float(penalised @ (theta + length * step)), bend + float(penalised @ step)

    while True:
        respond(loss, scores, anchors, pull, multipliers, curvatures)
        total += design.weighted_sum((multipliers - summed) * loss.costs, workers)
        summed[:], gradient = multipliers, penalties * theta - total
        value, shortfall = totals(loss, scores, multipliers)
        objective = value + float(penalties * theta @ theta) / 2
        gap = shortfall + float(gradient @ gradient) / 2
        monitor.report(gap, objective)
        is_close, is_stuck = gap <= tol * objective, promised <= ROUNDING * objective
        if is_close or is_stuck or monitor.is_spent or pull == least_pull > 0:
            scores = check(design, loss, monitor, theta, multipliers)
            if monitor.is_finished:
                return
            total[:], summed[:] = 0, 0  # clear the rounding that the updates have gathered
        # Where the smoothing is not what holds the gap open, sharpening it would only do harm.
        is_limiting = is_close or shortfall > tol * objective / 2
        is_solved = promised <= max(SOLVED * shortfall, gap * is_close)
        if pull and (is_stuck or (is_solved and is_limiting)):
            anchors, pull, promised = multipliers.copy(), max(pull / SHARPENING, least_pull), np.inf
            continue

        curvature.update(curvatures, 1 / (pull + loss.ridge))
        step = curvature.solve(-gradient, monitor.settings.deadline)
        moves, first_slope = design.times(step, workers), float(gradient @ step)
        length = exact_length(partial(derivatives, step, moves), first_slope)
        theta, promised = theta + length * step, -first_slope * max(length, 1) / 2 if length else 0
        scores += length * moves
        monitor.iterations += 1
