"""One problem at a rising sequence of C, for several weightings of its rows.

Each solve starts from the one before. A fold of a cross-validation is a weighting in which the
held-out rows have weight 0, so all folds and all values of C share one kernel matrix.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.kernels.gram import Gram
from widemargin.kernels.on_demand import KernelRows
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.jit import jit, jit_vectorised
from widemargin.solvers.certificate import Status
from widemargin.solvers.dual.problem import DualProblem, Variables
from widemargin.solvers.dual.selection import Iterate, survey
from widemargin.solvers.dual.smo import MAX_BLOCK, Block, smo
from widemargin.solvers.dual.solution import summarise
from widemargin.solvers.dual.solve import solve_dual
from widemargin.solvers.settings import Settings

PATIENCE = 30  # SMO iterations for each variable, after which the general solver takes over


class Path(NamedTuple):
    """Each array has a row for each C."""

    coefficients: Floats
    intercepts: Floats
    is_optimal: Array


def solve_paths(
    problems: Sequence[DualProblem], gram: Gram, Cs: Floats, settings: Settings
) -> Iterator[Path]:
    """The problems are stated for C = 1, and differ only in their bounds."""
    rows, size, K = problems[0].rows, len(problems[0].variables.linear), None
    if size <= MAX_BLOCK:
        precision = np.float32 if gram.suits_single_precision(rows) else np.float64
        panel = gram.panel(np.resize(rows, size), precision)
        K = KernelRows.whole(panel.matrix(panel))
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
        yield Path(problem.coefficients(betas.T).T, -levels, is_optimal)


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
def _seed(unit: Variables, Cs: Floats, place: int, betas: Floats) -> None:
    """Scale up the last solution, so that variables at a bound stay there (DeCoste 2000).

    If none is at one, C did not bind, and the solution stands as it is.
    """
    if place == 0:
        return
    last, beta, binds = betas[place - 1], betas[place], False
    for k in range(len(beta)):
        bound = unit.lower[k] + unit.upper[k]
        is_at_bound = last[k] != 0 and abs(last[k]) >= abs(Cs[place - 1] * bound)
        beta[k] = Cs[place] * bound if is_at_bound else last[k] * (Cs[place] / Cs[place - 1])
        binds |= is_at_bound
    for k in range(0 if binds else len(beta)):
        beta[k] = last[k]


@jit
def _follow(
    K: KernelRows,
    unit: Variables,
    Cs: Floats,
    first: int,
    tolerance: float,
    betas: Floats,
    levels: Floats,
) -> int:
    """Solve from place `first` on. Return the place at which plain SMO is too slow, if any."""
    size = len(unit.linear)
    everything, edges, ends = np.arange(size), np.arange(2) * size, np.empty((1, 2))
    for place in range(first, len(Cs)):
        _seed(unit, Cs, place, betas)
        beta, lower, upper = betas[place], Cs[place] * unit.lower, Cs[place] * unit.upper
        variables = Variables(unit.linear, lower, upper, unit.groups)
        outputs = _outputs(K.store, beta)
        violation = survey(variables, Iterate(beta, outputs), everything, ends)
        if violation > tolerance:
            block = Block(K, outputs + unit.linear, beta, lower, upper, edges)
            smo(block, violation, 0.95 * tolerance, PATIENCE * size)
            outputs = block.gradient - unit.linear
            violation = survey(variables, Iterate(beta, outputs), everything, ends)
        if not violation <= tolerance:
            return place
        levels[place] = summarise(variables, Iterate(beta, outputs), ends)[0][0]
    return len(Cs)


@jit_vectorised
def _outputs(K: Array, beta: Floats) -> Floats:
    outputs = np.zeros(len(beta))
    for i in range(len(beta)):
        for j in range(len(beta) if beta[i] else 0):
            outputs[j] += beta[i] * K[i, j]
    return outputs
