"""Fitting the sigmoid that turns a pair's score into a probability (Platt 1999)."""

from dataclasses import replace

import numpy as np

from widemargin.runtime.arrays import Array, Floats
from widemargin.training.folds import FOLDS, make_folds
from widemargin.training.machine import Guess, Machine
from widemargin.training.task import Fitter, Task

LEAST_SLOPE = 1e-6  # a higher score never means a lower probability


def calibrate_pair(task: Task, fitter: Fitter, machine: Machine, seed: int) -> tuple[float, float]:
    weights = task.space.weights[task.index]  # class weights would bias the probabilities
    return fit_sigmoid(_held_out_scores(task, fitter, machine, seed), task.targets > 0, weights)


def fit_sigmoid(scores: Floats, is_positive: Array, weights: Floats) -> tuple[float, float]:
    """The slope and offset that best explain the labels from held-out scores."""
    from scipy import optimize, special  # slow to import

    positive, negative = weights[is_positive].sum(), weights[~is_positive].sum()
    # Targets just short of 0 and 1 keep the slope finite on classes that separate.
    n_positive, n_negative = np.array([positive, negative]) / min(1.0, weights.mean())
    targets = np.where(is_positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    spread = float(np.abs(scores).mean()) or 1.0
    design, shares = np.array([scores / spread, np.ones(len(scores))]), weights / weights.sum()

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logits = parameters @ design
        value = shares @ (np.logaddexp(0, logits) - targets * logits)
        return value, design @ (shares * (special.expit(logits) - targets))

    limits = [(LEAST_SLOPE, None), (None, None)]
    slope, offset = optimize.minimize(loss, [2.0, 0.0], jac=True, bounds=limits, tol=1e-10).x
    return slope / spread, offset


def _held_out_scores(task: Task, fitter: Fitter, machine: Machine, seed: int) -> Floats:
    signs, space = task.targets, task.space
    if min(np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)) < FOLDS:
        return space.scores(machine, task.index, task.settings)  # too few rows to hold any out
    scores, settings = np.empty(len(signs)), replace(task.settings, report=None)
    for kept, held_out in make_folds(signs, seed):
        guess = machine.guess and Guess.of(machine.guess.expanded()[kept])
        part = Task(space, task.index[kept], signs[kept], task.weights[kept], settings, guess)
        scores[held_out] = space.scores(fitter(part), task.index[held_out], settings)
    return scores
