"""Cutting delimited text into cells: which mark separates them, and whether quotes enclose them."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, islice

import polars as pl

SEPARATORS = "\t;|, "  # on a tie the earlier wins, since commas and spaces also occur inside cells
RECORDS_SAMPLED = 200
_SEVERAL_CELLS = re.compile(r"[\d.][ \t]{2,}\S|^(?!-?\d{1,3}( \d{3})+\b)-?[\d.]+([ \t]-?[\d.]+)+$")
_JOINED_BY_COMMA = re.compile(r"(?!-?[\d.]+,\d+$)\S*,\S*")  # unlike a number, or words in quotes
_QUOTED_WORD = re.compile(r"""((?<!\S)(?:"(?:[^"\n]|"")*+"|'[^"'\n]*')(?!\S))""")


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
