"""All classes in one problem (Crammer and Singer 2001):

    minimise ½‖W‖² + Σ costᵢ·max over m of ([m ≠ yᵢ] + scoreᵢₘ - scoreᵢy)

The maximum is over shares q on the simplex. As for two classes, they are charged for leaving their
anchors, which smooths it; Newton's equations are solved by conjugate gradients.
"""

from functools import partial

import numpy as np
from scipy import linalg

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit, jit_inner
from widemargin.solvers.linear.curvature import Curvature, conjugate_gradients
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.line_search import exact_length
from widemargin.solvers.linear.monitor import LinearSolution, Monitor, Start
from widemargin.solvers.linear.newton import LEAST_PULL, ROUNDING, SHARPENING, SOLVED
from widemargin.solvers.linear.solve import WARM_PULL
from widemargin.solvers.settings import Settings

MAX_FACTOR_VALUES = 1 << 23  # in the preconditioner's matrices, one for each class


def solve_crammer_singer(
    design: Design,
    codes: Indices,
    costs: Floats,
    n_classes: int,
    settings: Settings,
    start: Start | None,
) -> LinearSolution:
    monitor, penalties = Monitor(settings), design.penalties
    truth = np.eye(n_classes)[codes]
    theta = np.zeros((n_classes, design.width)) if start is None else start.theta
    anchors, pull, promised = truth, 1.0, np.inf
    if start is not None and start.multipliers.shape == truth.shape:
        anchors, pull = start.multipliers, WARM_PULL
    is_direct = n_classes * design.width**2 <= MAX_FACTOR_VALUES
    blocks = [Curvature(design, settings.workers, is_direct=is_direct) for _ in range(n_classes)]
    margins = 1 - truth + design.times_each(theta)

    def derivatives(step: Floats, moves: Floats, length: float) -> tuple[float, float]:
        shares = _onto_simplex(anchors + (margins + length * moves) / pull)
        slope = np.vdot(penalties * step, theta + length * step)
        slope += (costs @ ((shares - truth) * moves)).sum()
        bend = np.vdot(_centred(moves, shares, costs), moves) / pull
        bend += np.vdot(penalties * step, step)
        return float(slope), float(bend)

    while True:
        shares = _onto_simplex(anchors + margins / pull)
        given = costs[:, None] * shares * (1 - truth)  # tiny ones would be lost in 1 - share
        pulls = truth * (given @ np.ones((n_classes, 1))) - given
        gradient = penalties * theta - design.weighted_sums(pulls)
        primal = float(np.vdot(penalties * theta, theta)) / 2 + _shortfall(margins, truth, costs)
        shortfall = _shortfall(margins, shares, costs)
        is_solved = promised <= max(SOLVED * shortfall, ROUNDING * primal)
        if is_solved or shortfall <= settings.tol * primal or monitor.is_spent:
            monitor.record(theta, primal, shares, _dual(design, truth, pulls))
            if monitor.is_finished:
                return monitor.solution()
        if is_solved and (shortfall > settings.tol * primal / 2 or promised <= ROUNDING * primal):
            anchors, pull, promised = shares, max(pull / SHARPENING, LEAST_PULL), np.inf
            continue

        step = _newton_step(design, blocks, shares, costs / pull, gradient, settings)
        moves, first_slope = design.times_each(step), float(np.vdot(gradient, step))
        length = exact_length(partial(derivatives, step, moves), first_slope)
        theta, promised = theta + length * step, -first_slope * (length > 0) / 2
        margins += length * moves
        monitor.iterations += 1


def _newton_step(
    design: Design,
    blocks: list[Curvature],
    shares: Floats,
    stiffness: Floats,
    gradient: Floats,
    settings: Settings,
) -> Floats:
    is_shared = shares > 0
    sizes = is_shared @ np.ones(len(blocks))
    for block, is_member in zip(blocks, is_shared.T, strict=True):
        block.update(stiffness * (is_member & (sizes > 1)) / 2, 1.0)
    torn = (sizes > 1).nonzero()[0]  # only rows between classes have curvature
    part, shares, stiffness = design.take(torn), shares[torn], stiffness[torn]
    # Shifting every free intercept alike changes nothing, so that direction needs a little ridge.
    penalties = (
        np.maximum(design.penalties, 1e-9 * stiffness.sum() or 1.0)
        if design.is_free
        else design.penalties
    )
    penalties[:-1] = 1

    def times(vector: Floats) -> Floats:
        return penalties * vector + part.weighted_sums(
            _centred(part.times_each(vector), shares, stiffness)
        )

    def precondition(vector: Floats) -> Floats:
        solved = np.array(
            [block.solve_roughly(row) for block, row in zip(blocks, vector, strict=True)]
        )
        return np.asarray(solved - solved.mean(axis=0))  # the classes' weights sum to zero

    return conjugate_gradients(
        times, precondition, gradient.mean(axis=0) - gradient, settings.deadline
    )


def _dual(design: Design, truth: Floats, pulls: Floats) -> float:
    if design.is_free:
        # Each class's pulls must sum to zero. They are flows between classes, so scaling the rows
        # by the flows' stationary distribution balances them.
        flows = pulls.T @ truth
        basis = linalg.null_space(flows, rcond=1e-10)
        scales = np.maximum(basis @ basis.sum(axis=0), 0)
        pulls = pulls * (truth @ (scales / (scales.max() or 1.0)))[:, None]
    sums = design.penalties * design.weighted_sums(pulls)
    return float(np.vdot(pulls, truth) - np.vdot(sums, sums) / 2)


@jit
def _onto_simplex(points: Floats) -> Floats:
    """Project each row in place, by raising a level until what is above it sums to 1."""
    for i in range(len(points)):
        row, top = points[i], _highest(points, i)
        level, last_count = -1.0, -1
        while True:
            total, count = 0.0, 0
            for m in range(len(row)):
                is_above = row[m] - top > level
                total, count = total + is_above * (row[m] - top), count + is_above
            if count == last_count or count == 0:
                break
            level, last_count = max(level, (total - 1) / count), count
        for m in range(len(row)):
            row[m] = max(row[m] - top - level, 0.0)
    return points


@jit
def _shortfall(margins: Floats, shares: Floats, costs: Floats) -> float:
    """Σ costᵢ·(row i's highest margin less its mean margin under the shares)."""
    total = 0.0
    for i in range(len(margins)):
        top = _highest(margins, i)
        for m in range(margins.shape[1]):
            total += costs[i] * shares[i, m] * (top - margins[i, m])
    return total


@jit_inner
def _highest(values: Floats, row: int) -> float:
    top = -np.inf
    for m in range(values.shape[1]):
        top = max(top, values[row, m])
    return top


@jit
def _centred(moves: Floats, shares: Floats, factors: Floats) -> Floats:
    """The projection's derivative: each row's moves less their mean, where it has a share."""
    result = np.zeros_like(moves)
    for i in range(len(moves)):
        total, count = 0.0, 0
        for m in range(moves.shape[1]):
            total, count = total + moves[i, m] * (shares[i, m] > 0), count + (shares[i, m] > 0)
        for m in range(moves.shape[1]):
            result[i, m] = factors[i] * (moves[i, m] - total / count) * (shares[i, m] > 0)
    return result
