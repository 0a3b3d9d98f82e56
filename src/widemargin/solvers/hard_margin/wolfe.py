"""Wolfe's active-set method (1976) for the shortest v = Σλᵢzᵢ on a pool of points.

At the optimum, zᵢ·v has one level on all active points of a group, and no point lies below it.
Each round activates the points furthest below, then moves towards the shortest v that the active
points span, dropping each one whose weight reaches zero on the way.

v is corrected, never summed afresh, and each step is solved from the scores as measured. So every
round also refines the last, and v keeps its direction when it is far shorter than the points.
"""

import numpy as np

from widemargin.data.storage import add_row, entry, row_dot, row_length
from widemargin.runtime.arrays import Floats, add_multiple, dot
from widemargin.runtime.jit import jit
from widemargin.runtime.rounding import EPSILON
from widemargin.solvers.hard_margin.face import Face, append, remove, solve, solve_transposed
from widemargin.solvers.hard_margin.pool import Points

OPTIMAL, TOUCHING, UNFINISHED = range(3)

TOLERANCE = 1e-13  # on a score, relative to ‖v‖²
NOISE = 32 * EPSILON  # what rounding may leave of v, relative to the points
BATCH = 6  # points activated per round: more saves scoring, but more are dropped again


@jit
def pivot(face: Face, points: Points, v: Floats, max_rounds: int) -> int:
    """Improve `face` and `v` in place. Return why it stopped."""
    shortfalls = np.empty(len(points.groups))
    last_unevenness = np.inf
    for _ in range(max_rounds):
        if _is_noise(face, points, v):
            return TOUCHING
        unevenness = _measure(face, points, v, shortfalls)
        tolerance = TOLERANCE * dot(v, v)
        if _activate(face, points, shortfalls, max(tolerance, 4 * unevenness), len(v)):
            last_unevenness = np.inf
        elif tolerance < unevenness < last_unevenness / 2:
            last_unevenness = unevenness
        else:
            return OPTIMAL
        _descend(face, points, v, shortfalls)
    return UNFINISHED


@jit
def _is_noise(face: Face, points: Points, v: Floats) -> bool:
    """Whether v is zero to within rounding in every column, each judged in its own units."""
    longest = 0.0
    for i in range(face.size[0]):
        longest = max(longest, points.lifted_norms[face.members[i]])
    if dot(v, v) > NOISE**2 * longest * face.size[0]:
        return False
    reach = np.zeros(len(v))
    for i in range(face.size[0]):
        for position in range(row_length(points.Z, face.members[i])):
            column, value = entry(points.Z, face.members[i], position)
            reach[column] = max(reach[column], abs(value))
    for column in range(len(v)):
        if abs(v[column]) > NOISE * reach[column] > 0:
            return False
    return True


@jit
def _measure(face: Face, points: Points, v: Floats, shortfalls: Floats) -> float:
    """Find how far each point scores below its group's level. Return the active points' spread."""
    for point in range(len(shortfalls)):
        shortfalls[point] = -row_dot(points.Z, point, v)
    levels = np.zeros(points.n_groups)
    for i in range(face.size[0]):
        levels[points.groups[face.members[i]]] -= face.weights[i] * shortfalls[face.members[i]]
    for point in range(len(shortfalls)):
        shortfalls[point] += levels[points.groups[point]]
    unevenness = 0.0
    for i in range(face.size[0]):
        unevenness = max(unevenness, abs(shortfalls[face.members[i]]))
    return unevenness


@jit
def _activate(
    face: Face, points: Points, shortfalls: Floats, threshold: float, n_columns: int
) -> bool:
    """Activate the points that fall shortest. Return whether there were any."""
    size, ceiling = face.size[0], np.inf
    for _ in range(BATCH):
        worst, shortfall = -1, threshold
        for point in range(len(shortfalls)):
            if shortfall < shortfalls[point] < ceiling:
                worst, shortfall = point, shortfalls[point]
        if worst < 0 or not append(face, points, worst, 0.0, n_columns):
            break
        ceiling = shortfall  # ties wait for the next round, as most are copies of this point
    return bool(face.size[0] > size)


@jit
def _descend(face: Face, points: Points, v: Floats, shortfalls: Floats) -> None:
    """Move to the shortest v on the active points, dropping those whose weight runs out."""
    gradient, moves = face.carried[-1], np.zeros(len(shortfalls))
    for i in range(face.size[0]):
        gradient[i] = -shortfalls[face.members[i]]
    solve_transposed(face.R, gradient[: face.size[0]])
    while True:
        decrease = _newton_step(face, points.n_groups)
        length, blocker = 1.0, -1
        for i in range(len(decrease)):
            if face.weights[i] < length * decrease[i]:
                length, blocker = face.weights[i] / decrease[i], i
        for i in range(len(decrease)):
            face.weights[i] = max(0.0, face.weights[i] - length * decrease[i])
            moves[face.members[i]] -= length * decrease[i]
            gradient[i] *= 1 - length
        if blocker < 0:
            break
        remove(face, blocker)
    for point in range(len(moves)):
        if moves[point] != 0:
            add_row(v, moves[point], points.Z, point)


@jit
def _newton_step(face: Face, n_groups: int) -> Floats:
    """What to take off each weight to minimise ‖v‖ while each group keeps its sum."""
    size = face.size[0]
    gradient, sums = face.carried[-1, :size], face.carried[0, :size]
    _project_out(gradient, sums)
    if n_groups == 2:
        other_sums = face.carried[1, :size].copy()
        _project_out(other_sums, sums)
        _project_out(gradient, other_sums)
    step = gradient.copy()
    solve(face.R, step)
    return step


@jit
def _project_out(vector: Floats, direction: Floats) -> None:
    add_multiple(vector, -dot(vector, direction) / dot(direction, direction), direction)
