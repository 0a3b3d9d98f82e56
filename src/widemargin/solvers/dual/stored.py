"""SMO on a stored kernel matrix, for many problems and values of C in one compiled call.

The problems may be small pairs of classes, or the folds of a cross-validation, whose held-out rows
have weight 0. Each solve starts from that at the C before, from a guess, or else from the first on
the same rows. One that is out of the ordinary is left for the general solver.

SMO itself sees single precision, and only the stored matrix nearest the problem's own. Its moves
are then passed on exactly, and it runs again if that leaves a violation.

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
    drop_dust,
    fill_in_order,
    make_feasible,
    raise_cost,
    summarise,
    tolerance_at,
)
from widemargin.solvers.dual.working_set import gradient_sides, kkt_violation
from widemargin.solvers.settings import Settings

SMO_ITERATIONS_EACH = 60  # for each row, after which the general solver takes over
SINGLE_REDUCTION = 1e-4  # of the violation: the most that single precision can achieve in a round
ROUND_REDUCTION = 0.03  # of the violation, after which a working set or a tolerance is renewed
# Rows from which a solve shrinks: from cold, and from the solution for nearly the same rows.
SHRINK_FROM, WARM_SHRINK_FROM = 1000, 300
SHRINK_SHARE = 0.5  # the most that may remain, to repay copying them
NEAR = 0.4  # of the violation: how far beyond the usual rule shrinking goes
CALL_WORK = 1 << 28  # variables visited, after which a call returns to let Ctrl-C in


class StoredMatrix(NamedTuple):
    """Folds differ in their kernel if it is fitted to their rows. So K is a stack of matrices."""

    K: Array
    mixes: Floats  # for each weighting, the multiples of those that add up to its own matrix
    places: Indices  # in K, of the problems' rows
    roundoff: float  # about what its values are off by
    period: int  # problems that lie so far apart have the same rows, under the next weighting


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
    K, leader_outputs, work = matrix.K, np.empty((0, 0)), 0  # the outputs by each matrix
    whole, whole_of = np.empty((0, 0), np.float32), -1  # one of the matrices, as SMO sees it
    for turn in range(first, len(problems.sums)):
        if work > CALL_WORK:
            return turn
        leader, weighting = divmod(turn, len(matrix.mixes))
        place, mix = weighting * matrix.period + leader, matrix.mixes[weighting]
        start, sums = parts.starts[place], problems.sums[place]
        count = parts.starts[place + 1] - start
        if turn == first or not weighting:
            K = _restricted(matrix.K, matrix.places[start : start + count])
            leader_outputs, whole_of = np.empty((0, 0)), -1
        nearest = 0
        for m in range(len(mix)):
            nearest = m if mix[m] > mix[nearest] else nearest
        size = count * len(stated.linear) // n_rows
        table, own, order = np.zeros((6, size)), np.empty(size, np.intp), np.arange(size)
        variables = Variables(table[0], table[1], table[2], np.empty(size, np.int8))
        beta, outputs, counted = table[3], table[4, :count], table[5]
        iterate, extremes = Iterate(beta, outputs), np.empty((len(sums), 2))
        for k in range(size):
            own[k] = start + k % count + k // count * n_rows
            variables.linear[k], variables.groups[k] = stated.linear[own[k]], stated.groups[own[k]]
            beta[k] = found.beta[max(0, found.n_solved[place] - 1), own[k]]
        if not (found.n_solved[place] or dot(beta, beta)) and found.n_solved[leader]:
            for k in range(size):
                beta[k] = counted[k] = found.beta[0, own[k] - start + parts.starts[leader]]
            if not len(leader_outputs):
                leader_outputs = _outputs_by_each(K, beta)
            for m in range(len(K)):
                add_multiple(outputs, mix[m], leader_outputs[m])
        may_shrink = count > SHRINK_FROM or (count > WARM_SHRINK_FROM and dot(counted, counted) > 0)
        has_rounds = problems.is_rescaled or size > count or count > SHRINK_FROM
        reduction = ROUND_REDUCTION if has_rounds else SINGLE_REDUCTION
        for step in range(found.n_solved[place], len(Cs)):
            for k in range(size):
                variables.lower[k] = Cs[step] * stated.lower[own[k]]
                variables.upper[k] = Cs[step] * stated.upper[own[k]]
            if step:
                _update(K, mix, iterate, counted)
                add_multiple(
                    outputs, raise_cost(variables, Cs[step] / Cs[step - 1], beta) - 1, outputs
                )
                copy(counted, beta)
            elif dot(beta, beta):
                make_feasible(variables, sums, beta)
            else:
                fill_in_order(variables, sums, order, beta)
            iterations, allowed = 0, SMO_ITERATIONS_EACH * count
            while True:
                drop_dust(variables, beta)
                _update(K, mix, iterate, counted)
                violation = kkt_violation(variables, iterate, order[:count], extremes)
                tolerance = tolerance_at(tol, problems.units[place], problems.is_rescaled, extremes)
                if not violation > tolerance or iterations >= allowed:
                    break
                target = max(0.9 * tolerance, reduction * violation)
                chosen = _select(variables, iterate, extremes, may_shrink)
                is_whole = len(chosen) == count and not _takes_both(iterate, extremes)
                values = whole
                if not (is_whole and whole_of == nearest):
                    values = _in_single(K[nearest], chosen, is_whole)
                if is_whole:
                    whole, whole_of = values, nearest
                working_set = _working_set(values, variables, iterate, chosen, len(sums))
                iterations += smo(working_set, violation, target, allowed - iterations) or allowed
                for i in range(len(chosen)):
                    beta[chosen[i]] = working_set.beta[i]
            work += (iterations + 50) * count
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
def _takes_both(iterate: Iterate, extremes: Floats) -> bool:
    """Whether a row's two variables are in different groups, so that both may have to move."""
    return len(iterate.beta) > len(iterate.outputs) and len(extremes) > 1


