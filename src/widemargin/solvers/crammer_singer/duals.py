"""Each row's best duals, if charged pull·‖q - anchor‖²/2, and the objectives that follow."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit, jit_inner
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.monitor import Monitor


class Smoothed(NamedTuple):
    """Margins are held without each row's own score, which only shifts them all alike."""

    codes: Indices
    costs: Floats
    margins: Floats
    anchors: Floats
    pull: float

    def take(self, index: Indices) -> "Smoothed":
        codes, costs, margins, anchors, pull = self
        return Smoothed(codes[index], costs[index], margins[index], anchors[index], pull)


@jit
def respond(rows: Smoothed, shares: Floats, pulls: Floats) -> tuple[float, float]:
    """Set each row's best shares and pulls. Return the loss, and the shares' shortfall."""
    loss, shortfall, stiffness = 0.0, 0.0, 1 / rows.pull
    for i in range(len(shares)):
        own, cost, top, given = rows.codes[i], rows.costs[i], highest(rows.margins[i]), 0.0
        for m in range(shares.shape[1]):
            shares[i, m] = rows.anchors[i, m] + rows.margins[i, m] * stiffness
        project(shares[i])
        for m in range(shares.shape[1]):
            shortfall += cost * shares[i, m] * (top - rows.margins[i, m])
            pulls[i, m] = -cost * shares[i, m] * (m != own)
            given -= pulls[i, m]  # tiny shares would be lost in 1 less the row's own
        pulls[i, own] = given
        loss += cost * (top - rows.margins[i, own])
    return loss, shortfall


@jit
def along(rows: Smoothed, moves: Floats, length: float, shares: Floats) -> tuple[float, float]:
    """The smoothed loss's slope and bend, this far along a move. `shares` is room for one row."""
    slope, bend, stiffness = 0.0, 0.0, 1 / rows.pull
    for i in range(len(moves)):
        for m in range(len(shares)):
            shares[m] = rows.anchors[i, m] + (rows.margins[i, m] + length * moves[i, m]) * stiffness
        count, total, square = project(shares), 0.0, 0.0
        for m in range(0 if count == 1 and shares[rows.codes[i]] else len(shares)):
            lead = (moves[i, m] - moves[i, rows.codes[i]]) * (shares[m] > 0)
            slope += rows.costs[i] * shares[m] * lead
            total, square = total + lead, square + lead * lead
        bend += rows.costs[i] * (square - total * total / count)
    return slope, bend * stiffness


@jit_inner
def project(point: Floats) -> int:
    """Onto the simplex, by raising a level until what is above it sums to 1. Count what is."""
    top = second = -np.inf
    for m in range(len(point)):
        top, second = max(top, point[m]), max(second, min(top, point[m]))
    level, count, last_count = -1.0, 1, 0
    for m in range(len(point)):
        point[m] = max(point[m] - top, level)
    while second - top > -1 and count != last_count:  # most rows have one class far ahead
        total, count, last_count = 0.0, 0, count
        for m in range(len(point)):
            total, count = total + point[m] * (point[m] > level), count + (point[m] > level)
        level = max(level, (total - 1) / count)
    for m in range(len(point)):
        point[m] = max(point[m] - level, 0.0)
    return count


@jit_inner
def highest(values: Floats) -> float:
    top = -np.inf
    for m in range(len(values)):
        top = max(top, values[m])
    return top


@jit
def centre(moves: Floats, shares: Floats, factors: Floats) -> None:
    """The projection's derivative: each row's moves less their mean, where it has a share."""
    for i in range(len(moves)):
        total, count = 0.0, 0
        for m in range(moves.shape[1]):
            total, count = total + moves[i, m] * (shares[i, m] > 0), count + (shares[i, m] > 0)
        for m in range(moves.shape[1]):
            moves[i, m] = factors[i] * (moves[i, m] - total / count) * (shares[i, m] > 0)


def check(design: Design, rows: Smoothed, monitor: Monitor, theta: Floats) -> None:
    """Record the objectives of θ and of the anchors."""
    truth = np.eye(len(theta))[rows.codes]
    primal = response(design, rows._replace(margins=1 - truth + design.times_each(theta)), theta)[2]
    dual = dual_objective(design, truth, pulls_of(rows, truth))
    monitor.record(theta, primal, rows.anchors, dual)


def pulls_of(rows: Smoothed, truth: Floats) -> Floats:
    """Those of the anchors."""
    given = rows.costs[:, None] * rows.anchors * (1 - truth)
    return np.asarray(truth * (given @ np.ones((truth.shape[1], 1))) - given)


def response(design: Design, rows: Smoothed, theta: Floats) -> tuple[Floats, Floats, float, float]:
    """The shares, their pulls on the classes, the objective, and their shortfall against it."""
    shares, pulls = np.empty((2, *rows.margins.shape))
    loss, shortfall = respond(rows, shares, pulls)
    return shares, pulls, float(np.vdot(design.penalties * theta, theta)) / 2 + loss, shortfall


def dual_objective(design: Design, truth: Floats, pulls: Floats) -> float:
    if design.is_free:
        # Each class's pulls must sum to zero. They are flows between classes, so scaling the rows
        # by the flows' stationary distribution balances them.
        flows = pulls.T @ truth
        basis = linalg.null_space(flows, rcond=1e-10)
        scales = np.maximum(basis @ basis.sum(axis=0), 0)
        pulls = pulls * (truth @ (scales / (scales.max() or 1.0)))[:, None]
    sums = design.penalties * design.weighted_sums(pulls)
    return float(np.vdot(pulls, truth) - np.vdot(sums, sums) / 2)
