"""Newton's terms on chunked data: each total is a pass that adds up those of the chunks.

A row's anchor is not stored. It follows from the planes at which the anchors were moved, so a chunk
works it out again in each pass, on whichever worker it finds itself.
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
from widemargin.solvers.linear.hessian import Curvature
from widemargin.solvers.linear.loss import Loss, along, respond
from widemargin.solvers.linear.monitor import Monitor, Totals, imbalance, rebalanced, totals_of
from widemargin.solvers.linear.newton import Line

# Multiples of the length asked for, that one pass tries. A minimum interpolated between lengths at
# most twice apart is never worse than no step.
LADDER = np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2, 0.75, 1, 1.35, 2, 4])
STRAIGHT = 0.5  # the share by which the bend may vary over an interval that is interpolated
MAX_REFINEMENTS = 2

LossOf = Callable[[Array, Floats | None], Loss]  # from a chunk's targets and weights


@dataclass(frozen=True, eq=False)
class _Question:
    """All that a chunk needs to find its multipliers."""

    frame: Design  # with no rows
    loss_of: LossOf
    points: tuple[tuple[Floats, float], ...] = ()  # θ and pull: at each anchoring, and last now

    def at(self, theta: Floats, pull: float) -> "_Question":
        return replace(self, points=(*self.points, (theta, pull)))


class _Answer:
    def __init__(self, question: _Question, chunk: Chunk) -> None:
        self.design, self.loss = question.frame.of_other(chunk.rows), question.loss_of(*chunk[1:])
        self.anchors, self.multipliers, self.curvatures = np.zeros((3, len(chunk.rows)))
        for theta, pull in question.points:
            self.scores = self.design.times(theta, Workers())
            self.anchors, self.multipliers = self.multipliers, self.anchors
            respond(self.loss, self.scores, self.anchors, pull, self.multipliers, self.curvatures)


def _respond(question: _Question, chunk: Chunk) -> tuple[Floats | float, ...]:
    found = _Answer(question, chunk)
    hessian = Curvature(found.design, Workers(), is_direct=True).matrix(found.curvatures)
    totals = totals_of(found.design, found.loss, found.scores, found.multipliers)
    return *totals, hessian, imbalance(found.loss, found.multipliers)


def _check(question: _Question, masses: Floats, chunk: Chunk) -> Totals:
    found = _Answer(question, chunk)
    feasible = rebalanced(found.design, found.loss, found.multipliers, masses)
    return totals_of(found.design, found.loss, found.scores, feasible)


def _try(question: _Question, step: Floats, lengths: Floats, chunk: Chunk) -> tuple[Floats]:
    found, pull = _Answer(question, chunk), question.points[-1][1]
    moves = found.design.times(step, Workers())
    return (
        np.array([along(found.loss, found.scores, moves, t, found.anchors, pull) for t in lengths]),
    )


class ChunkTerms:
    def __init__(
        self, chunks: Chunks[Chunk], design: Design, loss_of: LossOf, ridge: float
    ) -> None:
        """`design` is that of a sample, and lends the chunks its centre and intercept."""
        self._chunks, self._design, self._ridge = chunks, design, ridge
        frame = replace(design, rows=Rows(np.empty((0, design.rows.n_columns))))
        self._anchored = self._now = _Question(frame, loss_of)

    def respond(self, theta: Floats, pull: float) -> Totals:
        self._now = self._anchored.at(theta, pull)
        *totals, self._hessian, self._masses = self._chunks.sum(partial(_respond, self._now))
        return Totals(*totals)

    def check(self, monitor: Monitor) -> None:
        totals = Totals(*self._chunks.sum(partial(_check, self._now, self._masses)))
        monitor.record_totals(self._design, self._now.points[-1][0], totals, np.zeros(1))

    def move_anchors(self) -> None:
        self._anchored = self._now

    def newton_step(self, gradient: Floats) -> Floats:
        curvature = Curvature(self._design, Workers(), is_direct=True)
        curvature.adopt(self._hessian, 1 / (self._now.points[-1][1] + self._ridge))
        return curvature.solve_roughly(-gradient)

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
        self._table = np.empty((0, 3))  # length, slope and bend, by length

    def __call__(self, length: float) -> tuple[float, float]:
        if not (len(self._table) and self._table[0, 0] <= length <= self._table[-1, 0]):
            self._add(length * LADDER * self._outwards(length))
        while True:
            place = max(1, int(self._table[:, 0].searchsorted(length)))
            (start, low, first), (end, high, last) = self._table[place - 1 : place + 1]
            bend = (high - low) / (end - start)
            is_straight = max(abs(first - bend), abs(last - bend)) <= STRAIGHT * bend
            if is_straight or length in (start, end) or self._refinements == MAX_REFINEMENTS:
                return low + bend * (length - start), bend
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
