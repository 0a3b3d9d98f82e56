"""Each row's best duals, if charged ‖q - centre‖²/2σ, and the objectives that follow."""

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
    centres: Floats
    smoothing: float

    def take(self, index: Indices) -> "Smoothed":
        codes, costs, margins, centres, smoothing = self
        return Smoothed(codes[index], costs[index], margins[index], centres[index], smoothing)


@jit
def respond(rows: Smoothed, duals: Floats, coefficients: Floats) -> tuple[float, float]:
    """Set each row's best duals and coefficients. Return the loss, and the duals' shortfall."""
    loss, shortfall, stiffness = 0.0, 0.0, 1 / rows.smoothing
    for i in range(len(duals)):
        own, cost, top, given = rows.codes[i], rows.costs[i], highest(rows.margins[i]), 0.0
        for m in range(duals.shape[1]):
            duals[i, m] = rows.centres[i, m] + rows.margins[i, m] * stiffness
        project(duals[i])
        for m in range(duals.shape[1]):
            shortfall += cost * duals[i, m] * (top - rows.margins[i, m])
            coefficients[i, m] = -cost * duals[i, m] * (m != own)
            given -= coefficients[i, m]  # tiny duals would be lost in 1 less the row's own
        coefficients[i, own] = given
        loss += cost * (top - rows.margins[i, own])
    return loss, shortfall


@jit
def along(rows: Smoothed, moves: Floats, length: float, duals: Floats) -> tuple[float, float]:
    """The smoothed loss's slope and curvature, so far along a move. `duals` is scratch space."""
    slope, curvature, stiffness = 0.0, 0.0, 1 / rows.smoothing
    for i in range(len(moves)):
        for m in range(len(duals)):
            duals[m] = rows.centres[i, m] + (rows.margins[i, m] + length * moves[i, m]) * stiffness
        count, total, square = project(duals), 0.0, 0.0
        for m in range(0 if count == 1 and duals[rows.codes[i]] else len(duals)):
            lead = (moves[i, m] - moves[i, rows.codes[i]]) * (duals[m] > 0)
            slope += rows.costs[i] * duals[m] * lead
            total, square = total + lead, square + lead * lead
        curvature += rows.costs[i] * (square - total * total / count)
    return slope, curvature * stiffness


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
def project_derivative(moves: Floats, duals: Floats, factors: Floats) -> None:
    """The projection's derivative: each row's moves less their mean, where it has a share."""
    for i in range(len(moves)):
        total, count = 0.0, 0
        for m in range(moves.shape[1]):
            total, count = total + moves[i, m] * (duals[i, m] > 0), count + (duals[i, m] > 0)
        for m in range(moves.shape[1]):
            moves[i, m] = factors[i] * (moves[i, m] - total / count) * (duals[i, m] > 0)


def check(design: Design, rows: Smoothed, monitor: Monitor, theta: Floats) -> None:
    """Record the objectives of θ and of the centres."""
    truth = np.eye(len(theta))[rows.codes]
    primal = response(design, rows._replace(margins=1 - truth + design.times_each(theta)), theta)[2]
    dual = dual_objective(design, truth, coefficients_for(rows, truth))
    monitor.record(theta, primal, rows.centres, dual)


def coefficients_for(rows: Smoothed, truth: Floats) -> Floats:
    """Those of the centres."""
    given = rows.costs[:, None] * rows.centres * (1 - truth)
    return np.asarray(truth * (given @ np.ones((truth.shape[1], 1))) - given)


def response(design: Design, rows: Smoothed, theta: Floats) -> tuple[Floats, Floats, float, float]:
    """The duals, their coefficients, the objective, and their shortfall against it."""
    duals, coefficients = np.empty((2, *rows.margins.shape))
    loss, shortfall = respond(rows, duals, coefficients)
    return (
        duals,
        coefficients,
        float(np.vdot(design.penalties * theta, theta)) / 2 + loss,
        shortfall,
    )


def dual_objective(design: Design, truth: Floats, coefficients: Floats) -> float:
    if design.is_free:
        # A class's coefficients must sum to zero. They flow between classes, so scaling the rows
        # by the flows' stationary distribution balances them.
        flows = coefficients.T @ truth
        basis = linalg.null_space(flows, rcond=1e-10)
        scales = np.maximum(basis @ basis.sum(axis=0), 0)
        coefficients = coefficients * (truth @ (scales / (scales.max() or 1.0)))[:, None]
    sums = design.penalties * design.weighted_sums(coefficients)
    return float(np.vdot(coefficients, truth) - np.vdot(sums, sums) / 2)
