"""The sum of the rows' losses, as Newton's method sees it: only ever through small totals."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.curvature import MAX_DIRECT, Curvature
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss, along, respond, totals
from widemargin.solvers.linear.monitor import Monitor, Totals, check
from widemargin.solvers.settings import Settings

Line = Callable[[float], tuple[float, float]]  # the smoothed loss's slope and bend, at a length


class Terms(Protocol):
    """Each call after `respond` refers to the θ and the multipliers of that response."""

    def respond(self, theta: Floats, pull: float) -> Totals:
        """Give each row its best multiplier."""

    def check(self, monitor: Monitor) -> None:
        """Record both objectives, computed afresh."""

    def move_anchors(self) -> None: ...

    def newton_step(self, gradient: Floats) -> Floats: ...

    def line(self, step: Floats) -> Line: ...

    def advance(self, length: float) -> None:
        """θ is about to move this far along the last line."""


class RowTerms:
    """Those of rows in memory, which keep their scores and multipliers from step to step."""

    def __init__(self, design: Design, loss: Loss, settings: Settings, anchors: Floats) -> None:
        self.design, self.loss, self.settings, self.anchors = design, loss, settings, anchors
        self.curvature = Curvature(design, settings.workers, is_direct=design.width <= MAX_DIRECT)
        self.multipliers, self.curvatures, self._summed = np.zeros((3, len(anchors)))
        self._total = np.zeros(design.width)  # Σβx for the multipliers in `_summed`
        self._scores = np.empty(0)

    def respond(self, theta: Floats, pull: float) -> Totals:
        loss, workers, self._theta, self._pull = self.loss, self.settings.workers, theta, pull
        if not len(self._scores):
            self._scores = self.design.times(theta, workers)
        respond(loss, self._scores, self.anchors, pull, self.multipliers, self.curvatures)
        changes = (self.multipliers - self._summed) * loss.costs
        self._total = self._total + self.design.weighted_sum(changes, workers)
        self._summed[:] = self.multipliers
        return Totals(self._total, *totals(loss, self._scores, self.multipliers))

    def check(self, monitor: Monitor) -> None:
        self._scores = check(self.design, self.loss, monitor, self._theta, self.multipliers)
        # This clears the rounding that the updates have gathered.
        self._total, self._summed[:] = np.zeros(self.design.width), 0

    def move_anchors(self) -> None:
        self.anchors = self.multipliers.copy()

    def newton_step(self, gradient: Floats) -> Floats:
        self.curvature.update(self.curvatures, 1 / (self._pull + self.loss.ridge))
        return self.curvature.solve(-gradient, self.settings.deadline)

    def line(self, step: Floats) -> Line:
        moves = self._moves = self.design.times(step, self.settings.workers)
        return lambda length: along(
            self.loss, self._scores, moves, length, self.anchors, self._pull
        )

    def advance(self, length: float) -> None:
        self._scores += length * self._moves
