"""What a table model remembers of its fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.tables.inference import Omission
from widemargin.tables.target import Target
from widemargin.training.validation import accuracy, r_squared
from widemargin.tuning.result import Search

OMISSIONS_SHOWN = 10
LOPSIDED = 0.85  # the commonest class's share
NEGLECTED = 0.2  # the share of a class that is found


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a model did on rows that played no part in its encoding, tuning or fit.

    Attributes
    ----------
    metric : {"accuracy", "R²"}
    score : float
    baseline : float
        The score of always predicting the commonest class, or the mean.
    method : str
    confusion : ndarray of shape (n_classes, n_classes) or None
        Rows are true classes, and columns predicted ones.
    errors : ndarray of shape (2,) or None
        The root mean square and the mean absolute error of a regression.
    """

    metric: str
    score: float
    baseline: float
    method: str
    confusion: Indices | None = None
    errors: Floats | None = None

    def __str__(self) -> str:
        if self.errors is not None:
            errors = "RMS error {:.4g}, mean absolute error {:.4g}".format(*self.errors)
            return f"R² {self.score:.4f} {self.method} ({errors})."
        return (
            f"Accuracy {self.score:.2%} {self.method} "
            f"(always guessing the commonest class: {self.baseline:.2%})."
        )


@dataclass(frozen=True, eq=False)
class Summary:
    """The facts of a fit. C, gamma and epsilon apply to the standardised data."""

    n_rows: int
    C: float  # infinite for a hard margin
    epsilon: float | None
    evaluation: Evaluation | None
    search: Search | None
    omissions: tuple[Omission, ...]
    remarks: tuple[str, ...]  # the choices made for the user

    def lines(self) -> Iterator[str]:
        yield from self.remarks
        for omission in self.omissions[:OMISSIONS_SHOWN]:
            yield f"Left out column {omission.column!r}: {omission.reason}."
        if len(self.omissions) > OMISSIONS_SHOWN:
            yield f"Left out {len(self.omissions) - OMISSIONS_SHOWN} more columns."
        if self.search:
            yield f"Tuned over {len(self.search.tried)} settings."
            yield from self.search.cautions
        yield str(self.evaluation or "Not scored: time or precision ran out for the hard margin.")
        if self.evaluation and self.evaluation.confusion is not None:
            yield from _on_rare_classes(self.evaluation.confusion)


def _on_rare_classes(confusion: Indices) -> Iterator[str]:
    """Where one class is far the commonest, accuracy says little."""
    sizes = confusion.sum(axis=1)
    if sizes.max() > LOPSIDED * sizes.sum() and np.count_nonzero(sizes) > 1:
        recalls = confusion.diagonal()[sizes > 0] / sizes[sizes > 0]
        advice = " --class-weight balanced favours the rare classes."
        yield (
            f"Balanced accuracy, which counts every class alike, is {recalls.mean():.2%}."
            + advice * bool(recalls.min() < NEGLECTED)
        )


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
