"""Sequential minimal optimisation with second-order pair selection (Fan, Chen and Lin 2005).

It runs on one working set, whose variables are sorted by group.

A loop that finds the place of a minimum does not vectorise, but an integer minimum does. So each
value becomes an integer that sorts the same way, with the place written over its lowest bits.
"""

from typing import NamedTuple

import numpy as np

from widemargin.kernels.cache import KernelRows, fetch
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit, jit_inner

MAX_WORKING_SET = 2048  # variables, unless their kernel is already stored
FLAT = 1e-15  # stands in for a curvature that is not positive, relative to the largest K
_BARRED = 1e30  # added to the slope of a variable that cannot move that way


class WorkingSet(NamedTuple):
    K: KernelRows
    gradient: Floats
    beta: Floats
    lower: Floats
    upper: Floats
    edges: Indices  # where each group starts, and the last one ends


@jit
def smo(working_set: WorkingSet, violation: float, target: float, max_iterations: int) -> int:
    """Improve β and the gradient until the violation is within `target`. Return the iterations."""
    K, gradient, beta, lower, upper, edges = working_set
    # Slopes are gradients less their group's ρ, in units of the violation. Then the kernel's
    # precision suffices for them, whatever the scale. Each group has an origin near its lowest.
    slopes, rise_bar, fall_bar = K.room[0, : len(beta)], K.room[1], K.room[2]
    origins, diagonal, real = K.room[3, : len(edges) - 1], K.diagonal, K.store.dtype.type
    rho = (
        _lowest_rising_gradient(working_set, 0),
        _lowest_rising_gradient(working_set, len(origins) - 1),
    )
    flat = 0.0
    for group in range(len(origins)):
        origins[group] = 0
        for k in range(edges[group], edges[group + 1]):
            slopes[k] = (gradient[k] - rho[group]) / violation
            rise_bar[k] = _BARRED * (beta[k] >= upper[k])
            fall_bar[k] = _BARRED * (beta[k] <= lower[k])
            flat = max(flat, abs(diagonal[k]))
    flat, iterations = (flat or 1.0) * FLAT, 0

    while iterations < max_iterations:
        i, worst, start, stop = -1, target / violation, 0, 0
        for group in range(len(origins)):
            a, b = edges[group], edges[group + 1]
            low, high = _extremes(slopes[a:b], rise_bar[a:b], fall_bar[a:b], origins[group])
            if b > a and not rise_bar[a + low] and not fall_bar[a + high]:
                origins[group] = slopes[a + low]
                if slopes[a + high] - slopes[a + low] > worst:
                    i, worst, start, stop = a + low, slopes[a + high] - slopes[a + low], a, b
        if i < 0 or (K.slots[i] < 0 and fetch(K, i) < 0):
            break
        row = K.store[K.slots[i]]
        j = start + _best_partner(
            slopes[start:stop], fall_bar[start:stop], diagonal[start:stop], row[start:stop],
            slopes[i], diagonal[i], real(flat),
        )  # fmt: skip
        curvature = max(np.float64(diagonal[i]) + diagonal[j] - 2 * row[j], flat)
        rise_room, fall_room = upper[i] - beta[i], beta[j] - lower[j]
        step = min((slopes[j] - slopes[i]) * violation / curvature, rise_room, fall_room)
        if not step > 0 or (K.slots[j] < 0 and fetch(K, j) < 0):
            break
        # A step that all but reaches a bound takes it, or rounding would leave a free variable.
        beta[i] = upper[i] if step >= rise_room * (1 - 1e-15) else beta[i] + step
        beta[j] = lower[j] if step >= fall_room * (1 - 1e-15) else beta[j] - step
        rise_bar[i], fall_bar[i] = _BARRED * (beta[i] >= upper[i]), 0
        rise_bar[j], fall_bar[j] = 0, _BARRED * (beta[j] <= lower[j])
        _add_difference(slopes, real(step / violation), row, K.store[K.slots[j]])
        iterations += 1

    for group in range(len(origins)):
        for k in range(edges[group], edges[group + 1]):
            gradient[k] = rho[group] + slopes[k] * violation
    return iterations


@jit_inner
def _lowest_rising_gradient(working_set: WorkingSet, group: int) -> float:
    lowest = np.inf
    for k in range(working_set.edges[group], working_set.edges[group + 1]):
        if working_set.beta[k] < working_set.upper[k]:
            lowest = min(lowest, working_set.gradient[k])
    return lowest if lowest < np.inf else 0.0


@jit_inner
def _place_bits(size: int) -> np.int32:
    mask = MAX_WORKING_SET - 1
    while mask < size - 1:
        mask = 2 * mask + 1
    return np.int32(mask)


@jit_inner
def _key(value: float, place: int, mask: np.int32) -> np.int32:
    bits = np.float32(value).view(np.int32)
    ordered = np.int32(bits ^ np.int32(np.int32(bits >> 31) & 0x7FFFFFFF))
    return np.int32(np.int32(ordered & ~mask) | np.int32(place))


@jit_inner
def _extremes(slopes: Array, rise_bar: Array, fall_bar: Array, origin: float) -> tuple[int, int]:
    """The places of the lowest slope that may rise, and of the highest that may fall.

    Keys keep only about 12 bits of a value, so values are measured from an origin near the lowest.
    """
    lowest, highest, mask = np.int32(2**31 - 1), np.int32(-(2**31)), _place_bits(len(slopes))
    for k in range(len(slopes)):
        slope = slopes[k] - origin
        lowest = min(lowest, _key(slope + rise_bar[k], k, mask))
        highest = max(highest, _key(slope - fall_bar[k], k, mask))
    return int(lowest & mask), int(highest & mask)


@jit_inner
def _best_partner(
    slopes: Array,
    fall_bar: Array,
    diagonal: Array,
    row: Array,
    slope: float,
    own: float,
    flat: float,
) -> int:
    """The place of the variable whose fall, against the chosen one's rise, gains the most."""
    best, zero, unit = np.int32(0), slopes.dtype.type(0), flat / slopes.dtype.type(FLAT)
    mask = _place_bits(len(slopes))
    for k in range(len(slopes)):
        difference = max(slopes[k] - slope, zero) if fall_bar[k] == 0 else zero
        gain = difference * difference * unit / max(own + diagonal[k] - row[k] - row[k], flat)
        best = max(best, np.int32(np.int32(np.float32(gain).view(np.int32) & ~mask) | np.int32(k)))
    return int(best & mask)


@jit_inner
def _add_difference(slopes: Array, factor: float, plus: Array, minus: Array) -> None:
    for k in range(len(slopes)):
        slopes[k] += factor * (plus[k] - minus[k])
