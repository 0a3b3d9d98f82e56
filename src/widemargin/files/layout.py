"""How a table lies in text or a sheet: its separator, quoting, titles, header and first row."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise

import polars as pl

from widemargin.files.table import Expected, Reading, folded, require_distinct

SEPARATORS = "\t;|, "  # on a tie the earlier wins, since commas and spaces also occur inside cells
RECORDS_SAMPLED = 200
_SEVERAL_CELLS = re.compile(r"[\d.][ \t]{2,}\S|^(?!-?\d{1,3}( \d{3})+\b)-?[\d.]+([ \t]-?[\d.]+)+$")
_JOINED_BY_COMMA = re.compile(r"(?!-?[\d.]+,\d+$)\S*,\S*")  # unlike a number, or words in quotes
_QUOTED_WORD = re.compile(r"""((?<!\S)(?:"(?:[^"\n]|"")*+"|'[^"'\n]*')(?!\S))""")

TITLES_SEARCHED = 20
MAX_COLUMNS = 100_000

SHEET_ERRORS = ["#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"]
MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "--", ".", *SHEET_ERRORS]
# What may stand in a column of numbers.
_NUMBER = re.compile(
    r"[-+−]?([.,]?\d[\d.,\s']*(e[-+]?\d+)?|inf(inity)?)|true|false|"
    + "|".join(map(re.escape, MISSING)),
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Record:
    cells: list[str]
    lines_before: int
    last_line: int


def sample_records(text: str, separators: str) -> dict[str, list[Record]]:
    """The first records that hold anything, as each separator cuts them."""
    lines = islice(re.finditer(r".*\n|.+", text), 2 * RECORDS_SAMPLED)  # a cell may span several
    opening = text[: max((line.end() for line in lines), default=0)]
    return {separator: _sample(opening, separator) for separator in separators}


def likeliest_separator(samples: dict[str, list[Record]]) -> str:
    """Any prose has spaces, so they win only where the best other mark leaves cells joined."""
    shares = {mark: _regularity(records) for mark, records in samples.items()}
    best = max(samples, key=lambda mark: shares[mark] / (4 if mark == " " else 1))
    records, by_spaces = samples[best], samples.get(" ", [])
    if best == "," and any(_JOINED_BY_COMMA.fullmatch(c) for row in by_spaces for c in row.cells):
        return best
    n_joined = sum(any(map(_SEVERAL_CELLS.search, record.cells)) for record in records)
    if best in "\t," and 2 * n_joined > len(records):
        return " " if _regularity(by_spaces) >= shares[best] > 0 else best
    below_titles = list(dropwhile(lambda record: len(record.cells) == 1, records))
    return " " if best == "\t" and _regularity(by_spaces) == 1 > _regularity(below_titles) else best


def usual_width(records: list[Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width] * (width > 1), width))


def as_strict_csv(text: str, separator: str) -> str:
    """With one separator between cells, and quotation marks only around a cell or doubled in it."""
    if separator == " ":
        text = _single_spaced(text)
    if '"' not in text:
        return text
    mark = f"\\x{ord(separator):02x}"
    # Tabs seldom come with quoting, so there a cell that would span both cells and lines is none.
    quoted = '"(?:[^"\\n]|"")*"|"(?:[^"\\t]|"")*"' if separator == "\t" else '"(?:[^"]|"")*"'
    cell = f'(?:{quoted}|[^"{mark}\\n]*)'
    if pl.Series([text]).str.contains(f"^{cell}(?:[{mark}\\n]{cell})*$").item():
        return text
    padding, start = " *" * (separator != " "), f"(?<![^{mark}\\n])"
    pieces = re.split(
        f"{start}{padding}({quoted.replace(')*', ')*+')}){padding}(?![^{mark}\\n])", text
    )
    # Among commas, a mark that opens a cell and is never closed is left to be refused.
    unclosed = '(?!"[^",\\n]*(?:,|\\n|$))' * (separator == ",")
    stray = re.compile(f'{start}{unclosed}[^"{mark}\\n]*+"[^{mark}\\n]*')
    pieces[::2] = [stray.sub(_quoted, piece) if '"' in piece else piece for piece in pieces[::2]]
    return "".join(pieces)


def _quoted(cell: re.Match[str]) -> str:
    return '"' + cell[0].replace('"', '""') + '"'


def _single_spaced(text: str) -> str:
    """Columns that were lined up with spaces and tabs."""
    pieces = _QUOTED_WORD.split(text) if '"' in text or "'" in text else [text]
    pieces[::2] = pl.Series(pieces[::2]).str.replace_all(r"[ \t]+", " ").to_list()
    pieces[1::2] = [f'"{piece[1:-1]}"' for piece in pieces[1::2]]
    return str(pl.Series(["".join(pieces)]).str.replace_all(r"(?m)^ | $", "").item())


def _sample(text: str, separator: str) -> list[Record]:
    reader = csv.reader(io.StringIO(as_strict_csv(text, separator)), delimiter=separator)
    records, lines_before = [], 0
    try:
        for cells in islice(reader, RECORDS_SAMPLED):
            if any(stripped := [cell.strip() for cell in cells]):
                records.append(Record(stripped, lines_before, reader.line_num))
            lines_before = reader.line_num
    except csv.Error:  # an endless cell: this is not the separator, or a quote is never closed
        pass
    return records


def _regularity(records: list[Record]) -> float:
    """The share of records that have one number of cells, above one."""
    if not records or (width := usual_width(records)) == 1:
        return 0.0
    return sum(len(record.cells) == width for record in records) / len(records)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # empty for a column that has none
    lines_before: int  # the first row of data


def find_layout(text: str, reading: Reading, expected: Expected) -> Layout:
    samples = sample_records(text, reading.separator or SEPARATORS)
    separator = likeliest_separator(samples)
    for candidate in (separator, *samples):
        if (place := _known_header(samples[candidate], reading, expected)) is not None:
            # A lone column's cells may hold commas or spaces.
            is_lone = len(samples[candidate][place].cells) == 1 and not reading.separator
            separator = "\t" if is_lone else candidate
            break
    return layout_of(samples[separator], separator, reading, expected)


def layout_of(
    records: list[Record], separator: str, reading: Reading, expected: Expected
) -> Layout:
    """From the first records that hold anything."""
    if not records:
        raise ValueError("The file is empty.")
    known = _known_header(records, reading, expected)
    width = usual_width(records[known:])
    if width > MAX_COLUMNS:
        raise ValueError(f"The table has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    n_titles = _count_titles(records, width) if known is None else known
    first, below = records[n_titles], [record.cells for record in records[n_titles + 1 :]]
    has_header = known is not None or reading.header
    if known is None and reading.header is None:
        has_header = _is_header(first.cells, below)
        has_header &= expected.dialect.has_header or not _fits(first.cells, below, width)
    if has_header:
        # Dashes under the header are a rule, or stand for no units.
        is_ruled = len(below) > 1 and not "".join(below[0]).strip("-")
        return Layout(
            separator, _names(first, below, width), records[n_titles + is_ruled].last_line
        )
    rows = [first.cells, *below]
    # A model's data may have a row with one cell filled, but a training row needs two.
    titles = [r for r in records[:n_titles] if expected.names or any(r.cells[1:])]
    first = next((record for record in titles if _fits(record.cells, rows, width)), first)
    return Layout(separator, [""] * width, first.lines_before)


def _known_header(records: list[Record], reading: Reading, expected: Expected) -> int | None:
    """A row that holds all of a model's names is the header, however the rest looks."""
    if reading.header is False or not (expected.dialect.has_header and expected.names):
        return None
    wanted, opening = set(map(folded, expected.names)), enumerate(records[:TITLES_SEARCHED])
    return next((k for k, record in opening if wanted <= set(map(folded, record.cells))), None)


