"""Cutting delimited text into cells: which mark separates them, and whether quotes enclose them."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

import polars as pl

SEPARATORS = "\t;|, "  # on a tie the earlier wins, since commas and spaces also occur inside cells
RECORDS_SAMPLED = 200
_SEVERAL_CELLS = re.compile(r"[\d.][ \t]{2,}\S|\S[ \t]{2,}[-\d.]|^-?[\d.]+([ \t]-?[\d.]+)+$")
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
    n_joined = sum(any(map(_SEVERAL_CELLS.search, record.cells)) for record in samples[best])
    if 2 * n_joined > len(samples[best]):
        return " " if shares.get(" ", 0) >= shares[best] > 0 else best
    return " " if best == "\t" and shares.get(" ", 0) == 1 > shares[best] else best


def usual_width(records: list[Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width] * (width > 1), width))


def single_spaced(text: str) -> str:
    """Columns that were lined up with spaces and tabs, with one space between their cells."""
    pieces = _QUOTED_WORD.split(text) if '"' in text or "'" in text else [text]
    pieces[::2] = pl.Series(pieces[::2]).str.replace_all(r"[ \t]+", " ").to_list()
    pieces[1::2] = [f'"{piece[1:-1]}"' for piece in pieces[1::2]]
    return str(pl.Series(["".join(pieces)]).str.replace_all(r"(?m)^ | $", "").item())


def has_quoting(text: str, separator: str) -> bool:
    """Whether quotation marks enclose cells, and are not just text.

    They are text if no cell starts with one, as with inches. Outside CSV proper they also are if
    each that its line leaves open is in a whole row, and so is the next line.
    """
    starts = f'{separator}"', f'{separator} "', '\n"'
    if '"' not in text or not (text[0] == '"' or any(start in text for start in starts)):
        return False
    mark = re.escape(separator)
    closed = rf'(?<![^{mark}\n])"(?:[^"\n]|"")*+" *(?![^{mark}\n])'
    lines = [] if separator in ", " else re.sub(closed, "", text).split("\n")
    counts = [line.count(separator) for line in lines]
    opened = [k for k, line in enumerate(lines) if line[:1] == '"' or f'{separator}"' in line]
    usual = Counter(counts).most_common(1)[0][0] if opened else 0
    return not usual or any(
        counts[k] != usual and lines[k] for start in opened for k in range(len(lines))[start:][:2]
    )


def _sample(text: str, separator: str) -> list[Record]:
    lines = io.StringIO(single_spaced(text) if separator == " " else text)
    quoting: Any = csv.QUOTE_MINIMAL if has_quoting(lines.getvalue(), separator) else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)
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
