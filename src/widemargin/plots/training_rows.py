"""A table model's training rows beside its margin or tube, as points or as densities."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from widemargin.data.rows import Rows
from widemargin.models.one_vs_one import class_pairs
from widemargin.plots.figure import BLUE, GREY, INK, ORANGE, literal, new_figure
from widemargin.plots.margin import View, draw_rows, widest_direction
from widemargin.runtime.arrays import Floats, Indices
from widemargin.tables.explanation import Explanation

MAX_POINTS = 1500
GRID = 120  # points along each side, to trace a boundary in two dimensions
# A density counts rows in coarse bins, and leaves out those with too few to hide among.
MOST_BINS, LEAST_IN_BIN = 24, 5
FINE, LEVELS = 8, np.array([0.06, 0.2, 0.45, 0.75])  # steps to a bin when smoothed; of the peak


def plot_fit(explanation: Explanation, shows_rows: bool) -> Figure:
    """Unless it `shows_rows`, no single row can be read back from the picture."""
    figure = new_figure(8.5, 4.6)
    draw = _draw_tube if explanation.model.classes is None else _draw_margin
    draw(figure.subplots(), explanation, shows_rows)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def _draw_tube(axes: Axes, explanation: Explanation, shows_rows: bool) -> None:
    model = explanation.model
    predictions = explanation.scores[:, 0] * model.target_scale + model.target_centre
    points = np.column_stack([predictions, explanation.truths])
    edges = _bin_edges(points)
    if shows_rows:
        x, y = points[:: 1 + len(points) // MAX_POINTS].T
        axes.scatter(x, y, s=12, c=BLUE, alpha=0.6, lw=0, label="row")
    else:
        _draw_density(axes, points, edges, BLUE, "rows")
    ends, width = edges[0][[0, -1]], model.settings.get("epsilon", 0.0) * model.target_scale
    axes.fill_between(ends, ends - width, ends + width, fc=GREY, alpha=0.4, label="tube")
    axes.plot(ends, ends, c=INK, lw=1, label="exact")
    axes.set(xlabel="prediction", ylabel=literal(model.target.name))


def _draw_margin(axes: Axes, explanation: Explanation, shows_rows: bool) -> None:
    model, pair = explanation.model, explanation.closest_pair()
    positive, negative = class_pairs(len(model.target.spellings))[pair]
    shown = np.flatnonzero(np.isin(explanation.truths, [positive, negative]))
    shown = shown[:: 1 + len(shown) // MAX_POINTS * shows_rows]
    is_flat = model.encoder.width == len(model.encoder.mean) == 2
    view = (_in_own_units if is_flat else _by_distance)(axes, explanation, pair, shown)
    labels = np.array(model.target.spellings)[[negative, positive]]
    signs = np.where(explanation.truths[shown] == positive, 1, -1)
    if shows_rows:
        draw_rows(axes, view, signs, labels)
    else:
        edges = _bin_edges(view.points)
        for sign, label, colour in zip((-1, 1), labels, (BLUE, ORANGE), strict=True):
            _draw_density(
                axes, view.points[signs == sign], edges, colour, f"class {literal(label)}"
            )
        axes.set(xlabel=view.axis_names[0], ylabel=view.axis_names[1])
        if is_flat:  # as far as the boundary was traced
            axes.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    axes.fill([], [], fc=GREY, alpha=0.3, label="band")
    axes.plot([], [], c=INK, lw=1.2, label="boundary")


def _bin_edges(points: Floats) -> list[Floats]:
    """Round numbers around the bulk of the points, so that the axes give away no extreme row."""
    n_bins = int(np.clip(np.sqrt(len(points) / LEAST_IN_BIN), 3, MOST_BINS))
    ends = np.quantile(points, [0.005, 0.995], axis=0).T
    return [np.array(MaxNLocator(n_bins).tick_values(low, high)) for low, high in ends]


def _draw_density(axes: Axes, points: Floats, edges: list[Floats], colour: str, label: str) -> None:
    counts = np.histogramdd(points, edges)[0].T
    if (counts := counts * (counts >= LEAST_IN_BIN)).any():
        heights = gaussian_filter(np.pad(counts, 1).repeat(FINE, 0).repeat(FINE, 1), FINE / 2)
        spans = [
            (2 * own[0] - own[1], 2 * own[-1] - own[-2], (len(own) + 1) * FINE) for own in edges
        ]
        x, y = (np.linspace(*span) for span in spans)
        for level in LEVELS * heights.max():
            axes.contourf(x, y, heights, [level, np.inf], colors=[colour], alpha=0.16)
    axes.fill([], [], fc=colour, alpha=0.5, label=label)


def _by_distance(axes: Axes, explanation: Explanation, pair: int, shown: Indices) -> View:
    rows, predictor = explanation.rows.take(shown), explanation.model.predictor
    norm = 1.0 if predictor.local_model else predictor.model.norms[pair] or 1.0
    across = rows.times(widest_direction(rows, np.zeros(rows.n_columns)))
    axes.axvspan(-1 / norm, 1 / norm, fc=GREY, alpha=0.3, zorder=0)
    axes.axvline(0, c=INK, lw=1.2)
    measure = "score in its cell" if predictor.local_model else "signed distance from the boundary"
    names = measure, "widest direction of the data"
    return View(np.column_stack([explanation.scores[shown, pair] / norm, across]), names, None)


def _in_own_units(axes: Axes, explanation: Explanation, pair: int, shown: Indices) -> View:
    model, points = explanation.model, explanation.raw_numbers().take(shown).dense()
    x, y = np.meshgrid(*(np.linspace(edges[0], edges[-1], GRID) for edges in _bin_edges(points)))
    grid = Rows(np.column_stack([x.ravel(), y.ravel()]))
    scores = model.predictor.scores(grid.standardised(model.encoder.centre, model.encoder.scale), 1)
    heights = scores[:, pair].reshape(x.shape)
    axes.contourf(x, y, heights, [-1, 1], colors=[GREY], alpha=0.3)
    axes.contour(x, y, heights, [0], colors=[INK], linewidths=1.2)
    first, second = map(literal, model.schema.number_names)
    return View(points, (first, second), None)
