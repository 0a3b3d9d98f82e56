"""Numbers as people write them: decimal commas, grouped thousands, spelled-out blanks."""

import polars as pl

from widemargin.files.table import Table

MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "."]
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
    """The mark that the file's numbers show. 1,234 alone could be either, so it is refused."""
    doubtful = None
    for name, cells in unusual.items():
        by_point, by_comma = (_parsed(cells, mark).is_not_null() for mark in ".,")
        if 2 * (by_point | by_comma).sum() <= (~is_missing(cells)).sum():
            continue  # a column of text
        if (by_comma & ~by_point).sum() > (by_point & ~by_comma).sum():
            return ","
        if (is_either := by_point & by_comma & cells.str.contains(",")).any():
            doubtful = doubtful or (name, is_either.arg_true()[0])
    if doubtful and not any(_shows_decimal_point(cells) for cells in table.cells):
        name, row = doubtful
        raise ValueError(
            f"{table.place(row, name)}: the comma in {table.cells[row, name]!r} could mark "
            "decimals or thousands. Say which with --decimal , or --decimal ."
        )
    return "."


def _shows_decimal_point(cells: pl.Series) -> bool:
    return (cells.str.contains(_pattern(".")) & ~cells.str.contains(_pattern(","))).any()
