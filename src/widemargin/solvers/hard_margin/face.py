"""The active points, with a triangular factor that is updated as they come and go.

The lifted active points are the columns of A, and RᵀR = AᵀA. No Q is stored, so sparse points
stay sparse. Inner products alone would square the condition number; whenever that could matter,
a new column of R is corrected against the points themselves (Björck 1987), which is as accurate
as QR.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.data.storage import add_row, row_dot
from widemargin.runtime.arrays import Floats, Indices, add_multiple, dot
from widemargin.runtime.jit import jit, jit_vectorised
from widemargin.solvers.hard_margin.pool import Points

# Both are the squared sine of the angle between a point and the span of those before it.
SHAKY = 1e-6  # below this, inner products have lost too many digits
DEPENDENT = 1e-28  # below this, the angle is rounding noise
CORRECTED = 1e-3  # the share of a residual's square that may still lie in the span
MAX_CORRECTIONS = 6


class Face(NamedTuple):
    """Arrays with room to grow. The first `size[0]` places of each are in use."""

    size: Indices
    members: Indices
    weights: Floats
    R: Floats
    # Vectors in the coordinates of R, which turn with it: R⁻ᵀ times the indicator of each group,
    # and last R⁻ᵀ times the gradient.
    carried: Floats

    @classmethod
    def empty(cls, capacity: int, n_groups: int) -> "Face":
        return cls(
            size=np.zeros(1, np.intp),
            members=np.zeros(capacity, np.intp),
            weights=np.zeros(capacity),
            R=np.empty((capacity, capacity)),
            carried=np.zeros((n_groups + 1, capacity)),
        )


@jit_vectorised
def solve_transposed(R: Floats, x: Floats) -> None:
    """x ← R⁻ᵀx."""
    size = len(x)
    for i in range(size):
        x[i] /= R[i, i]
        add_multiple(x[i + 1 :], -x[i], R[i, i + 1 : size])


@jit_vectorised
def solve(R: Floats, x: Floats) -> None:
    """x ← R⁻¹x."""
    size = len(x)
    for i in range(size - 1, -1, -1):
        x[i] = (x[i] - dot(R[i, i + 1 : size], x[i + 1 :])) / R[i, i]


@jit
def append(face: Face, points: Points, new: int, weight: float, n_columns: int) -> bool:
    """Make a point active, unless it lies in the span of the active ones."""
    size = face.size[0]
    if size == len(face.members):
        return False
    lifted = np.zeros(n_columns + points.n_groups)
    add_row(lifted, 1.0, points.Z, new)
    lifted[n_columns + points.groups[new]] = 1.0
    column = _coordinates(face, points, lifted)
    height_squared = points.lifted_norms[new] - dot(column, column)
    if height_squared < SHAKY * points.lifted_norms[new] or _is_shaky(face, points):
        height_squared = _correct(face, points, lifted, column)
    if not height_squared > DEPENDENT * points.lifted_norms[new]:
        return False
    height = math.sqrt(height_squared)
    for i in range(size):
        face.R[i, size] = column[i]
    face.R[size, size] = height
    for group in range(points.n_groups):
        inside = dot(column, face.carried[group, :size])
        face.carried[group, size] = ((group == points.groups[new]) - inside) / height
    face.members[size], face.weights[size] = new, weight
    face.size[0] += 1
    return True


@jit
def _coordinates(face: Face, points: Points, lifted: Floats) -> Floats:
    """R⁻ᵀAᵀ·lifted: a vector's coordinates in an orthonormal basis of the active points."""
    first_lift = len(lifted) - points.n_groups
    result = np.empty(face.size[0])
    for i in range(len(result)):
        member = face.members[i]
        result[i] = row_dot(points.Z, member, lifted) + lifted[first_lift + points.groups[member]]
    solve_transposed(face.R, result)
    return result


@jit
def _is_shaky(face: Face, points: Points) -> bool:
    for i in range(face.size[0]):
        if face.R[i, i] ** 2 < SHAKY * points.lifted_norms[face.members[i]]:
            return True
    return False


@jit
def _correct(face: Face, points: Points, lifted: Floats, column: Floats) -> float:
    """Refine a lifted point's coordinates. Return its squared distance from the span, or 0."""
    first_lift = len(lifted) - points.n_groups
    for _ in range(MAX_CORRECTIONS):
        # Each try starts from the point itself, as an earlier one's rounding would stay in R.
        multiples, residual = column.copy(), lifted.copy()
        solve(face.R, multiples)
        for i in range(len(multiples)):
            add_row(residual, -multiples[i], points.Z, face.members[i])
            residual[first_lift + points.groups[face.members[i]]] -= multiples[i]
        correction = _coordinates(face, points, residual)
        add_multiple(column, 1.0, correction)
        whole, inside = dot(residual, residual), dot(correction, correction)
        if inside <= CORRECTED * whole:
            return whole - inside
    return 0.0


@jit
def remove(face: Face, place: int) -> None:
    """Drop the active point at `place`, and rotate R back into a triangle."""
    R, last = face.R, face.size[0] - 1
    for i in range(last + 1):
        _close_gap(R[i, max(place, i - 1) : last + 1])
    _close_gap(face.weights[place : last + 1])
    for i in range(place, last):
        face.members[i] = face.members[i + 1]
        length = math.sqrt(R[i, i] ** 2 + R[i + 1, i] ** 2)
        cosine, sine = R[i, i] / length, R[i + 1, i] / length
        _rotate(R[i, i:last], R[i + 1, i:last], cosine, sine)
        for k in range(len(face.carried)):
            upper, lower = face.carried[k, i], face.carried[k, i + 1]
            face.carried[k, i] = cosine * upper + sine * lower
            face.carried[k, i + 1] = cosine * lower - sine * upper
    face.size[0] = last


@jit_vectorised
def _close_gap(values: Floats) -> None:
    for i in range(len(values) - 1):
        values[i] = values[i + 1]


@jit_vectorised
def _rotate(upper: Floats, lower: Floats, cosine: float, sine: float) -> None:
    for i in range(len(upper)):
        upper[i], lower[i] = (
            cosine * upper[i] + sine * lower[i],
            cosine * lower[i] - sine * upper[i],
        )
