"""One offline HTML page that explains a table model to the person who must act on it."""

import base64
import os
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from widemargin.files.atomic import check_not_data, check_not_input, replacing
from widemargin.files.reader import Batch, read_whole
from widemargin.files.table import Reading, Table
from widemargin.plots.curves import plot_curves, plot_residuals
from widemargin.plots.figure import as_svg
from widemargin.plots.training_rows import plot_fit
from widemargin.tables.evaluation import Evaluation
from widemargin.tables.explanation import Explanation
from widemargin.tables.model import TableModel
from widemargin.tables.remarks import without_cells
from widemargin.tables.target import labelled
from widemargin.tuning.metrics import BY_TITLE
from widemargin.tuning.result import Search

ROWS_SHOWN, COLUMNS_SHOWN, BARS_SHOWN, CLASSES_SHOWN = 8, 5, 20, 30
ON_THE_EDGE = 0.01  # of the margin


def write_report(
    model: TableModel,
    data: Any,
    path: str | os.PathLike[str],
    *,
    show_cells: bool = False,
    reading: Reading | None = None,
) -> None:
    """Write a page with the model's score, curves and important columns, and then its details.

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
    importances = evaluation.importances if evaluation else ()
    names = [name for name, _ in importances] or model.schema.names
    cited = [*filter(None, [model.target.name]), *names[: COLUMNS_SHOWN * isinstance(batch, Table)]]
    told = {str(evaluation), *(evaluation.cautions if evaluation else ())}
    lines = [line for line in str(model).split("\n") if line not in told]
    environment = Environment(
        loader=PackageLoader("widemargin", "plots"), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("report.html").render(
        model=model,
        lines=lines if show_cells else list(map(without_cells, lines)),
        evaluation=evaluation,
        metric=evaluation and BY_TITLE[evaluation.metric],
        confusion=evaluation and _confusion(evaluation, model.target.spellings),
        curves=evaluation and _embedded(_held_out_picture(model, evaluation)),
        picture=None
        if model.predictor.finds_outliers
        else _embedded(plot_fit(explanation, show_cells)),
        diagnosis=explanation.diagnosis(),
        search=search and _tuning_map(search),
        importances=importances[:BARS_SHOWN],
        rows=_key_rows(explanation, batch, cited if show_cells else []),
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))


def _held_out_picture(model: TableModel, evaluation: Evaluation) -> Figure | None:
    if evaluation.residuals is not None:
        return plot_residuals(model, evaluation.residuals)
    return plot_curves(model, evaluation) if evaluation.rankings else None


def _embedded(figure: Figure | None) -> str | None:
    return base64.b64encode(as_svg(figure)).decode() if figure else None


def _confusion(evaluation: Evaluation, names: tuple[str, ...]) -> dict[str, Any] | None:
    """Of many classes, those with the most mistakes."""
    if (counts := evaluation.confusion) is None:
        return None
    totals = counts.sum(axis=1)
    shown = np.sort(np.argsort(counts.diagonal() - totals, kind="stable")[:CLASSES_SHOWN])
    rows = [
        (names[i], counts[i, shown], totals[i], counts[:, i].sum(), counts[i, i]) for i in shown
    ]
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
    measure = "anomaly score" if explanation.model.predictor.finds_outliers else measure

    def listed(place: int) -> list[Any]:
        row = int(explanation.index[place])
        cells = ("" if column[row] is None else column[row] for column in columns)
        return [batch.lines[row], f"{margins[place]:z.3f}", *cells]

    support, inside = np.flatnonzero(slacks > -ON_THE_EDGE), np.flatnonzero(slacks > ON_THE_EDGE)
    return {
        "heading": ["row" if table.is_typed else "line", measure, *names],
        "nearest": list(map(listed, support[np.argsort(np.abs(slacks[support]))[:ROWS_SHOWN]])),
        "deepest": list(map(listed, inside[np.argsort(-slacks[inside])[:ROWS_SHOWN]])),
    }
