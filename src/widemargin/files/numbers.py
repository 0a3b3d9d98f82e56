"""Numbers as people write them: decimal commas, grouped thousands, spelled-out blanks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import polars as pl

from widemargin.files.layout import MISSING
from widemargin.files.table import Table

_TRUTH = {"true": "1", "false": "0"}
_MISSING = f"^(?i:{'|'.join(map(pl.escape_regex, MISSING))})$"
_EXPONENT = r"([eE][-+]?\d+)?"


def is_missing(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells.str.contains(_MISSING).fill_null(True)
    return cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()


def by_value(cells: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Convert each distinct value once, where the values repeat. Null stays null."""
    if len(cells) < 2000 or cells.head(2000).n_unique() > 200:
        return convert(cells)
    converted = convert(values := cells.unique())
    return cells.replace_strict(values, converted, return_dtype=converted.dtype)


def parse_numbers(cells: pl.Series, decimal: str | None = None) -> pl.Series:
    """As floats, with null for a cell that is missing or holds no number."""
    if cells.dtype != pl.String:
        is_number = cells.dtype.is_numeric() or cells.dtype == pl.Boolean
        return cells.cast(pl.Float64).fill_nan(None) if is_number else _plain(cells.cast(pl.String))
    if decimal != "," and (plain := _plain(cells)).null_count() == cells.null_count():
        return plain
    return by_value(cells, lambda cells: _parsed(cells, decimal or "."))


def decimal_mark(table: Table, names: Iterable[str], usual: str | None = None) -> str | None:
    """The mark that these columns show, if any. A doubt is settled by `usual`, or by the user."""
    texts = {name: cells for name in names if (cells := table.columns[name]).dtype == pl.String}
    # Where decimal commas are at home, 2.500 may be a thousand times what it seems.
    separator = table.dialect.separator
    telling = r"[.,]\d" if usual == "," or separator == ";" else r"(^|[-\d]),\d"
    if not any(cells.str.contains(telling).any() for cells in texts.values()):
        return None
    # The cells that make sense only with a point, only with a comma, or with either.
    found: dict[str, list[tuple[int, str]]] = {".": [], ",": [], "either": []}
    for name, cells in texts.items():
        point, comma = (parse_numbers(cells, mark).is_not_null() for mark in ".,")
        if 2 * (point | comma).sum() > (~is_missing(cells)).sum():  # else a column of text
            either = point & comma & cells.str.contains("[.,]")
            for places, mask in zip(
                found.values(), (point & ~comma, comma & ~point, either), strict=True
            ):
                places += [(row, name) for row in mask.arg_true().head(2)]
    points, commas, doubtful = found.values()
    # One stray comma is too little to turn 1.234 into a thousand.
    is_lone = len(commas) == 1 and "." not in texts[commas[0][1]][commas[0][0]]
    if commas and not points and (usual == "," or not (doubtful and is_lone)):
        return ","
    if points and not commas:
        return "."
    if not (suspects := commas or doubtful):
        return None
    if usual and not commas and usual != separator:
        return usual
    row, name = suspects[0]
    raise ValueError(
        f"{table.place(row, name)}: {texts[name][row]!r} leaves the file's decimal mark "
        "in doubt. Mend the cell, or give the mark with --decimal , or --decimal ."
    )


def _plain(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Float64, strict=False).fill_nan(None)


def _parsed(cells: pl.Series, decimal: str) -> pl.Series:
    """With this decimal mark, and the other mark or a space between the thousands."""
    cells = cells.str.normalize("NFKC").str.replace("−", "-").str.to_lowercase().replace(_TRUTH)
    cells = cells.str.replace(r"\s*\p{Sc}\s*", "").str.replace(r"^\((.*)\)$", "-${1}")
    cells = cells.str.replace(r"\s*%$", "e-2")
    grouping = "[., '’]".replace(decimal, "")
    whole = rf"(\d*|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    is_number = cells.str.contains(rf"^[-+]?({whole}([{decimal}]\d*)?{_EXPONENT}|inf(inity)?)$")
    digits = cells.str.replace_all(grouping, "").str.replace(",", ".")
    return digits.cast(pl.Float64, strict=False).set(~is_number.fill_null(False), None)


def with_missing(table: Table, markers: Sequence[str], decimal: str | None) -> Table:
    """With a null for each cell that is one of the markers, in any letter case or as a number."""
    if not markers:
        return table
    words, values = [text.lower() for text in markers], parse_numbers(pl.Series(markers), decimal)

    def blanked(cells: pl.Series) -> pl.Series:
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Boolean):
            return cells
        is_marker = cells.cast(pl.String).str.to_lowercase().is_in(words)
        is_marker |= parse_numbers(cells, decimal).is_in(values.drop_nulls().to_list())
        return cells.set(is_marker.fill_null(False), None)

    return replace(table, columns={name: blanked(cells) for name, cells in table.columns.items()})
