"""Fitting the sigmoid that turns a pair's score into a probability (Platt 1999)."""

from dataclasses import replace

import numpy as np
from scipy import optimize
from scipy.special import expit

from widemargin.runtime.arrays import Floats
from widemargin.training.machine import Guess, Machine
from widemargin.training.task import Fitter, Task

FOLDS = 5
LEAST_SLOPE = 1e-6  # a higher score never means a lower probability


def fit_sigmoid(task: Task, fitter: Fitter, machine: Machine, seed: int) -> tuple[float, float]:
    """The slope and offset that best explain the labels from held-out scores."""
    scores, is_positive = _held_out_scores(task, fitter, machine, seed), task.targets > 0
    weights = task.space.weights[task.index]  # class weights would bias the probabilities
    positive, negative = weights[is_positive].sum(), weights[~is_positive].sum()
    # Targets just short of 0 and 1 keep the slope finite on classes that separate.
    n_positive, n_negative = np.array([positive, negative]) / min(1.0, weights.mean())
    targets = np.where(is_positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    spread = float(np.abs(scores).mean()) or 1.0
    design, shares = np.array([scores / spread, np.ones(len(scores))]), weights / weights.sum()

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logits = parameters @ design
        value = shares @ (np.logaddexp(0, logits) - targets * logits)
        return value, design @ (shares * (expit(logits) - targets))

    limits = [(LEAST_SLOPE, None), (None, None)]
    slope, offset = optimize.minimize(loss, [2.0, 0.0], jac=True, bounds=limits, tol=1e-10).x
    return slope / spread, offset


def _held_out_scores(task: Task, fitter: Fitter, machine: Machine, seed: int) -> Floats:
    signs, space = task.targets, task.space
    if min(np.count_nonzero(signs > 0), np.count_nonzero(signs < 0)) < FOLDS:
        return space.scores(machine, task.index, task.settings)  # too few rows to hold any out
    shuffled = np.random.default_rng(seed).permutation(len(signs))
    folds = np.empty(len(signs), np.intp)
    folds[shuffled[np.argsort(signs[shuffled], kind="stable")]] = np.arange(len(signs)) % FOLDS
    scores, settings = np.empty(len(signs)), replace(task.settings, report=None)
    for fold in range(FOLDS):
        kept = folds != fold
        guess = machine.guess and Guess.of(machine.guess.expanded()[kept])
        part = Task(space, task.index[kept], signs[kept], task.weights[kept], settings, guess)
        scores[~kept] = space.scores(fitter(part), task.index[~kept], settings)
    return scores
