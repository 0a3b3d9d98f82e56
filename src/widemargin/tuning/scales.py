"""Learning each column's scale: a diagonal recursive feature machine (Radhakrishnan et al. 2024).

Standardising treats noise and signal alike, and every part of a column's range alike. So a column
is also cut into stretches at its quantiles (Gorishniy et al. 2022). Each feature is then multiplied
by a power of the root mean square of the decision function's derivative along it, and the model is
fitted again.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.dataset import Dataset
from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.models.kernel import KernelModel
from widemargin.models.one_vs_one import class_pairs, leads
from widemargin.models.predictor import Predictor
from widemargin.models.scales import Scales
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import OutOfTime
from widemargin.solvers.settings import Settings
from widemargin.training.fit import fit
from widemargin.training.scheduling import solve_each
from widemargin.training.spec import ModelSpec
from widemargin.training.validation import Fold, sample_turns, with_scales

TIME_SHARE = 0.25  # under a time limit
ROUNDS, POWER = 4, 0.6  # a higher power learns sooner, and more of the noise
COST, EPSILON, TOLERANCE = 16.0, 0.05, 0.02  # of each round's fit; for a target of unit spread
LEAST_ROWS, MOST_ROWS, ROWS_SHARE = 1500, 4000, 1 / 6  # of a fold's, that it fits
LEAST_EACH = 25  # rows of a class among them, if it has so many
SCORED_ROWS, SLOPE_ROWS, SLOPE_ENTRIES = 400, 600, 1 << 22
RARE_POWER = 0.5  # of its class's size, by which a point counts less
LEAST_SLOPE = 1e-3  # of the largest, so that no round loses a feature for good
NEGLIGIBLE = 1e-4  # of the variance: a feature that can add no more to a squared distance goes

KNOTS, KNOT_ROWS, TIED_SHARE = 33, 20_000, 0.05
STRETCHES, MOST_STRETCHES = 8, 512  # of a column; of all of them
MOST_CURVED = 1024  # columns, which are held dense
WHOLE_SHARE = 0.3  # of a column's first variance, that goes to it whole and not to its stretches


class Learned(NamedTuple):
    scales: Scales  # the mean of the folds'
    folds: list[Fold]  # each with its own
    rows: Indices  # that any were learned from


def learn_scales(
    dataset: Dataset,
    spec: ModelSpec,
    folds: list[Fold],
    settings: Settings,
    blocks: Indices | None = None,
) -> Learned | None:
    """Columns with the same number in `blocks` share a scale, unless that is -1.

    The features keep the columns' total variance. There is no result if time runs out, or if no
    column varies.
    """
    blocks = np.full(dataset.rows.n_columns, -1) if blocks is None else blocks
    turns = sample_turns(dataset.codes, LEAST_EACH)
    sample = dataset.take(np.flatnonzero((turns < KNOT_ROWS) & (dataset.weights > 0)))
    if not (variance := np.sum(column_moments(sample.rows)[1] ** 2)):
        return None
    unit = 1.0 if dataset.classes is not None else float(sample.targets.std()) or 1.0
    spec = ModelSpec(
        "epsilon_svr" if dataset.classes is None else "c_svc",
        "laplace",
        gamma=1.0,
        C=COST * unit,
        epsilon=EPSILON * unit,
        class_weight=spec.class_weight,
    )
    machine, size = _Machine(sample.rows, blocks), ROWS_SHARE * len(dataset)
    size = min(max(size, LEAST_ROWS), MOST_ROWS)
    trains = [_some(dataset, fold.train, size, place) for place, fold in enumerate(folds)]

    def learn(place: int, settings: Settings) -> list[tuple[Floats, float]]:
        held_out = dataset.take(_some(dataset, folds[place].test, SCORED_ROWS, place))
        return machine.rounds(dataset.take(trains[place]), held_out, spec, settings)

    deadline = settings.deadline.share(TIME_SHARE).cutoff()
    limited = replace(
        settings, deadline=deadline, tol=TOLERANCE * min(unit, 1), warns=False, is_rough=True
    )
    settings.progress.begin("Learning scales")
    with suppress(OutOfTime):
        rounds = solve_each(learn, [1] * len(folds), limited, len(folds))
        losses = np.sum([[loss for _, loss in own] for own in rounds], axis=0)
        best = int(np.nanargmin(losses))
        best += best == ROUNDS - 1  # if the last that was tried still gained, so should the next
        factors = np.array([own[best][0] for own in rounds])
        return Learned(
            machine.scales(np.mean(factors**2, axis=0) ** 0.5, variance),
            [
                fold._replace(scales=machine.scales(own, variance))
                for fold, own in zip(folds, factors, strict=True)
            ],
            np.concatenate(trains),
        )
    return None


def _some(dataset: Dataset, index: Indices, size: float, seed: int) -> Indices:
    index = np.random.default_rng(seed).permutation(index[dataset.weights[index] > 0])
    return np.sort(index[sample_turns(dataset.codes[index], LEAST_EACH) < size])


def _loss(predictor: Predictor, dataset: Dataset, spec: ModelSpec) -> float:
    """The squared residual or hinge loss, which is less noisy than a count of mistakes."""
    if not len(dataset):
        return 0.0
    scores = predictor.scores(dataset.rows, 1)
    misses = scores[:, 0] - dataset.targets
    if dataset.classes is not None:
        misses = np.clip(1 - leads(scores, dataset.targets, dataset.n_classes), 0, 2)
    return float(dataset.costs(spec.class_weight) @ misses**2)


class _Machine:
    """The features, which owe nothing to the targets, and the rounds that find their factors."""

    def __init__(self, rows: Rows, blocks: Indices) -> None:
        self._first = _first_scales(rows, blocks < 0)
        features, own = self._first.apply(rows), blocks[self._first.columns]
        self._variances = column_moments(features)[1] ** 2
        self._spans = np.where(own < 0, _spans(features), np.inf)
        self._blocks = np.unique_inverse(np.where(own < 0, -1 - np.arange(len(own)), own))[1]

    def scales(self, factors: Floats, variance: float) -> Scales:
        is_kept = (self._spans * factors) ** 2 > NEGLIGIBLE
        return self._first.times(self._of_unit_variance(factors * is_kept) * variance**0.5)

    def rounds(
        self, train: Dataset, held_out: Dataset, spec: ModelSpec, settings: Settings
    ) -> list[tuple[Floats, float]]:
        """Each one's factors, and their loss on the held-out rows.

        The last round's are not tried. After them come the same with no stretches, which suit a
        smooth boundary that runs across the columns.
        """
        sides = train, held_out
        train, held_out = (with_scales(side, self._first) for side in sides)
        factors, found = self._of_unit_variance(np.ones(len(self._variances))), []
        count = max(1, min(SLOPE_ROWS, SLOPE_ENTRIES // len(factors)))
        points = np.flatnonzero(
            sample_turns(train.codes, LEAST_EACH * (count == SLOPE_ROWS)) < count
        )
        for _ in range(ROUNDS):
            own, others = (_times(side, factors) for side in (train, held_out))
            predictor = fit(own, spec, settings).predictor
            found.append((factors, _loss(predictor, others, spec)))
            assert predictor.kernel_model is not None
            squares = _square_slopes(predictor.kernel_model, own.take(points))
            weights = self._variances + 1e-300
            pooled = np.bincount(self._blocks, squares * weights) / np.bincount(
                self._blocks, weights
            )
            if pooled.max() > 0:
                slopes = np.maximum(np.sqrt(pooled / pooled.max()), LEAST_SLOPE)[self._blocks]
                factors = self._of_unit_variance(factors * slopes**POWER)
        found.append((factors, np.nan))
        if (whole := self._without_stretches(factors)).all():
            return found
        own, others = (with_scales(side, self.scales(whole, 1.0)) for side in sides)
        return [*found, (whole, _loss(fit(own, spec, settings).predictor, others, spec))]

    def _without_stretches(self, factors: Floats) -> Floats:
        """A column's first feature is the whole of it, and gets the variance of the rest."""
        _, firsts, places, _ = np.unique_all(self._first.columns)
        whole, totals = np.zeros(len(factors)), np.bincount(places, self._variances * factors**2)
        whole[firsts] = np.sqrt(totals / self._variances[firsts])
        return whole

    def _of_unit_variance(self, factors: Floats) -> Floats:
        return np.asarray(factors / np.sqrt(self._variances @ factors**2))


