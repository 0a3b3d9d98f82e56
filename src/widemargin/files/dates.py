"""Dates as people write them, as days since 1970."""

import polars as pl

from widemargin.files.table import Table

_PARTS = r"^(?<day>.*?)(?:[t ,]+(?<clock>\d{1,2}:\d\d.*))?$"
# Two digits make a year only in the forms that version numbers and codes do not take.
_PLAUSIBLE = r"^\d{4}[-/]\d\d$|\d{4}\W+\d+\W+\d|\d\W+\d+\W+\d{4}|/.*/|[a-z]"
_DAYS = ["%d-%B-%y", "%B-%d-%y", "%d-%B-%Y", "%B-%d-%Y", "%Y-%m-%d", "%Y-%B-%d", "%Y-%m"]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"]
FIRST_YEAR = 1000  # a smaller one is a day or a month, misread


def parse_dates(cells: pl.Series, *, day_first: bool) -> pl.Series:
    """Null for a cell that holds no date. `day_first` settles the likes of 01/02/2024."""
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
