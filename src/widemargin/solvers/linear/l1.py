"""The L1 penalty with the squared hinge: minimise ‖w‖₁ + Σ costᵢ·loss.

Proximal Newton on a working set of columns: coordinate descent minimises the quadratic model, and
a line search sizes the step. In the dual, no column's |Σβᵢxᵢ| may exceed 1.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, add_row, row_dot
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit_vectorised
from widemargin.solvers.active_set import ActiveSet, minimise_active
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import Hessian
from widemargin.solvers.linear.loss import Loss, respond, totals
from widemargin.solvers.linear.monitor import LinearSolution, Monitor, WarmStart, balanced
from widemargin.solvers.linear.warm_start import from_fewer_rows, from_lower_costs
from widemargin.solvers.settings import Settings

ALL_COLUMNS = 1000  # up to this many need no working set
NEW_COLUMNS, GROWTH = 200, 3
MODEL_ROUNDS, MODEL_EPOCHS, MODEL_WORK = 3, 40, 1 << 26  # the last is in entries, for one round
HALVINGS = 40


def solve_l1(
    design: Design, loss: Loss, settings: Settings, start: WarmStart | None
) -> LinearSolution:
    monitor, workers, penalties = Monitor(settings), settings.workers, design.penalties
    start = (
        start
        or from_fewer_rows(solve_l1, design, loss, settings)
        or from_lower_costs(solve_l1, design, loss, settings)
    )
    theta = np.zeros(design.width) if start is None else start.theta.copy()
    monitor.iterations = start.iterations if start else 0
    scores = design.times(theta, workers)
    (multipliers, hessian_weights) = np.zeros((2, len(design.rows)))
    whole = Hessian(design, workers, is_direct=True) if design.width <= ALL_COLUMNS else None

    def objective(theta: Floats, scores: Floats) -> float:
        return float(penalties @ np.abs(theta)) + totals(loss, scores, multipliers)[0]

    while True:
        respond(loss, scores, multipliers, 0.0, multipliers, hessian_weights)
        gradient = -design.weighted_sum(multipliers * loss.costs)
        value, feasible = objective(theta, scores), balanced(design, loss, multipliers)
        correlations = (
            gradient if feasible is multipliers else design.weighted_sum(feasible * loss.costs)
        )
        feasible = feasible / max(1.0, np.abs(penalties * correlations).max())
        dual = loss.costs @ (feasible * (loss.targets - loss.ridge / 2 * feasible))
        monitor.record(theta, value, feasible, float(dual))
        # A weight can be wanted while zero is still within the tolerance, so take a step first.
        if monitor.is_finished and (monitor.iterations or monitor.is_spent or dual >= value):
            return monitor.solution()

        columns = np.arange(design.width) if whole else _working_set(theta, gradient)
        matrix = (
            Rows(whole.matrix(hessian_weights))
            if whole
            else _root(design, columns, hessian_weights)
        )
        weights, slopes = theta[columns], gradient[columns] * loss.ridge
        _minimise_model(matrix, penalties[columns] * loss.ridge, weights, slopes, is_root=not whole)
        step = np.zeros(design.width)
        step[columns] = weights - theta[columns]
        moves = design.times(step, workers)
        for _ in range(HALVINGS):
            if objective(theta + step, scores + moves) <= value * (1 + 1e-15):
                theta, scores = theta + step, scores + moves
                break
            step, moves = step / 2, moves / 2
        monitor.iterations += 1


def _working_set(theta: Floats, gradient: Floats) -> Indices:
    """The columns in use, those that most want to be, and the intercept's."""
    is_chosen = theta != 0
    wanting = ((np.abs(gradient) > 1) & ~is_chosen).nonzero()[0]
    count = max(NEW_COLUMNS, GROWTH * np.count_nonzero(is_chosen))
    is_chosen[wanting[np.argsort(-np.abs(gradient[wanting]))[:count]]] = is_chosen[-1] = True
    return np.flatnonzero(is_chosen)


def _root(design: Design, columns: Indices, hessian_weights: Floats) -> Rows:
    """R with RRᵀ = Σ curvatureᵢ·xᵢxᵢᵀ in these columns. On wide data it is far the smaller."""
    rows = hessian_weights.nonzero()[0]
    return design.rows.transposed(
        rows, columns[:-1], design.intercept_scaling, np.sqrt(hessian_weights[rows])
    )


def _minimise_model(
    matrix: Rows, penalties: Floats, weights: Floats, slopes: Floats, *, is_root: bool
) -> None:
    """Coordinate descent finds the signs. On correlated columns it crawls, so Newton finishes.

    `matrix` is the Hessian or its root. The moves so far, times the matrix, are kept in `moved`.
    """
    diagonal = matrix.squared_norms() if is_root else matrix.matrix.diagonal().copy()
    model = _Model(diagonal, penalties, slopes, np.zeros(matrix.n_columns), is_root)
    for _ in range(MODEL_ROUNDS):
        epochs = min(MODEL_EPOCHS, 2 + MODEL_WORK // max(1, matrix.n_entries))
        is_settled = _run_epochs(matrix.storage, model, weights, epochs, 1e-2 if is_root else 1e-6)
        used = weights.nonzero()[0]
        if is_settled or not 0 < len(used) <= ALL_COLUMNS:
            return
        signs, rows = np.sign(weights), matrix.take(used)
        block = (rows.gram() if is_root else rows.in_columns(used)) * np.outer(
            signs[used], signs[used]
        )
        block[np.diag_indices(len(used))] *= 1 + 1e-12
        if active_set := ActiveSet.factored(
            block, used, np.abs(weights[used]), np.full(len(used), -1), 1
        ):
            now = slopes + (matrix.times(model.moved) if is_root else model.moved)
            moves = np.zeros(len(weights))
            minimise_active(
                active_set, signs * now + penalties, np.full(len(weights), np.inf), moves
            )
            moves *= signs
            dropped = active_set.dropped(used)
            moves[dropped] = -weights[dropped]
            weights += moves
            model.moved[:] += rows.weighted_sum(moves[used])


class _Model(NamedTuple):
    diagonal: Floats
    penalties: Floats
    slopes: Floats  # at the start
    moved: Floats
    is_root: bool


@jit_vectorised
def _run_epochs(H: Storage, model: _Model, weights: Floats, epochs: int, faded: float) -> bool:
    """Coordinate descent on a quadratic plus Σ penalty·|weight|. Return whether its gains faded."""
    diagonal, penalties, slopes, moved, is_root = model
    gained = 0.0
    for epoch in range(1, epochs):
        gain = 0.0
        for j in range(len(weights)):
            slope = slopes[j] + (row_dot(H, j, moved) if is_root else moved[j])
            curvature = max(diagonal[j], 1e-12 * abs(slope), 1e-300)
            wanted, reach = weights[j] - slope / curvature, penalties[j] / curvature
            is_zero = abs(wanted) <= reach
            change = -weights[j] if is_zero else -slope / curvature - math.copysign(reach, wanted)
            if change != 0:
                weights[j] = 0.0 if is_zero else weights[j] + change
                add_row(moved, change, H, j)
                gain += diagonal[j] * change * change
        gained += gain
        if epoch * gain <= faded * gained:
            return True
    return False
