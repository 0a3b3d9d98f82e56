"""Passes over the active variables: how far from optimal they are, and which to work on next.

At the optimum each group has a level that no gradient is below if its variable may rise, and none
is above if it may fall. The violation is by how much the two sets overlap.
"""

from typing import NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit, jit_inner
from widemargin.solvers.dual.problem import Variables

JITTER = 0.1  # the worst violators are often neighbours; ranking them loosely spreads the block


class Iterate(NamedTuple):
    beta: Floats
    outputs: Floats  # Kc, for each row


@jit_inner
def _gradient(variables: Variables, iterate: Iterate, k: int) -> float:
    count = len(iterate.outputs)
    return float(iterate.outputs[k if k < count else k - count] + variables.linear[k])


@jit
def survey(variables: Variables, iterate: Iterate, active: Indices, ends: Floats) -> float:
    """Return the violation, or NaN if a gradient is not finite.

    `ends` gets, for each group, the lowest gradient that may rise and the highest that may fall.
    """
    for group in range(len(ends)):
        ends[group, 0], ends[group, 1] = np.inf, -np.inf
    checksum = 0.0
    for k in active:
        gradient, group = _gradient(variables, iterate, k), variables.groups[k]
        may_rise = iterate.beta[k] < variables.upper[k]
        may_fall = iterate.beta[k] > variables.lower[k]
        if (gradient < ends[group, 0]) & may_rise:
            ends[group, 0] = gradient
        if (gradient > ends[group, 1]) & may_fall:
            ends[group, 1] = gradient
        checksum += gradient
    violation = 0.0
    for group in range(len(ends)):
        violation = max(violation, ends[group, 1] - ends[group, 0])
    return violation if np.isfinite(checksum) else np.nan


@jit
def slacks(variables: Variables, iterate: Iterate, active: Indices, ends: Floats) -> Floats:
    """For each row, how far its gradients are from violating anything: negative if they do."""
    count = len(iterate.outputs)
    result = np.full(count, np.inf)
    for k in active:
        gradient, group = _gradient(variables, iterate, k), variables.groups[k]
        row = k if k < count else k - count
        rising = gradient - ends[group, 1] if iterate.beta[k] < variables.upper[k] else np.inf
        falling = ends[group, 0] - gradient if iterate.beta[k] > variables.lower[k] else np.inf
        result[row] = min(result[row], rising, falling)
    return result


@jit
def choose_block(
    variables: Variables,
    iterate: Iterate,
    active: Indices,
    ends: Floats,
    kept: Indices,
    n_new: int,
    seed: int,
) -> Array:
    """Mark `kept`, and about `n_new` of the worst violators from both ends of each group."""
    is_chosen = np.zeros(len(iterate.beta), np.bool_)
    for k in kept:
        is_chosen[k] = True
    quota = max(1, n_new // ends.size)
    scores, members = np.zeros((ends.size, quota)), np.full((ends.size, quota + 1), -1)
    extremes = members[:, quota]
    for k in active:
        gradient, group = _gradient(variables, iterate, k), variables.groups[k]
        rising = (ends[group, 1] - gradient) * (iterate.beta[k] < variables.upper[k])
        falling = (gradient - ends[group, 0]) * (iterate.beta[k] > variables.lower[k])
        heap, score = 2 * group + (falling > rising), max(rising, falling)
        if score > scores[heap, 0] and not is_chosen[k]:
            if gradient == ends[group, heap % 2]:
                extremes[heap] = k  # the very worst always go in, which guarantees progress
            score *= 1 - JITTER * (((k + seed) * 40503) & 65535) / 65536
            _push(scores[heap], members[heap], score, k)
    for k in members.ravel():
        if k >= 0:
            is_chosen[k] = True
    return is_chosen


@jit_inner
def _push(scores: Floats, members: Indices, score: float, member: int) -> None:
    """Offer a member to a heap that keeps the highest scores, with the lowest of them on top."""
    if score <= scores[0]:
        return
    place = 0
    while 2 * place + 1 < len(scores):
        child = 2 * place + 1
        if child + 1 < len(scores):
            child += scores[child + 1] < scores[child]
        if scores[child] >= score:
            break
        scores[place], members[place] = scores[child], members[child]
        place = child
    scores[place], members[place] = score, member
