"""Numbers as people write them: decimal commas, grouped thousands, spelled-out blanks."""

import polars as pl

from widemargin.files.layout import MISSING
from widemargin.files.table import Table

_TRUTH = {"true": "1", "false": "0"}
_EXPONENT = r"([eE][-+]?\d+)?"


def _pattern(decimal: str) -> str:
    """A number with this decimal mark, and the other mark or a space between its thousands."""
    grouping = "[., '’]".replace(decimal, "")
    whole = rf"(\d*|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    return rf"^[-+]?{whole}([{decimal}]\d*)?{_EXPONENT}$"


def is_missing(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().is_in(MISSING).fill_null(True)


def parse_numbers(table: Table, decimal: str | None = None) -> pl.DataFrame:
    """Every column as floats, with null for a cell that is missing or holds no number."""
    plain = table.cells.cast(pl.Float64, strict=False).fill_nan(None)
    unusual = {
        cells.name: _tidied(cells)
        for cells, numbers in zip(table.cells, plain, strict=True)
        if numbers.null_count() > cells.null_count()
    }
    decimal = decimal or _decimal_mark(table, unusual)
    if decimal == ",":  # then a point does not mean what it seems to, in any column
        unusual = {cells.name: _tidied(cells) for cells in table.cells}
    return plain.with_columns(_parsed(cells, decimal) for cells in unusual.values())


def _tidied(cells: pl.Series) -> pl.Series:
    return cells.str.normalize("NFKC").str.replace("−", "-").str.to_lowercase().replace(_TRUTH)


def _parsed(cells: pl.Series, decimal: str) -> pl.Series:
    digits = cells.str.replace_all("[., '’]".replace(decimal, ""), "").str.replace(",", ".")
    is_number = cells.str.contains(_pattern(decimal)) | cells.str.contains(r"^[-+]?inf(inity)?$")
    return digits.cast(pl.Float64, strict=False).set(~is_number.fill_null(False), None)


def _decimal_mark(table: Table, unusual: dict[str, pl.Series]) -> str:
    """The mark that the file's numbers show. If they leave a doubt, the user must say."""
    if not any(cells.str.contains(",").any() for cells in unusual.values()):
        return "."
    # The cells that make sense only with a point, only with a comma, or with either.
    found: dict[str, list[tuple[int, str]]] = {".": [], ",": [], "either": []}
    for cells in map(_tidied, table.cells):
        point, comma = (_parsed(cells, mark).is_not_null() for mark in ".,")
        if 2 * (point | comma).sum() > (~is_missing(cells)).sum():  # else a column of text
            either = point & comma & cells.str.contains("[.,]")
            for places, mask in zip(
                found.values(), (point & ~comma, comma & ~point, either), strict=True
            ):
                places += [(row, cells.name) for row in mask.arg_true().head(2)]
    points, commas, doubtful = found.values()
    # One stray comma is too little to turn 1.234 into a thousand.
    is_lone = len(commas) == 1 and "." not in table.cells[commas[0]]
    if commas and not points and not (doubtful and is_lone):
        return ","
    if points and not commas:
        return "."
    if not (suspects := commas or doubtful):
        return "."
    raise ValueError(
        f"{table.place(*suspects[0])}: {table.cells[suspects[0]]!r} leaves the file's decimal mark "
        "in doubt. Mend the cell, or give the mark with --decimal , or --decimal ."
    )
