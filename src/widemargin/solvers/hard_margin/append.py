"""Adding a point to the face.

The lifted active points are the columns of A, and RᵀR = AᵀA. No Q is stored, so sparse points
stay sparse. Inner products alone would square the condition number; whenever that could matter,
a new column of R is corrected against the points themselves (Björck 1987), which is as accurate
as QR.
"""

import math

from widemargin.data.storage import add_row, row_dot
from widemargin.runtime.arrays import Floats, add_multiple, copy, dot
from widemargin.runtime.jit import jit, jit_part
from widemargin.solvers.face import Face, solve, solve_transposed
from widemargin.solvers.hard_margin.pool import Points

# Both are the squared sine of the angle between a point and the span of those before it.
SHAKY = 1e-6  # below this, inner products have lost too many digits
DEPENDENT = 1e-28  # below this, the angle is rounding noise
CORRECTED = 1e-3  # the share of a residual's square that may still lie in the span
MAX_CORRECTIONS = 6


@jit
def append(face: Face, points: Points, new: int, weight: float) -> bool:
    """Make a point active, unless it lies in the span of the active ones."""
    size = face.size[0]
    if size == len(face.members):
        return False
    lifted, column = points.spare[0], face.spare[0, :size]
    lifted[:] = 0
    add_row(lifted, 1.0, points.Z, new)
    lifted[points.groups[new] - points.n_groups] = 1.0
    _find_coordinates(face, points, lifted, column)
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
def _find_coordinates(face: Face, points: Points, lifted: Floats, result: Floats) -> None:
    """R⁻ᵀAᵀ·lifted: a vector's coordinates in an orthonormal basis of the active points."""
    first_lift = len(lifted) - points.n_groups
    for i in range(len(result)):
        member = face.members[i]
        result[i] = row_dot(points.Z, member, lifted) + lifted[first_lift + points.groups[member]]
    solve_transposed(face.R, result)


@jit_part
def _is_shaky(face: Face, points: Points) -> bool:
    for i in range(face.size[0]):
        if face.R[i, i] ** 2 < SHAKY * points.lifted_norms[face.members[i]]:
            return True
    return False


@jit_part
def _correct(face: Face, points: Points, lifted: Floats, column: Floats) -> float:
    """Refine a lifted point's coordinates. Return its squared distance from the span, or 0."""
    first_lift, residual = len(lifted) - points.n_groups, points.spare[1]
    multiples, correction = face.spare[1, : len(column)], face.spare[2, : len(column)]
    for _ in range(MAX_CORRECTIONS):
        # Each try starts from the point itself, as an earlier one's rounding would stay in R.
        copy(multiples, column)
        copy(residual, lifted)
        solve(face.R, multiples)
        for i in range(len(multiples)):
            add_row(residual, -multiples[i], points.Z, face.members[i])
            residual[first_lift + points.groups[face.members[i]]] -= multiples[i]
        _find_coordinates(face, points, residual, correction)
        add_multiple(column, 1.0, correction)
        whole, inside = dot(residual, residual), dot(correction, correction)
        if inside <= CORRECTED * whole:
            return whole - inside
    return 0.0
