"""SMO on a stored kernel matrix, for many problems and values of C in one compiled call.

The problems may be small pairs of classes, or the folds of a cross-validation, whose held-out rows
have weight 0. Each solve starts from that at the C before. One that is out of the ordinary is left
for the general solver.

The loops are plain throughout, since each array expression takes half a second to compile.
"""

import math

import numpy as np

from widemargin.kernels.cache import at_hand
from widemargin.runtime.arrays import Array, Floats, Indices, add_multiple, copy, dot
from widemargin.runtime.jit import jit_allocating, jit_vectorised
from widemargin.solvers.dual.problem import DualProblems, Iterate, Variables
from widemargin.solvers.dual.smo import WorkingSet, smo
from widemargin.solvers.dual.solution import (
    DualSolutions,
    fill_in_order,
    raise_cost,
    summarise,
    tolerance_at,
)
from widemargin.solvers.dual.working_set import kkt_violation
from widemargin.solvers.settings import Settings

SMO_ITERATIONS_EACH = 30  # for each variable, after which the general solver takes over
RESCALED_REDUCTION = 0.01  # of the violation, after which a tolerance that moves is measured again
CALL_WORK = 1 << 28  # variables visited, after which a call returns to let Ctrl-C in


def solve_stored(
    K: Array,
    places: Indices,
    roundoff: float,
    problems: DualProblems,
    Cs: Floats,
    settings: Settings,
    solutions: DualSolutions,
) -> None:
    """Solve each problem at its next values of C, for as long as plain SMO will do.

    `places` are those of the problems' rows in K, whose values are off by about `roundoff`. Each
    problem's groups must lie side by side, and one that has all of K must have it in order.
    """
    done, tol = 0, float(settings.tol)
    while done < len(problems.sums):
        settings.deadline.raise_if_abandoned()
        done = _solve_some(K, places, roundoff, problems, Cs, tol, solutions, done)


@jit_allocating
def _solve_some(
    K: Array,
    places: Indices,
    roundoff: float,
    problems: DualProblems,
    Cs: Floats,
    tol: float,
    solutions: DualSolutions,
    first: int,
) -> int:
    """Return the place of the first problem that it did not reach."""
    stated, starts, work = problems.variables, problems.parts.starts, 0
    for place in range(first, len(problems.sums)):
        if work > CALL_WORK:
            return place
        if solutions.n_solved[place] == len(Cs):
            continue
        start, count = starts[place], starts[place + 1] - starts[place]
        size = count * len(stated.linear) // len(places)
        kernel = at_hand(K if count == len(K) else _gathered(K, places[start : start + count]))
        own, table = np.empty(size, np.intp), np.zeros((7, size))
        variables = Variables(table[0], table[1], table[2], np.empty(size, np.int8))
        beta, outputs, counted, gradient = table[3], table[4, :count], table[5], table[6]
        iterate, order, sums = Iterate(beta, outputs), np.arange(size), problems.sums[place]
        extremes, edges = np.empty((len(sums), 2)), np.zeros(len(sums) + 1, np.intp)
        for k in range(size):
            own[k] = start + k % count + k // count * len(places)
            variables.linear[k], variables.groups[k] = stated.linear[own[k]], stated.groups[own[k]]
            edges[1] += variables.groups[k] == variables.groups[0]
            beta[k] = solutions.beta[max(0, solutions.n_solved[place] - 1), own[k]]
        edges[-1] = size
        working_set = WorkingSet(kernel, gradient, beta, variables.lower, variables.upper, edges)
        _update(kernel.store, iterate, counted)

        for step in range(solutions.n_solved[place], len(Cs)):
            for k in range(size):
                variables.lower[k] = Cs[step] * stated.lower[own[k]]
                variables.upper[k] = Cs[step] * stated.upper[own[k]]
            if step:
                factor = raise_cost(variables, Cs[step] / Cs[step - 1], beta)
                copy(counted, beta)
                add_multiple(outputs, factor - 1, outputs)
            else:
                fill_in_order(variables, sums, order, beta)
            iterations, allowed = 0, SMO_ITERATIONS_EACH * size
            while True:
                _update(kernel.store, iterate, counted)
                violation = kkt_violation(variables, iterate, order[:count], extremes)
                tolerance = tolerance_at(tol, problems.units[place], problems.is_rescaled, extremes)
                if not violation > tolerance or iterations >= allowed:
                    break
                for k in range(size):
                    gradient[k] = outputs[k % count] + variables.linear[k]
                target = max(0.9 * tolerance, RESCALED_REDUCTION * violation * problems.is_rescaled)
                iterations += max(1, smo(working_set, violation, target, allowed - iterations))
            work += iterations * size
            for k in range(size):
                solutions.beta[step, own[k]] = beta[k]
            error = 16 * roundoff * math.sqrt(dot(beta, beta))
            if not (violation <= tolerance and error <= tolerance):
                break
            rho, square, objective, gap = summarise(variables, iterate, extremes)
            copy(solutions.outputs[step, start : start + count], outputs)
            copy(solutions.rho[step, place], rho)
            solutions.squares[step, place], solutions.errors[step, place] = square, error
            solutions.primal_objectives[step, place] = objective + gap
            solutions.dual_objectives[step, place] = objective
            solutions.violations[step, place] = violation
            solutions.iterations[step, place], solutions.n_solved[place] = iterations, step + 1
    return len(problems.sums)


@jit_allocating
def _gathered(K: Array, places: Indices) -> Array:
    values = np.empty((len(places), len(places)), K.dtype)
    for i in range(len(places)):
        source, target = K[places[i]], values[i]
        for j in range(len(places)):
            target[j] = source[np.uintp(places[j])]
    return values


@jit_vectorised
def _update(K: Array, iterate: Iterate, counted: Floats) -> None:
    """Bring up to date the outputs, which are right for the β in `counted`."""
    for k in range(len(counted)):
        if iterate.beta[k] != counted[k]:
            add_multiple(iterate.outputs, iterate.beta[k] - counted[k], K[k % len(K)])
            counted[k] = iterate.beta[k]
