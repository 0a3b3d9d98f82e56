"""A family of binary problems: the pairs of classes, under several weightings and values of C.

A fit is the family with one weighting and one C. Its calibration adds a weighting for each fold, in
which the held-out rows have weight 0. A search has only those, and a rising sequence of C.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.dual import problem as duals
from widemargin.solvers.dual.problem import Subproblems
from widemargin.solvers.dual.solution import DualSolutions, raise_cost
from widemargin.solvers.dual.solve import solve_as_primal, solve_dual
from widemargin.solvers.dual.stored import solve_stored
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.result import Status
from widemargin.solvers.settings import Method, Settings
from widemargin.training.kernel_data import KernelData
from widemargin.training.method import PRIMAL_METHODS, are_far_apart, choose_method
from widemargin.training.one_vs_one import THREADED_FROM, ClassPairs, StoredKernel
from widemargin.training.spec import ModelSpec

Result = TypeVar("Result")

BATCH_ROWS = 16_000  # in a batch of pairs whose kernel is not stored
EASY_ITERATIONS = 500  # of SMO, that go before the linear solver if the classes are far apart
CACHE_SHARES = 4  # with many pairs each has this fraction of the cache, whatever the threads
SINGLE_SHARE = 1 / 8  # of a search's tolerance, that float32 may round off one coefficient's term


class SolvedBatch(NamedTuple):
    """Its subproblems are its pairs under the first weighting, and then under each other one."""

    places: Indices  # of its pairs
    parts: Subproblems
    solutions: DualSolutions
    planes: dict[int, Floats]  # w, for each subproblem that the linear solver took


@dataclass(eq=False)
class Family:
    data: KernelData
    pairs: ClassPairs
    weightings: Floats
    settings: Settings
    takes_folds: Array  # for each pair, whether it has more than the first weighting
    warm_start: Any = None  # CSR, with a row of coefficients for each pair
    Cs: Floats | None = None  # given for a search

    def __post_init__(self) -> None:
        dataset, spec, is_search = self.data.dataset, self.data.spec, self.Cs is not None
        facts = {"is_warm": self.warm_start is not None, "is_search": is_search}
        choose = functools.cache(partial(choose_method, dataset, spec, self.settings, **facts))
        self.methods: list[Method] = list(map(choose, self.pairs.sizes.tolist()))
        is_free = self.settings.method is None and self.settings.max_iter < 0
        has_primal = not set(PRIMAL_METHODS).isdisjoint(self.methods)
        self._tries_smo = is_free and has_primal and are_far_apart(dataset)
        codes = np.array(list(map(list(Method).index, self.methods)))
        is_stored = codes == list(Method).index(Method.STORED_SMO)
        most_rows = 0 if spec.is_hard_margin else BATCH_ROWS
        self.batches = self.pairs.batches(is_stored, 2 * codes + self.takes_folds, most_rows)
        if is_stored.any():
            error, room = 0.0, self.settings.cache_bytes
            if self.Cs is not None or self.settings.is_rough:
                C = spec.C if self.Cs is None else self.Cs[-1]
                error = self.allowed_error(C * self.weightings.max())
            self._stored = StoredKernel(self.data.matrix, self.pairs, error, room)

    def allowed_error(self, largest_coefficient: float) -> float:
        """In a search's kernel values. The tolerance shrinks with a target's span below 1."""
        dataset = self.data.dataset
        span = 1.0 if dataset.classes is not None else min(1.0, np.ptp(dataset.targets) or 1.0)
        return SINGLE_SHARE * self.settings.tol * span / max(largest_coefficient, 1e-300)

    def schedule(self) -> tuple[list[int], Settings, int]:
        """The batches' sizes, their settings and how many may run at once, for `solve_each`."""
        sizes = [self.pairs.sizes[own].sum() * len(self._weightings(own)) for own in self.batches]
        at_once = len(sizes) if sum(sizes) > THREADED_FROM * len(sizes) else 1
        if len(self.pairs) == 1 or Method.SMO not in self.methods or self.data.matrix.is_cheap:
            return sizes, self.settings, at_once
        settings = replace(self.settings, cache_size=self.settings.cache_size / CACHE_SHARES)
        return sizes, settings, min(at_once, CACHE_SHARES)

    def subproblems(self, places: Indices) -> Subproblems:
        by_class = self.methods[places[0]] == Method.STORED_SMO or len(places) > 1
        return self.pairs.subproblems(places, self._weightings(places), by_class=by_class)

    def solve(
        self, read: Callable[[SolvedBatch], Result], batch: int, settings: Settings
    ) -> Result:
        """The general solver takes whatever the batch's own method leaves."""
        places, Cs = self.batches[batch], np.ones(1) if self.Cs is None else self.Cs
        method = self.methods[places[0]]
        problems = dual_problems(self.data.spec, self.subproblems(places))
        solutions = DualSolutions.blank(problems, len(Cs))
        solved, stored = SolvedBatch(places, problems.parts, solutions, {}), None
        if method == Method.STORED_SMO:
            stored = self._stored.of(places, problems.parts.rows, settings)
        while True:
            if stored:
                solve_stored(stored, problems, Cs, settings, solutions)
            if not len(unsolved := (solutions.n_solved < len(Cs)).nonzero()[0]):
                return read(solved)
            for k in unsolved.tolist():
                problem, variables = problems.one(k, Cs[solutions.n_solved[k]])
                if not len(variables):  # a fold that holds out both classes whole
                    solutions.n_solved[k] += 1
                    continue
                start, found = self._start(solved, k, problem, variables), None
                if method in PRIMAL_METHODS and self._tries_smo:
                    limited = replace(settings, max_iter=EASY_ITERATIONS)
                    found = solve_dual(problem, self.data.matrix, limited, start)
                    found = found if found.certificate.status == Status.OPTIMAL else None
                if method in PRIMAL_METHODS and found is None:
                    loss = self._loss(problems.parts, variables[: len(problem.rows)])
                    own = replace(settings, method=method)
                    found = solve_as_primal(problem, self.data.rows, loss, own, start)
                    start = found.beta
                if found is None or found.certificate.status == Status.STALLED:
                    found = solve_dual(problem, self.data.matrix, settings, start)
                solutions.add(k, variables, found)
                if found.w is not None:
                    solved.planes[k] = found.w
                if k >= len(places) and self.Cs is None:
                    self._score_held_out(solved, k, settings)

    def _weightings(self, places: Indices) -> Floats:
        return self.weightings if self.takes_folds[places[0]] else self.weightings[:1]

    def _start(
        self, solved: SolvedBatch, k: int, problem: duals.DualProblem, variables: Indices
    ) -> Floats | None:
        """Where SMO stopped; or the solution at the last C, first weighting or last fit."""
        places, (*_, starts), solutions, _ = solved
        step, first = solutions.n_solved[k], k % len(places)
        beta: Floats = solutions.beta[step, variables]
        if beta.any():
            return beta
        if step and self.Cs is not None:
            beta = solutions.beta[step - 1, variables]
            raise_cost(problem.variables, self.Cs[step] / self.Cs[step - 1], beta)
        elif k != first:
            beta = solutions.beta[0, variables - (starts[k] - starts[first])]
        elif self.warm_start is not None:
            beta = np.resize(self.warm_start[[places[k]]].toarray()[0, problem.rows], len(beta))
        return beta if beta.any() else None

    def _loss(self, parts: Subproblems, kept: Indices) -> Loss:
        self.data.moments  # noqa: B018  (for its checks)
        spec = self.data.spec
        epsilon = None if spec.kind == "c_svc" else spec.epsilon
        costs = parts.weights[kept] * spec.C
        return Loss.of(parts.targets[kept], costs, is_squared=False, epsilon=epsilon)

    def _score_held_out(self, solved: SolvedBatch, k: int, settings: Settings) -> None:
        own = slice(*solved.parts.starts[k : k + 2])
        rows, beta = solved.parts.rows[own], solved.solutions.beta[0, own]
        is_held_out, support = solved.parts.weights[own] == 0, beta.nonzero()[0]
        solved.solutions.outputs[0, own][is_held_out] = self.data.outputs(
            rows[support], beta[support], solved.planes.get(k), rows[is_held_out], settings
        )


def dual_problems(spec: ModelSpec, parts: Subproblems) -> duals.DualProblems:
    match spec.kind:
        case "nu_svc":
            return duals.nu_classification(parts, spec.nu)
        case "epsilon_svr" | "linear_svr":
            return duals.epsilon_regression(parts, spec.C, spec.epsilon)
        case "nu_svr":
            return duals.nu_regression(parts, spec.C, spec.nu)
        case "one_class":
            return duals.one_class(parts, spec.nu)
    return duals.c_classification(parts, spec.C)
