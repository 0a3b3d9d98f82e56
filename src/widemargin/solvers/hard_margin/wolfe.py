"""Wolfe's active-set method (1976) for the shortest v = Σλᵢzᵢ on a pool of points.

At the optimum, zᵢ·v has one level on all active points of a group, and no point lies below it.
Each round activates the points furthest below, then moves towards the shortest v that the active
points span, dropping each one whose weight reaches zero on the way.

v is corrected, never summed afresh, and each step is solved from the scores as measured. So every
round also refines the last, and v keeps its direction when it is far shorter than the points.
"""

import numpy as np

from widemargin.data.storage import add_row, entry, row_dot, row_length
from widemargin.runtime.arrays import Floats, dot
from widemargin.runtime.jit import jit, jit_part
from widemargin.runtime.rounding import EPSILON
from widemargin.solvers.face import Face, descend
from widemargin.solvers.hard_margin.append import append
from widemargin.solvers.hard_margin.pool import Points

OPTIMAL, TOUCHING, UNFINISHED = range(3)

TOLERANCE = 1e-13  # on a score, relative to ‖v‖²
NOISE = 32 * EPSILON  # what rounding may leave of v, relative to the points
BATCH = 6  # points activated per round: more saves scoring, but more are dropped again


@jit
def pivot(face: Face, points: Points, v: Floats, max_rounds: int, room: Floats) -> int:
    """Improve `face` and `v` in place. Return why it stopped. `room` holds 3 values a point."""
    slopes, moves, no_caps = room[0], room[1], room[2]
    no_caps[:] = np.inf
    last_unevenness = np.inf
    for _ in range(max_rounds):
        if _is_noise(face, points, v):
            return TOUCHING
        unevenness = _measure(face, points, v, slopes)
        tolerance = TOLERANCE * dot(v, v)
        if _activate(face, points, slopes, max(tolerance, 4 * unevenness)):
            last_unevenness = np.inf
        elif tolerance < unevenness < last_unevenness / 2:
            last_unevenness = unevenness
        else:
            return OPTIMAL
        moves[:] = 0
        has_arrived = descend(face, slopes, no_caps, moves)
        for point in range(len(moves)):
            if moves[point] != 0:
                add_row(v, moves[point], points.Z, point)
        if not has_arrived:
            break
    return UNFINISHED


@jit_part
def _is_noise(face: Face, points: Points, v: Floats) -> bool:
    """Whether v is zero to within rounding in every column, each judged in its own units."""
    longest = 0.0
    for i in range(face.size[0]):
        longest = max(longest, points.lifted_norms[face.members[i]])
    if dot(v, v) > NOISE**2 * longest * face.size[0]:
        return False
    reach = points.spare[0]
    reach[:] = 0
    for i in range(face.size[0]):
        for position in range(row_length(points.Z, face.members[i])):
            column, value = entry(points.Z, face.members[i], position)
            reach[column] = max(reach[column], abs(value))
    for column in range(len(v)):
        if abs(v[column]) > NOISE * reach[column] > 0:
            return False
    return True


@jit_part
def _measure(face: Face, points: Points, v: Floats, slopes: Floats) -> float:
    """Find how far each point scores above its group's level. Return the active points' spread."""
    for point in range(len(slopes)):
        slopes[point] = row_dot(points.Z, point, v)
    levels = points.spare[0, : points.n_groups]
    levels[:] = 0
    for i in range(face.size[0]):
        levels[points.groups[face.members[i]]] += face.weights[i] * slopes[face.members[i]]
    for point in range(len(slopes)):
        slopes[point] -= levels[np.uintp(points.groups[point])]
    unevenness = 0.0
    for i in range(face.size[0]):
        unevenness = max(unevenness, abs(slopes[face.members[i]]))
    return unevenness


@jit_part
def _activate(face: Face, points: Points, slopes: Floats, threshold: float) -> bool:
    """Activate the points that fall shortest. Return whether there were any."""
    size, ceiling = face.size[0], np.inf
    for _ in range(BATCH):
        worst, shortfall = -1, threshold
        for point in range(len(slopes)):
            if shortfall < -slopes[point] < ceiling:
                worst, shortfall = point, -slopes[point]
        if worst < 0 or not append(face, points, worst, 0.0):
            break
        ceiling = shortfall  # ties wait for the next round, as most are copies of this point
    return bool(face.size[0] > size)
