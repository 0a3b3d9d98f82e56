"""From a dual problem to its certified solution, by SMO or, for the linear kernel, in the primal.

Outputs computed in single precision carry an error that grows with the coefficients. Wherever it
could matter at the tolerance, they are recomputed in double, and the solve goes on from there.
"""

from dataclasses import replace

import numpy as np

from widemargin.data.rows import Rows
from widemargin.kernels.matrix import KernelMatrix, Precision, choose_precision
from widemargin.runtime.arrays import Floats, Indices
from widemargin.solvers.dual.decomposition import Decomposition
from widemargin.solvers.dual.duplicates import Duplicates
from widemargin.solvers.dual.problem import DualProblem, Iterate, coefficients_of
from widemargin.solvers.dual.smo import MAX_WORKING_SET
from widemargin.solvers.dual.solution import (
    DualSolution,
    drop_dust,
    fill_in_order,
    make_feasible,
    summarise,
)
from widemargin.solvers.dual.working_set import kkt_violation
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import WarmStart
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings

RANKING_SAMPLE = 128  # variables of each group that stand in for all when ranking them
MAX_NEWTON_STEPS = 1000
PRUNE_FROM = 4000  # rows
SKIPPED_ERROR = 0.005  # of the tolerance: the most that skipped kernel values may add to an output
TRUSTED = 0.24  # of the tolerance: an error this small at both ends leaves a violation under 1.5
SAMPLE, SAFETY = 32, 2.5  # rows whose error is measured, and the factor on the worst of them


def solve_dual(
    problem: DualProblem, matrix: KernelMatrix, settings: Settings, start: Floats | None = None
) -> DualSolution:
    """`start` is a β near the solution, which need not be feasible."""
    firsts = matrix.first_copies if len(problem.rows) > MAX_WORKING_SET else None
    if len(problem.rows) >= PRUNE_FROM:
        room = float((problem.variables.upper - problem.variables.lower).sum())
        matrix = matrix.pruned(SKIPPED_ERROR * settings.tol * problem.unit / room)
    with np.errstate(over="ignore", invalid="ignore"):  # the KKT violation will show an overflow
        if duplicates := Duplicates.of(problem, firsts, matrix.cells_of(problem.rows)):
            problem = duplicates.merged_problem()
            start = None if start is None else duplicates.merged(start)
        precision = choose_precision(matrix, problem.rows, len(problem.rows) ** 2)
        if start is None:
            start = _cold_start(problem, matrix, precision, settings)
        else:
            make_feasible(problem.variables, problem.sums, start := start.astype(np.float64))
        state, is_single = Decomposition(problem, matrix, settings, start), precision is np.float32
        state.reconstruct(state.all_rows, 0.0, precision)
        status = state.optimise(precision)
        if is_single and status in (Status.OPTIMAL, Status.STALLED):
            status = _finish_in_double(state, status)
        if drop_dust(problem.variables, state.iterate.beta):
            state.measure(state.all_rows)
        noise = state.noise(np.float64)
    if status == Status.OPTIMAL and noise > state.tolerance:
        status = Status.STALLED  # the outputs are too coarse to vouch for the tolerance
    error = max(16 * noise, is_single * TRUSTED * state.tolerance)
    rho, square, objective, gap = summarise(problem.variables, state.iterate, state.extremes)
    certificate = Certificate(status, objective + gap, objective, state.violation)
    solution = DualSolution(*state.iterate, rho, square, error, certificate, state.iterations)
    return duplicates.split(solution) if duplicates else solution


