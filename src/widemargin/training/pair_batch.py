"""The compiled solve of a batch of small pairs. It gives up on any that is out of the ordinary.

A pair's variables are the positive class's rows and then the other's. With ν those are its groups.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.kernels.on_demand import at_hand
from widemargin.runtime.arrays import Floats, Indices, add_multiple, copy
from widemargin.runtime.jit import jit, jit_allocating
from widemargin.solvers.dual.problem import DUST, LEAST_LEVEL, Variables
from widemargin.solvers.dual.selection import Iterate, survey
from widemargin.solvers.dual.smo import Block, smo
from widemargin.solvers.dual.solution import summarise
from widemargin.training.calibration import fit_sigmoid
from widemargin.training.folds import FOLDS

PATIENCE = 60  # SMO iterations for each variable
# A pair's facts. Its iterations are -1 if it failed, and its coefficients are β times its scale.
N_FACTS = 11
ITERATIONS, SIZE, N_SUPPORT, INTERCEPT, SCALE, NORM = range(6)
PRIMAL, DUAL, VIOLATION, SLOPE, OFFSET = range(6, N_FACTS)


class Classes(NamedTuple):
    """The rows, sorted by class."""

    starts: Indices  # of each class, and the end of the last
    rows: Indices  # in the data
    costs: Floats
    weights: Floats  # for the sigmoid
    within: Floats  # the kernel between each row and those of its class


class Batch(NamedTuple):
    pairs: Indices
    between: Floats  # the kernel between two runs of the sorted rows, which start at these places:
    top: int
    left: int
    nu: float  # 0 for a C
    tol: float


class Results(NamedTuple):
    """The pairs' support, end to end: rows in the data, places among a pair's rows, and β."""

    rows: Indices
    spots: Indices
    beta: Floats
    facts: Floats  # a row for each pair


@jit_allocating
def solve_batch(classes: Classes, batch: Batch, hands: Indices | None, results: Results) -> None:
    """`hands` is each row's fold. Without it, calibration is not even compiled."""
    filled = 0
    for place in range(len(batch.pairs)):
        one, other, facts = batch.pairs[place, 0], batch.pairs[place, 1], results.facts[place]
        first, second = classes.starts[one], classes.starts[other]
        split = classes.starts[one + 1] - first
        size = split + classes.starts[other + 1] - second
        index, K, table = np.empty(size, np.intp), np.empty((size, size)), np.empty((4, size))
        costs, beta, scores, weights = table[0], table[1], table[2], table[3]
        for k in range(size):
            index[k] = first + k if k < split else second + k - split
            costs[k], weights[k] = classes.costs[index[k]], classes.weights[index[k]]
        _assemble(classes, batch, first, second, split, K)
        _solve(K, split, costs, batch, beta, scores, facts)
        facts[N_SUPPORT] = _record(classes, index, split, beta, results, filled)
        filled += int(facts[N_SUPPORT])
        if hands is not None and min(split, size - split) >= FOLDS:
            trial, is_positive = np.empty((3, max(size, N_FACTS))), np.empty(size, np.bool_)
            for hand in range(FOLDS):
                for k in range(size):
                    costs[k] = classes.costs[index[k]] * (hands[index[k]] != hand)
                _solve(K, split, costs, batch, trial[0, :size], trial[1, :size], trial[2])
                facts[ITERATIONS] = -1 if trial[2, ITERATIONS] < 0 else facts[ITERATIONS]
                for k in range(size):
                    scores[k] = trial[1, k] if hands[index[k]] == hand else scores[k]
            for k in range(size):
                is_positive[k] = k < split
            facts[SLOPE], facts[OFFSET] = fit_sigmoid(scores, is_positive, weights)


@jit
def _assemble(
    classes: Classes, batch: Batch, first: int, second: int, split: int, K: Floats
) -> None:
    between = batch.between[first - batch.top :, second - batch.left :]
    for i in range(split):
        copy(K[i, :split], classes.within[first + i])
        copy(K[i, split:], batch.between[first - batch.top + i, second - batch.left :])
    for j in range(len(K) - split):
        copy(K[split + j, split:], classes.within[second + j])
        for i in range(split):
            K[split + j, i] = between[i, j]


