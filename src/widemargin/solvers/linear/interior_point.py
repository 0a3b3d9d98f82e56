"""The last resort for a piecewise linear loss: an interior-point method (Mehrotra 1992).

    minimise ½‖W‖² + Σ costᵢ·ξᵢ  subject to  ξᵢ ≥ offsetᵢₘ + slopesᵢₘ·(Wxᵢ) for each piece m

Huge or very unequal costs make some rows all but walls, and Newton's method on the smoothed loss
then stops at each in turn. This method stays clear of them all, and takes a few dozen steps
whatever the costs. But each step forms and factors the whole Hessian.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.hessian import MAX_DIRECT, factorise, solve_factored
from widemargin.solvers.linear.monitor import Monitor

STIFF = 1e5  # the largest cost times a row's squared norm; below it Newton's method has no trouble
MAX_WORK, MAX_VALUES = 2e10, 1 << 24  # multiplications in a step; numbers in one of its arrays
MAX_STEPS, TO_BOUNDARY = 150, 0.99


class Pieces(NamedTuple):
    offsets: Floats  # (rows, pieces)
    slopes: Floats  # (rows, pieces, planes)


def may_help(design: Design, costs: Floats, n_planes: int) -> bool:
    count, size = len(costs), n_planes * design.width
    is_small = size <= MAX_DIRECT and count * size**2 <= MAX_WORK
    is_small &= count * max(design.width, 3 * n_planes**2) <= MAX_VALUES
    return bool(is_small and costs.max() * design.squared_norms.max() > STIFF)


def interior_point(
    design: Design,
    pieces: Pieces,
    costs: Floats,
    monitor: Monitor,
    record: Callable[[Floats, Floats], object],
) -> None:
    """`record` takes θ and each row's duals, as the fractions of its cost on each piece."""
    kept = costs.nonzero()[0]
    X = np.column_stack(
        [design.rows.take(kept).dense(), np.full(len(kept), design.intercept_scaling)]
    )
    (offsets, slopes), fractions = (part[kept] for part in pieces), np.zeros(pieces.offsets.shape)
    theta, costs = np.zeros((slopes.shape[2], design.width)), costs[kept, None]
    # Every product of a dual and its slack starts at about the same size.
    slacks = offsets.max(axis=1, keepdims=True) - offsets
    slacks += max(1.0, slacks.max()) * costs.max() / costs
    duals = costs / slacks / (1 / slacks).sum(axis=1, keepdims=True)
    for _ in range(MAX_STEPS):
        if monitor.is_optimal or monitor.is_spent:
            return
        step_to = _linearised(X, slopes, design.penalties, theta, duals, slacks)
        _, to_duals, to_slacks = step_to(np.zeros(duals.shape))
        length, mean = _length(duals, to_duals, slacks, to_slacks), np.mean(duals * slacks)
        reached = np.mean((duals + length * to_duals) * (slacks + length * to_slacks))
        step = step_to((reached / mean) ** 3 * mean - length * to_duals * to_slacks)
        if not (mean > 1e-200 and np.isfinite(step[0]).all()):
            return
        length = TO_BOUNDARY * _length(duals, step[1], slacks, step[2])
        theta, duals, slacks = (
            now + length * move for now, move in zip((theta, duals, slacks), step, strict=True)
        )
        monitor.iterations += 1
        fractions[kept] = duals / duals.sum(axis=1, keepdims=True)
        record(theta, fractions)


def _linearised(
    X: Floats, slopes: Floats, penalties: Floats, theta: Floats, duals: Floats, slacks: Floats
) -> Callable[[Floats], tuple[Floats, Floats, Floats]]:
    """Newton's step in θ, the duals and the slacks, towards given products of those two."""
    ratios = duals / slacks
    weights = ratios / ratios.sum(axis=1, keepdims=True)
    centred = slopes - np.einsum("im,imp->ip", weights, slopes)[:, None]  # eliminates ξ
    curvatures = np.einsum("im,imp,imq->ipq", ratios, centred, centred)
    blocks = np.zeros((len(theta), X.shape[1]) * 2)
    for one, other in combinations_with_replacement(range(len(theta)), 2):
        blocks[one, :, other] = (X.T * curvatures[:, one, other]) @ X
    hessian = blocks.reshape(theta.size, theta.size)
    diagonal = hessian.diagonal() + np.tile(penalties, len(theta))
    factor = factorise(hessian, 1.0, np.where(diagonal > 0, diagonal, 1.0))

    def step_to(products: Floats) -> tuple[Floats, Floats, Floats]:
        wanted = products / slacks - duals
        rise = wanted.sum(axis=1, keepdims=True) / ratios.sum(axis=1, keepdims=True)
        loss_gradient = np.einsum("im,imp->pi", duals + wanted - ratios * rise, slopes) @ X
        step = -solve_factored(factor, (penalties * theta + loss_gradient).ravel()).reshape(
            theta.shape
        )
        to_slacks = rise - np.einsum("imp,ip->im", centred, X @ step.T)
        return step, wanted - ratios * to_slacks, to_slacks

    return step_to


def _length(duals: Floats, to_duals: Floats, slacks: Floats, to_slacks: Floats) -> float:
    """The longest step, up to 1, that leaves nothing negative."""
    return float(1 / max(1.0, (-to_duals / duals).max(), (-to_slacks / slacks).max()))
