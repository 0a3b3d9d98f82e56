"""LIBSVM's data format: on each line a label, then index:value pairs for the non-zero columns."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.runtime.arrays import Array, Floats, Indices

MAX_INDEX = 1 << 26  # a plane in this many columns takes 512 MB
PIECE = 1 << 23  # characters parsed at once, which keeps the working copies small
_LABEL = -1  # stands for the index of a line's label
_OPENING = re.compile(
    r"^[ \t]*([-+]?[\d.eE+-]+|nan|inf)[ \t]+(qid|\d+):[^\s,;:]+(\s|$)", re.MULTILINE
)
_UNTIDY = r"[#q\t]|  |\n "


@dataclass(frozen=True, eq=False)
class LibsvmData:
    X: Any  # CSR, in which a column's number is its index in the file
    y: Floats
    lines: Indices

    def __len__(self) -> int:
        return len(self.y)

    @property
    def first_index(self) -> int:
        """1, unless the file uses index 0."""
        return int(self.X.indices.min(initial=1))


def looks_like_libsvm(text: str) -> bool:
    return _OPENING.search(text, 0, 1 << 16) is not None


def parse_libsvm(text: str, lines_before: int = 0) -> LibsvmData:
    pieces, start = list[Any](), 0
    while not pieces or start < len(text):
        end = text.find("\n", start + PIECE) + 1 or len(text)
        *arrays, n_lines = _parse_piece(text[start:end], lines_before)
        pieces.append(arrays)
        start, lines_before = end, lines_before + n_lines - 1
    y, lines, counts, indices, values = map(np.concatenate, zip(*pieces, strict=True))
    indptr = np.append(0, counts.cumsum()).astype(np.int32)
    X = sparse.csr_array((values, indices, indptr), shape=(len(y), indices.max(initial=1) + 1))
    X.sum_duplicates()
    if X.nnz < len(values):
        line = lines[np.argmax(np.diff(X.indptr) < counts)]
        raise ValueError(f"Line {line} gives the same index twice.")
    return LibsvmData(X, y, lines)


def _parse_piece(text: str, lines_before: int) -> tuple[Array, Array, Array, Array, Array, int]:
    """Give each label an index too. The pairs are then a CSV file whose rows end in spaces."""
    tidy = pl.Series(["\n" + text])
    if tidy.str.contains(_UNTIDY).item():
        tidy = tidy.str.replace_all(r"#.*|\bqid:\S*", "").str.replace_all(r"[ \t]+", " ")
        tidy = tidy.str.replace_all("\n ", "\n", literal=True)
    words = tidy.str.replace_all(" ?\n", f" {_LABEL}:").item().strip()
    table = pl.read_csv(
        f"i:v:x {words}".encode(),
        separator=":",
        eol_char=" ",
        quote_char=None,
        schema={"i": pl.Int64, "v": pl.Float64, "x": pl.String},
        ignore_errors=True,
        truncate_ragged_lines=True,
    )
    indices, values = table["i"].fill_null(_LABEL - 1).to_numpy(), table["v"].to_numpy()
    starts = np.flatnonzero(indices == _LABEL)
    counts = np.diff(starts, append=len(indices)) - 1
    is_bad = (indices < _LABEL) | (indices > MAX_INDEX) | ~np.isfinite(values)
    is_bad |= table["x"].is_not_null().to_numpy()
    is_blank = is_bad[starts] & (counts == 0)
    if len(starts) != text.count("\n") + 1:
        line = text.count("\n", 0, text.find(f"{_LABEL}:")) + lines_before + 1
        raise ValueError(f"Line {line} has a negative index.")
    # A line with nothing on it looks like one with a bad label, and only the text can tell.
    if is_bad.sum() > is_blank.sum() or is_blank.sum() > f"{words} ".count(f"{_LABEL}: "):
        raise ValueError(_first_fault(tidy.item(), is_bad, starts, lines_before))
    is_pair, used = indices != _LABEL, np.flatnonzero(~is_blank)
    labels, lines = values[starts[used]], used + lines_before + 1
    return (
        labels,
        lines,
        counts[used],
        indices[is_pair].astype(np.int32),
        values[is_pair],
        len(starts),
    )


def _first_fault(text: str, is_bad: Array, starts: Indices, lines_before: int) -> str:
    lines = text.split("\n")[1:]
    is_bad[starts[[not line.strip() for line in lines]]] = False
    place = int(is_bad.argmax())
    row = int(starts.searchsorted(place, side="right")) - 1
    word = lines[row].split(" ")[place - starts[row]]
    index, colon, _ = word.partition(":")
    if place == starts[row]:
        fault = f"the label {word[:40]!r} is not a finite number"
    elif not (colon and index.isascii() and index.isdigit()):
        fault = f"{word[:40]!r} is not of the form index:value"
    elif float(index) > MAX_INDEX:
        fault = f"{word[:40]!r} has an index above the limit of {MAX_INDEX:,}"
    else:
        fault = f"{word[:40]!r} has no finite number as its value"
    return f"Line {lines_before + row + 1}: {fault}."
