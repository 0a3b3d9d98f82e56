"""Passes over the active variables: how far from optimal they are, and which to work on next.

At the optimum each group has a level that no gradient is below if its variable may rise, and none
is above if it may fall. The violation is by how much the two sets overlap.
"""

import math

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit, jit_allocating, jit_inner
from widemargin.solvers.dual.problem import Iterate, Variables

JITTER = 0.1  # the worst violators are often neighbours; ranking them loosely spreads the block
# Violators are ranked by counting, in grades of 1/64 of an octave below the violation.
GRADES, GRADE_SHIFT, BITS_OF_ONE = 1024, 17, 0x3F800000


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
    return _violation(extremes) if math.isfinite(checksum) else np.nan


@jit_inner
def _violation(extremes: Floats) -> float:
    violation = 0.0
    for group in range(len(extremes)):
        violation = max(violation, extremes[group, 1] - extremes[group, 0])
    return violation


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


@jit_allocating
def select_working_set(
    variables: Variables,
    iterate: Iterate,
    rows: Indices,
    extremes: Floats,
    kept: Indices,
    n_new: int,
    seed: int,
) -> Indices:
    """In order, `kept` and about `n_new` of the worst violators from both ends of each group."""
    size = len(iterate.beta)
    tags, found = np.zeros(size, np.intp), np.empty(size + 1, np.intp)
    counts = np.zeros(extremes.size * GRADES, np.intp)
    for k in kept:
        tags[k] = _CERTAIN
    candidates = found[: _find_violators(variables, iterate, rows, extremes, tags, found)]
    _grade(variables, iterate, extremes, candidates, seed, tags, counts)
    return candidates[: _pick(candidates, tags, counts, max(1, n_new // extremes.size))]


_CERTAIN = -1  # the tag of a variable that goes in whatever its grade


@jit
def _find_violators(
    variables: Variables,
    iterate: Iterate,
    rows: Indices,
    extremes: Floats,
    tags: Indices,
    found: Indices,
) -> int:
    count = 0
    for offset in range(0, len(iterate.beta), len(iterate.outputs)):
        for row in rows:
            k = found[np.uintp(count)] = offset + row
            rising, falling = gradient_sides(variables, iterate, row, k)
            own = np.uint8(variables.groups[np.uintp(k)])
            count += (
                (rising < extremes[own, 1])
                | (falling > extremes[own, 0])
                | (tags[np.uintp(k)] != 0)
            )
    return count


@jit
def _grade(
    variables: Variables,
    iterate: Iterate,
    extremes: Floats,
    candidates: Indices,
    seed: int,
    tags: Indices,
    counts: Indices,
) -> None:
    """Tag each violator with its end and its grade there, 0 being the worst, and count the tags."""
    n_rows, violation, seen = len(iterate.outputs), _violation(extremes), 0
    for k in candidates:
        at = np.uintp(k)
        if tags[at]:
            continue
        rising, falling = gradient_sides(variables, iterate, k if k < n_rows else k - n_rows, k)
        own = np.uint8(variables.groups[at])
        rise, fall = extremes[own, 1] - rising, falling - extremes[own, 0]
        end, score = 2 * own + (fall > rise), max(rise, fall)
        if score == extremes[own, 1] - extremes[own, 0] and not seen >> end & 1:
            tags[at], seen = _CERTAIN, seen | 1 << end  # the very worst, which guarantees progress
            continue
        score *= (1 - JITTER / 65536 * (((k + seed) * 40503) & 65535)) / violation
        grade = (BITS_OF_ONE - np.float32(score).view(np.int32)) >> GRADE_SHIFT
        tags[at] = tag = end * GRADES + min(max(grade, 0), GRADES - 1)
        counts[np.uintp(tag)] += 1


@jit
def _pick(candidates: Indices, tags: Indices, counts: Indices, quota: int) -> int:
    """Move those chosen to the front, and return how many they are."""
    # Each count becomes the share of its grade to take, in 65,536ths. Adding shares up spreads
    # the choice over the one grade that is only taken in part.
    for first in range(0, len(counts), GRADES):
        room = quota
        for tag in range(first, first + GRADES):
            count = counts[tag]
            counts[tag] = 0 if room <= 0 else 65536 if count <= room else 1 + (room << 16) // count
            room -= count
    n_chosen = credit = 0
    for k in candidates:
        tag = tags[np.uintp(k)]
        credit += 65536 if tag == _CERTAIN else counts[np.uintp(tag)]
        candidates[np.uintp(n_chosen)] = k
        n_chosen, credit = n_chosen + (credit >> 16), credit & 65535
    return n_chosen
