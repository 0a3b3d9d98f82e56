"""Newton's method on the smoothed problem, in rounds after which the anchors move.

Its equations are solved directly if they are few, and otherwise by conjugate gradients.
"""

from functools import partial

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.crammer_singer.duals import (
    Smoothed,
    along,
    centre,
    dual_objective,
    response,
)
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import Curvature, conjugate_gradients
from widemargin.solvers.linear.monitor import Monitor
from widemargin.solvers.linear.newton import LEAST_PULL, ROUNDING, SHARPENING, SOLVED, exact_length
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
        shares, pulls, primal, shortfall = response(design, rows, theta)
        monitor.record(theta, primal, shares, dual_objective(design, truth, pulls))
        if monitor.is_finished:
            return
        is_limiting = promised <= _enough(rows, shares, shortfall) and shortfall > tol * primal / 2
        if is_limiting or promised <= ROUNDING * primal:
            rows = rows._replace(anchors=shares, pull=max(rows.pull / SHARPENING, LEAST_PULL))
        near = _near_rows(rows)
        if 0 < len(near) < NEAR_SHARE * len(truth):
            theta, promised = _minimise(design.take(near), rows.take(near), theta, monitor)
        else:
            theta, promised = _minimise(design, rows, theta, monitor, FIRST_STEPS)


def _enough(rows: Smoothed, shares: Floats, shortfall: float) -> float:
    """A round is solved once a step promises this little, beside what moving the anchors gains."""
    moves = shares - rows.anchors
    return SOLVED * min(shortfall, rows.pull * float((rows.costs @ (moves * moves)).sum()))


def _near_rows(rows: Smoothed) -> Indices:
    """Those that give another class a share, or would if their scores moved a little."""
    levels = rows.margins + rows.pull * rows.anchors
    own = levels[np.arange(len(levels)), rows.codes] - rows.pull - REACH
    n_rivals = (levels > own[:, None]) @ np.ones(levels.shape[1]) - 1
    return n_rivals.nonzero()[0]


def _minimise(
    design: Design, rows: Smoothed, theta: Floats, monitor: Monitor, max_steps: int = ROUND_STEPS
) -> tuple[Floats, float]:
    """Newton steps on the smoothed objective. Return θ, and the gain that the last one promised."""
    settings, penalties, promised = monitor.settings, design.penalties, np.inf
    is_direct = len(theta) * design.width**2 <= MAX_FACTOR_VALUES
    blocks = [Curvature(design, settings.workers, is_direct=is_direct) for _ in theta]

    def derivatives(step: Floats, moves: Floats, length: float) -> tuple[float, float]:
        slope, bend = along(rows, moves, length, np.empty(len(theta)))
        penalised = penalties * step
        slope += float(np.vdot(penalised, theta + length * step))
        return slope, bend + float(np.vdot(penalised, step))

    for _ in range(max_steps):
        shares, pulls, primal, shortfall = response(design, rows, theta)
        if promised <= max(_enough(rows, shares, shortfall), ROUNDING * primal) or monitor.is_spent:
            break
        gradient = penalties * theta - design.weighted_sums(pulls)
        step = _newton_step(design, blocks, shares, rows.costs / rows.pull, gradient, settings)
        moves, first_slope = design.times_each(step), float(np.vdot(gradient, step))
        length = exact_length(partial(derivatives, step, moves), first_slope)
        theta, promised = theta + length * step, -first_slope * (length > 0) / 2
        rows.margins[:] += length * moves
        monitor.iterations += 1
    return theta, promised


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
    torn = (sizes > 1).nonzero()[0]  # only rows between classes have curvature
    part, target = design.take(torn), gradient.mean(axis=0) - gradient
    # Shifting every free intercept alike changes nothing, so that direction needs a little ridge.
    penalties = design.penalties.copy()
    if design.is_free:
        penalties[-1] = 1e-9 * stiffness[torn].sum() or stiffness.max() or 1.0
    work = (len(torn) + gradient.size) * gradient.size**2
    if work <= (SCARCE_DIRECT_WORK if len(torn) < 2 * gradient.size else DIRECT_WORK):
        hessian = _hessian(part, is_shared[torn], stiffness[torn])
        hessian[np.diag_indices(gradient.size)] += np.tile(penalties, len(blocks))
        _, step, failed = lapack.dposv(hessian.T, target.ravel(), lower=True, overwrite_a=True)
        if not failed:
            step = step.reshape(gradient.shape)
            return np.asarray(step - step.mean(axis=0))
    for block, is_member in zip(blocks, is_shared.T, strict=True):
        block.update(stiffness * (is_member & (sizes > 1)) / 2, 1.0)
    shares, stiffness = shares[torn], stiffness[torn]

    def times(vector: Floats) -> Floats:
        centre(moves := part.times_each(vector), shares, stiffness)
        return penalties * vector + part.weighted_sums(moves)

    def precondition(vector: Floats) -> Floats:
        solved = np.array(
            [block.solve_roughly(row) for block, row in zip(blocks, vector, strict=True)]
        )
        return np.asarray(solved - solved.mean(axis=0))  # the classes' weights sum to zero

    return conjugate_gradients(times, precondition, target, settings.deadline)


def _hessian(part: Design, is_shared: Array, stiffness: Floats) -> Floats:
    """Σ stiffnessᵢ·Pᵢ ⊗ xᵢxᵢᵀ, where P takes their mean off the classes that share the row."""
    count, width = len(stiffness), part.width
    X = np.column_stack([part.rows.dense(), np.full(count, part.lift)])
    copies = (is_shared * np.sqrt(stiffness)[:, None])[:, :, None] * X[:, None]
    copies = copies.reshape(count, is_shared.shape[1] * width)
    means = copies / np.sqrt(is_shared.sum(axis=1, keepdims=True))
    hessian = -(means.T @ means)
    for first in range(0, len(hessian), width):
        own = slice(first, first + width)
        hessian[own, own] += copies[:, own].T @ copies[:, own]
    return np.asarray(hessian)
