"""What a model is judged by, and the threshold between two classes that serves it best."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from widemargin.runtime.arrays import Array, Floats
from widemargin.training.validation import accuracy, r_squared


class Answers(NamedTuple):
    """For some rows. With no classes, the scores and probabilities are None."""

    truths: Array  # class codes or values. A class that the model lacks has the next code
    predictions: Array
    scores: Any = None  # for each class; with two, just for the second
    probabilities: Any = None

    @classmethod
    def joined(cls, parts: "list[Answers]") -> "Answers":
        fields = zip(*parts, strict=True)
        return cls(*(None if own[0] is None else np.concatenate(own) for own in fields))  # type: ignore[arg-type]

    def take(self, index: Any) -> "Answers":
        return Answers(*(None if values is None else values[index] for values in self))  # type: ignore[arg-type]

    def scores_for(self, code: int) -> Floats:
        """They rank the rows by how likely this class is."""
        if self.scores.ndim == 1:
            return np.asarray(self.scores if code else -self.scores)
        return np.asarray(
            (self.scores if self.probabilities is None else self.probabilities)[:, code]
        )


# From the positives found, the negatives taken for positives, and the number of each, a merit.
Counts = Callable[[Floats, Floats, int, int], Floats]


@dataclass(frozen=True)
class Metric:
    title: str
    measure: Callable[[Answers, int | None], float]  # given the positive class, if there are two
    reads: Literal["predictions", "scores", "probabilities"] = "predictions"
    is_loss: bool = False
    is_for_classes: bool = True
    by_counts: Counts | None = None  # what a threshold is tuned for
    weighs_classes_alike: bool = False
    layout: str = "{:.4f}"
    baseline: str = "by chance"

    def merit(self, answers: Answers, positive: int | None) -> float:
        """Higher is better."""
        return self.measure(answers, positive) * (-1 if self.is_loss else 1)

    def error(self, merit: float) -> float:
        """How far that is from perfect."""
        return -merit if self.is_loss else 1 - merit


def _accuracy(answers: Answers, _: int | None) -> float:
    return accuracy(answers.truths, answers.predictions)


def _balanced_accuracy(answers: Answers, _: int | None) -> float:
    truths = answers.truths
    return accuracy(truths, answers.predictions, 1 / np.bincount(truths)[truths])


def _f1(answers: Answers, positive: int | None) -> float:
    from sklearn.metrics import f1_score  # slow to import

    labels = np.unique(answers.truths) if positive is None else [positive]
    return float(f1_score(*answers[:2], labels=labels, average="macro", zero_division=0))


def _ranking(name: str, answers: Answers, positive: int | None) -> float:
    """The mean over the classes, each against the rest. NaN if the rows are all of one."""
    from sklearn import metrics

    present = np.unique(answers.truths)
    codes = present[present < answers.scores.shape[-1]] if positive is None else [positive]
    values = [
        getattr(metrics, name)(answers.truths == code, answers.scores_for(code))
        for code in codes
        if len(present) > 1 and code in present
    ]
    return float(np.mean(values)) if values else np.nan


def _log_loss(answers: Answers, _: int | None) -> float:
    from sklearn.metrics import log_loss

    shares = np.pad(answers.probabilities, ((0, 0), (0, 1)))  # for a class that the model lacks
    return float(log_loss(answers.truths, shares, labels=np.arange(shares.shape[1])))


def _r_squared(answers: Answers, _: int | None) -> float:
    return r_squared(answers.truths, answers.predictions)


def _absolute_error(answers: Answers, _: int | None) -> float:
    return float(np.abs(answers.truths - answers.predictions).mean())


def _flagged(answers: Answers, _: int | None) -> float:
    return float(np.mean(answers.predictions < 0))


def _count_right(found: Floats, mistaken: Floats, n_positive: int, n_negative: int) -> Floats:
    return found - mistaken


def _count_balanced(found: Floats, mistaken: Floats, n_positive: int, n_negative: int) -> Floats:
    return found * n_negative - mistaken * n_positive


def _count_f1(found: Floats, mistaken: Floats, n_positive: int, n_negative: int) -> Floats:
    return found / (found + mistaken + n_positive)


_COMMONEST = "always guessing the commonest class"
METRICS = {
    "accuracy": Metric(
        "accuracy", _accuracy, by_counts=_count_right, layout="{:.2%}", baseline=_COMMONEST
    ),
    "balanced_accuracy": Metric(
        "balanced accuracy",
        _balanced_accuracy,
        by_counts=_count_balanced,
        weighs_classes_alike=True,
        layout="{:.2%}",
    ),
    "f1": Metric(
        "F1",
        _f1,
        by_counts=_count_f1,
        weighs_classes_alike=True,
        baseline="always guessing one class",
    ),
    "roc_auc": Metric(
        "ROC AUC",
        partial(_ranking, "roc_auc_score"),
        "scores",
        by_counts=_count_balanced,
        weighs_classes_alike=True,
    ),
    "average_precision": Metric(
        "average precision",
        partial(_ranking, "average_precision_score"),
        "scores",
        by_counts=_count_f1,
        weighs_classes_alike=True,
    ),
    "log_loss": Metric(
        "log loss",
        _log_loss,
        "probabilities",
        is_loss=True,
        baseline="always giving the classes' shares",
    ),
    "r2": Metric("R²", _r_squared, is_for_classes=False, baseline="always guessing the mean"),
    "mae": Metric(
        "MAE",
        _absolute_error,
        is_loss=True,
        is_for_classes=False,
        layout="{:.4g}",
        baseline="always guessing the median",
    ),
}
FLAGGED = Metric("share flagged", _flagged, is_for_classes=False, layout="{:.2%}", baseline="nu")
BY_TITLE = {metric.title: metric for metric in (*METRICS.values(), FLAGGED)}


def find_metric(name: object) -> Metric:
    """In any letter case, and with any sign between its words."""
    key = re.sub(r"[\W_]+", "_", str(name).lower().replace("²", "2"))
    if not (metric := METRICS.get("roc_auc" if key == "auc" else key)):
        raise ValueError(f"metric must be one of {', '.join(METRICS)}. Got {name!r} instead.")
    return metric


@dataclass(frozen=True)
class Scoring:
    """A metric, as it applies to one table."""

    metric: Metric
    positive: int | None = None  # the rarer of two classes
    tunes_threshold: bool = False

    @property
    def compared(self) -> Metric:
        """Probabilities are calibrated last, so until then their ranking stands for them."""
        return METRICS["roc_auc"] if self.metric.reads == "probabilities" else self.metric

    def merit(self, answers: Answers) -> float:
        """For comparing settings, each at its best threshold. An undefined score counts as 0."""
        metric = self.compared
        if self.tunes_threshold and metric.reads == "predictions":
            answers = answers._replace(predictions=(answers.scores > self.threshold(answers)) * 1)
        return float(np.nan_to_num(metric.merit(answers, self.positive)))

    def threshold(self, answers: Answers) -> float:
        """The score above which the second class is best predicted. Neither class gets all."""
        assert self.positive is not None
        assert self.metric.by_counts is not None
        order = answers.scores_for(self.positive).argsort()[::-1]
        scores, is_positive = answers.scores[order], answers.truths[order] == self.positive
        if not len(ends := np.flatnonzero(np.diff(scores))):
            return 0.0
        found, n_positive = is_positive.cumsum()[ends] * 1.0, int(is_positive.sum())
        merits = self.metric.by_counts(found, ends + 1 - found, n_positive, len(order) - n_positive)
        return float(scores[ends[merits.argmax()] :][:2].mean())
