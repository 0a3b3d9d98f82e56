"""One problem at a rising sequence of C, for several weightings of its rows.

Each solve starts from the one before. A fold of a cross-validation is a weighting in which the
held-out rows have weight 0, so all folds and all values of C share one kernel matrix.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.kernels.gram import Gram, Precision
from widemargin.kernels.on_demand import at_hand
from widemargin.runtime.arrays import Array, Floats, Indices, add_multiple
from widemargin.runtime.jit import jit, jit_allocating, jit_inner, jit_part
from widemargin.solvers.dual.problem import DualProblem, Variables
from widemargin.solvers.dual.selection import Iterate, choose_block, survey
from widemargin.solvers.dual.smo import Block, smo
from widemargin.solvers.dual.solution import summarise
from widemargin.solvers.dual.solve import solve_dual
from widemargin.solvers.result import Status
from widemargin.solvers.settings import Settings

PATIENCE = 60  # SMO iterations for each variable, after which the general solver takes over
# With the kernel at hand large blocks are cheap, and each is solved nearly to the end.
MAX_KEPT, N_NEW, BLOCK_REDUCTION = 1000, 600, 1e-4
SINGLE_SHARE = 1 / 8  # of the tolerance, that float32 may round off one coefficient's term
SINGLE_FROM = 320  # rows; fewer cannot repay compiling everything a second time
BLOCK_VALUES = 1 << 20


class Path(NamedTuple):
    """Each array has a row for each C."""

    coefficients: Floats
    intercepts: Floats
    is_optimal: Array
    tolerance: float  # in the units of the scores


def solve_paths(
    problems: Sequence[DualProblem], gram: Gram, Cs: Floats, settings: Settings
) -> Iterator[Path]:
    """The problems are stated for C = 1, and differ only in their bounds."""
    rows, size = problems[0].rows, len(problems[0].variables.linear)
    largest = Cs[-1] * max(float((p.variables.upper - p.variables.lower).max()) for p in problems)
    tolerance = settings.tol * problems[0].unit
    K = _stored(gram, rows, path_precision(gram, rows, largest, tolerance), settings)
    for problem in problems:
        betas, levels = np.zeros((len(Cs), size)), np.zeros(len(Cs))
        is_optimal, place = np.ones(len(Cs), bool), 0
        while place < len(Cs):
            settings.deadline.raise_if_abandoned()
            if K is not None and not settings.deadline.passed:
                place = _follow(K, problem.variables, Cs, place, tolerance, betas, levels)
            else:
                _seed(problem.variables, Cs, place, betas)
            if place < len(Cs):
                found = _solve_at(problem, Cs[place], gram, settings, betas[place])
                levels[place], is_optimal[place] = found
                place += 1
        intercepts = -np.nan_to_num(levels, posinf=0, neginf=0)
        yield Path(problem.coefficients(betas.T).T, intercepts, is_optimal, tolerance)


def path_precision(gram: Gram, rows: Indices, largest: float, tolerance: float) -> Precision:
    """That which kernel values need, with coefficients up to `largest`, for scores so exact."""
    is_modest = 2.0**-24 * largest * gram.magnitude(rows) <= SINGLE_SHARE * tolerance
    is_worthwhile = len(rows) >= SINGLE_FROM and gram.magnitude(rows) > 1e-12
    return np.float32 if is_modest and is_worthwhile and not gram.is_flat(rows) else np.float64


def _stored(gram: Gram, rows: Indices, precision: Precision, settings: Settings) -> Array | None:
    """The whole kernel matrix, if it fits in the cache."""
    if len(rows) ** 2 * np.dtype(precision).itemsize > settings.cache_bytes:
        return None
    panel = gram.panel(rows, precision if gram.suits_single_precision(rows) else np.float64)
    K, height = np.empty((len(rows),) * 2, precision), 1 + BLOCK_VALUES // len(rows)
    for start in range(0, len(rows), height):
        part = slice(start, start + height)
        settings.deadline.raise_if_abandoned()
        K[part] = panel.take(part).matrix(panel, settings.workers)
    return K


def _solve_at(
    problem: DualProblem, C: float, gram: Gram, settings: Settings, beta: Floats
) -> tuple[float, bool]:
    """Improve β in place, on the rows that have weight. Return its level and whether it is done."""
    linear, lower, upper, groups = problem.variables
    kept = lower < upper
    variables = Variables(linear[kept], C * lower[kept], C * upper[kept], groups[kept])
    part = replace(problem, rows=problem.rows[kept[: len(problem.rows)]], variables=variables)
    solution = solve_dual(part, gram, settings, beta[kept] if beta.any() else None)
    beta[kept] = solution.beta
    return solution.levels[0], solution.certificate.status == Status.OPTIMAL


@jit
def _seed(unit: Variables, Cs: Floats, place: int, betas: Floats) -> float:
    """Scale up the last solution, so that variables at a bound stay there.

    If none is at one, C did not bind, and the solution stands as it is. Return the factor.
    """
    if place == 0:
        return 1.0
    last, beta, binds = betas[place - 1], betas[place], False
    for k in range(len(beta)):
        bound = unit.lower[k] + unit.upper[k]
        is_at_bound = last[k] != 0 and abs(last[k]) >= abs(Cs[place - 1] * bound)
        beta[k] = Cs[place] * bound if is_at_bound else last[k] * (Cs[place] / Cs[place - 1])
        binds |= is_at_bound
    for k in range(0 if binds else len(beta)):
        beta[k] = last[k]
    return float(Cs[place] / Cs[place - 1]) if binds else 1.0


@jit_allocating
def _follow(
    K: Array,
    unit: Variables,
    Cs: Floats,
    first: int,
    tolerance: float,
    betas: Floats,
    levels: Floats,
) -> int:
    """Solve from place `first` on. Return the place at which plain SMO is too slow, if any."""
    size, ends, outputs = len(unit.linear), np.empty((1, 2)), np.zeros(len(K))
    variables = Variables(unit.linear, np.empty(size), np.empty(size), unit.groups)
    for k in range(size if first else 0):
        _move(K, k, betas[first - 1, k], outputs)
    for place in range(first, len(Cs)):
        factor, iterate = _seed(unit, Cs, place, betas), Iterate(betas[place], outputs)
        for row in range(len(K)):
            outputs[row] *= factor
        for k in range(size):
            variables.lower[k] = Cs[place] * unit.lower[k]
            variables.upper[k] = Cs[place] * unit.upper[k]
        if not _optimise_stored(K, variables, iterate, ends, tolerance):
            return place
        levels[place] = summarise(variables, iterate, ends)[0][0]
    return len(Cs)


# These are plain loops throughout, since each array expression takes half a second to compile.


@jit_part
def _optimise_stored(
    K: Array, variables: Variables, iterate: Iterate, ends: Floats, tolerance: float
) -> bool:
    """Rounds of block SMO, as in the general solver. Return False if it gave up."""
    size = len(iterate.beta)
    everything, free, allowed = np.arange(size), np.empty(size, np.intp), PATIENCE * size
    rows = everything[: len(K)]
    while True:
        violation = survey(variables, iterate, rows, ends)
        if not violation > tolerance or allowed <= 0:
            return violation <= tolerance
        n_free, target = 0, 0.9 * tolerance
        for k in range(size):
            free[n_free] = k
            n_free += variables.lower[k] < iterate.beta[k] < variables.upper[k]
        chosen, values, limit = everything, K, allowed
        if size > len(K) or n_free <= MAX_KEPT < size:  # else choosing would gain nothing
            kept = free[: _thinned(free[:n_free])]
            chosen = choose_block(variables, iterate, rows, ends, kept, N_NEW, allowed)
            values, limit = _among(K, chosen), min(allowed, 20 * len(chosen))
            target = max(target, BLOCK_REDUCTION * violation)
        block = _block(values, variables, iterate, chosen)
        taken = smo(block, violation, target, limit)
        for place in range(len(chosen)):
            _move(
                K, chosen[place], block.beta[place] - iterate.beta[chosen[place]], iterate.outputs
            )
            iterate.beta[chosen[place]] = block.beta[place]
        allowed -= taken + 1 + len(chosen) // 4


@jit_part
def _thinned(free: Indices) -> int:
    """Move an even share of the free variables to the front, and return how many they are."""
    n_kept = min(len(free), MAX_KEPT)
    for place in range(n_kept):
        free[place] = free[place * len(free) // n_kept]
    return n_kept


@jit_allocating
def _among(K: Array, chosen: Indices) -> Array:
    values, rows = np.empty((len(chosen), len(chosen)), K.dtype), np.empty(len(chosen), np.intp)
    for i in range(len(chosen)):
        rows[i] = chosen[i] % len(K)
    for i in range(len(rows)):
        for j in range(len(rows)):
            values[i, j] = K[np.uintp(rows[i]), np.uintp(rows[j])]
    return values


@jit_part
def _block(values: Array, variables: Variables, iterate: Iterate, chosen: Indices) -> Block:
    table, edges = np.empty((4, len(chosen))), np.arange(2)
    for place in range(len(chosen)):
        k = chosen[place]
        table[0, place] = iterate.outputs[k % len(iterate.outputs)] + variables.linear[k]
        table[1, place] = iterate.beta[k]
        table[2, place], table[3, place] = variables.lower[k], variables.upper[k]
    edges[1] = len(chosen)
    return Block(at_hand(values), table[0], table[1], table[2], table[3], edges)


@jit_inner
def _move(K: Array, variable: int, change: float, outputs: Floats) -> None:
    if change != 0:
        add_multiple(outputs, change, K[variable % len(K)])
