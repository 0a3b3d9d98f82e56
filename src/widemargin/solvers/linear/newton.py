"""Semismooth Newton on the augmented Lagrangian.

Charging each multiplier for leaving its anchor smooths the hinge's kink. Newton's method minimises
the smoothed objective; then the anchors move to the multipliers, and the smoothing is sharpened.
A squared loss is smooth as it is. Newton's steps do not depend on the columns' scales.
"""

from functools import partial

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.line_search import exact_length
from widemargin.solvers.linear.monitor import Monitor
from widemargin.solvers.linear.terms import Line, Terms

SHARPENING = 2.3  # of the smoothing in each round: faster takes fewer rounds but more steps in each
SOLVED = 0.1  # a round ends once a step promises this share of what smoothing leaves of the gap
ROUNDING = 1e-14  # a step that promises this share of the objective promises nothing
LEAST_PULL = 1e-9  # relative to the first; beyond this the multipliers are mostly rounding


def newton(terms: Terms, penalties: Floats, monitor: Monitor, theta: Floats, pull: float) -> None:
    """`pull` is the width, in units of the scores, over which the kink is first smoothed."""
    tol, least_pull, promised = monitor.settings.tol, LEAST_PULL * pull, np.inf

    def derivatives(step: Floats, line: Line, length: float) -> tuple[float, float]:
        (slope, bend), penalised = line(length), penalties * step
        return slope + float(penalised @ (theta + length * step)), bend + float(penalised @ step)

    while True:
        total, value, shortfall = terms.respond(theta, pull)
        gradient = penalties * theta - total
        objective = value + float(penalties * theta @ theta) / 2
        gap = shortfall + float(gradient @ gradient) / 2
        monitor.report(gap, objective)
        is_close, is_stuck = gap <= tol * objective, promised <= ROUNDING * objective
        if is_close or is_stuck or monitor.is_finished or pull == least_pull > 0:
            terms.check(monitor)
            if monitor.is_finished:
                return
        # Where the smoothing is not what holds the gap open, sharpening it would only do harm.
        is_limiting = is_close or shortfall > tol * objective / 2
        is_solved = promised <= max(SOLVED * shortfall, gap * is_close)
        if pull and (is_stuck or (is_solved and is_limiting)):
            terms.move_anchors()
            pull, promised = max(pull / SHARPENING, least_pull), np.inf
            continue

        step = terms.newton_step(gradient)
        first_slope = float(gradient @ step)
        length = exact_length(partial(derivatives, step, terms.line(step)), first_slope)
        terms.advance(length)
        theta, promised = theta + length * step, -first_slope * max(length, 1) / 2 if length else 0
        monitor.iterations += 1
