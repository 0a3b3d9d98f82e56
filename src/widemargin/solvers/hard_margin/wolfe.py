"""Wolfe's active-set method (1976) for the shortest v = Σλᵢzᵢ on a pool of points.

At the optimum, zᵢ·v has one value ρ on all active points of a group, and no point lies below it.
Each round activates the points furthest below, then moves towards the shortest v that the active
points span, dropping each one whose weight reaches zero on the way.

v is corrected, never summed afresh, and each step is solved from the scores as measured. So every
round also refines the last, and v keeps its direction when it is far shorter than the points.

The lifted active points are the columns of A, and RᵀR = AᵀA. No Q is stored, so sparse points
stay sparse. Inner products alone would square the condition number; whenever that could matter,
a new column of R is corrected against the points themselves (Björck 1987), which is as accurate
as QR.
"""

import math

import numpy as np
from scipy.linalg import lapack

from widemargin.data.storage import add_row, entry, row_dot, row_length
from widemargin.runtime.arrays import EPSILON, Floats, Indices, add_multiple, copy, dot
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.jit import jit, jit_part
from widemargin.solvers.active_set import ActiveSet, minimise_active, solve, solve_transposed
from widemargin.solvers.hard_margin.pool import Points, Pool
from widemargin.solvers.hard_margin.problem import Candidate, Problem, normalised

MAX_ACTIVE = 10_000  # the factor of this many points takes 800 MB
BLOCK_FROM = 48  # from this many points on, LAPACK builds the factor faster than appending does
BURST_ENTRIES = 1 << 24  # scored in one compiled call, between looks at the clock and at Ctrl-C
# Wolfe's method is finite, but rounding could make it cycle. Real solves take under one.
ROUNDS_PER_POINT = 10

OPTIMAL, TOUCHING, UNFINISHED = range(3)

TOLERANCE = 1e-13  # on a score, relative to ‖v‖²
NOISE = 32 * EPSILON  # what rounding may leave of v, relative to the points
BATCH = 6  # points activated per round: more saves scoring, but more are dropped again

# Both are the squared sine of the angle between a point and the span of those before it.
SHAKY = 1e-6  # below this, inner products have lost too many digits
DEPENDENT = 1e-28  # below this, the angle is rounding noise
CORRECTED = 1e-3  # the share of a residual's square that may still lie in the span
MAX_CORRECTIONS = 6