def kept_names(columns: list[pl.Series], given: list[str], expected: Expected) -> dict[int, str]:
    """The name, or else the number from 1, of each column that is kept."""
    if given[-1] == "0" and "0" in given[:-1]:  # pandas' name for labels joined to a bare array
        given = [*given[:-1], ""]
    has_header, names = any(given), {}
    for place, (name, column) in enumerate(zip(given, columns, strict=True)):
        stand_in = f"column {place + 1}" if has_header else str(place + 1)
        # pandas and R write their row labels as a first column with no name.
        is_useless = (place == 0 and has_header) or column.null_count() == len(column)
        if name or stand_in in expected.names or not is_useless:
            names[place] = name or stand_in
    require_distinct(names.values())
    return names


def _names(first: Record, below: list[list[str]], width: int) -> list[str]:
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


def _count_titles(records: list[Record], width: int) -> int:
    """How many records come before the table."""
    filled = max(sum(map(bool, record.cells)) for record in records)
    for count, (record, following) in enumerate(pairwise(records)):
        used = [cell for cell in record.cells if cell]
        below = [row.cells for row in records[count + 2 :] if row.cells != record.cells]
        recurs = record.cells[0] in _column(below, 0)
        is_row = recurs and all(_fits(own.cells, below, width) for own in (record, following))
        if _NUMBER.fullmatch(used[0]) or is_row:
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
    if len(words) == len(named):  # among words alone, a row of data has its columns' categories
        recurs = [cell in below for cell, below in words if cell in below or _is_regular(below)]
        is_like = 2 * sum(recurs) > len(words) or (any(recurs) and all(recurs))
        return any(_is_numeric(below) for _, below in words) or not is_like
    if any(cell in below for cell, below in words):
        return False
    # pandas numbers unnamed columns 0, 1, …, and writes whole floats as 5.0.
    numbered = named[: max(2, len(named) - 1)]
    is_counting = [cell for cell, _ in numbered] == [str(place) for place in range(len(numbered))]
    has_no_integers = not any(cell.isdigit() for _, below in numbered for cell in below)
    if is_counting and (len(numbered) > 3 or not cells[0] or has_no_integers):
        return True
    return any(not cell[0].isdigit() and _is_regular(below) for cell, below in words)


def _fits(cells: list[str], body: list[list[str]], width: int) -> bool:
    """Whether a record could be a row above these. A short one must have something of theirs."""
    named = [(cell, _column(body, place)) for place, cell in enumerate(cells) if cell]
    words = [(cell, below) for cell, below in named if not _NUMBER.fullmatch(cell)]
    if len(cells) > width or any(_is_numeric(below) for _, below in words):
        return False
    return len(cells) == width or all(cell in below for cell, below in words)


def _is_numeric(cells: list[str]) -> bool:
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _column(rows: list[list[str]], place: int) -> list[str]:
    return [row[place] for row in rows if place < len(row) and row[place]]


def _is_regular(cells: list[str]) -> bool:
    """Whether the cells are mostly numbers or a few categories, so that a new word stands out."""
    return _is_numeric(cells) or 1 < len(set(cells)) <= max(2, len(cells) / 2)
