"""Passes over the active variables: how far from optimal they are, and which to work on next.

At the optimum each group has a value ρ that no gradient is below if its variable may rise, and none
is above if it may fall. The violation is by how much the two sets overlap.
"""

import math

import numpy as np

from widemargin.kernels.matrix import RowBlock
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit, jit_inner
from widemargin.runtime.threads import Workers
from widemargin.solvers.dual.problem import Iterate, Variables

NEIGHBOUR = 1e-9  # the least kernel value with one
JITTER = 0.1  # the worst violators are often neighbours; ranking them loosely spreads the set


@jit_inner
def gradient_sides(variables: Variables, iterate: Iterate, row: int, k: int) -> tuple[float, float]:
    """Variable k's gradient if it may rise, or else ∞; and if it may fall, or else -∞."""
    at = np.uintp(k)  # unsigned indices skip the check for negative ones
    gradient, beta = iterate.outputs[np.uintp(row)] + variables.linear[at], iterate.beta[at]
    rising = gradient + _BARS[np.uintp(beta >= variables.upper[at])]
    return rising, gradient - _BARS[np.uintp(beta <= variables.lower[at])]


_BARS = (0.0, np.inf)  # looked up, since a branch on a variable's bounds cannot be predicted


@jit
def kkt_violation(variables: Variables, iterate: Iterate, rows: Indices, extremes: Floats) -> float:
    """Return the violation among these rows' variables, or NaN if an output is not finite.

    `extremes` gets each group's lowest gradient that may rise and its highest that may fall: what
    LIBSVM's papers call -m(α) and -M(α).
    """
    for group in range(len(extremes)):
        extremes[group, 0], extremes[group, 1] = np.inf, -np.inf
    checksum = 0.0
    for offset in range(0, len(iterate.beta), len(iterate.outputs)):
        for row in rows:
            rising, falling = gradient_sides(variables, iterate, row, offset + row)
            own = np.uint8(variables.groups[np.uintp(offset + row)])
            if rising < extremes[own, 0]:
                extremes[own, 0] = rising
            if falling > extremes[own, 1]:
                extremes[own, 1] = falling
            checksum += iterate.outputs[np.uintp(row)]
    violation = max(0.0, extremes[0, 1] - extremes[0, 0], extremes[-1, 1] - extremes[-1, 0])
    return violation if math.isfinite(checksum) else np.nan


@jit
def find_slacks(
    variables: Variables, iterate: Iterate, rows: Indices, extremes: Floats, slacks: Floats
) -> None:
    """Lower each row's slack to how far it is from violating anything: negative if it does."""
    for offset in range(0, len(iterate.beta), len(iterate.outputs)):
        for place in range(len(rows)):
            k = offset + rows[place]
            rising, falling = gradient_sides(variables, iterate, rows[place], k)
            own = np.uint8(variables.groups[np.uintp(k)])
            slacks[place] = min(
                slacks[place], rising - extremes[own, 1], extremes[own, 0] - falling
            )