def nearest_in_pool(
    problem: Problem, index: Indices, start: Candidate | None, deadline: Deadline
) -> Candidate:
    """Solve the problem on the rows in `index`, which is sorted and holds the start's support."""
    pool = Pool.around(problem, index, start)
    active_set, v = _first_active_set(pool, is_rough=start is not None and start.is_rough)
    budget = ROUNDS_PER_POINT * len(index)
    burst = min(budget, 1 + BURST_ENTRIES // (pool.rows.n_entries + active_set.R.size))
    outcome, room = UNFINISHED, np.empty((3, len(index)))
    while outcome == UNFINISHED and budget > 0 and not deadline.passed:
        outcome = pivot(active_set, pool.points, v, burst, room)
        budget -= burst
    weights = np.zeros(len(index))
    weights[active_set.members[: active_set.size[0]]] = active_set.weights[: active_set.size[0]]
    return pool.candidate(
        normalised(weights, pool.points.groups), None if outcome == TOUCHING else v
    )


def _first_active_set(pool: Pool, *, is_rough: bool) -> tuple[ActiveSet, Floats]:
    """Activate the start's points, as far as they are independent. Return them and their v."""
    n_groups = pool.points.n_groups
    capacity = min(len(pool.rows), pool.rows.n_columns + n_groups, MAX_ACTIVE)
    active_set = ActiveSet.empty(capacity, n_groups)
    # One place stays free, in case a group has no point among the heaviest.
    waiting = (-pool.start).argsort()[: min(np.count_nonzero(pool.start), capacity - 1)]
    if len(waiting) >= BLOCK_FROM:
        waiting = _factor_in_one_block(pool, active_set, waiting)
        if is_rough:  # what is left of a guess is mostly duplicates, each slow to turn down
            waiting = waiting[:0]
    v = np.zeros(pool.rows.n_columns)
    _complete(active_set, pool.points, waiting, pool.start, np.zeros(n_groups), v)
    return active_set, v


def _factor_in_one_block(pool: Pool, active_set: ActiveSet, chosen: Indices) -> Indices:
    """Activate the points that inner products can tell apart. Return the others."""
    groups = pool.points.groups[chosen]
    gram = pool.rows.take(chosen).gram()
    gram += groups[:, None] == groups
    floor = SHAKY * pool.points.lifted_norms[chosen].max()
    factor, order, size, _ = lapack.dpstrf(gram.T, tol=floor, lower=True, overwrite_a=True)
    members, others = np.split(chosen[order - 1], [size])
    active_set.fill(
        members, pool.start[members], factor.T[:size, :size], pool.points.groups[members]
    )
    return others


@jit
def _complete(
    active_set: ActiveSet,
    points: Points,
    waiting: Indices,
    weights: Floats,
    totals: Floats,
    v: Floats,
) -> None:
    """Append the waiting points, make each group's weights sum to 1, and add up v."""
    for point in waiting:
        append(active_set, points, point, weights[point])
    for i in range(active_set.size[0]):
        totals[points.groups[active_set.members[i]]] += active_set.weights[i]
    for point in range(len(weights)):
        if totals[points.groups[point]] == 0 and append(active_set, points, point, 1.0):
            totals[points.groups[point]] = 1.0
    for i in range(active_set.size[0]):
        active_set.weights[i] /= totals[points.groups[active_set.members[i]]]
        add_row(v, active_set.weights[i], points.Z, active_set.members[i])


@jit
def pivot(active_set: ActiveSet, points: Points, v: Floats, max_rounds: int, room: Floats) -> int:
    """Improve `active_set` and `v` in place, and say why it stopped. `room` is 3 × points."""
    slopes, moves, no_caps = room[0], room[1], room[2]
    no_caps[:] = np.inf
    last_unevenness = np.inf
    for _ in range(max_rounds):
        if _is_noise(active_set, points, v):
            return TOUCHING
        unevenness = _measure(active_set, points, v, slopes)
        tolerance = TOLERANCE * dot(v, v)
        if _activate(active_set, points, slopes, max(tolerance, 4 * unevenness)):
            last_unevenness = np.inf
        elif tolerance < unevenness < last_unevenness / 2:
            last_unevenness = unevenness
        else:
            return OPTIMAL
        moves[:] = 0
        has_arrived = minimise_active(active_set, slopes, no_caps, moves)
        for point in range(len(moves)):
            if moves[point] != 0:
                add_row(v, moves[point], points.Z, point)
        if not has_arrived:
            break
    return UNFINISHED


@jit_part
def _is_noise(active_set: ActiveSet, points: Points, v: Floats) -> bool:
    """Whether v is zero to within rounding in every column, each judged in its own units."""
    longest = 0.0
    for i in range(active_set.size[0]):
        longest = max(longest, points.lifted_norms[active_set.members[i]])
    if dot(v, v) > NOISE**2 * longest * active_set.size[0]:
        return False
    reach = points.spare[0]
    reach[:] = 0
    for i in range(active_set.size[0]):
        for position in range(row_length(points.Z, active_set.members[i])):
            column, value = entry(points.Z, active_set.members[i], position)
            reach[column] = max(reach[column], abs(value))
    for column in range(len(v)):
        if abs(v[column]) > NOISE * reach[column] > 0:
            return False
    return True


@jit_part
def _measure(active_set: ActiveSet, points: Points, v: Floats, slopes: Floats) -> float:
    """Find how far each point scores above its group's ρ. Return the active points' spread."""
    for point in range(len(slopes)):
        slopes[point] = row_dot(points.Z, point, v)
    rho = points.spare[0, : points.n_groups]
    rho[:] = 0
    for i in range(active_set.size[0]):
        rho[points.groups[active_set.members[i]]] += (
            active_set.weights[i] * slopes[active_set.members[i]]
        )
    for point in range(len(slopes)):
        slopes[point] -= rho[np.uintp(points.groups[point])]
    unevenness = 0.0
    for i in range(active_set.size[0]):
        unevenness = max(unevenness, abs(slopes[active_set.members[i]]))
    return unevenness


@jit_part
def _activate(active_set: ActiveSet, points: Points, slopes: Floats, threshold: float) -> bool:
    """Activate the points that fall shortest. Return whether there were any."""
    size, ceiling = active_set.size[0], np.inf
    for _ in range(BATCH):
        worst, shortfall = -1, threshold
        for point in range(len(slopes)):
            if shortfall < -slopes[point] < ceiling:
                worst, shortfall = point, -slopes[point]
        if worst < 0 or not append(active_set, points, worst, 0.0):
            break
        ceiling = shortfall  # ties wait for the next round, as most are copies of this point
    return bool(active_set.size[0] > size)


@jit
def append(active_set: ActiveSet, points: Points, new: int, weight: float) -> bool:
    """Make a point active, unless it lies in the span of the active ones."""
    size = active_set.size[0]
    if size == len(active_set.members):
        return False
    lifted, column = points.spare[0], active_set.spare[0, :size]
    lifted[:] = 0
    add_row(lifted, 1.0, points.Z, new)
    lifted[points.groups[new] - points.n_groups] = 1.0
    _find_coordinates(active_set, points, lifted, column)
    height_squared = points.lifted_norms[new] - dot(column, column)
    if height_squared < SHAKY * points.lifted_norms[new] or _is_shaky(active_set, points):
        height_squared = _correct(active_set, points, lifted, column)
    if not height_squared > DEPENDENT * points.lifted_norms[new]:
        return False
    height = math.sqrt(height_squared)
    for i in range(size):
        active_set.R[i, size] = column[i]
    active_set.R[size, size] = height
    for group in range(points.n_groups):
        inside = dot(column, active_set.carried[group, :size])
        active_set.carried[group, size] = ((group == points.groups[new]) - inside) / height
    active_set.members[size], active_set.weights[size] = new, weight
    active_set.size[0] += 1
    return True


@jit
def _find_coordinates(
    active_set: ActiveSet, points: Points, lifted: Floats, result: Floats
) -> None:
    """R⁻ᵀAᵀ·lifted: a vector's coordinates in an orthonormal basis of the active points."""
    first_lift = len(lifted) - points.n_groups
    for i in range(len(result)):
        member = active_set.members[i]
        result[i] = row_dot(points.Z, member, lifted) + lifted[first_lift + points.groups[member]]
    solve_transposed(active_set.R, result)


@jit_part
def _is_shaky(active_set: ActiveSet, points: Points) -> bool:
    for i in range(active_set.size[0]):
        if active_set.R[i, i] ** 2 < SHAKY * points.lifted_norms[active_set.members[i]]:
            return True
    return False


@jit_part
def _correct(active_set: ActiveSet, points: Points, lifted: Floats, column: Floats) -> float:
    """Refine a lifted point's coordinates. Return its squared distance from the span, or 0."""
    first_lift, residual = len(lifted) - points.n_groups, points.spare[1]
    multiples, correction = active_set.spare[1, : len(column)], active_set.spare[2, : len(column)]
    for _ in range(MAX_CORRECTIONS):
        # Each try starts from the point itself, as an earlier one's rounding would stay in R.
        copy(multiples, column)
        copy(residual, lifted)
        solve(active_set.R, multiples)
        for i in range(len(multiples)):
            add_row(residual, -multiples[i], points.Z, active_set.members[i])
            residual[first_lift + points.groups[active_set.members[i]]] -= multiples[i]
        _find_coordinates(active_set, points, residual, correction)
        add_multiple(column, 1.0, correction)
        whole, inside = dot(residual, residual), dot(correction, correction)
        if inside <= CORRECTED * whole:
            return whole - inside
    return 0.0
