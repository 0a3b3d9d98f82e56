"""The five kinds of kernel SVM: each builds its dual problem and reads off its intercept."""

import math
from dataclasses import dataclass, replace

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.progress import Progress
from widemargin.solvers.certificate import Status
from widemargin.solvers.dual import problem as duals
from widemargin.solvers.dual.solution import DualSolution
from widemargin.solvers.dual.solve import solve_dual
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.settings import Settings
from widemargin.training.linear_kernel import LINEAR_FROM, solve_as_linear
from widemargin.training.machine import Guess, Machine, constant_machine
from widemargin.training.parallel import solve_each
from widemargin.training.space import Space
from widemargin.training.task import Fitter, Task

CONVERGED = (Status.OPTIMAL, Status.STALLED)


def fit_one_machine(
    space: Space,
    targets: Floats,
    fitter: Fitter,
    settings: Settings,
    progress: Progress,
    guess: Guess | None = None,
) -> Machine:
    """A regressor or one-class model, on all the rows that have weight."""
    index = space.weights.nonzero()[0]

    def fit(_: int, settings: Settings) -> Machine:
        return fitter(Task(space, index, targets[index], space.weights[index], settings, guess))

    return solve_each(fit, [len(index)], settings, progress, 1)[0]


@dataclass(frozen=True)
class CFitter:
    """The usual soft margin's fitter. It has a type, so that its small pairs can be batched."""

    C: float

    def __call__(self, task: Task) -> Machine:
        costs = self.C * task.weights
        problem = duals.c_classification(task.index, task.targets, costs)
        return _fit(task, problem, Loss.of(task.targets, costs, is_squared=False))[0]


@dataclass(frozen=True)
class NuFitter:
    """The same, with ν in place of C."""

    nu: float

    def __call__(self, task: Task) -> Machine:
        return _fit_nu_svc(task, self.nu)


def _fit_nu_svc(task: Task, nu: float) -> Machine:
    """The solution is rescaled so that free rows score ±1, as they do with a C."""
    negative, positive = np.bincount(task.targets > 0, task.weights)
    feasible = min(nu, largest_nu(negative, positive))
    # Only the weights' ratios matter, but the tolerance is absolute.
    weights = task.weights / task.weights[(task.targets > 0) == (positive < negative)].mean()
    machine, solution = _fit(
        task, duals.nu_classification(task.index, task.targets, weights, feasible)
    )
    low, high = solution.levels.tolist()
    # Class weights can push nu past what is feasible. The light class is then wholly inside the
    # margin, and any level beyond it is optimal, so the excess moves the boundary on towards it.
    excess = (1 - feasible / nu) * (high - low)
    low, high = (low, high + excess) if positive < negative else (low - excess, high)
    level, found = (high - low) / 2, solution.certificate
    # With nu too small the shrunken hulls overlap, and w is whatever rounding leaves of zero.
    is_blank = abs(level) <= max(solution.error, found.violation * (found.status in CONVERGED))
    scale = 1.0 if is_blank else 1 / level  # negative only for an indefinite kernel
    violation = found.violation * abs(scale)
    is_vague = is_blank or violation > task.settings.tol
    status = Status.STALLED if is_vague and found.status == Status.OPTIMAL else found.status
    if is_blank and found.status in CONVERGED:
        return constant_machine(positive - negative, replace(found, status=status))
    return replace(
        machine,
        coefficients=machine.coefficients * scale,
        intercept=-(low + high) / 2 * scale,
        norm=machine.norm * abs(scale),
        certificate=replace(found, status=status, violation=violation),
    )


def largest_nu(one_weight: float, other_weight: float) -> float:
    return float(2 * min(one_weight, other_weight) / (one_weight + other_weight))


def fit_epsilon_svr(task: Task, C: float, epsilon: float) -> Machine:
    costs = C * task.weights
    problem = duals.epsilon_regression(task.index, task.targets, costs, epsilon)
    return _fit(task, problem, Loss.of(task.targets, costs, is_squared=False, epsilon=epsilon))[0]


def fit_nu_svr(task: Task, C: float, nu: float) -> Machine:
    return _fit(task, duals.nu_regression(task.index, task.targets, C * task.weights, nu))[0]


def fit_one_class(task: Task, nu: float) -> Machine:
    """The boundary passes just outside the free rows, so only rows at their bound are outliers.

    Those hold at most a share nu of the weight.
    """
    machine, solution = _fit(task, duals.one_class(task.index, task.weights, nu))
    level = solution.outputs.min(initial=solution.levels[0], where=solution.beta < task.weights)
    return replace(machine, intercept=solution.error + 1e-13 * abs(level) - float(level))


def _fit(
    task: Task, problem: duals.DualProblem, loss: Loss | None = None
) -> tuple[Machine, DualSolution]:
    """`loss` states the same problem for the linear solver. SMO finishes if that one stalls."""
    fits = task.guess is not None and task.guess.size == len(problem.variables.linear)
    guess, solution = task.guess.expanded() if task.guess and fits else None, None
    is_large_and_linear = task.space.is_linear and len(task.index) >= LINEAR_FROM
    if is_large_and_linear and loss and loss.costs[0] < math.inf:
        solution = solve_as_linear(task, problem, loss, guess)
        guess = solution.beta
    if solution is None or solution.certificate.status == Status.STALLED:
        solution = solve_dual(problem, task.space.gram, task.settings, guess)
    coefficients = problem.coefficients(solution.beta)
    support = coefficients.nonzero()[0]
    machine = Machine(
        rows=task.index[support],
        coefficients=coefficients[support],
        intercept=-float(solution.levels.sum()) / len(solution.levels),
        norm=math.sqrt(max(solution.square, 0.0)),
        certificate=solution.certificate,
        iterations=solution.iterations,
        guess=Guess.of(solution.beta),
        w=solution.w,
    )
    return machine, solution