@jit_allocating
def _solve(
    K: Floats, split: int, costs: Floats, batch: Batch, beta: Floats, scores: Floats, facts: Floats
) -> None:
    """Set β, each row's score and the facts of the solution."""
    size, n_groups, table = len(K), 2 if batch.nu else 1, np.empty((4, len(K)))
    variables = Variables(table[0], table[1], table[2], np.empty(size, np.int8))
    ends, edges, rows = np.empty((n_groups, 2)), np.empty(n_groups + 1, np.intp), np.arange(size)
    edges[0], edges[1], edges[n_groups] = 0, split, size
    facts[ITERATIONS], facts[SIZE] = -1, size
    iterate, gradient, iterations = Iterate(beta, scores), table[3], 0
    if not _start(K, split, costs, batch.nu, variables, iterate):
        return
    while True:
        violation = survey(variables, iterate, rows, ends)
        levels, square, objective, gap = summarise(variables, iterate, ends)
        # With ν, free rows score ± this until the solution is rescaled.
        level = (levels[0] - levels[1]) / 2 if batch.nu else 1.0
        tolerance = batch.tol * min(1.0, max(level, LEAST_LEVEL))
        if not violation > tolerance or iterations >= PATIENCE * size:
            break
        for k in range(size):
            gradient[k] = scores[k] + variables.linear[k]
        block = Block(at_hand(K), gradient, beta, variables.lower, variables.upper, edges)
        target = max(0.9 * tolerance, 0.01 * violation if batch.nu else 0.0)
        iterations += max(1, smo(block, violation, target, PATIENCE * size))
        for k in range(size):
            scores[k] = gradient[k] - variables.linear[k]
    if violation <= tolerance and LEAST_LEVEL < level < np.inf:
        intercept = -(levels[0] + levels[-1]) / 2 / level
        facts[ITERATIONS], facts[INTERCEPT], facts[SCALE] = iterations, intercept, 1 / level
        facts[NORM], facts[PRIMAL] = math.sqrt(max(square, 0.0)) / level, objective + gap
        facts[DUAL], facts[VIOLATION] = objective, violation / level
        for k in range(size):
            scores[k] = scores[k] / level + intercept


@jit
def _start(
    K: Floats, split: int, costs: Floats, nu: float, variables: Variables, iterate: Iterate
) -> bool:
    """State the problem, and find a feasible point if there is one."""
    positive = negative = 0.0
    n_positive = n_negative = 0
    for k in range(len(K)):
        positive, negative = positive + costs[k] * (k < split), negative + costs[k] * (k >= split)
        n_positive += (costs[k] > 0) & (k < split)
        n_negative += (costs[k] > 0) & (k >= split)
    unit = (
        1.0 if not nu else positive / n_positive if positive < negative else negative / n_negative
    )
    half = left = nu * (positive + negative) / 2 / unit
    iterate.outputs[:] = 0
    for k in range(len(K)):
        sign, left = 1.0 if k < split else -1.0, half if k == split else left
        bound = sign * costs[k] / unit
        variables.linear[k], variables.groups[k] = (0.0, int(k >= split)) if nu else (-sign, 0)
        variables.lower[k], variables.upper[k] = min(bound, 0.0), max(bound, 0.0)
        is_full = left >= abs(bound) - DUST * half
        iterate.beta[k] = 0.0 if left <= DUST * half else bound if is_full else sign * left
        if iterate.beta[k] != 0:
            left -= abs(iterate.beta[k])
            add_multiple(iterate.outputs, iterate.beta[k], K[k])
    return half * unit < min(positive, negative)


@jit
def _record(
    classes: Classes, index: Indices, split: int, beta: Floats, results: Results, start: int
) -> int:
    """Write the support in the data's order, by merging the two classes. Return its size."""
    i, j, at, rows = 0, split, start, classes.rows
    for spot in range(len(index)):
        is_first = j == len(index) or (i < split and rows[index[i]] < rows[index[j]])
        k = i if is_first else j
        results.rows[at], results.spots[at], results.beta[at] = rows[index[k]], spot, beta[k]
        i, j, at = i + is_first, j + (not is_first), at + (beta[k] != 0)
    return at - start
