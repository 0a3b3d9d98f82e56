"""Linear models from data: one plane, or one for each class against the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from widemargin.models.linear_model import LinearModel
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.progress import Progress
from widemargin.solvers.crammer_singer.solve import solve_crammer_singer
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.l1 import solve_l1
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.linear.monitor import LinearSolution, Start
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.result import Certificate
from widemargin.solvers.settings import Settings
from widemargin.training.parallel import solve_each
from widemargin.training.time_limit import fit_in_time

THREADED_ENTRIES = 200_000  # smaller solves spend their time holding the GIL


@dataclass(frozen=True, eq=False)
class LinearFit:
    planes: Floats
    intercepts: Floats
    certificate: Certificate
    iterations: int
    multipliers: list[Floats]  # for a warm start

    @classmethod
    def of(cls, design: Design, solutions: Sequence[LinearSolution]) -> "LinearFit":
        thetas = np.vstack([solution.theta for solution in solutions])
        planes, intercepts = map(np.array, zip(*map(design.plane, thetas), strict=True))
        certificate = Certificate.joint([solution.certificate for solution in solutions])
        iterations = max(solution.iterations for solution in solutions)
        return cls(planes, intercepts, certificate, iterations, [s.multipliers for s in solutions])

    @property
    def model(self) -> LinearModel:
        return LinearModel(self.planes, self.intercepts)

    def thetas(self, design: Design, count: int) -> Floats | None:
        """The planes as weights of this design, if they have its shape."""
        if self.planes.shape != (count, design.width - 1):
            return None
        return np.array(list(map(design.weights_for, self.planes, self.intercepts)))


def fit_planes(
    design: Design,
    losses: Sequence[Loss],
    settings: Settings,
    progress: Progress,
    previous: LinearFit | None = None,
    *,
    is_l1: bool = False,
) -> LinearFit:
    """A plane for each loss. They are made only as needed, so `losses` may be lazy."""

    def fit(part: Design, rows: Indices | None, settings: Settings) -> LinearFit:
        own = losses
        if rows is not None:
            own = (
                losses.take(rows) if isinstance(losses, OneAgainstRest) else [losses[0].take(rows)]
            )
        return _fit_planes(part, own, settings, progress, previous, is_l1)

    if isinstance(losses, OneAgainstRest):
        return _in_time(fit, design, losses.labels, losses.costs, settings)
    return _in_time(fit, design, np.zeros(len(design.rows), np.intp), losses[0].costs, settings)


def _in_time(
    fit: Callable[[Design, Indices | None, Settings], LinearFit],
    design: Design,
    strata: Indices,
    costs: Floats,
    settings: Settings,
) -> LinearFit:
    if not settings.deadline.is_limited:
        return fit(design, None, settings)
    kept = costs.nonzero()[0]

    def fit_sample(sample: Indices | None, settings: Settings) -> LinearFit:
        rows = None if sample is None else kept[sample]
        return fit(design if rows is None else design.take(rows), rows, settings)

    found, size = fit_in_time(fit_sample, strata[kept], settings)
    return replace(found, certificate=Certificate.of_sample(size)) if size else found


def _fit_planes(
    design: Design,
    losses: Sequence[Loss],
    settings: Settings,
    progress: Progress,
    previous: LinearFit | None,
    is_l1: bool,
) -> LinearFit:
    thetas = previous.thetas(design, len(losses)) if previous else None

    def fit(place: int, settings: Settings) -> LinearSolution:
        loss, start = losses[place], None
        if previous and thetas is not None:
            old = previous.multipliers[min(place, len(previous.multipliers) - 1)]
            start = Start(thetas[place], loss.feasible(old))
        solution = (solve_l1 if is_l1 else solve_linear)(design, loss, settings, start)
        return replace(solution, multipliers=solution.multipliers.astype(np.float32))

    at_once = len(losses) if design.rows.n_entries > THREADED_ENTRIES else 1
    return LinearFit.of(design, solve_each(fit, [1] * len(losses), settings, progress, at_once))


@dataclass(frozen=True, eq=False)
class OneAgainstRest(Sequence[Loss]):
    """Each class's loss, or just the second's if there are two.

    As in LIBLINEAR, with more than two classes a class's factor applies only to its own plane.
    """

    labels: Array
    costs: Floats
    factors: Floats
    is_squared: bool
    classes: Array | None = None  # None if the labels are already places among the classes

    def __len__(self) -> int:
        return 1 if len(self.factors) == 2 else len(self.factors)

    def take(self, index: Indices) -> "OneAgainstRest":
        return replace(self, labels=self.labels[index], costs=self.costs[index])

    def __getitem__(self, place: int) -> Loss:  # type: ignore[override]
        if place >= len(self):
            raise IndexError(place)
        own, rest = (1, self.factors[0]) if len(self) == 1 else (place, 1.0)
        is_own = self.labels == (own if self.classes is None else self.classes[own])
        factor = self.factors[own]
        costs = self.costs * (factor if factor == rest else np.where(is_own, factor, rest))
        return Loss.of(is_own * 2.0 - 1, costs, is_squared=self.is_squared)


@dataclass(frozen=True, eq=False)
class Objective:
    """A linear model's loss, in terms that apply to any of the rows."""

    C: float
    is_squared: bool
    classes: Array | None = None  # None if the labels are already places among the classes
    factors: Floats | None = None  # None for regression
    epsilon: float = 0.0

    def __len__(self) -> int:
        return len(self.factors) if self.factors is not None and len(self.factors) > 2 else 1

    def losses(self, y: Array, weights: Floats | None) -> Sequence[Loss]:
        costs = np.full(len(y), self.C) if weights is None else self.C * weights
        if self.factors is not None:
            return OneAgainstRest(y, costs, self.factors, self.is_squared, self.classes)
        values = np.asarray(y, np.float64)
        return [Loss.of(values, costs, is_squared=self.is_squared, epsilon=self.epsilon)]


def fit_jointly(
    design: Design,
    codes: Indices,
    costs: Floats,
    n_classes: int,
    settings: Settings,
    previous: LinearFit | None,
) -> LinearFit:
    thetas = previous.thetas(design, n_classes) if previous else None
    start = None if previous is None or thetas is None else Start(thetas, previous.multipliers[0])

    def fit(part: Design, rows: Indices | None, settings: Settings) -> LinearFit:
        own = slice(None) if rows is None else rows
        solution = solve_crammer_singer(part, codes[own], costs[own], n_classes, settings, start)
        return LinearFit.of(part, [solution])

    found = _in_time(fit, design, codes, costs, settings)
    if n_classes > 2:
        return found
    return replace(
        found, planes=np.diff(found.planes, axis=0), intercepts=np.diff(found.intercepts)
    )
