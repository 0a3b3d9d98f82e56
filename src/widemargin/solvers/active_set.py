"""The free variables of an active-set method, with a factor that is updated as they drop out.

The objective is quadratic with Hessian RᵀR on these variables. Each lies between 0 and a cap, and
the variables of each group keep their sum. One whose group is -1 is in none.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from widemargin.runtime.arrays import Floats, Indices, add_multiple, copy, dot
from widemargin.runtime.jit import jit, jit_part, jit_vectorised

DROP_WORK = 1 << 28  # entries of R that one descent may pass over


class ActiveSet(NamedTuple):
    """Arrays with room to grow. The first `size[0]` places of each are in use."""

    size: Indices
    members: Indices
    weights: Floats
    R: Floats
    # Vectors in the coordinates of R, which turn with it: R⁻ᵀ times the indicator of each group,
    # and last R⁻ᵀ times the gradient.
    carried: Floats
    spare: Floats  # room for three vectors

    @classmethod
    def empty(cls, capacity: int, n_groups: int) -> "ActiveSet":
        return cls(
            size=np.zeros(1, np.intp),
            members=np.zeros(capacity, np.intp),
            weights=np.zeros(capacity),
            R=np.empty((capacity, capacity)),
            carried=np.zeros((n_groups + 1, capacity)),
            spare=np.empty((3, capacity)),
        )

    @classmethod
    def factored(
        cls, hessian: Floats, members: Indices, weights: Floats, groups: Indices, n_groups: int
    ) -> "ActiveSet | None":
        """A full set, unless the Hessian is not positive definite. It is overwritten."""
        factor, is_indefinite = lapack.dpotrf(hessian.T, lower=True, overwrite_a=True)
        if is_indefinite:
            return None
        active_set = cls.empty(len(members), n_groups)
        active_set.fill(members, weights, factor.T, groups)
        return active_set

    def dropped(self, members: Indices) -> Indices:
        """Of a sorted superset of the members, the variables that are not active."""
        is_gone = np.ones(len(members), bool)
        is_gone[members.searchsorted(self.members[: self.size[0]])] = False
        return members[is_gone]

    def fill(self, members: Indices, weights: Floats, R: Floats, groups: Indices) -> None:
        """Start from a factor made elsewhere. All four arguments are in the members' order."""
        self.size[0] = size = len(members)
        self.members[:size], self.weights[:size], self.R[:size, :size] = members, weights, R
        for group, indicator in enumerate(self.carried[:-1, :size]):
            indicator[:] = groups == group
            solve_transposed(self.R, indicator)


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
def minimise_active(active_set: ActiveSet, slopes: Floats, caps: Floats, moves: Floats) -> bool:
    """Move to the minimum over the active variables, dropping each that meets a bound on the way.

    The move is added to `moves`. All three arrays have an entry for every variable, member or not.
    Return False if it stopped on the way, to let Ctrl-C in.
    """
    gradient = active_set.carried[-1]
    for i in range(active_set.size[0]):
        gradient[i] = slopes[active_set.members[i]]
    solve_transposed(active_set.R, gradient[: active_set.size[0]])
    for _ in range(1 + DROP_WORK // (1 + active_set.size[0] ** 2)):
        if not active_set.size[0]:
            return True
        decrease = active_set.spare[0, : active_set.size[0]]
        _newton_step(active_set, decrease)
        length, blocker = 1.0, -1
        for i in range(len(decrease)):
            room = (
                active_set.weights[i]
                if decrease[i] > 0
                else caps[active_set.members[i]] - active_set.weights[i]
            )
            if room < length * abs(decrease[i]):
                length, blocker = max(0.0, room) / abs(decrease[i]), i
        for i in range(len(decrease)):
            active_set.weights[i] = max(0.0, active_set.weights[i] - length * decrease[i])
            moves[active_set.members[i]] -= length * decrease[i]
            gradient[i] *= 1 - length
        if blocker < 0:
            return True
        _remove(active_set, blocker)
    return False


@jit_part
def _newton_step(active_set: ActiveSet, step: Floats) -> None:
    """Find what to take off each weight to reach the minimum while each group keeps its sum."""
    size = active_set.size[0]
    gradient, sums = active_set.carried[-1, :size], active_set.carried[0, :size]
    _project_out(gradient, sums)
    if len(active_set.carried) == 3:
        other_sums = active_set.spare[1, :size]
        copy(other_sums, active_set.carried[1])
        _project_out(other_sums, sums)
        _project_out(gradient, other_sums)
    copy(step, gradient)
    solve(active_set.R, step)


@jit
def _project_out(vector: Floats, direction: Floats) -> None:
    square = dot(direction, direction)
    if square > 0:
        add_multiple(vector, -dot(vector, direction) / square, direction)


@jit_part
def _remove(active_set: ActiveSet, place: int) -> None:
    """Drop the variable at `place`, and rotate R back into a triangle."""
    R, last = active_set.R, active_set.size[0] - 1
    for i in range(last + 1):
        _shift_left(R[i, max(place, i - 1) : last + 1])
    _shift_left(active_set.weights[place : last + 1])
    for i in range(place, last):
        active_set.members[i] = active_set.members[i + 1]
        length = math.sqrt(R[i, i] ** 2 + R[i + 1, i] ** 2)
        cosine, sine = R[i, i] / length, R[i + 1, i] / length
        _rotate(R[i, i:last], R[i + 1, i:last], cosine, sine)
        for k in range(len(active_set.carried)):
            upper, lower = active_set.carried[k, i], active_set.carried[k, i + 1]
            active_set.carried[k, i] = cosine * upper + sine * lower
            active_set.carried[k, i + 1] = cosine * lower - sine * upper
    active_set.size[0] = last


@jit_vectorised
def _shift_left(values: Floats) -> None:
    for i in range(len(values) - 1):
        values[i] = values[i + 1]


@jit_vectorised
def _rotate(upper: Floats, lower: Floats, cosine: float, sine: float) -> None:
    for i in range(len(upper)):
        upper[i], lower[i] = (
            cosine * upper[i] + sine * lower[i],
            cosine * lower[i] - sine * upper[i],
        )


def in_own_span(gram: Floats, floor: float = -1.0) -> tuple[Floats, Indices]:
    """Their coordinates, and the points that span the rest, whose coordinates form a triangle.

    A squared height below `floor` counts as 0; by default LAPACK sets it. `gram` is overwritten.
    """
    factor, order, rank, _ = lapack.dpstrf(gram.T, tol=floor, lower=True, overwrite_a=True)
    coordinates = np.zeros((len(gram), max(1, rank)))
    coordinates[order - 1, :rank] = np.tril(factor[:, :rank])
    return coordinates, order[:rank] - 1
