"""The nearest points of the two hulls within a pool: set up a face, and drive Wolfe's method."""

import numpy as np
from scipy.linalg import lapack

from widemargin.data.storage import add_row
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.jit import jit
from widemargin.solvers.face import Face
from widemargin.solvers.hard_margin.append import SHAKY, append
from widemargin.solvers.hard_margin.pool import Points, Pool
from widemargin.solvers.hard_margin.problem import Candidate, Problem, normalised
from widemargin.solvers.hard_margin.wolfe import TOUCHING, UNFINISHED, pivot

MAX_ACTIVE = 10_000  # the factor of this many points takes 800 MB
BLOCK_FROM = 48  # from this many points on, LAPACK builds the factor faster than appending does
BURST_ENTRIES = 1 << 24  # scored in one compiled call, between looks at the clock and at Ctrl-C
# Wolfe's method is finite, but rounding could make it cycle. Real solves take under one.
ROUNDS_PER_POINT = 10


def nearest_in_pool(
    problem: Problem, index: Indices, start: Candidate | None, deadline: Deadline
) -> Candidate:
    """Solve the problem on the rows in `index`, which is sorted and holds the start's support."""
    pool = Pool.around(problem, index, start)
    face, v = _first_face(pool, is_rough=start is not None and start.is_rough)
    allowance = ROUNDS_PER_POINT * len(index)
    burst = min(allowance, 1 + BURST_ENTRIES // (pool.rows.n_entries + face.R.size))
    outcome, room = UNFINISHED, np.empty((3, len(index)))
    while outcome == UNFINISHED and allowance > 0 and not deadline.passed:
        outcome = pivot(face, pool.points, v, burst, room)
        allowance -= burst
    weights = np.zeros(len(index))
    weights[face.members[: face.size[0]]] = face.weights[: face.size[0]]
    return pool.candidate(
        normalised(weights, pool.points.groups), None if outcome == TOUCHING else v
    )


def _first_face(pool: Pool, *, is_rough: bool) -> tuple[Face, Floats]:
    """Activate the start's points, as far as they are independent. Return the face and its v."""
    n_groups = pool.points.n_groups
    capacity = min(len(pool.rows), pool.rows.n_columns + n_groups, MAX_ACTIVE)
    face = Face.empty(capacity, n_groups)
    # One place stays free, in case a group has no point among the heaviest.
    waiting = (-pool.start).argsort()[: min(np.count_nonzero(pool.start), capacity - 1)]
    if len(waiting) >= BLOCK_FROM:
        waiting = _factor_in_one_block(pool, face, waiting)
        if is_rough:  # what is left of a guess is mostly duplicates, each slow to turn down
            waiting = waiting[:0]
    v = np.zeros(pool.rows.n_columns)
    _complete(face, pool.points, waiting, pool.start, np.zeros(n_groups), v)
    return face, v


def _factor_in_one_block(pool: Pool, face: Face, chosen: Indices) -> Indices:
    """Fill the face with the points that inner products can tell apart. Return the others."""
    groups = pool.points.groups[chosen]
    gram = pool.rows.take(chosen).gram()
    gram += groups[:, None] == groups
    floor = SHAKY * pool.points.lifted_norms[chosen].max()
    factor, order, size, _ = lapack.dpstrf(gram.T, tol=floor, lower=True, overwrite_a=True)
    members, others = np.split(chosen[order - 1], [size])
    face.fill(members, pool.start[members], factor.T[:size, :size], pool.points.groups[members])
    return others


@jit
def _complete(
    face: Face, points: Points, waiting: Indices, weights: Floats, totals: Floats, v: Floats
) -> None:
    """Append the waiting points, make each group's weights sum to 1, and add up v."""
    for point in waiting:
        append(face, points, point, weights[point])
    for i in range(face.size[0]):
        totals[points.groups[face.members[i]]] += face.weights[i]
    for point in range(len(weights)):
        if totals[points.groups[point]] == 0 and append(face, points, point, 1.0):
            totals[points.groups[point]] = 1.0
    for i in range(face.size[0]):
        face.weights[i] /= totals[points.groups[face.members[i]]]
        add_row(v, face.weights[i], points.Z, face.members[i])
