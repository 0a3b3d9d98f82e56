"""The hard margin between two classes as a machine, or the error that says why there is none."""

import math
from dataclasses import replace
from typing import NoReturn

import numpy as np

from widemargin.data.scan import score_floors
from widemargin.geometry.hyperplane import length
from widemargin.models.margin_result import Witness
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import OutOfTime
from widemargin.runtime.errors import NotSeparableError, UndecidedError
from widemargin.solvers.hard_margin.kernel_space import KernelProblem, solve_in_kernel_space
from widemargin.solvers.hard_margin.problem import Problem, certify
from widemargin.solvers.hard_margin.solve import Solution, contradiction, solve_hard_margin
from widemargin.solvers.result import Status
from widemargin.training.machine import Machine, SparseVector
from widemargin.training.task import Task
from widemargin.training.time_limit import GRACE


def fit_hard_margin(task: Task, fit_intercept: bool = True) -> Machine:
    choice = task.space.choice
    if choice.kernel == "sigmoid" or (choice.kernel == "poly" and choice.coef0 < 0):
        name = "sigmoid kernel" if choice.kernel == "sigmoid" else "poly kernel with coef0 < 0"
        raise ValueError(
            f"The {name} is not an inner product, so it has no hard margin. "
            "Use another kernel, or a finite C."
        )
    return (_fit_linear if task.space.is_linear else _fit_kernel)(task, fit_intercept)


def _fit_linear(task: Task, fit_intercept: bool) -> Machine:
    problem = _linear_problem(task, fit_intercept)
    return linear_machine(task, problem, solve_hard_margin(problem, task.settings.deadline))


def linear_machine(task: Task, problem: Problem, solution: Solution) -> Machine:
    found = solution.candidate
    if solution.status == Status.INFEASIBLE:
        _refuse(task, found.support, found.weights)
    if found.w is None or not solution.bounds.lower > 0:
        _give_up(task, solution.bounds.upper)
    # A margin finer than the spacing of floats can be real, yet lost when the plane is rounded.
    if not score_floors(problem.rows, problem.signs, found.w, found.b, found.support).min() > 0:
        _give_up(task, solution.bounds.upper)
    norm = length(found.w)
    coefficients = problem.signs[found.support] * found.weights * (norm * norm / problem.n_groups)
    certificate = certify(solution.bounds, solution.status)
    w = SparseVector.of(found.w)
    return Machine(task.index[found.support], coefficients, found.b, norm, certificate, w=w)


def _fit_kernel(task: Task, fit_intercept: bool) -> Machine:
    gram, settings = task.space.gram, task.settings
    if task.space.is_built_in and (pair := contradiction(_linear_problem(task, fit_intercept))):
        _refuse(task, pair.support, pair.weights)
    problem = KernelProblem(gram, task.index, task.targets.astype(np.int8), fit_intercept)
    deadline = settings.deadline
    try:  # measuring a plane on all the rows can take many times as long as the limit
        limited = (
            replace(settings, deadline=deadline.cutoff(GRACE)) if deadline.is_limited else settings
        )
        found = solve_in_kernel_space(problem, limited)
    except OutOfTime:
        _give_up(task, math.inf)
    if not found.bounds.lower > 0:
        from widemargin.solvers.hard_margin.proof import exact_witness

        if witness := exact_witness(problem, found, settings.deadline):
            _refuse(task, *witness)
        _give_up(task, found.bounds.upper)
    norm, certificate = np.abs(found.coefficients).sum() ** 0.5, certify(found.bounds, found.status)
    return Machine(task.index[found.support], found.coefficients, found.b, norm, certificate)


def _linear_problem(task: Task, fit_intercept: bool) -> Problem:
    rows = task.space.X
    if len(task.index) < len(rows):
        rows.require_finite()  # here, where an error can name the row as the caller numbers it
        rows = rows.take(task.index)
    return Problem(rows, task.targets.astype(np.int8), fit_intercept)


def _refuse(task: Task, places: Indices, weights: Floats) -> NoReturn:
    raise NotSeparableError(Witness(task.index[places], weights), task.labels)


def _give_up(task: Task, upper: float) -> NoReturn:
    bound = f" Their margin, if any, is at most {upper:.3g}." * math.isfinite(upper)
    raise UndecidedError(
        f"Undecided whether classes {task.labels[0]!r} and {task.labels[1]!r} separate: precision "
        f"or time ran out.{bound} Use a soft margin, such as SVC(C=1)."
    )
