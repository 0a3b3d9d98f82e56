"""Semismooth Newton on the augmented Lagrangian.

A charge of (a - centre)²/2σ on each multiplier smooths the hinge's kink. Newton's method minimises
the smoothed objective; then the proximal centres move to the multipliers, and 1/σ is lowered.
A squared loss is smooth as it is. Newton's steps do not depend on the columns' scales.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import MAX_DIRECT, Hessian
from widemargin.solvers.linear.loss import Loss, along, respond, totals
from widemargin.solvers.linear.monitor import Monitor, Totals, check
from widemargin.solvers.settings import Settings

Line = Callable[[float], tuple[float, float]]  # the loss's slope and curvature at a step length

SHARPENING = 2.3  # of the smoothing in each round: faster takes fewer rounds but more steps in each
SOLVED = 0.1  # a round ends once a step promises this share of what smoothing leaves of the gap
ROUNDING = 1e-14  # a step that promises this share of the objective promises nothing
LEAST_SMOOTHING = 1e-9  # relative to the first; beyond this the multipliers are mostly rounding

MAX_TRIES, GROWTH = 40, 8
FLAT = 1e-3  # a slope this small beside the first is as good as zero


class SmoothedObjective(Protocol):
    """The sum of the rows' losses, which Newton's method sees only through small totals.

    Each call after `respond` refers to the θ and the multipliers of that response.
    """

    def respond(self, theta: Floats, smoothing: float) -> Totals:
        """Give each row its best multiplier."""

    def check(self, monitor: Monitor) -> None:
        """Record both objectives, computed afresh."""

    def move_centres(self) -> None: ...

    def newton_step(self, gradient: Floats) -> Floats: ...

    def line(self, step: Floats) -> Line: ...

    def advance(self, length: float) -> None:
        """θ is about to move this far along the last line."""


class InMemoryObjective:
    """Those of rows in memory, which keep their scores and multipliers from step to step."""

    def __init__(self, design: Design, loss: Loss, settings: Settings, centres: Floats) -> None:
        self.design, self.loss, self.settings, self.centres = design, loss, settings, centres
        self.hessian = Hessian(design, settings.workers, is_direct=design.width <= MAX_DIRECT)
        self.multipliers, self.hessian_weights, self._summed = np.zeros((3, len(centres)))
        self._total = np.zeros(design.width)  # Σβx for the multipliers in `_summed`
        self._scores = np.empty(0)

    def respond(self, theta: Floats, smoothing: float) -> Totals:
        loss, workers, self._theta, self._pull = self.loss, self.settings.workers, theta, smoothing
        if not len(self._scores):
            self._scores = self.design.times(theta, workers)
        respond(loss, self._scores, self.centres, smoothing, self.multipliers, self.hessian_weights)
        changes = (self.multipliers - self._summed) * loss.costs
        self._total = self._total + self.design.weighted_sum(changes)
        self._summed[:] = self.multipliers
        return Totals(self._total, *totals(loss, self._scores, self.multipliers))

    def check(self, monitor: Monitor) -> None:
        self._scores = check(self.design, self.loss, monitor, self._theta, self.multipliers)
        # This clears the rounding that the updates have gathered.
        self._total, self._summed[:] = np.zeros(self.design.width), 0

    def move_centres(self) -> None:
        self.centres = self.multipliers.copy()

    def newton_step(self, gradient: Floats) -> Floats:
        self.hessian.update(self.hessian_weights, 1 / (self._pull + self.loss.ridge))
        return self.hessian.solve(-gradient, self.settings.deadline)

    def line(self, step: Floats) -> Line:
        moves = self._moves = self.design.times(step, self.settings.workers)
        return lambda length: along(
            self.loss, self._scores, moves, length, self.centres, self._pull
        )

    def advance(self, length: float) -> None:
        self._scores += length * self._moves


def newton(
    smoothed: SmoothedObjective,
    penalties: Floats,
    monitor: Monitor,
    theta: Floats,
    smoothing: float,
) -> None:
    """`smoothing` is 1/σ: the width, in the scores' units, over which the kink is smoothed."""
    tol, least_smoothing, promised = monitor.settings.tol, LEAST_SMOOTHING * smoothing, np.inf

    def derivatives(step: Floats, line: Line, length: float) -> tuple[float, float]:
        (slope, curvature), penalised = line(length), penalties * step
        return slope + float(penalised @ (theta + length * step)), curvature + float(
            penalised @ step
        )

    while True:
        total, value, shortfall = smoothed.respond(theta, smoothing)
        gradient = penalties * theta - total
        objective = value + float(penalties * theta @ theta) / 2
        gap = shortfall + float(gradient @ gradient) / 2
        monitor.report(gap, objective)
        is_close, is_stuck = gap <= tol * objective, promised <= ROUNDING * objective
        if is_close or is_stuck or monitor.is_finished or smoothing == least_smoothing > 0:
            smoothed.check(monitor)
            if monitor.is_finished:
                return
        # Where the smoothing is not what holds the gap open, sharpening it would only do harm.
        is_limiting = is_close or shortfall > tol * objective / 2
        is_solved = promised <= max(SOLVED * shortfall, gap * is_close)
        if smoothing and (is_stuck or (is_solved and is_limiting)):
            smoothed.move_centres()
            smoothing, promised = max(smoothing / SHARPENING, least_smoothing), np.inf
            continue

        step = smoothed.newton_step(gradient)
        first_slope = float(gradient @ step)
        length = exact_length(partial(derivatives, step), smoothed.line(step), first_slope)
        smoothed.advance(length)
        theta, promised = theta + length * step, -first_slope * max(length, 1) / 2 if length else 0
        monitor.iterations += 1


def exact_length(
    derivatives: Callable[[Any, float], tuple[float, float]], line: Any, first_slope: float
) -> float:
    """The minimum of a convex, piecewise quadratic function: Newton's method inside a bracket."""
    if not first_slope < 0:
        return 0.0
    low, high, length = (0.0, first_slope), (math.inf, math.inf), 1.0
    for _ in range(MAX_TRIES):
        slope, curvature = derivatives(line, length)
        if abs(slope) <= FLAT * abs(first_slope):
            return length
        low, high = ((length, slope), high) if slope < 0 else (low, (length, slope))
        length = length - slope / curvature if curvature > 0 else math.inf
        if high[0] == math.inf:  # on a flat stretch the curvature says nothing of where it ends
            length = min(length, GROWTH * low[0])
        elif not low[0] < length < high[0]:
            length = low[0] + (high[0] - low[0]) / (2 if low[0] else 8)
    return low[0]