def _cold_start(
    problem: DualProblem, matrix: KernelMatrix, precision: Precision, settings: Settings
) -> Floats:
    """Zero if that is feasible. Otherwise each group's sum goes to its likeliest variables.

    Those are the ones with the most favourable gradient when the sums are spread over a sample.
    """
    (linear, _, _, groups), rows = problem.variables, problem.rows
    beta = np.zeros(len(linear))
    if not problem.sums.any():
        return beta
    for group, total in enumerate(problem.sums):
        members = (groups == group).nonzero()[0]
        sample = members[:: 1 + len(members) // RANKING_SAMPLE]
        beta[sample] = total / len(sample)
    used = (spread := coefficients_of(beta, len(rows))).nonzero()[0]
    outputs = matrix.product(rows[used], spread[used], rows, precision, settings)
    losses = np.sign(problem.sums)[groups] * (np.resize(outputs, len(beta)) + linear)
    fill_in_order(problem.variables, problem.sums, np.argsort(losses, kind="stable"), beta)
    return beta


def _finish_in_double(state: Decomposition, status: Status) -> Status:
    risks = _risks(state)
    if status == Status.OPTIMAL and risks.max() <= TRUSTED * state.tolerance:
        state.measure(state.all_rows)
        if state.violation <= state.tolerance:
            return status
    _recompute_doubtful(state, risks)
    while True:
        status = state.optimise(np.float64)
        if not _recompute_doubtful(state, risks):
            return status


def _risks(state: Decomposition) -> Floats:
    """A generous estimate of each output's error."""
    sizes = np.abs(state.coefficients)
    if not (state.matrix.is_smooth or state.settings.is_rough):
        return np.full(len(sizes), np.inf)
    at_worst = state.error_bounds * (2.0**-23 * sizes.sum())
    if at_worst.max() <= TRUSTED * state.tolerance:
        return np.asarray(at_worst)
    support = sizes.nonzero()[0]
    ranked = support[np.argsort(state.error_bounds[support], kind="stable")]
    sample = ranked[:: -1 - len(ranked) // SAMPLE]
    errors = np.abs(_recompute(state, sample)) / np.maximum(state.error_bounds[sample], 1e-300)
    return np.asarray(state.error_bounds * max(SAFETY * errors.max(), 2.0**-22 * sizes.max()))


def _recompute_doubtful(state: Decomposition, risks: Floats) -> bool:
    """Those that could hide a violation or skew the objective. Return whether there were any."""
    state.measure(state.all_rows)
    leeway = state.slacks(state.all_rows) / 2
    leeway[state.coefficients != 0] = 0
    doubtful = (risks > np.maximum(leeway, TRUSTED * state.tolerance)).nonzero()[0]
    _recompute(state, doubtful)
    risks[doubtful] = 0
    return len(doubtful) > 0


def _recompute(state: Decomposition, rows: Indices) -> Floats:
    """Return the corrections."""
    outputs = state.iterate.outputs
    old, outputs[rows] = outputs[rows], 0
    state.reconstruct(rows, 0.0, np.float64)
    return outputs[rows] - old


def solve_as_primal(
    problem: DualProblem, rows: Rows, loss: Loss, settings: Settings, start: Floats | None
) -> DualSolution:
    """The linear kernel by the linear solver, whose multipliers are judged as SMO's would be."""
    design = Design.of(
        rows if len(problem.rows) == len(rows) else rows.take(problem.rows), True, None
    )
    variables, everything = problem.variables, np.arange(len(problem.rows))
    extremes = np.empty((1, 2))

    def assess(multipliers: Floats) -> tuple[Iterate, float, Floats]:
        beta = np.resize(multipliers * loss.costs, len(variables.linear)).clip(*variables[1:3])
        drop_dust(variables, beta)
        theta = design.weighted_sum(multipliers * loss.costs) * design.penalties
        iterate = Iterate(beta, design.times(theta, settings.workers))
        return iterate, kkt_violation(variables, iterate, everything, extremes), theta

    warm_start, tolerance = None, settings.tol * problem.unit
    if start is not None:
        coefficients = coefficients_of(start.clip(*variables[1:3]), len(everything))
        theta = assess(multipliers := loss.feasible(coefficients / loss.costs))[2]
        theta[-1] = -np.mean(extremes[np.isfinite(extremes)])
        warm_start = WarmStart(theta, multipliers)
    limited = replace(settings, max_iter=MAX_NEWTON_STEPS) if settings.max_iter < 0 else settings
    found = solve_linear(design, loss, limited, warm_start, lambda a: assess(a)[1] <= tolerance)
    iterate, violation, theta = assess(found.multipliers)
    rho, _, objective, gap = summarise(variables, iterate, extremes)
    status = Status.OPTIMAL if violation <= tolerance else found.certificate.status
    certificate = Certificate(status, objective + gap, objective, violation)
    w, b = design.plane(np.append(theta[:-1], -rho[0]))
    solution = DualSolution(
        *iterate, np.array([-b]), float(w @ w), 0.0, certificate, found.iterations
    )
    return replace(solution, w=w)
