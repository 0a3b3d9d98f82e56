"""Dates as people write them, as days since 1970."""

import polars as pl

from widemargin.files.table import Table

_PARTS = (
    r"^(?<first>\d{1,4}|[a-z]{3,9})(?<mark>[-/. 년]) ?(?<second>\d{1,2}|[a-z]{3,9})[-/., 월]+"
    r"(?<third>\d{1,4})[.일]?(?:[t ,]+(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<seconds>[\d.]+))? ?"
    r"(?<half>am|pm)? ?(?:z|utc|(?<zone>[-+]\d\d):?(?<zone_minutes>\d\d))?)?$"
)
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: str(number)
    for number, name in enumerate(_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
CENTURY_TURN = 69  # a two-digit year from here on is in the 1900s, as POSIX has it


def parse_dates(cells: pl.Series, *, day_first: bool) -> pl.Series:
    """Null for a cell that holds no date. `day_first` settles the likes of 01/02/2024."""
    if cells.dtype.is_temporal():
        return cells.dt.epoch("us") / 86_400e6
    first, second, third = map(pl.col, ("first", "second", "third"))
    is_year_first = first.str.contains(r"^\d{4}$")
    has_word = (first + second).str.contains("[a-z]")
    is_month_first = first.str.contains("[a-z]") | ~(is_year_first | has_word | day_first)
    month = pl.when(is_month_first).then(first).otherwise(second).replace(_MONTHS)
    day = pl.when(is_year_first).then(third).when(is_month_first).then(second).otherwise(first)
    year = pl.when(is_year_first).then(first).otherwise(third)
    # Two digits make a year only in the forms that version numbers and codes do not take.
    is_short = (year.str.len_chars() == 2) & (has_word | (pl.col("mark") == "/"))
    century = pl.when(year < str(CENTURY_TURN)).then(pl.lit("20")).otherwise(pl.lit("19"))
    year = pl.when(is_short).then(century + year).when(year.str.len_chars() == 4).then(year)
    date = pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False).fill_null(0)

    half = pl.col("half")
    hour = (number("hour") % 12 + 12 * (half == "pm")).fill_null(number("hour"))
    minutes = 60 * (hour - number("zone")) + number("minute") + number("seconds") / 60
    minutes -= number("zone_minutes") * number("zone").sign()
    return _parts(cells).select(date.dt.epoch("d") + minutes / 1440).to_series().alias("")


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
    texts = cells.cast(pl.String).str.replace(r"^(\d{4})[-/](\d\d)$", "${1}-${2}-01")  # a month
    return texts.str.to_lowercase().str.extract_groups(_PARTS).struct.unnest()
