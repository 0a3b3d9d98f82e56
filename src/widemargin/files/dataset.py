"""A file of labelled rows of numbers, in either format."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from widemargin.data.convert import as_rows
from widemargin.data.rows import Rows
from widemargin.files.libsvm_data import looks_like_libsvm, parse_libsvm
from widemargin.files.numbers import is_missing, parse_numbers
from widemargin.files.source import decode, read_bytes
from widemargin.files.table import Table, read_table
from widemargin.runtime.arrays import Array, Indices


@dataclass(frozen=True, eq=False)
class Dataset:
    rows: Rows
    labels: Array
    lines: Indices  # where each row is in the file
    target: str | None  # the labels' column, in a table


def read_dataset(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    drop: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
) -> Dataset:
    """Read a table, whose target is by default its last column, or a LIBSVM file."""
    text = decode(read_bytes(path), encoding)
    if not looks_like_libsvm(text):
        return _from_table(read_table(text, header), target, drop, decimal)
    if target or drop:
        raise ValueError("A LIBSVM file has no named columns, so --target and --drop do not apply.")
    data = parse_libsvm(text)
    names = range(data.first_index, data.first_index + data.X.shape[1])
    return Dataset(Rows(as_rows(data.X).matrix, names), _plainest(data.y), data.lines, None)


def _from_table(
    table: Table, target: str | None, drop: Sequence[str], decimal: str | None
) -> Dataset:
    table = Table(
        table.cells.drop(pl.selectors.by_name(*map(table.find_column, drop))), table.lines
    )
    if table.cells.width < 2:
        raise ValueError(
            "The table needs a column of labels and at least one of numbers, "
            "separated by commas, semicolons, tabs, bars or spaces."
        )
    target = table.cells.columns[-1] if target is None else table.find_column(target)
    numbers = parse_numbers(table, decimal)
    features = [column for column in numbers if column.name != target]
    for column in features:
        _require_finite(table, column, target)
    matrix = pl.DataFrame(features).to_numpy(order="c", writable=True)
    names = tuple(column.name for column in features)
    return Dataset(Rows(matrix, names), _labels(table, numbers[target]), table.lines, target)


def _require_finite(table: Table, numbers: pl.Series, target: str) -> None:
    is_usable = numbers.is_finite().fill_null(False)
    if is_usable.all():
        return
    row, cells = (~is_usable).arg_true()[0], table.cells[numbers.name]
    if is_missing(cells)[row]:
        problem = f"the value is missing ({cells[row] or 'empty'}). Fill it in or drop the row."
    elif is_usable.any():
        problem = f"{cells[row][:40]!r} is not a finite number."
    else:
        problem = (
            f"{cells[row][:40]!r} is not a number. Leave the column out with --drop, or name it "
            f"with --target if it holds the labels rather than {target!r}."
        )
    raise ValueError(f"{table.place(row, numbers.name)}: {problem}")


def _labels(table: Table, numbers: pl.Series) -> Array:
    """Numbers if every label is one, so that 1 and 1.0 are the same class; otherwise text."""
    cells = table.cells[numbers.name].str.normalize("NFC")
    is_blank = is_missing(cells) & ~cells.str.to_lowercase().is_in(["none", "-"]).fill_null(False)
    if (is_unusable := is_blank | numbers.is_infinite().fill_null(False)).any():
        row = is_unusable.arg_true()[0]
        raise ValueError(f"{table.place(row, numbers.name)}: the label is missing or infinite.")
    if numbers.has_nulls() or not cells.str.contains(r"\d").all():
        return cells.to_numpy()
    return _plainest(numbers.to_numpy())


def _plainest(labels: Array) -> Array:
    is_whole = (np.abs(labels) < 2**53).all() and (labels == np.floor(labels)).all()
    return labels.astype(np.int64) if is_whole else labels
