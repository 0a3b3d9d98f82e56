"""Scoring answers on held-out rows."""

import numpy as np

from widemargin.runtime.arrays import Array
from widemargin.tables.summary import Evaluation
from widemargin.tables.target import Target
from widemargin.training.metrics import accuracy, r_squared


def evaluate(target: Target, truths: Array, answers: Array, n_folds: int) -> Evaluation:
    method = (
        f"by {n_folds}-fold cross-validation"
        if n_folds > 1
        else f"on {len(truths):,} held-out rows"
    )
    if target.classes is None:
        misses = np.abs(truths - answers)
        errors = np.array([np.sqrt(np.mean(misses**2)), misses.mean()])
        return Evaluation("R²", r_squared(truths, answers), 0.0, method, errors=errors)
    size = len(target.classes)
    confusion = np.bincount(truths * size + answers, minlength=size * size).reshape(size, size)
    baseline = float(confusion.sum(axis=1).max() / len(truths))
    return Evaluation("accuracy", accuracy(truths, answers), baseline, method, confusion)
