"""Writing CSV in which text stays text when a spreadsheet opens it."""

from collections.abc import Mapping
from typing import BinaryIO

import polars as pl

_FORMULA = r"^(\s*[=+\-@].|[\t\r])"
_NUMBER = r"^[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?$"


def write_rows(
    stream: BinaryIO, columns: Mapping[str, pl.Series], *, has_header: bool, is_raw: bool = False
) -> None:
    """With `is_raw`, text is written as it is, for a program to read."""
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
