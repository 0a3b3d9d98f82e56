"""The fits of one target to several folds, stated once and then solved on any stored data.

As in `Family`, a fold is a weighting in which the held-out rows have weight 0. Here the solvers are
only the compiled ones, and a fold that they leave is the caller's to fit alone.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_vectorised
from widemargin.runtime.threads import cached_property
from widemargin.solvers.dual.problem import Subproblems, coefficients_of, largest_nu
from widemargin.solvers.dual.solution import DualSolutions
from widemargin.solvers.dual.stored import StoredMatrix, solve_stored
from widemargin.solvers.dual.stored_newton import (
    PrimalForm,
    PrimalSolutions,
    StoredRows,
    solve_stored_rows,
)
from widemargin.solvers.settings import Settings
from widemargin.training.family import dual_problems
from widemargin.training.kernel import scales_and_intercepts
from widemargin.training.linear import PlaneLosses
from widemargin.training.one_vs_one import ClassPairs
from widemargin.training.spec import ModelSpec
from widemargin.training.stored_data import StoredData

LEADER_FROM = 4  # folds, from which a fit to all their rows repays the start that it gives them


class Solved(NamedTuple):
    """It is also a start for the same fits on other columns."""

    data: StoredData
    primal: PrimalSolutions | None
    dual: DualSolutions | None
    is_optimal: Array  # for each fold
    coefficients: Floats  # for each row of each problem
    scales: Any = None  # and the intercepts, if SMO has run: see `scales_and_intercepts`
    intercepts: Any = None


class StoredFamily:
    """`counts` says how often each fold trains on each row. Each must have every class."""

    def __init__(self, dataset: Dataset, spec: ModelSpec, counts: Floats) -> None:
        self.dataset, self.spec, self.n_folds = dataset, spec, len(counts)
        self._folds = np.arange(len(counts))  # whose data each weighting reads
        if len(counts) >= LEADER_FROM:
            counts, self._folds = np.vstack([counts.max(axis=0), counts]), np.append(0, self._folds)
        is_balanced = spec.class_weight == "balanced"
        versions = [replace(dataset, weights=own) for own in counts] if is_balanced else [dataset]
        if spec.is_primal:
            self.parts = self._planes(counts, versions)
        else:
            class_weights = np.array([one.class_weights(spec.class_weight) for one in versions])
            pairs = ClassPairs(dataset, np.ones(len(dataset), bool))
            costs, by_class = counts * class_weights[:, dataset.codes], dataset.n_classes > 2
            by_class |= spec.kind == "nu_svc"  # whose variables are sorted by group
            self.parts = pairs.subproblems(np.arange(len(pairs)), costs, by_class=by_class)
        self.problems = dual_problems(spec, self.parts)
        self.period = len(self.problems.sums) // len(counts)
        self._is_feasible = np.ones(len(self.problems.sums), bool)
        if spec.kind == "nu_svc":
            self._is_feasible = spec.nu <= largest_nu(*self.parts.class_totals(self.parts.weights))
        scaling = float(spec.fit_intercept and (spec.intercept_scaling or 1.0))
        self._form = PrimalForm(0.5 * spec.is_squared, scaling, bool(spec.has_free_intercept))

    def solve(self, data: StoredData, settings: Settings, start: Solved | None = None) -> Solved:
        """Newton's method goes first, if the rows are there. SMO checks it, if K is there."""
        problems, parts, primal = self.problems, self.parts, None
        if data.X is not None:
            primal = (start and start.primal) or PrimalSolutions.blank(problems)
            versions = self._folds * (len(data.X) > 1)
            rows = StoredRows(data.X, versions, parts.rows, self.period)
            solve_stored_rows(rows, problems, self._form, settings, primal)
        if data.K is None:
            assert primal is not None
            coefficients = coefficients_of(primal.beta, len(parts.rows))
            is_solved = primal.iterations > 0
            if data.roundoff:
                sizes = parts.reduce(np.add, coefficients**2) ** 0.5
                is_solved &= data.roundoff * sizes <= settings.tol * problems.units
            is_optimal = self._by_fold(is_solved, primal.iterations, settings)
            return Solved(data, primal, None, is_optimal, coefficients)

        dual = DualSolutions.blank(problems, 1)
        if guess := primal or (start and start.dual):
            dual.beta[:] = guess.beta
        matrix = StoredMatrix(data.K, self._mixes(data), parts.rows, data.roundoff, self.period)
        solve_stored(matrix, problems, np.ones(1), settings, dual)
        scales, intercepts = scales_and_intercepts(self.spec, parts, dual, settings.tol)
        coefficients = coefficients_of(dual.beta[0], len(parts.rows))
        if problems.is_rescaled:
            coefficients = coefficients * parts.per_row(scales)
        is_solved = (dual.n_solved > 0) & (dual.statuses[0] == 0) & self._is_feasible
        is_optimal = self._by_fold(is_solved, dual.iterations[0], settings)
        return Solved(data, primal, dual, is_optimal, coefficients, scales, intercepts)

    def scores(self, solved: Solved, rows: Indices, folds: Indices) -> Floats:
        """For each row, the score of each pair or plane in the fold beside it."""
        weightings = folds + (len(self._folds) - self.n_folds)
        if solved.intercepts is None:
            assert solved.primal is not None
            scores = solved.primal.scores[: len(self.parts.rows)]
            return scores.reshape(-1, self.period, len(self.dataset))[weightings, :, rows]
        found: Floats = solved.intercepts.reshape(-1, self.period)[weightings]
        matrices, (places, _, _, starts) = (solved.data.K, self._mixes(solved.data)), self.parts
        _add_outputs(*matrices, places, starts, solved.coefficients, rows, weightings, found)
        return found

    def coefficient_table(self, solved: Solved) -> Floats:
        """Of the first weighting, with a row for each pair or plane and a column for each row."""
        table, own = np.zeros((self.period, len(self.dataset))), self.parts.starts[self.period]
        table[self._owners, self.parts.rows[:own]] = solved.coefficients[:own]
        return table

    @cached_property
    def _owners(self) -> Indices:
        return np.arange(self.period).repeat(np.diff(self.parts.starts[: self.period + 1]))

    def _planes(self, counts: Floats, versions: list[Dataset]) -> Subproblems:
        dataset, spec = self.dataset, replace(self.spec, C=1.0)
        losses = [
            [each.of(place, dataset.targets, None) for place in range(len(each))]
            for each in (PlaneLosses.for_dataset(one, spec) for one in versions)
        ]
        costs = counts[:, None] * np.array([[loss.costs for loss in own] for own in losses])
        targets = np.broadcast_to([loss.targets for loss in losses[0]], costs.shape).flatten()
        rows = np.tile(np.arange(len(dataset)), costs.size // len(dataset))
        return Subproblems(rows, targets, costs.ravel(), np.arange(0, costs.size + 1, len(dataset)))

    def _mixes(self, data: StoredData) -> Floats:
        assert data.K is not None
        if data.mixes is None and len(data.K) == 1:
            return np.ones((len(self._folds), 1))
        return (np.eye(self.n_folds) if data.mixes is None else data.mixes)[self._folds]

    def _by_fold(self, is_solved: Array, iterations: Indices, settings: Settings) -> Array:
        if settings.max_iter >= 0:
            is_solved = is_solved & (iterations <= settings.max_iter)
        return np.asarray(is_solved.reshape(-1, self.period)[-self.n_folds :].all(axis=1))


@jit_vectorised
def _add_outputs(
    K: Any,
    mixes: Floats,
    places: Indices,
    starts: Indices,
    coefficients: Floats,
    rows: Indices,
    weightings: Indices,
    scores: Floats,
) -> None:
    period = scores.shape[1]
    for i in range(len(rows)):
        for m in range(len(K)):
            values, share = K[m, rows[i]], mixes[weightings[i], m]
            for pair in range(period if share else 0):
                problem, total = weightings[i] * period + pair, 0.0
                for k in range(np.uintp(starts[problem]), np.uintp(starts[problem + 1])):
                    total += coefficients[k] * values[np.uintp(places[k])]
                scores[i, pair] += share * total
