"""One offline HTML page that explains a table model, with a picture of its margin or tube."""

import base64
import os
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from widemargin.data.rows import Rows
from widemargin.files.atomic import check_not_data, check_not_input, replacing
from widemargin.files.reader import Batch, read_whole
from widemargin.files.table import Reading, Table
from widemargin.models.one_vs_one import class_pairs
from widemargin.plots.figure import BLUE, GREY, INK, ORANGE, as_svg, literal, new_figure
from widemargin.plots.margin import View, draw_rows, widest_direction
from widemargin.runtime.arrays import Floats, Indices
from widemargin.tables.explanation import Explanation
from widemargin.tables.model import TableModel
from widemargin.tables.remarks import without_cells
from widemargin.tables.summary import Evaluation
from widemargin.tables.target import labelled
from widemargin.tuning.result import Search

ROWS_SHOWN, COLUMNS_SHOWN, BARS_SHOWN, CLASSES_SHOWN = 8, 5, 20, 30
ON_THE_EDGE = 0.01  # of the margin

MAX_POINTS = 1500
GRID = 120  # points along each side, to trace a boundary in two dimensions
# A density counts rows in coarse bins, and leaves out those with too few to hide among.
MOST_BINS, LEAST_IN_BIN = 24, 5
FINE, LEVELS = 8, np.array([0.06, 0.2, 0.45, 0.75])  # steps to a bin when smoothed; of the peak


def write_report(
    model: TableModel,
    data: Any,
    path: str | os.PathLike[str],
    *,
    show_cells: bool = False,
    reading: Reading | None = None,
) -> None:
    """Write a page with the model's scores, margin, scales, tuning, columns, rows and certificate.

    Parameters
    ----------
    model : TableModel
    data : data frame or path
        What the model was fitted on.
    path : path
    show_cells : bool, default=False
        Draw the rows as points, and list cells of those that the page cites. Without this it holds
        no row's values: it draws densities, and cites rows by number.
    """
    check_not_data(path)
    check_not_input(Path(path), [data] if isinstance(data, str | os.PathLike) else [])
    reading = reading or Reading()
    batch = read_whole(data, reading, model.schema.expected)
    explanation, summary = Explanation.of(model, batch, reading), model.summary
    evaluation, search = (summary.evaluation, summary.search) if summary else (None, None)
    importances, diagnosis = explanation.importances(), explanation.diagnosis()
    shares = zip(diagnosis.columns, diagnosis.shares, strict=True) if diagnosis else ()
    cited = [name for name, _ in importances[:COLUMNS_SHOWN] if isinstance(batch, Table)]
    cited.insert(0, model.target.name)
    environment = Environment(
        loader=PackageLoader("widemargin", "plots"), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("report.html").render(
        model=model,
        lines=[line if show_cells else without_cells(line) for line in str(model).split("\n")],
        evaluation=evaluation,
        confusion=evaluation and _confusion(evaluation, model.target.spellings),
        picture=base64.b64encode(as_svg(plot_fit(explanation, show_cells))).decode(),
        diagnosis=diagnosis,
        shares=sorted(shares, key=lambda pair: -pair[1])[:BARS_SHOWN],
        search=search and _tuning_map(search),
        importances=importances[:BARS_SHOWN],
        rows=_key_rows(explanation, batch, cited if show_cells else []),
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))


def _confusion(evaluation: Evaluation, names: tuple[str, ...]) -> dict[str, Any] | None:
    """Of many classes, those with the most mistakes."""
    if (counts := evaluation.confusion) is None:
        return None
    totals = counts.sum(axis=1)
    shown = np.sort(np.argsort(counts.diagonal() - totals, kind="stable")[:CLASSES_SHOWN])
    rows = [(names[i], counts[i, shown], max(totals[i], 1), counts[i, i]) for i in shown]
    return {"rows": rows, "is_cut": len(shown) < len(names)}


def _tuning_map(search: Search) -> dict[str, Any]:
    means = np.nan_to_num([tried.mean for tried in search.tried])
    low, high = np.quantile(means, 0.25), max(means)
    return {
        "Cs": sorted({tried.C for tried in search.tried}),
        "gammas": sorted({tried.gamma or 0 for tried in search.tried}),
        "cells": {
            (tried.C, tried.gamma or 0): (tried, max(tried.mean - low, 0) / (high - low or 1))
            for tried in search.tried
        },
        "best": search.best,
    }


def _key_rows(explanation: Explanation, batch: Batch, names: list[str]) -> dict[str, Any]:
    (margins, slacks), table = explanation.margins(), labelled(batch)
    columns = [table.columns[table.find_column(name)] for name in names]
    measure = "absolute residual" if explanation.model.classes is None else "functional margin"

    def listed(place: int) -> list[Any]:
        row = int(explanation.index[place])
        cells = ("" if column[row] is None else column[row] for column in columns)
        return [batch.lines[row], f"{margins[place]:z.3f}", *cells]

    support, inside = np.flatnonzero(slacks > -ON_THE_EDGE), np.flatnonzero(slacks > ON_THE_EDGE)
    return {
        "heading": ["row" if table.is_typed else "line", measure, *names],
        "n_examined": len(slacks),
        "n_edge": len(support) - len(inside),
        "n_inside": len(inside),
        "nearest": list(map(listed, support[np.argsort(np.abs(slacks[support]))[:ROWS_SHOWN]])),
        "deepest": list(map(listed, inside[np.argsort(-slacks[inside])[:ROWS_SHOWN]])),
    }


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
