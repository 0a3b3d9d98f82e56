"""The picture of a table model's margin, or of its tube."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from widemargin.data.rows import Rows
from widemargin.models.pairs import class_pairs
from widemargin.plots.figure import BLUE, GREY, INK, literal, new_figure
from widemargin.plots.margin import View, draw_rows, widest_direction
from widemargin.runtime.arrays import Indices
from widemargin.tables.explanation import Explanation

MAX_POINTS = 1500
GRID = 120  # points along each side, to trace a boundary in two dimensions


def plot_fit(explanation: Explanation) -> Figure:
    figure = new_figure(8.5, 4.6)
    draw = _draw_tube if explanation.model.classes is None else _draw_margin
    draw(figure.subplots(), explanation)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_tube(axes: Axes, explanation: Explanation) -> None:
    model, shown = explanation.model, slice(None, None, 1 + len(explanation.truths) // MAX_POINTS)
    predictions = explanation.scores[shown, 0] * model.target_scale + model.target_centre
    axes.scatter(predictions, explanation.truths[shown], s=12, c=BLUE, alpha=0.6, lw=0, label="row")
    ends = np.array([predictions.min(), predictions.max()])
    width = model.settings.get("epsilon", 0.0) * model.target_scale
    axes.fill_between(ends, ends - width, ends + width, fc=GREY, alpha=0.4, label="tube")
    axes.plot(ends, ends, c=INK, lw=1, label="exact")
    axes.set(xlabel="prediction", ylabel=literal(model.target.name))


def _draw_margin(axes: Axes, explanation: Explanation) -> None:
    model, pair = explanation.model, explanation.closest_pair()
    positive, negative = class_pairs(len(model.target.spellings))[pair]
    shown = np.flatnonzero(np.isin(explanation.truths, [positive, negative]))
    shown = shown[:: 1 + len(shown) // MAX_POINTS]
    is_flat = model.encoder.width == len(model.encoder.mean) == 2
    view = (_in_own_units if is_flat else _by_distance)(axes, explanation, pair, shown)
    labels = np.array(model.target.spellings)[[negative, positive]]
    draw_rows(axes, view, np.where(explanation.truths[shown] == positive, 1, -1), labels)
    axes.fill([], [], fc=GREY, alpha=0.3, label="band")
    axes.plot([], [], c=INK, lw=1.2, label="boundary")


def _by_distance(axes: Axes, explanation: Explanation, pair: int, shown: Indices) -> View:
    rows, norm = explanation.rows.take(shown), explanation.model.predictor.model.norms[pair] or 1.0
    across = rows.times(widest_direction(rows, np.zeros(rows.n_columns)))
    axes.axvspan(-1 / norm, 1 / norm, fc=GREY, alpha=0.3, zorder=0)
    axes.axvline(0, c=INK, lw=1.2)
    names = "signed distance from the boundary", "widest direction of the data"
    return View(np.column_stack([explanation.scores[shown, pair] / norm, across]), names, None)


def _in_own_units(axes: Axes, explanation: Explanation, pair: int, shown: Indices) -> View:
    model, points = explanation.model, explanation.raw_numbers().take(shown).dense()
    border = 0.07 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    x, y = np.meshgrid(
        *np.linspace(points.min(axis=0) - border, points.max(axis=0) + border, GRID).T
    )
    grid = Rows(np.column_stack([x.ravel(), y.ravel()]))
    scores = model.predictor.model.scores(
        grid.standardised(model.encoder.centre, model.encoder.scale)
    )
    heights = scores[:, pair].reshape(x.shape)
    axes.contourf(x, y, heights, [-1, 1], colors=[GREY], alpha=0.3)
    axes.contour(x, y, heights, [0], colors=[INK], linewidths=1.2)
    first, second = map(literal, model.schema.number_names)
    return View(points, (first, second), None)
