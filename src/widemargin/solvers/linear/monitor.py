"""What every linear solver shares: its limits, the best bounds so far, and when to stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import jit_vectorised
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss, totals
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings

IDLE_CHECKS = 25  # checks in a row that narrow the gap by under a hundredth


@dataclass(frozen=True, eq=False)
class WarmStart:
    theta: Floats
    multipliers: Floats
    iterations: int = 0  # that this fit spent to get there
    may_be_optimal: bool = False


@dataclass(frozen=True, eq=False)
class LinearSolution:
    theta: Floats
    multipliers: Floats
    certificate: Certificate
    iterations: int


class Totals(NamedTuple):
    """Sums over the rows, at some θ and multipliers."""

    weighted_sum: Floats  # Σβx
    loss: float
    shortfall: float  # of the multipliers, against that loss


class Monitor:
    """`accept` is a further test of the multipliers, which the gap alone does not then satisfy."""

    def __init__(self, settings: Settings, accept: Callable[[Floats], bool] | None = None) -> None:
        self.settings, self._accept = settings, accept
        self.primal, self.dual, self.iterations = math.inf, -math.inf, 0
        self.hands_over_at = math.inf  # iterations, if another method is waiting
        self._theta = self._multipliers = np.empty(0)
        self._idle, self._gap_then, self._is_accepted = 0, math.inf, accept is None

    @property
    def is_spent(self) -> bool:
        limit = self.settings.max_iter
        return 0 <= limit <= self.iterations or self.settings.deadline.passed

    @property
    def is_optimal(self) -> bool:
        return (
            self._is_accepted
            and self.primal - self.dual <= self.settings.tol * self.primal < math.inf
        )

    @property
    def is_finished(self) -> bool:
        is_stuck = self._idle > IDLE_CHECKS or self.iterations >= self.hands_over_at
        return self.is_optimal or self.is_spent or is_stuck

    def reset_idle(self) -> None:
        """For a method that takes over from another."""
        self._idle = 0

    def record(self, theta: Floats, primal: float, multipliers: Floats, dual: float) -> None:
        """Keep the best of each side. The multipliers must be feasible."""
        if not math.isfinite(primal):
            raise ValueError("The objective overflows. Standardise X and y, or lower C.")
        if primal <= self.primal or not len(self._theta):
            self._theta, self.primal = theta.copy(), primal
        if dual >= self.dual or self._accept or not len(self._multipliers):
            self._multipliers, self.dual = multipliers.copy(), dual
        gap = self.primal - self.dual
        if self._accept:
            self._is_accepted = gap <= self.settings.tol * self.primal and self._accept(multipliers)
        self._idle += 1
        if 0 < gap < 0.99 * self._gap_then:
            self._idle, self._gap_then = 0, gap
        self.report(gap, self.primal)

    def record_totals(
        self, design: Design, theta: Floats, totals: Totals, multipliers: Floats
    ) -> None:
        miss = design.penalties * (theta - totals.weighted_sum)
        primal = float(design.penalties * theta @ theta) / 2 + totals.loss
        self.record(theta, primal, multipliers, primal - totals.shortfall - float(miss @ miss) / 2)

    def report(self, gap: float, objective: float) -> None:
        if self.settings.report and objective > 0:
            self.settings.report(gap / objective / self.settings.tol)

    def solution(self) -> LinearSolution:
        status = Status.STALLED
        if self.is_optimal:
            status = Status.OPTIMAL
        elif self.is_spent:
            status = Status.TIME_LIMIT if self.settings.deadline.passed else Status.ITERATION_LIMIT
        dual = min(max(self.dual, 0.0), self.primal)  # zero multipliers are always feasible
        violation = (self.primal - dual) / self.primal if self.primal else 0.0
        certificate = Certificate(status, self.primal, dual, violation)
        return LinearSolution(self._theta, self._multipliers, certificate, self.iterations)


def balanced(design: Design, loss: Loss, multipliers: Floats) -> Floats:
    """Shrink the multipliers of one sign until Σβ = 0, if a free intercept demands that."""
    return rebalanced(design, loss, multipliers, imbalance(loss, multipliers))


def imbalance(loss: Loss, multipliers: Floats) -> Floats:
    """Σ|β| over the positive and then the negative multipliers: the free ones, and all."""
    return np.reshape(_masses(multipliers, loss.costs, loss.cap), (2, 2))


def rebalanced(design: Design, loss: Loss, multipliers: Floats, masses: Floats) -> Floats:
    """`balanced` for some of the rows, given the `imbalance` of them all."""
    excess = masses[0, 1] - masses[1, 1]
    if not (design.is_free and excess):
        return multipliers
    (free, whole), may_shrink = (
        (masses[0], multipliers > 0) if excess > 0 else (masses[1], multipliers < 0)
    )
    # Free multipliers take the change if they can, so that those at a bound stay there.
    if free >= abs(excess):
        whole, may_shrink = free, may_shrink & (np.abs(multipliers) < loss.cap)
    return np.asarray(multipliers * (1 - min(1.0, abs(excess) / whole) * may_shrink))


def totals_of(design: Design, loss: Loss, scores: Floats, multipliers: Floats) -> Totals:
    return Totals(design.weighted_sum(multipliers * loss.costs), *totals(loss, scores, multipliers))


def check(
    design: Design, loss: Loss, monitor: Monitor, theta: Floats, multipliers: Floats
) -> Floats:
    """Record both objectives, computed afresh from the data. Return the scores."""
    workers, multipliers = monitor.settings.workers, balanced(design, loss, multipliers)
    scores = design.times(theta, workers)
    found = totals_of(design, loss, scores, multipliers)
    monitor.record_totals(design, theta, found, multipliers)
    return scores


@jit_vectorised
def _masses(multipliers: Floats, costs: Floats, cap: float) -> tuple[float, float, float, float]:
    free_up = up = free_down = down = 0.0
    for row in range(len(costs)):
        beta, is_free = multipliers[row] * costs[row], abs(multipliers[row]) < cap
        up, free_up = up + max(beta, 0.0), free_up + max(beta, 0.0) * is_free
        down, free_down = down + max(-beta, 0.0), free_down + max(-beta, 0.0) * is_free
    return free_up, up, free_down, down
