"""LIBSVM's data format: on each line a label, then index:value pairs for the non-zero columns."""

import re
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.runtime.arrays import Array, Floats, Indices

MAX_INDEX = 1 << 26  # a plane in this many columns takes 512 MB
_OPENING = re.compile(
    r"^[ \t]*([-+]?[\d.eE+-]+|nan|inf)[ \t]+(qid|\d+):[^\s,;]+(\s|$)", re.MULTILINE
)


@dataclass(frozen=True, eq=False)
class LibsvmData:
    X: Any  # CSR
    y: Floats
    lines: Indices
    first_index: int  # that of column 0: 1, unless the file uses index 0


def looks_like_libsvm(text: str) -> bool:
    return _OPENING.search(text, 0, 1 << 16) is not None


def parse_libsvm(text: str) -> LibsvmData:
    lines = pl.Series(text.split("\n")).str.replace(r"#.*|\bqid:\S*", "")
    words = lines.str.extract_all(r"\S+")
    numbers = np.flatnonzero(words.list.len().to_numpy()) + 1
    words = words.gather(numbers - 1)
    labels = words.list.first()
    y = labels.cast(pl.Float64, strict=False).to_numpy()
    if not np.isfinite(y).all():
        row = int(np.argmin(np.isfinite(y)))
        raise ValueError(f"Line {numbers[row]}: the label {labels[row]!r} is not a finite number.")

    counts = words.list.len().to_numpy().astype(np.int64) - 1
    indptr = np.concatenate([[0], np.cumsum(counts)])
    pairs = words.list.slice(1).filter(counts > 0).explode()

    def refuse(is_bad: Array, why: str) -> NoReturn:
        place = int(np.argmax(is_bad))
        line = numbers[np.searchsorted(indptr, place, side="right") - 1]
        raise ValueError(f"Line {line}: {pairs[place][:40]!r} {why}.")

    before, after = pairs.str.splitn(":", 2).struct.unnest()
    indices, values = (part.cast(pl.Float64, strict=False).to_numpy() for part in (before, after))
    if not (is_whole := (indices >= 0) & (indices == np.floor(indices))).all():
        refuse(~is_whole, "is not of the form index:value")
    if indices.max(initial=0) > MAX_INDEX:
        refuse(indices > MAX_INDEX, f"has an index above the limit of {MAX_INDEX:,}")
    if not np.isfinite(values).all():
        refuse(~np.isfinite(values), "has no finite number as its value")

    first_index = int(indices.min(initial=1))
    columns = indices.astype(np.int32) - first_index
    shape = len(y), int(columns.max(initial=0)) + 1
    X = sparse.csr_array((values.copy(), columns, indptr.astype(np.int32)), shape=shape)
    X.sum_duplicates()
    if X.nnz < len(values):
        line = numbers[np.argmax(np.diff(X.indptr) < counts)]
        raise ValueError(f"Line {line} gives the same index twice.")
    return LibsvmData(X, y, numbers, first_index)
