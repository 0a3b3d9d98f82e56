"""From a dual problem to its certified solution."""

import numpy as np

from widemargin.kernels.gram import Gram, Precision
from widemargin.runtime.arrays import Floats
from widemargin.solvers.dual.merging import Merger
from widemargin.solvers.dual.precision import TRUSTED, finish_in_double
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.rounds import optimise
from widemargin.solvers.dual.smo import MAX_BLOCK
from widemargin.solvers.dual.solution import DualSolution, summarise
from widemargin.solvers.dual.start import cold_start, warm_start
from widemargin.solvers.dual.state import State
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings

SINGLE_FROM = 512  # rows; fewer cannot repay the check that single precision needs


def solve_dual(
    problem: DualProblem, gram: Gram, settings: Settings, guess: Floats | None = None
) -> DualSolution:
    with np.errstate(over="ignore", invalid="ignore"):  # the survey reports an overflow
        firsts = gram.first_copies() if len(problem.rows) > MAX_BLOCK else None
        if firsts is None or not (merger := Merger.of(problem, firsts)):
            return _solve(problem, gram, settings, guess)
        guess = None if guess is None else merger.merged(guess)
        return merger.split(_solve(merger.merged_problem(), gram, settings, guess))


def _solve(
    problem: DualProblem, gram: Gram, settings: Settings, guess: Floats | None
) -> DualSolution:
    is_single = len(problem.rows) >= SINGLE_FROM and gram.suits_single_precision(problem.rows)
    precision: Precision = np.float32 if is_single else np.float64
    beta = (
        cold_start(problem, gram, precision, settings)
        if guess is None
        else warm_start(problem, guess)
    )
    state = State(problem, gram, settings, beta)
    state.catch_up(state.all_rows, 0.0, precision)
    status = optimise(state, precision)
    if is_single and status in (Status.OPTIMAL, Status.STALLED):
        status = finish_in_double(state, status)

    error = max(16 * state.noise(np.float64), is_single * TRUSTED * state.tolerance)
    if status == Status.OPTIMAL and state.noise(np.float64) > state.tolerance:
        status = Status.STALLED  # the outputs are too coarse to vouch for the tolerance
    levels, square, objective, gap = summarise(problem.variables, state.iterate, state.ends)
    certificate = Certificate(status, objective + gap, objective, state.violation)
    return DualSolution(*state.iterate, levels, square, error, certificate, state.iterations)
