"""What a fit tells its user about the choices that it made for them."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import polars as pl

from widemargin.files.table import Reading
from widemargin.geometry.scaling import swamping_columns
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.errors import listed
from widemargin.tables.columns import Cells, Schema
from widemargin.tables.encoder import Encoder, Profile
from widemargin.tables.inference import DISTINCT_SHARE, MANY_ROWS
from widemargin.tables.model import TableModel
from widemargin.tables.options import Options
from widemargin.tables.statistics import RobustStatistics
from widemargin.tables.target import Target, merged_labels
from widemargin.tuning.metrics import Scoring

COLUMNS_SHOWN = 5
ROWS_EXAMINED = 20_000
# A placeholder lies this many standard deviations from the nearest of so many other values.
PLACEHOLDER_GAP, PLACEHOLDER_AMONG = 3, 5


def on_target(
    target: Target,
    options: Options,
    statistics: RobustStatistics,
    counts: pl.DataFrame,
    reading: Reading,
) -> Iterator[str]:
    """`counts` is the tally of the labels."""
    if not target.name:
        return
    is_numeric = target.classes is None or target.classes.dtype.kind in "if"
    if options.task is None and is_numeric and len(target.spellings) != 2:
        taken, other = ("values", "classify") if target.classes is None else ("classes", "regress")
        yield f"The target's numbers are taken for {taken}; --task {other} overrides that."
    if target.classes is None and options.scale and statistics.has_outliers[0]:
        yield f"{_on_outliers(target.name, statistics, 0)}, and its scale is that of the others."
    if merged := merged_labels(target, counts, reading):
        yield f"Taken for spellings of the same labels: {listed(merged, 8)}."


def on_model(model: TableModel, scoring: Scoring, n_rows: int, n_fitted: int) -> Iterator[str]:
    if model.predictor.scales:
        yield "Each column's scale was learned."
    if model.predictor.finds_outliers and n_fitted < n_rows:
        yield f"The model is fitted to a sample of {n_fitted:,} rows."
    if model.threshold is not None and scoring.positive is not None:
        yield (
            f"The threshold on the score is {model.threshold:.4g}, tuned to find class "
            f"{model.target.spellings[scoring.positive]!r} for {scoring.metric.title}."
        )


def on_placeholders(schema: Schema, cells: Cells, target: Target, truths: Array) -> Iterator[str]:
    """Of numbers such as -999, that recur far beyond all the others in their column."""
    columns = [] if schema.is_sparse else [*zip(schema.number_names, cells.numbers.T, strict=True)]
    columns += [(target.name, truths)] * (target.classes is None and bool(target.name))
    found = ((name, _placeholder(values)) for name, values in columns)
    for name, value in islice((pair for pair in found if pair[1] is not None), COLUMNS_SHOWN):
        yield (
            f"Column {name!r} has a value that recurs far from the rest, {value:.12g}. "
            f"If it stands for a missing value, give --missing {value:.12g}."
        )


def without_cells(remark: str) -> str:
    """For a page that is to hold no row's values."""
    return re.sub(r", reaching [^,]+", "", remark)


def on_features(
    schema: Schema, encoder: Encoder, options: Options, profiles: Sequence[Profile], n_rows: int
) -> Iterator[str]:
    statistics = RobustStatistics.pooled([profile.statistics for profile in profiles])
    names = schema.number_names
    count, _, stds = statistics.whole.moments
    if n_missing := n_rows * len(names) - int(count.sum()):
        yield f"Missing numbers filled with their column's mean: {n_missing:,}."
    if options.standardises:
        for column in np.flatnonzero(statistics.has_outliers)[:COLUMNS_SHOWN]:
            remark = _on_outliers(names[column], statistics, column)
            yield f"{remark}, so it is capped near the others."
    elif len(names) and options.may_standardise:
        yield from filter(None, [swamping_columns(names, stds)])
    for text, counts in zip(schema.texts, profiles[0].categories, strict=True):
        if counts.total() >= MANY_ROWS and len(counts) > DISTINCT_SHARE * counts.total():
            yield (
                f"Nearly every cell of column {text.name!r} is a category of its own, which says "
                f"nothing about new rows. If it is free text, give --text {text.name}."
            )
    if free := [column.name for column in schema.free_texts]:
        yield f"Read as free text, by words and character n-grams: {listed(free, COLUMNS_SHOWN)}."
    if pooled := [schema.texts[place].name for place in encoder.pools]:
        yield f"Categories too rare to learn from are pooled, in {listed(pooled, COLUMNS_SHOWN)}."
    if not (encoding := schema.dialect.encoding or "utf").lower().startswith("utf"):
        yield f"The file was read as {encoding}; --encoding overrides that."


def _on_outliers(name: str | int, statistics: RobustStatistics, column: int) -> str:
    count, furthest = statistics.outliers(column)
    cells = "1 cell" if count == 1 else f"{count:,} cells"
    return f"Column {name!r} has {cells} very far from the rest, reaching {furthest:.12g}"


def _placeholder(values: Floats) -> float | None:
    values = values[:: 1 + len(values) // ROWS_EXAMINED]
    values = values[~np.isnan(values)]
    for end in (values.min(), values.max()) if len(values) else ():
        others = values[values != end]
        if len(others) + 1 < len(values) and len(np.unique(others)) >= PLACEHOLDER_AMONG:
            # A long tail of counts or amounts also ends in gaps, though not in such wide ones.
            least_gap = max(PLACEHOLDER_GAP * others.std(), np.ptp(others) * (end > 0))
            if np.abs(others - end).min() > least_gap:
                return float(end)
    return None
