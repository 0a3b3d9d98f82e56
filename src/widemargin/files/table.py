"""A delimited text file as a table of text cells, each of which can be traced to its line."""

import difflib
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from widemargin.files.layout import Layout, find_layout, find_ragged_line
from widemargin.runtime.arrays import Indices

NAMES_SHOWN = 8


@dataclass(frozen=True, eq=False)
class Table:
    cells: pl.DataFrame  # stripped text; null where empty
    lines: Indices  # where each row starts in the file, from 1

    def place(self, row: int, column: str) -> str:
        """A cell as a message should name it."""
        return f"Line {self.lines[row]}, column {column!r}"

    def find_column(self, wanted: str) -> str:
        """The column of this name, whatever its letter case, spacing or Unicode form."""
        names = self.cells.columns
        if wanted in names:
            return wanted
        matches = [name for name in names if _folded(name) == _folded(wanted)]
        if len(matches) == 1:
            return matches[0]
        close = matches or difflib.get_close_matches(wanted, names)
        if close:
            hint = f"Did you mean {' or '.join(map(repr, close))}?"
        else:
            more = ", …" * (len(names) > NAMES_SHOWN)
            hint = f"The columns are {', '.join(map(repr, names[:NAMES_SHOWN]))}{more}."
        raise ValueError(f"There is no column {wanted!r}. {hint}")


def read_table(text: str, header: bool | None = None) -> Table:
    layout = find_layout(text, header)
    cells = _split(text, layout)
    lines = layout.lines_before + 1 + np.arange(len(cells))
    if '"' in text:  # a quoted cell may span lines
        breaks = cells.select(pl.sum_horizontal(pl.all().str.count_matches("\n"))).to_series()
        lines += (breaks.cum_sum() - breaks).to_numpy()
    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    has_content = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    if not has_content.any():
        raise ValueError("The file has a header but no rows.")
    return Table(_named(cells.filter(has_content), layout.names), lines[has_content.to_numpy()])


def _split(text: str, layout: Layout) -> pl.DataFrame:
    body = (
        text.split("\n", layout.lines_before)[-1] if text.count("\n") >= layout.lines_before else ""
    )
    if layout.separator == " ":
        padded = pl.Series([body]).str.replace_all(r"(?m)^ +| +$", "")
        body = padded.str.replace_all(" +", " ").item()
    elif f'{layout.separator} "' in body:  # a space before a quote would hide the quote
        body = body.replace(f'{layout.separator} "', f'{layout.separator}"')
    schema = {str(place): pl.String for place in range(len(layout.names))}
    # The first line sets the width for Polars, so it gets a full one.
    header = layout.separator.join(schema)
    try:
        return pl.read_csv(f"{header}\n{body}".encode(), separator=layout.separator, schema=schema)
    except pl.exceptions.PolarsError as error:
        if line := find_ragged_line(text, layout):
            message = f"Line {line} has more cells than the table's {len(schema)} columns."
        else:
            message = f"A quotation mark is misplaced or never closed: {str(error).splitlines()[0]}"
        raise ValueError(message[:300]) from error


def _named(cells: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Give the columns their names, or else their numbers from 1, and drop those of no content."""
    if names[-1] == "0" and "0" in names[:-1]:  # pandas' name for labels joined to a bare array
        names = [*names[:-1], ""]
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}. Rename one.")
    kept = []
    for place, (name, column) in enumerate(zip(names, cells, strict=True)):
        # pandas and R write their row labels as a first column with no name.
        is_row_label = place == 0 and any(names)
        if name or not (is_row_label or column.null_count() == len(column)):
            number = str(place + 1)
            kept.append(column.alias(name or (f"column {number}" if any(names) else number)))
    return pl.DataFrame(kept)


def _folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
