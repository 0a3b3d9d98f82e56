"""LIBSVM's data format: on each line a label, then index:value pairs for the non-zero columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import thread_map

MAX_INDEX = 1 << 26  # a plane in this many columns takes 512 MB
OPENING = 1 << 16  # characters in which the format must show
PIECE = 1 << 21  # characters parsed at once, which keeps the working copies small
_LABEL = -1  # stands for the index of a line's label
_OPENING = re.compile(
    r"^[ \t]*([-+]?[\d.eE+-]+|\d+(,\d+)+|nan|inf)([ \t]+(qid|\d+):[^\s,;:]+)+[ \t\r]*(#|$)",
    re.MULTILINE,
)
_UNTIDY = r"[#q\t]|  |\n "


class Piece(NamedTuple):
    y: Floats
    lines: Indices
    counts: Indices  # of the pairs on each line
    indices: Array
    values: Floats


@dataclass(frozen=True, eq=False)
class LibsvmData:
    X: Any  # CSR, in which a column's number is its index in the file
    y: Floats
    lines: Indices

    @classmethod
    def joined(cls, pieces: Sequence[Piece]) -> "LibsvmData":
        y, lines, counts, indices, values = thread_map(np.concatenate, [*zip(*pieces, strict=True)])
        indptr, width = np.append(0, counts.cumsum()).astype(np.int32), indices.max(initial=1) + 1
        X = sparse.csr_array((values, indices, indptr), shape=(len(y), width))
        X.sum_duplicates()
        if X.nnz < len(values):
            line = lines[np.argmax(np.diff(X.indptr) < counts)]
            raise ValueError(f"Line {line} gives the same index twice.")
        return cls(X, y, lines)

    def __len__(self) -> int:
        return len(self.y)

    def shifted(self, offset: int) -> "LibsvmData":
        arrays = (self.X.data, self.X.indices + offset, self.X.indptr)
        (height, width) = self.X.shape
        return LibsvmData(sparse.csr_array(arrays, (height, width + offset)), self.y, self.lines)

    @property
    def is_precomputed(self) -> bool:
        """LIBSVM's layout for a kernel matrix has each row's serial number at index 0.

        The other indices are serial numbers too, so those values are symmetric.
        """
        some = self.X[:50]
        serials = some[:, [0]].toarray().ravel()
        if not (len(np.unique(serials)) == len(serials) > 1 and (serials % 1 == 0).all()):
            return False
        if not 1 <= serials.min() <= serials.max() < self.X.shape[1]:
            return False
        K = some[:, serials.astype(np.intp)].toarray()
        return bool(K.diagonal().all() and np.allclose(K, K.T, rtol=1e-4))

    @property
    def first_index(self) -> int:
        """1, unless the file uses index 0."""
        return int(self.X.indices.min(initial=1))


def looks_like_libsvm(text: str) -> bool:
    """A line is all pairs, and there is no header, as above a column of times there would be."""
    opening = text[:OPENING].rpartition(" ")[0] if len(text) >= OPENING else text
    first = re.search(r"^[ \t]*([^\s#]+)", opening, re.MULTILINE)
    has_header = first and first[1][0].isalpha() and first[1] not in ("nan", "inf")
    return not has_header and _OPENING.search(opening) is not None


def parse_libsvm(text: str, lines_before: int = 0) -> LibsvmData:
    return LibsvmData.joined(next(parse_blocks([text], lines_before)))


def parse_blocks(texts: Iterable[str], lines_before: int = 0) -> Iterator[list[Piece]]:
    """Each text holds whole lines, and is parsed in pieces on all the cores."""
    for text in texts:
        jobs, start = list[tuple[str, int, int]](), 0
        while not jobs or start < len(text):
            end = text.find("\n", start + PIECE) + 1 or len(text)
            jobs.append((piece := text[start:end], lines_before, n_breaks := piece.count("\n")))
            start, lines_before = end, lines_before + n_breaks
        yield thread_map(lambda job: _parse_piece(*job), jobs)


def _parse_piece(text: str, lines_before: int, n_breaks: int) -> Piece:
    """Give each label an index too. The pairs are then a CSV file whose rows end in spaces."""
    tidy = pl.Series(["i:v:x\n" + text])
    if tidy.str.contains(_UNTIDY).item():
        tidy = tidy.str.replace_all(r"#.*|\bqid:\S*", "").str.replace_all(r"[ \t]+", " ")
        tidy = tidy.str.replace_all("\n ", "\n", literal=True)
    if tidy.str.contains(" \n", literal=True).item() or tidy.str.ends_with(" ").item():
        tidy = tidy.str.replace_all(" \n", "\n", literal=True).str.strip_chars_end(" ")
    marked = tidy.str.replace_all("\n", f" {_LABEL}:", literal=True)
    table = pl.read_csv(
        marked.cast(pl.Binary).item(),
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
    if len(starts) != n_breaks + 1:
        line = text.count("\n", 0, text.find(f"{_LABEL}:")) + lines_before + 1
        raise ValueError(f"Line {line} has a negative index.")
    n_empty = int(text.endswith("\n"))
    if is_blank.sum() > n_empty:
        n_empty = marked.str.count_matches(f"{_LABEL}:( |$)").item()
    # A line with nothing on it looks like one with a bad label, and only the text can tell.
    if is_bad.sum() > is_blank.sum() or is_blank.sum() > n_empty:
        raise ValueError(_first_fault(tidy.item(), is_bad, starts, lines_before))
    is_pair, used = indices != _LABEL, np.flatnonzero(~is_blank)
    labels, lines = values[starts[used]], used + lines_before + 1
    return Piece(labels, lines, counts[used], indices[is_pair].astype(np.int32), values[is_pair])


def _first_fault(text: str, is_bad: Array, starts: Indices, lines_before: int) -> str:
    lines = text.split("\n")[1:]
    is_bad[starts[[not line.strip() for line in lines]]] = False
    place = int(is_bad.argmax())
    row = int(starts.searchsorted(place, side="right")) - 1
    word = lines[row].split(" ")[place - starts[row]]
    index, colon, _ = word.partition(":")
    if place == starts[row]:
        fault = f"the label {word[:40]!r} is not a finite number"
        if "," in word or ":" in word:
            fault += ". Multi-label files are not read: give each row one label"
    elif not (colon and index.isascii() and index.isdigit()):
        fault = f"{word[:40]!r} is not of the form index:value"
    elif float(index) > MAX_INDEX:
        fault = f"{word[:40]!r} has an index above the limit of {MAX_INDEX:,}"
    else:
        fault = f"{word[:40]!r} has no finite number as its value"
    return f"Line {lines_before + row + 1}: {fault}."
