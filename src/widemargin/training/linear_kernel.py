"""The linear kernel through the linear solver, which on many rows is far quicker than SMO."""

from dataclasses import replace

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.solvers.dual.problem import DualProblem
from widemargin.solvers.dual.selection import Iterate, survey
from widemargin.solvers.dual.solution import DualSolution, summarise
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import Start
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.result import Certificate, Status
from widemargin.training.task import Task

LINEAR_FROM = 400  # rows
MAX_STEPS = 1000


def solve_as_linear(
    task: Task, problem: DualProblem, loss: Loss, guess: Floats | None
) -> DualSolution:
    """Solve the kernel problem's twin, and judge the multipliers as the kernel solver would."""
    rows, settings = task.space.X, task.settings
    task.space.inspect_columns()
    design = Design.of(rows if len(task.index) == len(rows) else rows.take(task.index), True, None)
    variables, ends = problem.variables, np.empty((1, 2))

    def assess(multipliers: Floats) -> tuple[Iterate, float, Floats]:
        coefficients = multipliers * loss.costs
        beta = np.clip(
            np.resize(coefficients, len(variables.linear)), variables.lower, variables.upper
        )
        theta = design.weighted_sum(coefficients, settings.workers) * design.penalties
        iterate = Iterate(beta, design.times(theta, settings.workers))
        return iterate, survey(variables, iterate, np.arange(len(iterate.outputs)), ends), theta

    start = None
    if guess is not None:
        multipliers = loss.feasible(problem.coefficients(guess) / loss.costs)
        theta = assess(multipliers)[2]
        theta[-1] = -np.mean(ends[np.isfinite(ends)])
        start = Start(theta, multipliers)
    tolerance = settings.tol * problem.unit
    limit = MAX_STEPS if settings.max_iterations < 0 else settings.max_iterations
    found = solve_linear(
        design,
        loss,
        replace(settings, max_iterations=limit),
        start,
        accept=lambda trial: assess(trial)[1] <= tolerance,
    )
    iterate, violation, theta = assess(found.multipliers)
    levels, _, objective, gap = summarise(variables, iterate, ends)
    status = Status.OPTIMAL if violation <= tolerance else found.certificate.status
    theta[-1] = -levels[0]
    certificate = Certificate(status, objective + gap, objective, violation)
    w, b = design.plane(theta)
    return DualSolution(
        *iterate, np.array([-b]), float(w @ w), 0.0, certificate, found.iterations, w
    )
