"""Coordinate descent for a large support: the hinge loss's dual, with no cap on its multipliers.

It finds hundreds of support rows in the time that Wolfe's method takes to gain a few dozen. On
wide sparse data, whose rows are nearly orthogonal, it often reaches the optimum by itself.
"""

import numpy as np

from widemargin.data.storage import Storage
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.jit import jit
from widemargin.solvers.hard_margin.pool import Pool
from widemargin.solvers.hard_margin.problem import Candidate, Problem, normalised
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.sweep import EXCESS, INTERCEPT, WORST, Iterate, shuffle, sweep

SWEEPS = 30  # in one compiled call; the first visits every point, the rest only those near 1
NEAR = 0.2  # how far beyond the margin a point stays in the sweeps
OVERSHOOT = 1.6  # over-relaxation; it empties the weights of non-support points sooner
SETTLED = 1e-12  # the violation at which no factorisation is needed
# How many of a factorisation's multiplications fit in the time that a sweep spends on one entry.
BLAS_ADVANTAGE = 20
DIFFUSE = 2.5  # weighted rows per column at which the classes overlap, or all but do
MAX_BURSTS = 1000


def sweep_pool(
    problem: Problem, index: Indices, start: Candidate | None, bursts: int, deadline: Deadline
) -> Candidate:
    """Sweep for `bursts` calls, and on for as long as factoring the support would cost more."""
    pool = Pool.around(problem, index, start)
    signs = problem.signs[index].astype(np.float64)
    row_entries = max(1.0, pool.rows.n_entries / len(index))
    # The intercept acts as one more column, about as large as an ordinary entry.
    iterate = _start(pool, signs, lift=min(1.0, 2 / row_entries) * problem.fit_intercept)
    loss = Loss.of(signs, np.ones(len(index)), is_squared=False)._replace(cap=np.inf)
    with pool.unsigned() as X:
        for done in range(1, MAX_BURSTS):
            shuffle(order := np.arange(len(index)), done)
            violation = _burst(X, loss, iterate, order)
            active = np.count_nonzero(iterate.multipliers)
            if active > DIFFUSE * pool.rows.n_columns:
                break
            factor_in_bursts = active**2 / 3 / (BLAS_ADVANTAGE * SWEEPS * row_entries)
            if violation < SETTLED or done >= max(bursts, factor_in_bursts) or deadline.passed:
                break
    alphas = np.abs(iterate.multipliers)
    if not np.bincount(pool.points.groups, alphas).min() > 0:
        alphas += 1
    weights = normalised(alphas, pool.points.groups)
    return pool.candidate(weights, pool.rows.weighted_sum(weights), is_rough=violation >= SETTLED)


def _start(pool: Pool, signs: Floats, lift: float) -> Iterate:
    """At the best multiple of the pool's starting weights."""
    v, scalars = pool.rows.weighted_sum(pool.start), np.zeros(WORST + 1)
    levels, factor = pool.levels(pool.start, v), 0.0
    if levels.mean() > 0:
        factor = 1 / levels.mean()
        scalars[INTERCEPT] = levels[0] * factor - 1
    curvatures = np.maximum(pool.points.lifted_norms - 1 + lift, SETTLED) / OVERSHOOT
    return Iterate(v * factor, signs * pool.start * factor, curvatures, lift, scalars)


@jit
def _burst(X: Storage, loss: Loss, iterate: Iterate, order: Indices) -> float:
    """Return the worst violation of the first, full sweep."""
    scalars, count, worst = iterate.scalars, len(order), 0.0
    scalars[WORST] = abs(scalars[EXCESS])
    for done in range(SWEEPS):
        count = sweep(X, loss, iterate, order[:count], NEAR)
        scalars[INTERCEPT] += scalars[EXCESS]
        worst = worst if done else scalars[WORST]
    return worst
