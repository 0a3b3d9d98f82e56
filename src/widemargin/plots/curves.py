"""Pictures of how a model did on held-out rows: the curves of its ranking, or its residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from widemargin.plots.figure import BLUE, GREY, INK, literal, new_figure
from widemargin.runtime.arrays import Floats
from widemargin.tables.evaluation import Evaluation, Ranking
from widemargin.tables.model import TableModel

# Okabe and Ito's, which are safe for colour blindness.
COLOURS = BLUE, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#b8a900"
CALIBRATION_POINTS = 10


def plot_curves(model: TableModel, evaluation: Evaluation) -> Figure:
    """The ROC, precision-recall and calibration curves of each class against the rest."""
    figure, is_calibrated = new_figure(9.6, 3.8), model.predictor.has_probabilities
    roc, precision, calibration = figure.subplots(1, 3)
    for ranking, colour in zip(evaluation.rankings, COLOURS, strict=False):
        found, taken = ranking.hits.cumsum(), ranking.sizes.cumsum()
        recalls, alarms = found / found[-1], (taken - found) / (taken[-1] - found[-1])
        label = f"class {literal(model.target.spellings[ranking.code])}"
        roc.plot(np.append(0, alarms), np.append(0, recalls), c=colour, label=label)
        precision.plot(
            np.append(0, recalls), np.append(found[0] / taken[0], found / taken), c=colour
        )
        calibration.plot(*_calibration(ranking), "o-", c=colour, ms=4)
    roc.plot([0, 1], [0, 1], ":", c=GREY, label="chance")
    if len(evaluation.rankings) == 1:
        precision.axhline(found[-1] / taken[-1], ls=":", c=GREY)
        _mark_threshold(roc, precision, evaluation, ranking.code)
    if is_calibrated:
        calibration.plot([0, 1], [0, 1], "--", c=GREY, lw=1, label="exact")
    roc.set(title="ROC", xlabel="false positive rate", ylabel="recall")
    precision.set(title="Precision and recall", xlabel="recall", ylabel="precision")
    stated = "predicted probability" if is_calibrated else "score"
    calibration.set(title="Calibration", xlabel=stated, ylabel="share that are of the class")
    for axes in (roc, precision, calibration):
        axes.set_ylim(-0.03, 1.03)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    return figure


def _calibration(ranking: Ranking) -> tuple[Floats, Floats]:
    starts = np.unique(np.arange(CALIBRATION_POINTS) * len(ranking.sizes) // CALIBRATION_POINTS)
    sizes, hits, totals = (
        np.add.reduceat(own, starts)
        for own in (ranking.sizes, ranking.hits, ranking.means * ranking.sizes)
    )
    return totals / sizes, hits / sizes


def _mark_threshold(roc: Axes, precision: Axes, evaluation: Evaluation, code: int) -> None:
    assert evaluation.confusion is not None
    predicted, sizes = evaluation.confusion[:, code], evaluation.confusion.sum(axis=1)
    rates = predicted / np.maximum(sizes, 1)
    roc.plot(rates[1 - code], rates[code], "o", c=INK, label="the model's predictions")
    if predicted.any():
        precision.plot(rates[code], predicted[code] / predicted.sum(), "o", c=INK)


def plot_residuals(model: TableModel, residuals: Floats) -> Figure:
    figure, (predictions, low, median, high) = new_figure(8.5, 3.8), residuals.T
    axes = figure.subplots()
    axes.fill_between(predictions, low, high, fc=BLUE, alpha=0.2, label="four rows in five")
    axes.plot(predictions, median, "o-", c=BLUE, ms=4, label="median")
    axes.axhline(0, c=INK, lw=1)
    axes.set(xlabel=f"predicted {literal(model.target.name)}", ylabel="true value less prediction")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
