"""One offline HTML page that explains a table model."""

import base64
import os
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from widemargin.files.atomic import check_not_data, check_not_input, replacing
from widemargin.files.reader import Batch, read_whole
from widemargin.files.table import Reading, Table
from widemargin.plots.figure import as_svg
from widemargin.plots.soft_margin import plot_fit
from widemargin.runtime.arrays import Indices
from widemargin.tables.explanation import Explanation
from widemargin.tables.model import TableModel
from widemargin.tables.remarks import without_cells
from widemargin.tables.summary import Evaluation
from widemargin.tables.target import labelled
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
    clearances, table = explanation.clearances, labelled(batch)
    columns = [table.columns[table.find_column(name)] for name in names]

    def listed(places: Indices) -> list[list[Any]]:
        return [
            [
                batch.lines[row],
                f"{clearance:z.3f}",
                *("" if c[row] is None else c[row] for c in columns),
            ]
            for row, clearance in zip(
                explanation.index[places].tolist(), clearances[places], strict=True
            )
        ]

    holding = np.flatnonzero(clearances < ON_THE_EDGE)
    inside = np.flatnonzero(clearances < -ON_THE_EDGE)
    return {
        "heading": ["row" if table.is_typed else "line", "clearance", *names],
        "n_examined": len(clearances),
        "n_edge": len(holding) - len(inside),
        "n_inside": len(inside),
        "nearest": listed(holding[np.argsort(np.abs(clearances[holding]))[:ROWS_SHOWN]]),
        "deepest": listed(inside[np.argsort(clearances[inside])[:ROWS_SHOWN]]),
    }
