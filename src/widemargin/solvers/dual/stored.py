"""SMO on a stored kernel matrix, for many problems and values of C in one compiled call.

The problems may be small pairs of classes, or the folds of a cross-validation, whose held-out rows
have weight 0. Each solve starts from that at the C before. One that is out of the ordinary is left
for the general solver.

The loops are plain throughout, since each array expression takes half a second to compile.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.kernels.cache import stored_rows
from widemargin.runtime.arrays import Array, Floats, Indices, add_multiple, copy, dot
from widemargin.runtime.jit import jit_allocating, jit_part, jit_vectorised
from widemargin.solvers.dual.problem import DualProblems, Iterate, Variables
from widemargin.solvers.dual.smo import WorkingSet, smo
from widemargin.solvers.dual.solution import (
    DualSolutions,
    fill_in_order,
    raise_cost,
    summarise,
    tolerance_at,
)
from widemargin.solvers.dual.working_set import gradient_sides, kkt_violation
from widemargin.solvers.settings import Settings

SMO_ITERATIONS_EACH = 60  # for each row, after which the general solver takes over
ROUND_REDUCTION = 0.03  # of the violation, after which a working set or a tolerance is renewed
SHRINK_FROM, SHRINK_SHARE = 1000, 0.5  # rows; and the most that may remain, to repay copying them
CALL_WORK = 1 << 28  # variables visited, after which a call returns to let Ctrl-C in


class StoredMatrix(NamedTuple):
    """A problem has all of K's rows, or those of two classes. Each class's lie side by side."""

    K: Array  # between two classes, only the block above the diagonal is read
    places: Indices  # in K, of the problems' rows
    roundoff: float  # about what its values are off by
    period: int  # problems that lie so far apart have the same rows


def solve_stored(
    matrix: StoredMatrix,
    problems: DualProblems,
    Cs: Floats,
    settings: Settings,
    found: DualSolutions,
) -> None:
    """Solve each problem at its next values of C, for as long as plain SMO will do."""
    done, tol = 0, float(settings.tol)
    while done < len(problems.sums):
        settings.deadline.raise_if_abandoned()
        done = _solve_some(matrix, problems, Cs, tol, found, done)


@jit_allocating
def _solve_some(
    matrix: StoredMatrix,
    problems: DualProblems,
    Cs: Floats,
    tol: float,
    found: DualSolutions,
    first: int,
) -> int:
    """Take the problems in turn, those on the same rows together. Return the next turn."""
    stated, parts, n_rows = problems.variables, problems.parts, len(matrix.places)
    n_alike, K, work = len(problems.sums) // matrix.period, matrix.K, 0
    for turn in range(first, len(problems.sums)):
        if work > CALL_WORK:
            return turn
        place = turn % n_alike * matrix.period + turn // n_alike
        start, sums = parts.starts[place], problems.sums[place]
        count = parts.starts[place + 1] - start
        if count < len(matrix.K) and (turn == first or turn % n_alike == 0):
            K = _of_two_classes(
                matrix.K, matrix.places[start : start + count], parts.targets[start:]
            )
        size = count * len(stated.linear) // n_rows
        table, own, order = np.zeros((6, size)), np.empty(size, np.intp), np.arange(size)
        variables = Variables(table[0], table[1], table[2], np.empty(size, np.int8))
        beta, outputs, counted = table[3], table[4, :count], table[5]
        iterate, extremes = Iterate(beta, outputs), np.empty((len(sums), 2))
        for k in range(size):
            own[k] = start + k % count + k // count * n_rows
            variables.linear[k], variables.groups[k] = stated.linear[own[k]], stated.groups[own[k]]
            beta[k] = found.beta[max(0, found.n_solved[place] - 1), own[k]]
        reduction = ROUND_REDUCTION * (problems.is_rescaled or size > min(count, SHRINK_FROM))
        for step in range(found.n_solved[place], len(Cs)):
            for k in range(size):
                variables.lower[k] = Cs[step] * stated.lower[own[k]]
                variables.upper[k] = Cs[step] * stated.upper[own[k]]
            if step:
                _update(K, iterate, counted)
                add_multiple(
                    outputs, raise_cost(variables, Cs[step] / Cs[step - 1], beta) - 1, outputs
                )
                copy(counted, beta)
            else:
                fill_in_order(variables, sums, order, beta)
            iterations, allowed = 0, SMO_ITERATIONS_EACH * count
            while True:
                _update(K, iterate, counted)
                violation = kkt_violation(variables, iterate, order[:count], extremes)
                tolerance = tolerance_at(tol, problems.units[place], problems.is_rescaled, extremes)
                if not violation > tolerance or iterations >= allowed:
                    break
                target = max(0.9 * tolerance, reduction * violation)
                chosen = _select(variables, iterate, extremes)
                working_set = _working_set(K, variables, iterate, chosen, len(sums))
                iterations += max(1, smo(working_set, violation, target, allowed - iterations))
                for i in range(len(chosen)):
                    beta[chosen[i]] = working_set.beta[i]
            work += iterations * count
            for k in range(size):
                found.beta[step, own[k]] = beta[k]
            error = 16 * matrix.roundoff * math.sqrt(dot(beta, beta))
            if not (violation <= tolerance and error <= tolerance):
                break
            rho, square, objective, gap = summarise(variables, iterate, extremes)
            copy(found.outputs[step, start : start + count], outputs)
            copy(found.rho[step, place], rho)
            at, found.n_solved[place] = (step, place), step + 1
            found.squares[at], found.errors[at], found.violations[at] = square, error, violation
            found.dual_objectives[at], found.gaps[at] = objective, gap
            found.iterations[at] = iterations
    return len(problems.sums)


@jit_part
def _select(variables: Variables, iterate: Iterate, extremes: Floats) -> Indices:
    """A variable for each row, or for just those that shrinking would keep if they are few.

    Of a row's two it is the one that is not zero, or else the one that may want to move.
    """
    beta, outputs, count = iterate.beta, iterate.outputs, len(iterate.outputs)
    chosen, last, n_active = np.empty((2, count), np.intp), len(beta) - count, 0
    for row in range(count):
        low, high = extremes[variables.groups[row], 0], extremes[variables.groups[row], 1]
        is_above = (
            2 * outputs[row] + variables.linear[row] + variables.linear[last + row] > low + high
        )
        k = row + last * (beta[last + row] != 0 or (beta[row] == 0 and is_above))
        rising, falling = gradient_sides(variables, iterate, row, k)
        chosen[0, row] = chosen[1, n_active] = k
        n_active += rising <= high or falling >= low
    return (
        chosen[1, :n_active]
        if count > SHRINK_FROM and n_active < SHRINK_SHARE * count
        else chosen[0]
    )


@jit_part
def _working_set(
    K: Array, variables: Variables, iterate: Iterate, chosen: Indices, n_groups: int
) -> WorkingSet:
    size, values = len(chosen), K
    table, rows = np.empty((4, size)), np.empty(size, np.uintp)
    edges = np.zeros(n_groups + 1, np.intp)
    for i, k in enumerate(chosen):
        rows[i], table[1, i] = k % len(K), iterate.beta[k]
        table[0, i] = iterate.outputs[rows[i]] + variables.linear[k]
        table[2, i], table[3, i] = variables.lower[k], variables.upper[k]
        edges[1] += variables.groups[k] == variables.groups[0]
    edges[-1] = size
    if size < len(K):
        values = np.empty((size, size), K.dtype)
        for i in range(size):
            for j in range(size):
                values[i, j] = K[rows[i], rows[j]]
    return WorkingSet(stored_rows(values), table[0], table[1], table[2], table[3], edges)


@jit_allocating
def _of_two_classes(K: Array, places: Indices, signs: Floats) -> Array:
    values, split = np.empty((len(places), len(places)), K.dtype), 1
    while signs[split] == signs[0]:
        split += 1
    for i in range(len(places)):
        copy(values[i, split:], K[places[i], places[split] :])
        if i < split:
            copy(values[i, :split], K[places[i], places[0] :])
        for j in range(0 if i < split else split):
            values[i, j] = values[j, i]
    return values


@jit_vectorised
def _update(K: Array, iterate: Iterate, counted: Floats) -> None:
    """Bring up to date the outputs, which are right for the β in `counted`."""
    for k in range(len(counted)):
        if iterate.beta[k] != counted[k]:
            add_multiple(iterate.outputs, iterate.beta[k] - counted[k], K[k % len(K)])
            counted[k] = iterate.beta[k]
