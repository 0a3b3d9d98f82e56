"""Linear models: one plane, one for each class against the rest, or all classes' planes at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import row_groups
from widemargin.models.predictor import LinearModel, Predictor
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.solvers.crammer_singer.solve import solve_crammer_singer
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.l1 import solve_l1
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import LinearSolution, WarmStart
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.result import Certificate
from widemargin.solvers.settings import Method, Settings
from widemargin.training.calibration import Calibrator
from widemargin.training.method import choose_method
from widemargin.training.one_vs_one import ClassPairs
from widemargin.training.scheduling import solve_each
from widemargin.training.spec import Fit, ModelSpec
from widemargin.training.validation import folds_of

THREADED_ENTRIES = 200_000  # smaller solves spend their time holding the GIL


@dataclass(frozen=True, eq=False)
class PlaneLosses:
    """The loss of each plane, in terms that apply to any of the rows.

    As in LIBLINEAR, with more than two classes a class's weight applies only to its own plane.
    """

    spec: ModelSpec
    labels: Array | None  # what the targets hold for each class
    class_weights: Floats

    @classmethod
    def for_dataset(cls, dataset: Dataset, spec: ModelSpec) -> "PlaneLosses":
        labels = None if dataset.classes is None else np.arange(dataset.n_classes)
        return cls(spec, labels, dataset.class_weights(spec.class_weight))

    def __len__(self) -> int:
        return len(self.class_weights) if len(self.class_weights) > 2 else 1

    def of(self, place: int, targets: Array, weights: Floats | None) -> Loss:
        C, is_squared = self.spec.C, self.spec.is_squared
        costs = np.full(len(targets), float(C)) if weights is None else C * weights
        if self.labels is None:
            values = np.asarray(targets, np.float64)
            return Loss.of(values, costs, is_squared=is_squared, epsilon=self.spec.epsilon)
        own, rest = (1, self.class_weights[0]) if len(self) == 1 else (place, 1.0)
        is_own, factor = targets == self.labels[own], self.class_weights[own]
        costs *= factor if factor == rest else np.where(is_own, factor, rest)
        return Loss.of(is_own * 2.0 - 1, costs, is_squared=is_squared)


class LinearTrainer:
    """Fits a data set, or samples of it, with one design matrix."""

    def __init__(self, dataset: Dataset, spec: ModelSpec, settings: Settings) -> None:
        self.dataset, self.spec = dataset, spec
        self.design = Design.of(dataset.rows, spec.fit_intercept, spec.intercept_scaling)
        self.losses = PlaneLosses.for_dataset(dataset, spec)

    def fit(self, sample: Indices | None, settings: Settings, warm_start: Fit | None) -> Fit:
        found, seed = self._fit_planes(sample, settings, warm_start), self.spec.calibration_seed
        if seed is None:
            return found
        dataset = self.dataset if sample is None else self.dataset.only(sample)
        pairs = ClassPairs(dataset, dataset.weights > 0)
        calibrator = Calibrator(pairs, row_groups(dataset.rows), self.losses.class_weights, seed)
        scores = np.empty((len(dataset), len(pairs)))
        for kept, held_out, _ in folds_of(calibrator.fold_ids[pairs.used]):
            part, rows = self._fit_planes(pairs.used[kept], settings, found), pairs.used[held_out]
            scores[rows] = part.predictor.scores(dataset.rows.take(rows), 1)
        predictor = replace(found.predictor, calibration=calibrator.add_all(scores))
        return replace(found, predictor=predictor)

    def certify_sample(self, found: Fit, size: int) -> Certificate:
        return Certificate.of_sample(size)

    def _fit_planes(self, sample: Indices | None, settings: Settings, previous: Fit | None) -> Fit:
        design, targets, weights = self.design, self.dataset.targets, self.dataset.weights
        if sample is not None:
            design, targets, weights = design.take(sample), targets[sample], weights[sample]
        method, losses = choose_method(self.dataset, self.spec, settings, len(targets)), self.losses
        thetas = previous_weights(previous, design, len(losses))
        duals = previous.duals if previous and previous.duals else [np.empty(0)]

        def solve_jointly(_: int, settings: Settings) -> LinearSolution:
            costs, start = self.spec.C * weights * losses.class_weights[targets], None
            if thetas is not None:
                each = thetas if len(thetas) > 1 else thetas * [[-0.5], [0.5]]
                start = WarmStart(each, duals[0], may_be_optimal=True)
            size = len(losses.class_weights)
            return solve_crammer_singer(design, targets, costs, size, settings, start)

        def solve_plane(place: int, settings: Settings) -> LinearSolution:
            loss, start = losses.of(place, targets, weights), None
            if thetas is not None:
                start = WarmStart(thetas[place], loss.feasible(duals[min(place, len(duals) - 1)]))
            solve = solve_l1 if method == Method.PROXIMAL_NEWTON else solve_linear
            solution = solve(design, loss, settings, start)
            return replace(solution, multipliers=solution.multipliers.astype(np.float32))

        solve, count = (
            (solve_jointly, 1) if self.spec.is_crammer_singer else (solve_plane, len(losses))
        )
        at_once = count if design.rows.n_entries > THREADED_ENTRIES else 1
        solutions = solve_each(solve, [1] * count, replace(settings, method=method), at_once)
        return linear_fit(design, solutions, self.dataset.classes, len(self.dataset))


def previous_weights(previous: Fit | None, design: Design, n_planes: int) -> Floats | None:
    """The last fit's planes as weights of this design, if they have its shape."""
    model = previous.predictor.linear_model if previous else None
    if model is None or model.planes.shape != (n_planes, design.width - 1):
        return None
    return np.array(list(map(design.weights_for, model.planes, model.intercepts)))


def linear_fit(
    design: Design, solutions: Sequence[LinearSolution], classes: Array | None, n_rows: int
) -> Fit:
    thetas = np.vstack([solution.theta for solution in solutions])
    thetas = np.diff(thetas, axis=0) if len(thetas) == 2 else thetas  # two classes need one plane
    model = LinearModel(*map(np.array, zip(*map(design.plane, thetas), strict=True)))
    certificate = Certificate.joint([solution.certificate for solution in solutions])
    predictor = Predictor(design.width - 1, classes, certificate, linear_model=model)
    iterations = np.array([solution.iterations for solution in solutions])
    return Fit(predictor, iterations, n_rows, [solution.multipliers for solution in solutions])
