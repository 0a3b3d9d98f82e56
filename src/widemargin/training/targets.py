"""Fits of several targets to the same rows, which share the stored data."""

import copy
from dataclasses import replace

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.monitor import WarmStart
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.settings import Method, Settings
from widemargin.training.family import SolvedBatch
from widemargin.training.kernel import read_off
from widemargin.training.kernel_data import KernelData
from widemargin.training.linear import PlaneLosses, linear_fit
from widemargin.training.method import choose_method, choose_stored_methods
from widemargin.training.one_vs_one import ClassPairs, PairFits
from widemargin.training.spec import Fit, ModelSpec
from widemargin.training.stored_data import FoldColumns, StoredData, matrix_data
from widemargin.training.stored_family import Solved, StoredFamily


class SharedRows:
    """For data sets with these rows, and no weights."""

    def __init__(self, dataset: Dataset, spec: ModelSpec, settings: Settings, n_fits: int) -> None:
        self._counts, self._stored = np.ones((1, len(dataset))), StoredData()
        methods = choose_stored_methods(dataset, spec, settings, dataset.rows.n_columns, n_fits)
        if not methods:
            return
        if Method.NEWTON in methods:
            columns = FoldColumns(dataset.rows, spec, self._counts, None)
            self._stored = columns.stored(None, (Method.NEWTON,), settings)
        if spec.is_primal:
            self._design = Design.of(dataset.rows, spec.fit_intercept, spec.intercept_scaling)
        else:  # the model's own matrix, since an intercept depends on where the rows are centred
            self._data = KernelData(dataset, spec, Settings(warns=True))
            matrices = matrix_data([self._data.matrix], (1, len(dataset)), settings)
            self._stored = matrices._replace(X=self._stored.X)

    def fit(self, dataset: Dataset, spec: ModelSpec, settings: Settings) -> Fit | None:
        """None if the compiled solvers do not finish it."""
        if self._stored and dataset.class_weights(spec.class_weight).all():
            family = StoredFamily(dataset, spec, self._counts)
            if (solved := family.solve(self._stored, settings)).is_optimal[0]:
                build = self._planes if spec.is_primal else self._support_vectors
                return build(family, solved, settings)
        return None

    def _planes(self, family: StoredFamily, solved: Solved, settings: Settings) -> Fit:
        """The general solver certifies each, which takes it one pass over the rows."""
        (dataset, spec), design = (family.dataset, family.spec), self._design
        assert solved.primal is not None
        losses, every = PlaneLosses.for_dataset(dataset, spec), np.arange(len(dataset))
        settings = replace(settings, method=choose_method(dataset, spec, settings))
        scores, solutions = family.scores(solved, every, 0 * every), []
        for place, coefficients in enumerate(family.coefficient_table(solved)):
            loss = losses.of(place, dataset.targets, None)
            theta = np.append(design.weighted_sum(coefficients)[:-1], 0.0)
            offsets = scores[:, place] - design.times(theta, settings.workers)
            theta[-1] = offsets.mean() / (design.intercept_scaling or 1.0)
            multipliers = loss.feasible(coefficients / loss.costs)
            start = WarmStart(theta, multipliers, int(solved.primal.iterations[place]), True)
            solutions.append(solve_linear(design, loss, settings, start))
        return linear_fit(design, solutions, dataset.classes, len(dataset))

    def _support_vectors(self, family: StoredFamily, solved: Solved, settings: Settings) -> Fit:
        assert solved.dual is not None
        (data := copy.copy(self._data)).dataset = family.dataset
        fits = PairFits(data, ClassPairs(family.dataset, self._counts[0] > 0))
        batch = SolvedBatch(np.arange(family.period), family.parts, solved.dual, {})
        read_off(fits, None, batch, solved.scales, solved.intercepts)
        return fits.result()
