"""The five kinds of kernel SVM: each builds its dual problem and reads off its intercept."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.progress import Progress
from widemargin.solvers.dual import problem as duals
from widemargin.solvers.dual.solution import DualSolution
from widemargin.solvers.dual.solve import solve_dual
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings
from widemargin.training.linear_kernel import LINEAR_FROM, solve_as_linear
from widemargin.training.machine import Guess, Machine, SparseVector, constant_machine
from widemargin.training.parallel import solve_each
from widemargin.training.space import Space
from widemargin.training.task import Fitter, Task
from widemargin.training.time_limit import fit_in_time

CONVERGED = (Status.OPTIMAL, Status.STALLED)
MEASURE_WORK, MEASURE_SETUP = 10**9, 10**7  # multiplications, in all and for each machine


def fit_one_machine(
    space: Space,
    targets: Floats,
    fitter: Fitter,
    settings: Settings,
    progress: Progress,
    guess: Guess | None = None,
) -> Machine:
    """A regressor or one-class model, on all the rows that have weight."""
    kept = space.weights.nonzero()[0]

    def task(sample: Indices | None, settings: Settings) -> Task:
        index, start = (kept, guess) if sample is None else (kept[sample], None)
        return Task(space, index, targets[index], space.weights[index], settings, start)

    def fit(sample: Indices | None, settings: Settings) -> Machine:
        return solve_each(lambda _, own: fitter(task(sample, own)), [1], settings, progress, 1)[0]

    if not space.is_linear:
        space.gram  # noqa: B018  (built here, so that it does not count as the first sample's time)
    machine, size = fit_in_time(fit, np.zeros(len(kept), np.intp), settings)
    return certify_sampled([machine], [task(None, settings)], fitter, size)[0] if size else machine


def certify_sampled(
    machines: Sequence[Machine], tasks: Iterable[Task], fitter: Fitter, size: int
) -> list[Machine]:
    """Give a sample's machines certificates for their tasks on all the rows, as far as is quick.

    With a C, a sample's solution is a feasible point of the whole problem.
    """
    certificates, work = [Certificate.of_sample(size)] * len(machines), 0
    for place, task in enumerate(tasks):
        machine, count = machines[place], len(task.index)
        work += MEASURE_SETUP + count * len(machine.rows) * (task.space.gram.row_entries + 10)
        if work > MEASURE_WORK or not count or not isinstance(fitter, CFitter | EpsilonFitter):
            break
        coefficients, problem = np.zeros(count), fitter.problem(task)
        coefficients[task.index.searchsorted(machine.rows)] = machine.coefficients
        beta = np.resize(coefficients, len(problem.variables.linear))
        found = solve_dual(problem, task.space.gram, Settings(max_iterations=0), beta).certificate
        certificates[place] = replace(found, status=Status.TIME_LIMIT, sample_size=size)
    return [replace(m, certificate=c) for m, c in zip(machines, certificates, strict=True)]


@dataclass(frozen=True)
class CFitter:
    """The usual soft margin's fitter. It has a type, so that its small pairs can be batched."""

    C: float

    def problem(self, task: Task) -> duals.DualProblem:
        return duals.c_classification(task.index, task.targets, self.C * task.weights)

    def __call__(self, task: Task) -> Machine:
        loss = Loss.of(task.targets, self.C * task.weights, is_squared=False)
        return _fit(task, self.problem(task), loss)[0]


@dataclass(frozen=True)
class EpsilonFitter:
    """Regression within a tube."""

    C: float
    epsilon: float

    def problem(self, task: Task) -> duals.DualProblem:
        costs = self.C * task.weights
        return duals.epsilon_regression(task.index, task.targets, costs, self.epsilon)

    def __call__(self, task: Task) -> Machine:
        loss = Loss.of(task.targets, self.C * task.weights, is_squared=False, epsilon=self.epsilon)
        return _fit(task, self.problem(task), loss)[0]


@dataclass(frozen=True)
class NuFitter:
    """`CFitter` with ν in place of C."""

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
        w=None if solution.w is None else SparseVector.of(solution.w),
    )
    return machine, solution