def _times(dataset: Dataset, factors: Floats) -> Dataset:
    return replace(dataset, rows=dataset.rows.standardised(0 * factors, 1 / factors))


def _square_slopes(model: KernelModel, points: Dataset) -> Floats:
    """Summed over each pair of classes, at the points of those two.

    The gradient of Σ aᵢ exp(-‖sᵢ - x‖) is Σ aᵢ exp(-‖sᵢ - x‖)(sᵢ - x)/‖sᵢ - x‖.
    """
    assert model.vectors is not None
    centre = 0 if points.rows.is_sparse else points.rows.matrix[0]
    X, S = ((rows.matrix - centre).astype(np.float32) for rows in (points.rows, model.vectors))
    squares = (X * X).sum(axis=1)[:, None] + (S * S).sum(axis=1) - 2 * (X @ S.T)
    distances = np.sqrt(np.maximum(squares, 1e-4))  # nearer than that is the kernel's cusp
    pulls = np.exp(-distances) / distances * (squares > 1e-4)
    table, total = model.support.by_score(), np.zeros(points.rows.n_columns)
    is_of = np.arange(points.n_classes)[:, None] == points.codes
    weights = (is_of.sum(axis=1)[points.codes] ** -RARE_POWER).astype(np.float32)
    for (one, other), (start, stop) in zip(
        class_pairs(points.n_classes), pairwise(table.indptr), strict=True
    ):
        own, vectors = np.flatnonzero(is_of[one] | is_of[other]), table.indices[start:stop]
        terms = pulls[own].take(vectors, axis=1) * table.data[start:stop].astype(np.float32)
        slopes = terms @ S[vectors] - X[own] * terms.sum(axis=1, keepdims=True)
        total += weights[own] @ (slopes * slopes)
    return total


