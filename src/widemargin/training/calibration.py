"""Fitting the sigmoid that turns a pair's score into a probability (Platt 1999)."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widemargin.models.pairs import class_pairs
from widemargin.models.probability import Calibration
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit
from widemargin.training.folds import FOLDS, folds_of
from widemargin.training.machine import Guess, Machine
from widemargin.training.task import Fitter, Task

MAX_STEPS = 200
LEAST_SLOPE = 1e-6  # a higher score never means a lower probability
CERTAIN_SLOPE = 100.0  # against a class that has no weight

Sigmoid = tuple[float, float]  # a slope and an offset


def calibrate_pair(task: Task, fitter: Fitter, machine: Machine, hands: Indices) -> Sigmoid:
    """`hands` is the fold of each of the task's rows."""
    weights = task.space.weights[task.index]  # class weights would bias the probabilities
    return fit_sigmoid(_held_out_scores(task, fitter, machine, hands), task.targets > 0, weights)


def calibration_of(
    sigmoid: Callable[[int], Sigmoid], counts: Indices, class_weights: Floats
) -> Calibration:
    """`sigmoid` fits the pair at a place. `counts` are each class's rows that can be held out.

    A pair with too few would be calibrated on its own scores, which are all about ±1. Its sigmoid
    is presumed: it keeps the pair's boundary, which has the class weights in it already, and gives
    a row on the margin of all its pairs the rule of succession's probability.
    """
    sigmoids, size = [], len(counts)
    for place, (one, other) in enumerate(class_pairs(size)):
        if min(counts[one], counts[other]) >= FOLDS:
            sigmoids.append(sigmoid(place))
        elif not (class_weights[one] and class_weights[other]):
            sigmoids.append((CERTAIN_SLOPE, 0.0))
        else:
            slope = math.log((max(counts[one] + counts[other], 2) + 1) * (size - 1))
            sigmoids.append((slope, math.log(class_weights[other] / class_weights[one])))
    slopes, offsets = np.array(sigmoids).T
    return Calibration(slopes, offsets, size, class_weights)


def calibrate_scores(
    scores: Floats, codes: Indices, counts: Indices, weights: Floats
) -> Calibration:
    """From the pairs' scores on rows that the model did not see. See `calibration_of`."""

    def sigmoid(place: int) -> Sigmoid:
        rows = np.isin(codes, pairs[place]).nonzero()[0]
        return fit_sigmoid(scores[rows, place], codes[rows] == pairs[place][0], np.ones(len(rows)))

    pairs = class_pairs(len(counts))
    return calibration_of(sigmoid, counts, weights)


@jit
def fit_sigmoid(scores: Floats, is_positive: Array, weights: Floats) -> tuple[float, float]:
    """The slope and offset that best explain the labels from held-out scores, by Newton steps."""
    positive = negative = spread = 0.0
    for row in range(len(scores)):
        positive += weights[row] * is_positive[row]
        negative += weights[row] * (not is_positive[row])
        spread += abs(scores[row]) / len(scores)
    # Targets just short of 0 and 1 keep the slope finite on classes that separate.
    unit, spread = min(1.0, (positive + negative) / max(1, len(scores))) or 1.0, spread or 1.0
    targets = 1 / (negative / unit + 2), (positive / unit + 1) / (positive / unit + 2)
    slope, offset, lowest, step_s, step_o = 1.0, 0.0, math.inf, 0.0, 0.0
    for _ in range(MAX_STEPS):
        tried_s, tried_o = max(slope + step_s, LEAST_SLOPE), offset + step_o
        loss = by_s = by_o = ss = so = oo = 0.0  # and its derivatives
        for row in range(len(scores)):
            x, target, weight = scores[row] / spread, targets[int(is_positive[row])], weights[row]
            logit = tried_s * x + tried_o
            odds = math.exp(-abs(logit))
            miss, bend = (1.0 if logit > 0 else odds) / (1 + odds) - target, odds / (1 + odds) ** 2
            loss += weight * (max(logit, 0.0) + math.log1p(odds) - target * logit)
            by_s, by_o = by_s + weight * miss * x, by_o + weight * miss
            ss, so, oo = ss + weight * bend * x * x, so + weight * bend * x, oo + weight * bend
        if loss > lowest:
            step_s, step_o = step_s / 2, step_o / 2
            continue
        slope, offset, lowest, ridge = (
            tried_s,
            tried_o,
            loss,
            1e-12 * (positive + negative) + 1e-100,
        )
        step_s = (so * by_o - (oo + ridge) * by_s) / ((ss + ridge) * (oo + ridge) - so * so)
        step_s = max(step_s, LEAST_SLOPE - slope)
        step_o = -(by_o + so * step_s) / (oo + ridge)
        if -(by_s * step_s + by_o * step_o) <= 1e-12 * loss:
            break
    return slope / spread, offset


def _held_out_scores(task: Task, fitter: Fitter, machine: Machine, hands: Indices) -> Floats:
    signs, space = task.targets, task.space
    scores, settings = np.empty(len(signs)), replace(task.settings, report=None)
    for kept, held_out in folds_of(hands):
        guess = machine.guess and Guess.of(machine.guess.expanded()[kept])
        part = Task(space, task.index[kept], signs[kept], task.weights[kept], settings, guess)
        scores[held_out] = space.scores(fitter(part), task.index[held_out], settings)
    return scores
