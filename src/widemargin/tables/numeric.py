"""A file as labelled rows of numbers, just as they stand: nothing filled, encoded or left out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widemargin.data.rows import Rows, as_rows
from widemargin.distributed.chunks import Chunk
from widemargin.files.cells import decimal_mark, with_missing
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.reader import Batch, read_whole
from widemargin.files.table import Reading
from widemargin.runtime.arrays import Array, Indices
from widemargin.tables.columns import NumberColumn
from widemargin.tables.target import LIBSVM_TARGET, Target, choose_target, labelled, tally


@dataclass(frozen=True, eq=False)
class Dataset:
    rows: Rows
    labels: Array
    lines: Indices  # where each row is in the file
    target: str | None  # the labels' column, in a table
    n_streamed: int | None = None  # if set, these are only some of the rows, numbered by `lines`

    def __len__(self) -> int:
        return self.n_streamed or len(self.rows)

    def places(self, rows: Indices) -> Indices:
        """Where these rows of the whole data are among those at hand."""
        return self.lines.searchsorted(rows) if self.n_streamed else rows


def split_target(
    batch: Batch, target: str | None, drop: Sequence[str], reading: Reading
) -> tuple[Batch, Batch, str, Reading]:
    """The data with its missing values blanked; its features; the target's name; and the reading,
    with the file's decimal mark settled.
    """
    if isinstance(batch, LibsvmData):
        if target or drop or reading.missing:
            raise ValueError(
                "A LIBSVM file has no named columns or missing values: "
                "--target, --drop and --missing do not apply."
            )
        if batch.is_precomputed:
            raise ValueError(
                "The file holds a precomputed kernel, with each row's serial number at index 0. "
                "Give that matrix to SVC(kernel='precomputed'), or give this command the features."
            )
        return batch, batch, LIBSVM_TARGET, reading
    table = batch.without(drop)
    if not len(table):
        raise ValueError("The table has no rows.")
    if len(table.columns) < 2:
        raise ValueError(
            "The table needs a target and at least one more column, "
            "separated by commas, semicolons, tabs, bars or spaces."
        )
    name = list(table.columns)[-1] if target is None else table.find_column(target)
    decimal = reading.decimal or decimal_mark(table, table.columns)
    table = with_missing(table, reading.missing, decimal)
    return table, table.without([name]), name, replace(reading, decimal=decimal)


def read_dataset(path: Any, target: str | None, drop: Sequence[str], reading: Reading) -> Dataset:
    """Read a table, whose target is by default its last column, or a LIBSVM file."""
    batch, features, name, reading = split_target(read_whole(path, reading), target, drop, reading)
    chosen = choose_target(name, tally(labelled(batch), name), reading, "classify")
    names = () if isinstance(features, LibsvmData) else tuple(features.columns)
    rows, labels, _ = as_numbers(names, chosen, reading, batch)
    return Dataset(rows, labels, batch.lines, name if names else None)


def as_numbers(names: tuple[str, ...], target: Target, reading: Reading, batch: Batch) -> Chunk:
    if isinstance(batch, LibsvmData):
        first, width = batch.first_index, batch.X.shape[1]
        rows = Rows(as_rows(batch.X[:, first:]).matrix, range(first, width))
    else:
        advice = " Mend it, leave the column out with --drop, or name it with --target."
        columns = [NumberColumn(name).read_complete(batch, reading, advice) for name in names]
        rows = Rows(np.column_stack(columns), names)
    assert target.classes is not None
    return Chunk(rows, target.classes[target.read(batch, reading)])