def _spans(rows: Rows) -> Floats:
    return Rows(rows.matrix.max(axis=0) - rows.matrix.min(axis=0)).dense().ravel()


def _first_scales(rows: Rows, has_own_scale: Any) -> Scales:
    """A column of many values gets variance 1, and one of two values a span of 1."""
    spans = _spans(rows)
    factors, own = (spans > 0) * 1.0, np.flatnonzero(has_own_scale & (spans > 0))
    own = own[: len(own) * (len(own) <= MOST_CURVED)]
    values = np.sort(rows.in_columns(own).T)
    is_curved = np.count_nonzero(np.diff(values), axis=1) > 1
    factors[own] = ~is_curved / spans[own]
    straight = factors.nonzero()[0]
    count = min(STRETCHES, min(MOST_STRETCHES, len(rows)) // max(1, is_curved.sum()))
    curves = np.array([*map(_curve, values[is_curved])]).reshape(-1, 2, KNOTS)
    stretches = [
        (place, *stretch)
        for place, (column, curve) in enumerate(zip(values[is_curved], curves, strict=True))
        for stretch in _stretches(np.interp(column, *curve), count)
    ]
    owners, lows, highs, weights = np.array(stretches).reshape(-1, 4).T.copy()
    return Scales(
        rows.n_columns,
        own[is_curved],
        curves[:, 0].copy(),
        curves[:, 1].copy(),
        owners.astype(np.intp),
        lows,
        highs,
        straight,
        np.append(weights, factors[straight]),
    )


def _curve(values: Floats) -> tuple[Floats, Floats]:
    """Knots and heights halfway between the sorted values and their ranks, which tames a tail."""
    knots = _evenly(_with_fewer_ties(values), KNOTS)
    ranks = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / len(values)
    shares = (knots - values[0]) / (values[-1] - values[0])
    return knots, sum(own / np.interp(values, knots, own).std() for own in (shares, ranks))  # type: ignore[return-value]


def _with_fewer_ties(values: Floats) -> Floats:
    """Of sorted values. One as common as the 0 in a column of amounts would take every quantile."""
    most = 1 + int(TIED_SHARE * len(values))
    return np.append(values[:most], values[most:][values[most:] != values[:-most]])


def _stretches(values: Floats, count: int) -> list[tuple[float, float, float]]:
    """The ends and factors of the whole of some sorted values, and of their stretches."""
    edges, whole = np.unique(_evenly(_with_fewer_ties(values), count + 1)), (values[0], values[-1])
    if len(edges) < 3:
        return [(*whole, 1 / values.std())]
    lows, highs = edges[:-1], edges[1:]
    variance = values.clip(lows[:, None], highs[:, None]).var(axis=1) @ (1 / (highs - lows))
    factors = np.sqrt((1 - WHOLE_SHARE) / variance / (highs - lows))
    return [(*whole, WHOLE_SHARE**0.5 / values.std()), *zip(lows, highs, factors, strict=True)]


def _evenly(values: Floats, count: int) -> Floats:
    return values[np.arange(count) * (len(values) - 1) // max(1, count - 1)]
