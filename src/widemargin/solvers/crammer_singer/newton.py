"""Newton's method on the smoothed problem, in rounds after which the proximal centres move.

Its equations are solved directly if they are few, and otherwise by conjugate gradients.
"""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.crammer_singer.duals import (
    Smoothed,
    along,
    dual_objective,
    project_derivative,
    response,
)
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import Hessian, conjugate_gradients
from widemargin.solvers.linear.monitor import Monitor
from widemargin.solvers.linear.newton import (
    LEAST_SMOOTHING,
    ROUNDING,
    SHARPENING,
    SOLVED,
    exact_length,
)
from widemargin.solvers.settings import Settings

REACH = 0.7  # in score. A row that leads by more sits out a round, if few enough rows are left
NEAR_SHARE = 0.6
FIRST_STEPS, ROUND_STEPS = 3, 30  # in a round on all the rows, and on the near ones
# Multiplications up to which the whole Hessian is factored. With scarcely more rows than unknowns,
# conjugate gradients converge slowly.
DIRECT_WORK, SCARCE_DIRECT_WORK = 3e7, 1e9
MAX_FACTOR_VALUES = 1 << 23  # in the preconditioner's matrices, one for each class


def newton(design: Design, rows: Smoothed, monitor: Monitor, theta: Floats) -> None:
    truth, promised, tol = np.eye(len(theta))[rows.codes], np.inf, monitor.settings.tol
    while True:
        rows = rows._replace(margins=1 - truth + design.times_each(theta))
        duals, coefficients, primal, shortfall = response(design, rows, theta)
        monitor.record(theta, primal, duals, dual_objective(design, truth, coefficients))
        if monitor.is_finished:
            return
        is_limiting = promised <= _enough(rows, duals, shortfall) and shortfall > tol * primal / 2
        if is_limiting or promised <= ROUNDING * primal:
            rows = rows._replace(
                centres=duals, smoothing=max(rows.smoothing / SHARPENING, LEAST_SMOOTHING)
            )
        near = _near_rows(rows)
        if 0 < len(near) < NEAR_SHARE * len(truth):
            theta, promised = _minimise(design.take(near), rows.take(near), theta, monitor)
        else:
            theta, promised = _minimise(design, rows, theta, monitor, FIRST_STEPS)


def _enough(rows: Smoothed, duals: Floats, shortfall: float) -> float:
    """A round is solved once a step promises this little, beside what moving the centres gains."""
    moves = duals - rows.centres
    return SOLVED * min(shortfall, rows.smoothing * float((rows.costs @ (moves * moves)).sum()))


def _near_rows(rows: Smoothed) -> Indices:
    """Those that give another class a share, or would if their scores moved a little."""
    levels = rows.margins + rows.smoothing * rows.centres
    own = levels[np.arange(len(levels)), rows.codes] - rows.smoothing - REACH
    n_rivals = (levels > own[:, None]) @ np.ones(levels.shape[1]) - 1
    return n_rivals.nonzero()[0]


def _minimise(
    design: Design, rows: Smoothed, theta: Floats, monitor: Monitor, max_steps: int = ROUND_STEPS
) -> tuple[Floats, float]:
    """Newton steps on the smoothed objective. Return θ, and the gain that the last one promised."""
    settings, penalties, promised = monitor.settings, design.penalties, np.inf
    is_direct = len(theta) * design.width**2 <= MAX_FACTOR_VALUES
    blocks = [Hessian(design, settings.workers, is_direct=is_direct) for _ in theta]

    def derivatives(step: Floats, moves: Floats, length: float) -> tuple[float, float]:
        slope, curvature = along(rows, moves, length, np.empty(len(theta)))
        penalised = penalties * step
        slope += float(np.vdot(penalised, theta + length * step))
        return slope, curvature + float(np.vdot(penalised, step))

    for _ in range(max_steps):
        duals, coefficients, primal, shortfall = response(design, rows, theta)
        if promised <= max(_enough(rows, duals, shortfall), ROUNDING * primal) or monitor.is_spent:
            break
        gradient = penalties * theta - design.weighted_sums(coefficients)
        step = _newton_step(design, blocks, duals, rows.costs / rows.smoothing, gradient, settings)
        moves, first_slope = design.times_each(step), float(np.vdot(gradient, step))
        length = exact_length(partial(derivatives, step), moves, first_slope)
        theta, promised = theta + length * step, -first_slope * (length > 0) / 2
        rows.margins[:] += length * moves
        monitor.iterations += 1
    return theta, promised


def _newton_step(
    design: Design,
    blocks: list[Hessian],
    duals: Floats,
    stiffness: Floats,
    gradient: Floats,
    settings: Settings,
) -> Floats:
    is_active = duals > 0
    sizes = is_active @ np.ones(len(blocks))
    undecided = (sizes > 1).nonzero()[0]  # only rows between classes have curvature
    part, target = design.take(undecided), gradient.mean(axis=0) - gradient
    # Shifting every free intercept alike changes nothing, so that direction needs a little ridge.
    penalties = design.penalties.copy()
    if design.is_free:
        penalties[-1] = 1e-9 * stiffness[undecided].sum() or stiffness.max() or 1.0
    work = (len(undecided) + gradient.size) * gradient.size**2
    if work <= (SCARCE_DIRECT_WORK if len(undecided) < 2 * gradient.size else DIRECT_WORK):
        hessian = _hessian(part, is_active[undecided], stiffness[undecided])
        hessian[np.diag_indices(gradient.size)] += np.tile(penalties, len(blocks))
        _, step, failed = lapack.dposv(hessian.T, target.ravel(), lower=True, overwrite_a=True)
        if not failed:
            step = step.reshape(gradient.shape)
            return np.asarray(step - step.mean(axis=0))
    for block, is_member in zip(blocks, is_active.T, strict=True):
        block.update(stiffness * (is_member & (sizes > 1)) / 2, 1.0)
    duals, stiffness = duals[undecided], stiffness[undecided]

    def times(vector: Floats) -> Floats:
        project_derivative(moves := part.times_each(vector), duals, stiffness)
        return penalties * vector + part.weighted_sums(moves)

    def precondition(vector: Floats) -> Floats:
        solved = np.array(
            [block.solve_roughly(row) for block, row in zip(blocks, vector, strict=True)]
        )
        return np.asarray(solved - solved.mean(axis=0))  # the classes' weights sum to zero

    return conjugate_gradients(times, precondition, target, settings.deadline)


def _hessian(part: Design, is_active: Array, stiffness: Floats) -> Floats:
    """Σ stiffnessᵢ·Pᵢ ⊗ xᵢxᵢᵀ, where P takes their mean off the classes that share the row."""
    count, width = len(stiffness), part.width
    X = np.column_stack([part.rows.dense(), np.full(count, part.intercept_scaling)])
    copies = (is_active * np.sqrt(stiffness)[:, None])[:, :, None] * X[:, None]
    copies = copies.reshape(count, is_active.shape[1] * width)
    means = copies / np.sqrt(is_active.sum(axis=1, keepdims=True))
    hessian = -(means.T @ means)
    for first in range(0, len(hessian), width):
        own = slice(first, first + width)
        hessian[own, own] += copies[:, own].T @ copies[:, own]
    return np.asarray(hessian)
