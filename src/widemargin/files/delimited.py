"""Delimited text, read as tables of text cells and written as CSV."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import BinaryIO

import numpy as np
import polars as pl

from widemargin.files.layout import Layout, as_strict_csv, find_layout, find_ragged_line, kept_names
from widemargin.files.table import Dialect, Expected, Reading, Table, stripped
from widemargin.runtime.arrays import Indices
from widemargin.runtime.threads import thread_map

_FORMULA = r"^(\s*[=+\-@].|[\t\r])"
_NUMBER = r"^[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?$"


def read_delimited(
    blocks: Iterator[str], reading: Reading, expected: Expected, encoding: str
) -> Iterator[Table]:
    """A table for each block that has rows. Expected columns are kept even if empty."""
    first, names = next(blocks), None
    layout = find_layout(first, reading, expected)
    dialect = Dialect(layout.separator, None, encoding, any(layout.names))
    *skipped, body = first.split("\n", layout.lines_before)
    lines_before = layout.lines_before
    for text in chain([body if len(skipped) == lines_before else ""], blocks):
        columns, lines, n_blank = _rows(text, replace(layout, lines_before=lines_before))
        lines_before += text.count("\n")
        if len(lines):
            names = names or kept_names(columns, layout.names, expected)
            named = {name: columns[place] for place, name in names.items()}
            yield Table(named, lines, dialect=dialect, n_blank=n_blank)
    if names is None:
        raise ValueError("The file has a header but no rows.")


def _rows(text: str, layout: Layout) -> tuple[list[pl.Series], Indices, int]:
    """The columns of the rows that hold anything, their lines, and how many lie blank between."""
    cells = _split(text, layout)
    lines = layout.lines_before + 1 + np.arange(len(cells))
    if '"' in text:  # a quoted cell may span lines
        breaks = cells.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series()
        lines += (breaks.cum_sum() - breaks).to_numpy()
    cells = pl.DataFrame(thread_map(stripped, cells.get_columns()))
    has_content = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    if any(layout.names) and len(layout.names) > 1:  # files joined end to end repeat their header
        is_header = (pl.nth(k).eq_missing(name or None) for k, name in enumerate(layout.names))
        has_content &= ~cells.select(pl.all_horizontal(is_header)).to_series()
    has_content &= ~cells.to_series().str.starts_with("```").fill_null(False)  # pasted Markdown
    kept = has_content.arg_true().to_numpy()
    n_blank = int(kept[-1]) + 1 - len(kept) if len(kept) else 0
    return [column.alias("") for column in cells.filter(has_content)], lines[kept], n_blank


def _split(text: str, layout: Layout) -> pl.DataFrame:
    text = as_strict_csv(text, layout.separator)
    schema = {str(place): pl.String for place in range(len(layout.names))}
    # The first line sets the width for Polars, so it gets a full one.
    header = layout.separator.join(schema)
    try:
        return pl.read_csv(
            f"{header}\n{text}".encode(),
            separator=layout.separator,
            schema=schema,
            quote_char='"' if '"' in text else None,
        )
    except pl.exceptions.PolarsError as error:
        if line := find_ragged_line(text, layout):
            message = f"Line {line} has more cells than the table's {len(schema)} columns."
            message += f" They were split at {layout.separator!r}; --separator overrides that."
        else:
            message = f"A quotation mark is misplaced or never closed: {str(error).splitlines()[0]}"
        raise ValueError(message[:300]) from error


def write_rows(
    stream: BinaryIO, columns: Mapping[str, pl.Series], *, has_header: bool, is_raw: bool = False
) -> None:
    """CSV that is safe to open in a spreadsheet, unless `is_raw`."""
    for cells in columns.values():
        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            raise ValueError(f"A CSV file cannot hold a column of {cells.dtype}.")
    header = [pl.Series([name]) for name in columns]
    for part in [header] * has_header + [list(columns.values())]:
        safe = part if is_raw else map(_inert, part)
        frame = pl.DataFrame([cells.alias(str(place)) for place, cells in enumerate(safe)])
        stream.write(frame.write_csv(include_header=False).encode())


def _inert(cells: pl.Series) -> pl.Series:
    """An apostrophe goes before whatever would be taken for a formula."""
    if cells.dtype != pl.String:
        return cells
    is_risky = (cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)).fill_null(False)
    return ("'" + cells).zip_with(is_risky, cells) if is_risky.any() else cells
