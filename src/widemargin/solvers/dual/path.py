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
from widemargin.kernels.window import add_rows
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit
from widemargin.solvers.certificate import Status
from widemargin.solvers.dual.problem import DualProblem, Variables
from widemargin.solvers.dual.selection import Iterate, choose_block, survey
from widemargin.solvers.dual.smo import Block, smo
from widemargin.solvers.dual.solution import summarise
from widemargin.solvers.dual.solve import solve_dual
from widemargin.solvers.settings import Settings

PATIENCE = 60  # SMO iterations for each variable, after which the general solver takes over
# With the kernel at hand large blocks are cheap, and each is solved nearly to the end.
MAX_KEPT, N_NEW, BLOCK_REDUCTION = 1000, 600, 1e-4
SINGLE_LIMIT = 2048  # on C times the kernel's values; beyond it their rounding shows in the scores
BLOCK_VALUES = 1 << 20


class Path(NamedTuple):
    """Each array has a row for each C."""

    coefficients: Floats
    intercepts: Floats
    is_optimal: Array


def solve_paths(
    problems: Sequence[DualProblem], gram: Gram, Cs: Floats, settings: Settings
) -> Iterator[Path]:
    """The problems are stated for C = 1, and differ only in their bounds."""
    rows, size = problems[0].rows, len(problems[0].variables.linear)
    largest = Cs[-1] * max(float((p.variables.upper - p.variables.lower).max()) for p in problems)
    K = _stored(gram, rows, path_precision(gram, rows, largest), settings)
    for problem in problems:
        betas, levels = np.zeros((len(Cs), size)), np.zeros(len(Cs))
        is_optimal, place = np.ones(len(Cs), bool), 0
        while place < len(Cs):
            settings.deadline.raise_if_abandoned()
            if K is not None and not settings.deadline.passed:
                tolerance = settings.tol * problem.unit
                place = _follow(K, problem.variables, Cs, place, tolerance, betas, levels)
            else:
                _seed(problem.variables, Cs, place, betas)
            if place < len(Cs):
                found = _solve_at(problem, Cs[place], gram, settings, betas[place])
                levels[place], is_optimal[place] = found
                place += 1
        yield Path(
            problem.coefficients(betas.T).T, -np.nan_to_num(levels, posinf=0, neginf=0), is_optimal
        )


def path_precision(gram: Gram, rows: Indices, largest_coefficient: float) -> Precision:
    """That which kernel values need, for scores that are only to be compared."""
    is_modest = largest_coefficient * gram.magnitude(rows) <= SINGLE_LIMIT
    return np.float32 if is_modest and gram.magnitude(rows) > 1e-12 else np.float64


def _stored(gram: Gram, rows: Indices, precision: Precision, settings: Settings) -> Array | None:
    """The whole kernel matrix, if it fits in the cache."""
    if len(rows) ** 2 * np.dtype(precision).itemsize > settings.cache_bytes:
        return None
    panel = gram.panel(rows, precision if gram.suits_single_precision(rows) else np.float64)
    K, height = np.empty((len(rows),) * 2, precision), 1 + BLOCK_VALUES // len(rows)
    for start in range(0, len(rows), height):
        part = slice(start, start + height)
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


@jit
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
    ends, outputs = np.empty((1, 2)), np.zeros(len(K))
    if first:
        _move(K, np.arange(len(unit.linear)), betas[first - 1], outputs)
    for place in range(first, len(Cs)):
        outputs *= _seed(unit, Cs, place, betas)
        lower, upper = Cs[place] * unit.lower, Cs[place] * unit.upper
        variables = Variables(unit.linear, lower, upper, unit.groups)
        iterate = Iterate(betas[place], outputs)
        if optimise_stored(K, variables, iterate, ends, tolerance) < 0:
            return place
        levels[place] = summarise(variables, iterate, ends)[0][0]
    return len(Cs)


@jit
def optimise_stored(
    K: Array, variables: Variables, iterate: Iterate, ends: Floats, tolerance: float
) -> int:
    """Rounds of block SMO, as in the general solver. Return the iterations, or -1 if it gave up."""
    (linear, lower, upper, _), (beta, outputs) = variables, iterate
    active, allowed = (lower < upper).nonzero()[0], PATIENCE * len(beta)
    iterations = 0
    while True:
        violation = survey(variables, iterate, active, ends)
        if not violation > tolerance or allowed <= 0:
            return iterations if violation <= tolerance else -1
        free = ((lower < beta) & (beta < upper)).nonzero()[0]
        is_worth_choosing = len(free) <= MAX_KEPT < len(K)
        if len(beta) == len(K) and not is_worth_choosing:
            whole = Block(at_hand(K), outputs + linear, beta, lower, upper, np.arange(2) * len(K))
            taken = smo(whole, violation, 0.9 * tolerance, allowed)
            iterations, allowed = iterations + taken, allowed - taken - len(K)
            for k in range(len(K)):
                outputs[k] = whole.gradient[k] - linear[k]
            continue
        kept = free[:: 1 + len(free) // MAX_KEPT].copy()
        chosen = choose_block(variables, iterate, active, ends, kept, N_NEW, allowed).nonzero()[0]
        rows, size = chosen % len(K), len(chosen)
        values = np.empty((size, size), K.dtype)
        for i in range(size):
            for j in range(size):
                values[i, j] = K[np.uintp(rows[i]), np.uintp(rows[j])]
        old, gradient, edges = beta[chosen], outputs[rows] + linear[chosen], np.arange(2) * size
        block = Block(at_hand(values), gradient, old.copy(), lower[chosen], upper[chosen], edges)
        target = max(0.9 * tolerance, BLOCK_REDUCTION * violation)
        taken = smo(block, violation, target, min(allowed, 20 * size))
        iterations, allowed = iterations + taken, allowed - taken - size // 4
        _move(K, chosen, block.beta - old, outputs)
        for i in range(size):
            beta[chosen[i]] = block.beta[i]


@jit
def _move(K: Array, variables: Indices, changes: Floats, outputs: Floats) -> None:
    moved = changes.nonzero()[0]
    add_rows(K, variables[moved] % len(K), changes[moved], (0, len(K), 0), outputs)
