"""Coordinate descent on the SVM dual (Hsieh et al. 2008), for problems with a large support.

    minimise ½‖w‖² - Σαᵢ, w = Σαᵢzᵢ, over α ≥ 0 with Σαᵢyᵢ = 0

It finds hundreds of support rows in the time that Wolfe's method takes to gain a few dozen. On
wide sparse data, whose rows are nearly orthogonal, it often reaches the optimum by itself.
"""

import numpy as np

from widemargin.data.storage import add_row, row_dot
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.jit import jit
from widemargin.solvers.hard_margin.pool import Points, Pool
from widemargin.solvers.hard_margin.problem import Candidate, Problem, normalised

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
    alphas, w, intercept = _dual_start(pool)
    row_entries = max(1.0, pool.rows.n_entries / len(index))
    # The intercept acts as one more column, about as large as an ordinary entry.
    lift = min(1.0, 2 / row_entries) if problem.fit_intercept else 0.0
    shuffle = np.random.default_rng(0).permutation
    for done in range(1, MAX_BURSTS):
        violation = _sweep(pool.points, shuffle(len(index)), lift, alphas, w, intercept)
        active = np.count_nonzero(alphas)
        if active > DIFFUSE * pool.rows.n_columns:
            break
        factor_in_bursts = active**2 / 3 / (BLAS_ADVANTAGE * SWEEPS * row_entries)
        if violation < SETTLED or done >= max(bursts, factor_in_bursts) or deadline.passed:
            break
    if not np.bincount(pool.points.groups, alphas).min() > 0:
        alphas += 1
    weights = normalised(alphas, pool.points.groups)
    return pool.candidate(weights, pool.rows.weighted_sum(weights), is_rough=violation >= SETTLED)


def _dual_start(pool: Pool) -> tuple[Floats, Floats, Floats]:
    """The best multiple of the starting weights as α, with its w and intercept."""
    v = pool.rows.weighted_sum(pool.start)
    levels = pool.levels(pool.start, v)
    level = levels.mean()
    if not level > 0:
        return np.zeros(len(pool.rows)), np.zeros(len(v)), np.zeros(2)
    return pool.start / level, v / level, np.array([levels[0] / level - 1, 0.0])


@jit
def _sweep(
    points: Points, order: Indices, lift: float, alphas: Floats, w: Floats, intercept: Floats
) -> float:
    """Optimise each α in turn, many times. Return the worst violation of the first, full sweep.

    An augmented Lagrangian holds Σαy at 0: `intercept` is b, then the penalty's part of b.
    """
    worst, count = abs(intercept[1]), len(order)
    for sweep in range(SWEEPS):
        kept = 0
        for point in order[:count]:
            sign = 2 * points.groups[point] - 1
            slope = row_dot(points.Z, point, w) + sign * intercept[0] - 1
            curvature = max(points.lifted_norms[point] - 1 + lift, SETTLED)
            change = max(-alphas[point], -OVERSHOOT * slope / curvature)
            if change != 0:
                alphas[point] += change
                add_row(w, change, points.Z, point)
                intercept[0] += lift * sign * change
                intercept[1] += lift * sign * change
                if sweep == 0:
                    worst = max(worst, abs(change) * curvature)
            if alphas[point] > 0 or slope < NEAR:
                order[kept] = point
                kept += 1
        count = kept
        intercept[0] += intercept[1]
    return float(worst)
