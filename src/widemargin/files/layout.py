"""Where the table lies in a delimited text file: its separator, its header and its first row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise

from widemargin.files.table import folded

SEPARATORS = "\t;|, "  # on a tie the earlier wins, since commas and spaces also occur inside cells
RECORDS_SAMPLED = 200
TITLES_SEARCHED = 20
MAX_COLUMNS = 100_000

MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", "."]
# What may stand in a column of numbers.
_NUMBER = re.compile(
    r"[-+−]?([.,]?\d[\d.,\s']*(e[-+]?\d+)?|inf(inity)?)|true|false|"
    + "|".join(map(re.escape, MISSING)),
    re.IGNORECASE,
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


def find_layout(text: str, header: bool | None, names: Collection[str] = ()) -> Layout:
    """A row that holds all of `names` is the header, however the rest looks."""
    samples = {separator: _sample(text, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda candidate: _regularity(samples[candidate], candidate))
    if not samples[separator]:
        raise ValueError("The file is empty.")
    wanted = set(map(folded, names)) if header is not False else set()
    headers = (
        (candidate, place)
        for candidate in (separator, *SEPARATORS)
        for place, record in enumerate(samples[candidate][:TITLES_SEARCHED] if wanted else [])
        if wanted <= set(map(folded, record.cells))
    )
    separator, n_titles = next(headers, (separator, None))
    if n_titles is not None and len(samples[separator][n_titles].cells) == 1:
        separator = "\t"  # a lone column, whose cells may hold commas or spaces
    records = samples[separator]
    width = _usual_width(records[n_titles:])
    if width > MAX_COLUMNS:
        raise ValueError(f"The table has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    first, *body = records[_count_titles(records, width) if n_titles is None else n_titles :]
    below = [record.cells for record in body]
    if not (n_titles is not None or (_is_header(first.cells, below) if header is None else header)):
        return Layout(separator, [""] * width, first.lines_before)
    return Layout(separator, _names(first, below, width), first.last_line)


def _names(first: _Record, below: list[list[str]], width: int) -> list[str]:
    names = first.cells
    if len(names) == width + 1 and names[0] == "#":  # numpy.savetxt writes its header as a comment
        names = names[1:]
    names[0] = names[0].removeprefix("# ")
    if len(names) == width - 1 and all(row[-1] for row in below):  # R leaves its row labels unnamed
        are_labels = 1 < len({row[0] for row in below}) == len(below)
        return ["", *names] if are_labels else names
    return names + [""] * (width - len(names))


def find_ragged_line(text: str, layout: Layout) -> int | None:
    """The first line with more cells than the table has columns. `text` starts at its data."""
    reader = csv.reader(io.StringIO(text), delimiter=layout.separator)
    try:
        for cells in reader:
            if len(cells) > len(layout.names):
                return layout.lines_before + reader.line_num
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
    """How many records come before the table."""
    filled = max(sum(map(bool, record.cells)) for record in records)
    for count, (record, following) in enumerate(pairwise(records)):
        used = [cell for cell in record.cells if cell]
        if _NUMBER.fullmatch(used[0]):
            return count
        is_sparse = len(used) < min(filled, max(2, filled - 1)) and len(used) <= max(2, filled / 2)
        is_irregular = len(record.cells) != width or used[0].startswith("#")
        has_words_below = not any(map(_NUMBER.fullmatch, following.cells))
        if not (is_sparse or (is_irregular and has_words_below)):
            return count
    return len(records) - 1


def _is_header(cells: list[str], body: list[list[str]]) -> bool:
    """Whether a record is unlike the rows below it."""
    named = [(cell, _column(body, place)) for place, cell in enumerate(cells) if cell]
    words = [(cell, below) for cell, below in named if not _NUMBER.fullmatch(cell)]
    if len(words) == len(named):  # in a table of nothing but words, a row of data recurs below
        has_numbers = any(map(_NUMBER.fullmatch, body[0])) if body else True
        return has_numbers or 2 * sum(cell in below for cell, below in words) <= len(words)
    if any(cell in below for cell, below in words):
        return False
    # pandas numbers unnamed columns 0, 1, …, and writes whole floats as 5.0.
    numbered = named[: max(2, len(named) - 1)]
    is_counting = [cell for cell, _ in numbered] == [str(place) for place in range(len(numbered))]
    has_no_integers = not any(cell.isdigit() for _, below in numbered for cell in below)
    if is_counting and (len(numbered) > 3 or not cells[0] or has_no_integers):
        return True
    return any(not cell[0].isdigit() and _is_regular(below) for cell, below in words)


def _column(rows: list[list[str]], place: int) -> list[str]:
    return [row[place] for row in rows if place < len(row) and row[place]]


def _is_regular(cells: list[str]) -> bool:
    """Whether the cells are mostly numbers or a few categories, so that a new word stands out."""
    is_numeric = 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)
    return is_numeric or 1 < len(set(cells)) <= max(2, len(cells) / 2)
