"""A workbook's sheet as a table, whose numbers, dates and times never pass through text."""

import io
import re
import zipfile
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook

from widemargin.files.cells import decimal_mark, is_missing, parse_numbers
from widemargin.files.layout import RECORDS_SAMPLED, Record, kept_names, layout_of
from widemargin.files.source import check_size
from widemargin.files.table import Dialect, Expected, Reading, Table, stripped

MAX_CELLS = 1 << 26  # in the rectangle from A1 to a sheet's last cell, which is read in full
_EXTENT = re.compile(rb'<dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')


def read_sheet(data: bytes, reading: Reading, expected: Expected) -> Table:
    rows = enumerate(_rows(data, reading.sheet), 1)
    filled = {line: row for line, row in rows if any(map(_text, row))}
    opening = list(filled.items())[:RECORDS_SAMPLED]
    records = [Record(list(map(_text, row)), line - 1, line) for line, row in opening]
    layout = layout_of(records, "", reading, expected)
    body = {
        k: row
        for k, row in filled.items()
        if k > layout.lines_before and not _is(row, layout.names)
    }
    if not body:
        raise ValueError("The file has a header but no rows.")
    cells, lines = list(zip(*body.values(), strict=True)), np.array(list(body))
    texts = [_texts([cell if type(cell) is str else "" for cell in column]) for column in cells]
    as_text = Table({name or str(k + 1): texts[k] for k, name in enumerate(layout.names)}, lines)
    mixed = [
        name
        for name, column in zip(as_text.columns, cells, strict=False)
        if float in map(type, column)
    ]
    decimal = reading.decimal or decimal_mark(as_text, mixed, expected.dialect.decimal)
    columns = [_typed(column, text, decimal) for column, text in zip(cells, texts, strict=True)]
    names = kept_names(columns, layout.names, expected)
    named = {name: columns[k] for k, name in names.items()}
    shown = {name: partial(_shown, cells[k]) for k, name in names.items()}
    n_blank = int(lines[-1]) - layout.lines_before - len(lines)
    dialect = Dialect(has_header=any(layout.names))
    clocks = frozenset(name for k, name in names.items() if time in map(type, cells[k]))
    return Table(named, lines, clocks=clocks, shown=shown, dialect=dialect, n_blank=n_blank)


def _is(row: list[Any], names: list[str]) -> bool:
    """Tables that were pasted end to end repeat their header."""
    return all(_text(cell) == name for cell, name in zip(row, names, strict=True))


def _typed(cells: tuple[Any, ...], texts: pl.Series, decimal: str | None) -> pl.Series:
    """A column of one type, unless it has words that are neither missing values nor numbers."""
    values = [None if type(cell) is str else _value(cell) for cell in cells]
    kinds, has_word = set(map(type, values)) - {type(None)}, ~is_missing(texts)
    if kinds == {float}:
        numbers = pl.Series(values, dtype=pl.Float64).fill_null(parse_numbers(texts, decimal))
        if not (has_word & numbers.is_null()).any():
            is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
            return numbers.cast(pl.Int64) if is_whole else numbers
    elif len(kinds) == 1 and not has_word.any():
        return pl.Series(values)
    return _shown(cells)


def _shown(cells: tuple[Any, ...]) -> pl.Series:
    return _texts(list(map(_text, cells)))


def _value(cell: Any) -> Any:
    """A time of day or a duration is in seconds, as in Parquet."""
    if isinstance(cell, time):
        cell = datetime.combine(date.min, cell) - datetime.min
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if type(cell) is date:
        return datetime.combine(cell, time())
    return float(cell) if type(cell) is int else cell


def _text(cell: Any) -> str:
    """Every number comes as a float."""
    return str(int(cell) if type(cell) is float and cell.is_integer() else cell).strip()


def _texts(cells: list[str]) -> pl.Series:
    return stripped(pl.Series(cells, dtype=pl.String))


def _rows(data: bytes, sheet: str | None) -> list[list[Any]]:
    """Of the named sheet, or else of the only one that holds a table."""
    try:
        if data.startswith(b"PK"):  # unlike an .xls file
            _check_extents(data)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [
            name for name in book.sheet_names if sheet is None or name.lower() == sheet.lower()
        ]
        if not names:
            shown = ", ".join(map(repr, book.sheet_names))
            raise ValueError(f"There is no sheet {sheet!r}. The sheets are {shown}.")
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"The file is not a readable workbook: {error}.") from error
    tables = [found for found in sheets if found.width > 1 and found.height > 1] or [
        found for found in sheets if found.height
    ][:1]
    if len(tables) > 1:
        shown = ", ".join(repr(found.name) for found in tables)
        raise ValueError(f"Several sheets hold a table: {shown}. Choose one with --sheet.")
    return tables[0].to_python(skip_empty_area=False) if tables else []


def _check_extents(data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        for name in filter(lambda name: "worksheets/" in name, archive.namelist()):
            with archive.open(name) as member:
                extent = _EXTENT.search(member.read(4096))
            letters, height = extent.groups() if extent else (b"A", b"1")
            width = sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))
            if width * int(height) > MAX_CELLS:
                raise ValueError(
                    f"A sheet reaches to cell {(letters + height).decode()}, which makes more than "
                    f"the limit of {MAX_CELLS:,} cells."
                )