def select_working_set(
    variables: Variables, iterate: Iterate, rows: Indices, extremes: Floats, kept: Indices, n: int
) -> Indices:
    """In order, `kept` and about `n` of the worst violators from both ends of each group."""
    size, quota = len(iterate.beta), max(1, n // extremes.size)
    is_chosen, found = np.zeros(size, np.bool_), np.empty((3, size + 1), np.int32)
    is_chosen[kept] = True
    candidates, ends, ranks = found[
        :, : _rank(variables, iterate, rows, extremes, is_chosen, found)
    ]
    for end in range(extremes.size):
        if len(own := (ends == end).nonzero()[0]) > quota:
            own = own[ranks[own].argpartition(quota)[:quota]]
        is_chosen[candidates[own]] = True
    return is_chosen.nonzero()[0]


@jit
def _rank(
    variables: Variables,
    iterate: Iterate,
    rows: Indices,
    extremes: Floats,
    kept: Array,
    found: Array,
) -> int:
    """Write each new violator, its end and its rank, in which the worst is lowest. Count them."""
    count, seed = 0, np.float32(extremes[0, 0]).view(np.int32)
    for offset in range(0, len(iterate.beta), len(iterate.outputs)):
        for row in rows:
            k, at = offset + row, np.uintp(count)
            rising, falling = gradient_sides(variables, iterate, row, k)
            own = np.uint8(variables.groups[np.uintp(k)])
            rise, fall = extremes[own, 1] - rising, falling - extremes[own, 0]
            share = max(rise, fall) / (extremes[own, 1] - extremes[own, 0])
            # The very worst keeps its rank, which guarantees progress.
            share *= 1 - (share < 1) * JITTER / 65536 * (((k + seed) * 40503) & 65535)
            found[0, at], found[1, at] = k, 2 * own + (fall > rise)
            found[2, at] = -np.float32(share).view(np.int32)
            count += (max(rise, fall) > 0) & (not kept[np.uintp(k)])
    return count


def select_neighbourhoods(
    variables: Variables,
    iterate: Iterate,
    rows: Indices,
    extremes: Floats,
    kernel: RowBlock,
    size: int,
    workers: Workers,
) -> Indices:
    """In order, the free or violating variables nearest the worst violator at each end.

    Where the kernel is local, neighbours must move together, and distant variables gain nothing by
    it. `kernel` is that of `rows`.
    """
    room = len(rows) * len(iterate.beta) // len(iterate.outputs) + 1
    found, pulls = np.empty((2, room), np.intp), np.empty(room)
    count = _find_candidates(variables, iterate, rows, extremes, found, pulls)
    (candidates, places), pulls = found[:, :count], pulls[:count]
    is_open, targets = np.ones(count, bool), kernel.restrict(places)
    for sign in (1, -1):
        quota, n_seeds = size // 2, 1
        signed = sign * pulls * is_open
        while quota > size // 8 and len(seeds := _largest(signed, n_seeds)):
            sources = targets.restrict(seeds)
            near = np.flatnonzero(targets.is_near(sources) & is_open)
            closeness = sources.product(np.ones(len(seeds)), targets.restrict(near), workers)
            closeness *= closeness > NEIGHBOUR
            closeness[near.searchsorted(seeds)] = np.inf
            chosen = near[_largest(closeness, max(quota, len(seeds)))]
            is_open[chosen], signed[chosen] = False, 0
            quota, n_seeds = quota - len(chosen), 4 * n_seeds
    return np.asarray(candidates[~is_open])


def _largest(values: Floats, count: int) -> Indices:
    """The places of so many, if they are positive."""
    places: Indices = np.array([values.argmax()]) if count == 1 else (values > 0).nonzero()[0]
    if len(places) > count:
        return places[values[places].argpartition(-count)[-count:]]
    return places[values[places] > 0]


@jit
def _find_candidates(
    variables: Variables,
    iterate: Iterate,
    rows: Indices,
    extremes: Floats,
    found: Indices,
    pulls: Floats,
) -> int:
    """Write each variable that is free or violates ρ, and its row's place. Count them.

    In the worst group, its pull is how far its gradient is below ρ. In any other, it is 0.
    """
    worst = int(extremes[-1, 1] - extremes[-1, 0] > extremes[0, 1] - extremes[0, 0])
    low, high, total, n_free = extremes[worst, 0], extremes[worst, 1], 0.0, 0
    for offset in range(0, len(iterate.beta), len(iterate.outputs)):
        for row in rows[:: 1 + len(rows) // 2048]:
            rising, falling = gradient_sides(variables, iterate, row, offset + row)
            if rising == falling and variables.groups[offset + row] == worst:
                total, n_free = total + rising, n_free + 1
    rho = (total + (low + high) / 2) / (n_free + 1)
    rho, count = min(max(rho, 0.99 * low + 0.01 * high), 0.01 * low + 0.99 * high), 0
    for offset in range(0, len(iterate.beta), len(iterate.outputs)):
        for place in range(len(rows)):
            k, at = offset + rows[place], np.uintp(count)
            rising, falling = gradient_sides(variables, iterate, rows[place], k)
            own = np.uint8(variables.groups[np.uintp(k)])
            level = rho if own == worst else (extremes[own, 0] + extremes[own, 1]) / 2
            found[0, at], found[1, at] = k, place
            pulls[at] = (max(level - rising, 0) - max(falling - level, 0)) * (own == worst)
            count += (rising <= level) | (falling >= level)
    return count
