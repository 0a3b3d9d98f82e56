"""How a model did on held-out rows: its score, the uncertainty of that, and its curves."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.tuning.metrics import BY_TITLE, FLAGGED, Answers, Scoring

JACKKNIFE_BLOCKS = 20
LEAST_IN_BIN = 5  # rows, so that a bin shows no single one
RANKING_BINS, RESIDUAL_BINS = 200, 12
RANKED_CLASSES = 8


@dataclass(frozen=True, eq=False)
class Ranking:
    """The rows in bins, from the likeliest to be of one class to the least likely."""

    code: int
    sizes: Indices
    hits: Indices  # the rows that are of that class
    means: Floats  # of their probabilities or, with none, their scores

    @classmethod
    def of(cls, answers: Answers, code: int) -> "Ranking":
        values = answers.scores_for(code)
        values = values if answers.probabilities is None else answers.probabilities[:, code]
        bins = _bins(-values, RANKING_BINS)
        sizes, hits = np.bincount(bins), np.bincount(bins, answers.truths == code)
        return cls(code, sizes, hits.astype(np.intp), np.bincount(bins, values) / sizes)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How a model did on rows that played no part in its encoding, tuning or fit.

    Attributes
    ----------
    metric : str
        Such as "accuracy", "ROC AUC" or "R²".
    score : float
    uncertainty : float or None
        Half the width of a 95% interval, by the jackknife over blocks of the held-out rows.
    baseline : float
        The score of the best answer that is the same for every row.
    method : str
    confusion : ndarray of shape (n_classes, n_classes) or None
        Rows are true classes, and columns predicted ones.
    errors : ndarray of shape (2,) or None
        The root mean square and the mean absolute error of a regression.
    importances : tuple of (str, float)
        How much worse the score is with each column shuffled, largest first.
    cautions : tuple of str
        Why the score may not hold.
    """

    metric: str
    score: float
    baseline: float
    method: str
    confusion: Indices | None = None
    errors: Floats | None = None
    uncertainty: float | None = None
    importances: tuple[tuple[str, float], ...] = ()
    cautions: tuple[str, ...] = ()
    rankings: tuple[Ranking, ...] = ()
    # For bins of predictions: their mean, and the residuals' 10th, 50th and 90th percentile.
    residuals: Floats | None = None

    def shown(self, value: float) -> str:
        return "undefined" if np.isnan(value) else BY_TITLE[self.metric].layout.format(value)

    def __str__(self) -> str:
        score = f"{self.metric[0].upper()}{self.metric[1:]} {self.shown(self.score)}"
        if self.uncertainty is not None:
            score += f" ± {self.shown(self.uncertainty)}"
        notes = [f"{BY_TITLE[self.metric].baseline}: {self.shown(self.baseline)}"]
        if self.errors is not None:
            errors = "RMS error {:.4g}, mean absolute error {:.4g}".format(*self.errors)
            notes = [errors, *notes * bool(self.baseline)]
        return f"{score} {self.method} ({'; '.join(notes)})."


def evaluate(
    answers: Answers, clusters: Array, scoring: Scoring, n_classes: int, method: str
) -> Evaluation:
    """Rows with the same value in `clusters`, or with near ones, may not be independent."""
    metric, (truths, predictions, *_) = scoring.metric, answers
    score = metric.measure(answers, scoring.positive)
    facts = metric.title, score, _baseline(answers, scoring, n_classes), method
    uncertainty = _uncertainty(answers, clusters, scoring)
    if metric is FLAGGED:
        return Evaluation(*facts, uncertainty=uncertainty)
    if not n_classes:
        misses = truths - predictions
        errors = np.array([np.sqrt(np.mean(misses**2)), np.abs(misses).mean()])
        return Evaluation(
            *facts, None, errors, uncertainty, residuals=_residuals(predictions, misses)
        )
    pairs = np.bincount(truths * n_classes + predictions, minlength=(n_classes + 1) * n_classes)
    confusion = pairs.reshape(-1, n_classes)[:n_classes]
    sizes = confusion.sum(axis=1)
    codes = np.sort(np.argsort(-sizes, kind="stable")[:RANKED_CLASSES]).tolist()
    codes = codes if scoring.positive is None else [scoring.positive]
    rankings = tuple(Ranking.of(answers, code) for code in codes if 0 < sizes[code] < len(truths))
    return Evaluation(*facts, confusion, None, uncertainty, rankings=rankings)


def _baseline(answers: Answers, scoring: Scoring, n_classes: int) -> float:
    truths, metric = answers.truths, scoring.metric
    if not n_classes:
        centre = np.median(truths) if metric.is_loss else truths.mean()
        value = metric.measure(Answers(truths, np.full(len(truths), centre)), None)
        return value if metric.is_loss else 0.0
    shares = np.bincount(truths, minlength=n_classes)[:n_classes] + 1e-300
    probabilities = np.broadcast_to(shares / shares.sum(), (len(truths), n_classes))
    values = [
        metric.measure(
            Answers(truths, 0 * truths + code, 0 * answers.scores, probabilities), scoring.positive
        )
        for code in {int(shares.argmax()), scoring.positive} - {None}
    ]
    return max(values)


def _uncertainty(answers: Answers, clusters: Array, scoring: Scoring) -> float | None:
    ranks = np.unique_inverse(clusters)[1]
    count = min(JACKKNIFE_BLOCKS, int(ranks.max()) + 1)
    if count < 2:
        return None
    places = ranks * count // (ranks.max() + 1)
    scores = [
        scoring.metric.measure(answers.take(places != k), scoring.positive) for k in range(count)
    ]
    half_width = float(stdtrit(count - 1, 0.975) * np.std(scores) * (count - 1) ** 0.5)
    return half_width if np.isfinite(half_width) else None


def _residuals(predictions: Floats, misses: Floats) -> Floats | None:
    if len(misses) < 2 * LEAST_IN_BIN:
        return None
    bins = _bins(predictions, min(RESIDUAL_BINS, len(misses) // (2 * LEAST_IN_BIN)))
    parts = (bins == place for place in range(bins.max() + 1))
    return np.array(
        [[predictions[own].mean(), *np.quantile(misses[own], [0.1, 0.5, 0.9])] for own in parts]
    )


def _bins(values: Floats, most: int) -> Indices:
    """Of about equal sizes, in rising order. Equal values share one."""
    count = max(1, min(most, len(values) // LEAST_IN_BIN))
    return np.unique_inverse(np.sort(values).searchsorted(values) * count // len(values))[1]
