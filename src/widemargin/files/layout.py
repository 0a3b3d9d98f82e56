"""Where the table lies in a delimited text file: its separator, its header and its first row."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

SEPARATORS = "\t;|, "  # on a tie the earlier wins, since commas and spaces also occur inside cells
RECORDS_SAMPLED = 200
MAX_COLUMNS = 100_000

_NUMBER = re.compile(
    r"[-+−]?[.,]?\d[\d.,\s']*([eE][-+]?\d+)?|[-+]?(nan|inf(inity)?)", re.IGNORECASE
)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # empty for a column that has none
    lines_before: int  # the first row of data


@dataclass(frozen=True)
class _Record:
    cells: list[str]
    lines_before: int
    last_line: int


def find_layout(text: str) -> Layout:
    samples = {separator: _sample(text, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda candidate: _regularity(samples[candidate], candidate))
    records = samples[separator]
    if not records:
        raise ValueError("The file is empty.")
    width = _usual_width(records)
    if width > MAX_COLUMNS:
        raise ValueError(f"The table has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    first, *body = records[_count_titles(records, width) :]
    if _is_header(first.cells, [record.cells for record in body]):
        return Layout(separator, first.cells + [""] * (width - len(first.cells)), first.last_line)
    return Layout(separator, [""] * width, first.lines_before)


def find_ragged_line(text: str, layout: Layout) -> int | None:
    """The first line of data with more cells than the table has columns."""
    reader = csv.reader(io.StringIO(text), delimiter=layout.separator)
    try:
        for cells in reader:
            if reader.line_num > layout.lines_before and len(cells) > len(layout.names):
                return reader.line_num
    except csv.Error:
        pass
    return None


def _sample(text: str, separator: str) -> list[_Record]:
    """The first records that hold anything."""
    lines = (match.group() for match in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, lines_before = [], 0
    try:
        for cells in islice(reader, RECORDS_SAMPLED):
            if any(stripped := [cell.strip() for cell in cells]):
                records.append(_Record(stripped, lines_before, reader.line_num))
            lines_before = reader.line_num
    except csv.Error:  # an endless cell: this is not the separator, or a quote is never closed
        pass
    return records


def _usual_width(records: list[_Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width] * (width > 1), width))


def _regularity(records: list[_Record], separator: str) -> float:
    """The share of records that this separator cuts into one number of cells, above one."""
    if not records or (width := _usual_width(records)) == 1:
        return 0.0
    share = sum(len(record.cells) == width for record in records) / len(records)
    return share / 4 if separator == " " else share  # any prose has spaces


def _count_titles(records: list[_Record], width: int) -> int:
    """How many records come before the table. A title fills few cells, and none with a number."""
    filled = max(sum(map(bool, record.cells)) for record in records)
    for count, record in enumerate(records):
        used = [cell for cell in record.cells if cell]
        is_remark = used[0].startswith("#") and len(record.cells) != width
        is_full = len(used) >= min(filled, max(2, filled - 1)) or len(used) > max(2, filled / 2)
        if (is_full and not is_remark) or _NUMBER.fullmatch(used[0]):
            return count
    return 0


def _is_header(cells: list[str], body: list[list[str]]) -> bool:
    """Whether a record is unlike the rows below it."""
    if len(cells) > 2 and cells == [str(place) for place in range(len(cells))]:
        return True  # the names that pandas gives to unnamed columns
    words = [place for place, cell in enumerate(cells) if cell and not _NUMBER.fullmatch(cell)]
    if len(words) == sum(map(bool, cells)):
        return True
    for place in words:
        below = [row[place] for row in body if place < len(row) and row[place]]
        is_numeric = 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in below) > len(below)
        is_categorical = 1 < len(set(below)) <= len(below) / 2
        if cells[place] not in below and (is_numeric or is_categorical):
            return cells[place].casefold() not in ("na", "n/a", "?", "null")
    return False