@jit_part
def _select(variables: Variables, iterate: Iterate, extremes: Floats, may_shrink: bool) -> Indices:
    """A variable for each row, or for just those that shrinking would keep if they are few.

    Of a row's two it is the one that is not zero, or else the one that may want to move.
    """
    beta, outputs, count = iterate.beta, iterate.outputs, len(iterate.outputs)
    chosen, last, n_active = np.empty((2, len(beta)), np.intp), len(beta) - count, 0
    takes_both = _takes_both(iterate, extremes)
    for turn in range(len(beta) if takes_both else count):
        row, k = turn - count * (turn >= count), turn
        low, high = extremes[variables.groups[k], 0], extremes[variables.groups[k], 1]
        if last and not takes_both:
            middle = outputs[row] + (variables.linear[row] + variables.linear[last + row]) / 2
            k += last * (beta[last + row] != 0 or (beta[row] == 0 and middle > (low + high) / 2))
        rising, falling = gradient_sides(variables, iterate, row, k)
        chosen[0, turn] = chosen[1, n_active] = k
        margin = NEAR * (high - low) * (may_shrink and not takes_both)
        n_active += rising <= high - margin or falling >= low + margin
    shrinks = takes_both or (may_shrink and n_active < SHRINK_SHARE * count)
    return chosen[1, :n_active] if shrinks else chosen[0, :count]


@jit_part
def _working_set(
    K: Array, variables: Variables, iterate: Iterate, chosen: Indices, n_groups: int
) -> WorkingSet:
    table, count = np.empty((4, len(chosen))), len(iterate.outputs)
    edges = np.zeros(n_groups + 1, np.intp)
    for i, k in enumerate(chosen):
        table[0, i] = iterate.outputs[k - count * (k >= count)] + variables.linear[k]
        table[1, i] = iterate.beta[k]
        table[2, i], table[3, i] = variables.lower[k], variables.upper[k]
        edges[1] += variables.groups[k] == variables.groups[0]
    edges[-1] = len(chosen)
    return WorkingSet(stored_rows(K), table[0], table[1], table[2], table[3], edges)


@jit_part
def _in_single(K: Array, chosen: Indices, is_whole: bool) -> Array:
    """Less a constant, which the fixed sums make harmless, lest a flat kernel lose its digits."""
    if is_whole and K.itemsize == 4:
        return K.view(np.float32)
    size, level = len(chosen), np.inf
    values, rows = np.empty((size, size), np.float32), np.empty(size, np.uintp)
    for i in range(size):
        rows[i] = chosen[i] % len(K)
        level = min(level, K[rows[i], rows[i]])
    for i in range(size):
        row, source = values[i], K[rows[i]]
        for j in range(size):
            row[j] = source[rows[j]] - level
    return values


@jit_part
def _restricted(K: Array, places: Indices) -> Array:
    size, is_whole = len(places), len(places) == K.shape[1]
    for i in range(size):
        is_whole &= places[i] == i
    if is_whole:
        return K
    values = np.empty((len(K), size, size), K.dtype)
    for m in range(len(K)):
        for i in range(size):
            row, source = values[m, i], K[m, places[i]]
            for j in range(size):
                row[j] = source[np.uintp(places[j])]
    return values


@jit_part
def _outputs_by_each(K: Array, beta: Floats) -> Floats:
    outputs = np.zeros((len(K), K.shape[1]))
    for m in range(len(K)):
        for k in range(len(beta)):
            if beta[k]:
                add_multiple(outputs[m], beta[k], K[m, k % K.shape[1]])
    return outputs


@jit_vectorised
def _update(K: Array, mix: Floats, iterate: Iterate, counted: Floats) -> None:
    """Bring up to date the outputs, which are right for the β in `counted`."""
    for k in range(len(counted)):
        change = iterate.beta[k] - counted[k]
        if change:
            for m in range(len(K)):
                if mix[m]:
                    add_multiple(iterate.outputs, mix[m] * change, K[m, k % K.shape[1]])
            counted[k] = iterate.beta[k]
