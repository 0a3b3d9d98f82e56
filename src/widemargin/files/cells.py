"""Numbers and dates as people write them: decimal commas, grouped thousands, spelled-out blanks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from widemargin.files.layout import MISSING
from widemargin.files.table import Table

_TRUTH = {"true": "1", "false": "0"}
_MISSING = f"^(?i:{'|'.join(map(pl.escape_regex, MISSING))})$"
_EXPONENT = r"([eE][-+]?\d+)?"
_ENTRY = rf"(-?\d+\.?\d*{_EXPONENT}|nan|NaN)"

_PARTS = r"^(?<day>.*?)(?:[t ,]+(?<clock>\d{1,2}:\d\d.*))?$"
# Two digits make a year only in the forms that version numbers and codes do not take.
_PLAUSIBLE = r"^\d{4}[-/]\d\d$|\d{4}\W+\d+\W+\d|\d\W+\d+\W+\d{4}|/.*/|[a-z]"
_DAYS = ["%d-%B-%y", "%B-%d-%y", "%d-%B-%Y", "%B-%d-%Y", "%Y-%m-%d", "%Y-%B-%d", "%Y-%m"]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"]
FIRST_YEAR = 1000  # a smaller one is a day or a month, misread


def is_missing(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells.str.contains(_MISSING).fill_null(True)
    return pl.Series(np.isnan(cells.to_numpy())) if cells.dtype.is_float() else cells.is_null()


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
        return _plain(cells if is_number else cells.cast(pl.String))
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
        "in doubt. Fix the cell, or give the mark with --decimal , or --decimal ."
    )


def _plain(cells: pl.Series) -> pl.Series:
    numbers = cells.cast(pl.Float64, strict=False)
    # fill_nan runs a query, which on a short column takes many times as long as this test.
    has_nan = np.count_nonzero(np.isnan(numbers.to_numpy())) > numbers.null_count()
    return numbers.fill_nan(None) if has_nan else numbers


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


def parse_dates(cells: pl.Series, *, day_first: bool) -> pl.Series:
    """Days since 1970, or null for no date. `day_first` settles the likes of 01/02/2024."""
    if cells.dtype.is_temporal():
        return cells.dt.epoch("us") / 86_400e6
    order = "%d-%m" if day_first else "%m-%d"
    day = pl.col("day").str.replace_all("[년월일]", "-").str.replace(r"sept\b", "sep")
    day = pl.when(day.str.contains(_PLAUSIBLE)).then(day)
    clock = pl.col("clock").fill_null("0:00").str.replace_all(" ", "")
    clock = clock.str.replace(r"^((00?|1[3-9]|2\d):[\d:.]+)[ap]m", "${1}")  # as in 14:06 PM
    texts = _parts(cells).select(
        day=day.str.replace_all(r"[-/., ]+", "-")
        .str.strip_suffix("-")
        .str.replace("-69$", "-1969"),  # as POSIX has it
        is_next_day=clock.str.starts_with("24:"),
        clock="1970-01-01 "
        + clock.str.replace("^24:", "0:").str.replace(r"^([^-+]*?)(z|utc)?$", "${1}+00"),
    )
    date = _first_fit("day", [f"{order}-%y", f"{order}-%Y", *_DAYS])
    time = _first_fit("clock", [f"%F {form}%#z" for form in _CLOCKS])
    days = date.dt.epoch("d") + pl.col("is_next_day") + time.dt.epoch("us") / 86_400e6
    return texts.select(pl.when(date.dt.year() >= FIRST_YEAR).then(days)).to_series().alias("")


def parse_clocks(cells: pl.Series) -> pl.Series:
    """Seconds since midnight, or null for no time of day. Numbers are seconds already."""

    def parse(cells: pl.Series) -> pl.Series:
        clocks = cells.str.to_lowercase().str.replace_all(" ", "").str.replace("^24:", "0:")
        times = pl.coalesce(pl.lit(clocks).str.to_time(form, strict=False) for form in _CLOCKS)
        return pl.select(times.cast(pl.Int64) / 1e9).to_series().alias("")

    return by_value(cells, parse) if cells.dtype == pl.String else parse_numbers(cells)


def parse_vectors(cells: pl.Series) -> pl.Series:
    """Lists of floats, or null for no vector. As text, one is numbers in square brackets."""
    if cells.dtype.is_nested():
        return cells.cast(pl.List(pl.Float64), strict=False)
    texts = cells.cast(pl.String)
    is_vector = texts.str.contains(rf"^\[\s*{_ENTRY}([,\s]+{_ENTRY})+\s*\]$").fill_null(False)
    return texts.set(~is_vector, None).str.extract_all(_ENTRY).cast(pl.List(pl.Float64))


def _first_fit(name: str, formats: list[str]) -> pl.Expr:
    return pl.coalesce(pl.col(name).str.to_datetime(form, strict=False) for form in formats)


def is_day_first(table: Table, name: str, otherwise: bool | None) -> bool | None:
    """The order that a column shows, or `otherwise`. It is None only if no cell depends on it."""
    cells = table.columns[name]
    by_day, by_month = (parse_dates(cells, day_first=order) for order in (True, False))
    if by_day.null_count() != by_month.null_count():
        return by_day.null_count() < by_month.null_count()
    if otherwise is not None or not (differs := by_day != by_month).any():
        return otherwise
    if "." in cells[row := differs.arg_true()[0]][:3]:  # no country puts the month first with dots
        return True
    raise ValueError(
        f"{table.place(row, name)}: {cells[row]!r} may start with the day or with the month. "
        "Say which with --day-first or --no-day-first."
    )


def _parts(cells: pl.Series) -> pl.DataFrame:
    return cells.cast(pl.String).str.to_lowercase().str.extract_groups(_PARTS).struct.unnest()
