"""Newton's objective on chunked data: each total is a pass that adds up those of the chunks.

A row's proximal centre is not stored. It follows from the planes at which the centres moved, so a
chunk works it out again in each pass, on whichever worker it finds itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from widemargin.data.rows import Rows
from widemargin.distributed.chunks import Chunk, Chunks
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.threads import Workers
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import Hessian
from widemargin.solvers.linear.loss import Loss, along, respond
from widemargin.solvers.linear.monitor import Monitor, Totals, imbalance, rebalanced, totals_of
from widemargin.solvers.linear.newton import Line

# Multiples of the length asked for, that one pass tries. A minimum interpolated between lengths at
# most twice apart is never worse than no step.
LADDER = np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2, 0.75, 1, 1.35, 2, 4])
STRAIGHT = 0.5  # the share by which the curvature may vary over an interval that is interpolated
MAX_REFINEMENTS = 2

LossOf = Callable[[Array, Floats | None], Loss]  # from a chunk's targets and weights


@dataclass(frozen=True, eq=False)
class _History:
    """All that a chunk needs to find its multipliers."""

    frame: Design  # with no rows
    loss_of: LossOf
    points: tuple[tuple[Floats, float], ...] = ()  # θ and 1/σ: at each move, and last now

    def at(self, theta: Floats, smoothing: float) -> "_History":
        return replace(self, points=(*self.points, (theta, smoothing)))


class _ChunkState:
    def __init__(self, history: _History, chunk: Chunk) -> None:
        self.design, self.loss = history.frame.of_other(chunk.rows), history.loss_of(*chunk[1:])
        self.centres, self.multipliers, self.hessian_weights = np.zeros((3, len(chunk.rows)))
        for theta, smoothing in history.points:
            self.scores = self.design.times(theta, Workers())
            self.centres, self.multipliers = self.multipliers, self.centres
            respond(
                self.loss,
                self.scores,
                self.centres,
                smoothing,
                self.multipliers,
                self.hessian_weights,
            )


def _respond(history: _History, chunk: Chunk) -> tuple[Floats | float, ...]:
    found = _ChunkState(history, chunk)
    hessian = Hessian(found.design, Workers(), is_direct=True).matrix(found.hessian_weights)
    totals = totals_of(found.design, found.loss, found.scores, found.multipliers)
    return *totals, hessian, imbalance(found.loss, found.multipliers)


def _check(history: _History, masses: Floats, chunk: Chunk) -> Totals:
    found = _ChunkState(history, chunk)
    feasible = rebalanced(found.design, found.loss, found.multipliers, masses)
    return totals_of(found.design, found.loss, found.scores, feasible)


def _try(history: _History, step: Floats, lengths: Floats, chunk: Chunk) -> tuple[Floats]:
    found, smoothing = _ChunkState(history, chunk), history.points[-1][1]
    moves = found.design.times(step, Workers())
    return (
        np.array(
            [along(found.loss, found.scores, moves, t, found.centres, smoothing) for t in lengths]
        ),
    )


class OutOfCoreObjective:
    def __init__(
        self, chunks: Chunks[Chunk], design: Design, loss_of: LossOf, ridge: float
    ) -> None:
        """`design` is that of a sample, and lends the chunks its centre and intercept."""
        self._chunks, self._design, self._ridge = chunks, design, ridge
        frame = replace(design, rows=Rows(np.empty((0, design.rows.n_columns))))
        self._centred = self._now = _History(frame, loss_of)

    def respond(self, theta: Floats, smoothing: float) -> Totals:
        self._now = self._centred.at(theta, smoothing)
        *totals, self._hessian, self._masses = self._chunks.sum(partial(_respond, self._now))
        return Totals(*totals)

    def check(self, monitor: Monitor) -> None:
        totals = Totals(*self._chunks.sum(partial(_check, self._now, self._masses)))
        monitor.record_totals(self._design, self._now.points[-1][0], totals, np.zeros(1))

    def move_centres(self) -> None:
        self._centred = self._now

    def newton_step(self, gradient: Floats) -> Floats:
        hessian = Hessian(self._design, Workers(), is_direct=True)
        hessian.adopt(self._hessian, 1 / (self._now.points[-1][1] + self._ridge))
        return hessian.solve_roughly(-gradient)

    def line(self, step: Floats) -> Line:
        return _SampledLine(
            lambda lengths: self._chunks.sum(partial(_try, self._now, step, lengths))[0]
        )

    def advance(self, length: float) -> None:
        pass


class _SampledLine:
    """A line that is measured at many lengths in one pass, and interpolated between them."""

    def __init__(self, measure: Callable[[Floats], Floats]) -> None:
        self._measure, self._refinements = measure, 0
        self._table = np.empty((0, 3))  # length, slope and curvature, by length

    def __call__(self, length: float) -> tuple[float, float]:
        if not (len(self._table) and self._table[0, 0] <= length <= self._table[-1, 0]):
            self._add(length * LADDER * self._outwards(length))
        while True:
            place = max(1, int(self._table[:, 0].searchsorted(length)))
            (start, low, first), (end, high, last) = self._table[place - 1 : place + 1]
            curvature = (high - low) / (end - start)
            is_straight = max(abs(first - curvature), abs(last - curvature)) <= STRAIGHT * curvature
            if is_straight or length in (start, end) or self._refinements == MAX_REFINEMENTS:
                return low + curvature * (length - start), curvature
            self._refinements += 1
            self._add(np.linspace(start, end, len(LADDER) + 2)[1:-1])

    def _outwards(self, length: float) -> float:
        """Shift the ladder so that it starts from `length`, away from what is known."""
        if not len(self._table):
            return 1.0
        return float(1 / LADDER[-1 if length < self._table[0, 0] else 0])

    def _add(self, lengths: Floats) -> None:
        table = np.vstack([self._table, np.column_stack([lengths, self._measure(lengths)])])
        self._table = table[np.unique(table[:, 0], return_index=True)[1]]
