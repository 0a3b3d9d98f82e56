"""The sigmoids that turn scores into probabilities, fitted on held-out rows (Platt 1999)."""

import math
from itertools import pairwise

import numpy as np

from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit
from widemargin.solvers.dual.problem import Subproblems
from widemargin.training.one_vs_one import ClassPairs
from widemargin.training.validation import FOLDS, assign_folds, kept_together

MAX_STEPS = 200
LEAST_SLOPE = 1e-6  # a higher score never means a lower probability
CERTAIN_SLOPE = 100.0  # against a class that has no weight


class Calibrator:
    """Every pair starts with a presumed sigmoid, and those that `is_measured` get a fitted one.

    A pair with too few rows to hold out would be calibrated on its own scores, which are all about
    ±1. The presumed sigmoid keeps its boundary, which has the class weights in it already, and
    gives a row on the margin of all its pairs the rule of succession's probability.
    """

    def __init__(
        self, pairs: ClassPairs, groups: Indices, class_weights: Floats, seed: int
    ) -> None:
        """No fold parts one of the `groups` of equal rows, or what the data set keeps together."""
        self._pairs, self.fold_ids = pairs, np.zeros(len(groups), np.intp)
        codes, groups, size = pairs.codes[pairs.used], groups[pairs.used], len(class_weights)
        wider = kept_together(pairs.dataset)
        fold_ids = assign_folds(codes, groups if wider is None else wider[pairs.used], FOLDS, seed)
        self.fold_ids[pairs.used] = fold_ids
        counts = np.bincount(codes[np.unique(groups, return_index=True)[1]], minlength=size)
        n_folds = np.bincount(
            np.unique(codes.astype(np.intp) * FOLDS + fold_ids) // FOLDS, None, size
        )
        self.is_measured = (counts * (n_folds > 1))[pairs.table].min(axis=0) >= FOLDS
        has_weights = class_weights[pairs.table].all(axis=0)
        positive, negative = np.where(has_weights, class_weights[pairs.table], 1.0)
        slopes = np.log((np.maximum(counts[pairs.table].sum(axis=0), 2) + 1) * (size - 1))
        slopes = np.where(has_weights, slopes, CERTAIN_SLOPE)
        self.calibration = Calibration(slopes, np.log(negative / positive), size, class_weights)

    def add(self, places: Indices, parts: Subproblems, scores: Floats) -> None:
        """Fit these pairs' sigmoids to a held-out score for each of their rows."""
        weights = self._pairs.dataset.weights[parts.rows[: len(scores)]]  # class weights would bias
        for place, (start, stop) in zip(places, pairwise(parts.starts.tolist()), strict=False):
            sigmoid = _fit_sigmoid(
                scores[start:stop], parts.targets[start:stop], weights[start:stop]
            )
            self.calibration.slopes[place], self.calibration.offsets[place] = sigmoid

    def add_folds(self, places: Indices, parts: Subproblems, scores: Floats) -> None:
        """The same, from the pairs' scores with all their rows and then without each fold."""
        count = parts.starts[len(places)]
        own = (1 + self.fold_ids[parts.rows[:count]]) * count + np.arange(count)
        self.add(places, parts, scores[own])

    def add_all(self, pair_scores: Floats) -> Calibration:
        """The same, from each row's held-out score for every pair."""
        places, weights = self.is_measured.nonzero()[0], self._pairs.dataset.weights[None]
        parts = self._pairs.subproblems(places, weights, by_class=True)
        self.add(places, parts, pair_scores[parts.rows, parts.per_row(places)])
        return self.calibration


@jit
def _fit_sigmoid(scores: Floats, signs: Floats, weights: Floats) -> tuple[float, float]:
    """The slope and offset that best explain the labels from held-out scores, by Newton steps."""
    positive = negative = spread = 0.0
    for row in range(len(scores)):
        positive += weights[row] * (signs[row] > 0)
        negative += weights[row] * (signs[row] < 0)
        spread += abs(scores[row]) / len(scores)
    # Targets just short of 0 and 1 keep the slope finite on classes that separate.
    unit, spread = min(1.0, (positive + negative) / max(1, len(scores))) or 1.0, spread or 1.0
    targets = 1 / (negative / unit + 2), (positive / unit + 1) / (positive / unit + 2)
    slope, offset, lowest, step_s, step_o = 1.0, 0.0, math.inf, 0.0, 0.0
    for _ in range(MAX_STEPS):
        tried_s, tried_o = max(slope + step_s, LEAST_SLOPE), offset + step_o
        loss = by_s = by_o = ss = so = oo = 0.0  # and its derivatives
        for row in range(len(scores)):
            x, target, weight = scores[row] / spread, targets[int(signs[row] > 0)], weights[row]
            logit = tried_s * x + tried_o
            odds = math.exp(-abs(logit))
            miss = (1.0 if logit > 0 else odds) / (1 + odds) - target
            curvature = odds / (1 + odds) ** 2
            loss += weight * (max(logit, 0.0) + math.log1p(odds) - target * logit)
            by_s, by_o = by_s + weight * miss * x, by_o + weight * miss
            ss, so = ss + weight * curvature * x * x, so + weight * curvature * x
            oo = oo + weight * curvature
        if loss > lowest:
            step_s, step_o = step_s / 2, step_o / 2
            continue
        slope, offset = tried_s, tried_o
        lowest = loss
        ridge = 1e-12 * (positive + negative) + 1e-100
        step_s = (so * by_o - (oo + ridge) * by_s) / ((ss + ridge) * (oo + ridge) - so * so)
        step_s = max(step_s, LEAST_SLOPE - slope)
        step_o = -(by_o + so * step_s) / (oo + ridge)
        if -(by_s * step_s + by_o * step_o) <= 1e-12 * loss:
            break
    return slope / spread, offset
