"""A file as labelled rows of numbers, just as they stand: nothing filled, encoded or left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.data.rows import Rows, as_rows
from widemargin.distributed.chunks import Chunk
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.reader import Batch, read_whole
from widemargin.files.table import Reading
from widemargin.runtime.arrays import Array, Indices
from widemargin.tables.columns import NumberColumn
from widemargin.tables.sources import Roles, preview
from widemargin.tables.target import Target


@dataclass(frozen=True, eq=False)
class LabelledRows:
    rows: Rows
    labels: Array
    lines: Indices  # where each row is in the file
    target: str | None  # the labels' column, in a table
    n_streamed: int | None = None  # if set, these are only some of the rows, numbered by `lines`

    def __len__(self) -> int:
        return self.n_streamed or len(self.rows)

    def places(self, rows: Indices) -> Indices:
        """Where these rows of the whole data are among those in memory."""
        return self.lines.searchsorted(rows) if self.n_streamed else rows


def read_dataset(
    path: Any, target: str | None, drop: Sequence[str], reading: Reading
) -> LabelledRows:
    """Read a table, whose target is by default its last column, or a LIBSVM file."""
    roles = Roles(target, drop, "classify")
    batch, features, chosen, _, reading, _ = preview(read_whole(path, reading), roles, reading)
    names = () if isinstance(features, LibsvmData) else tuple(features.columns)
    rows, labels, _ = as_numbers(names, chosen, reading, batch)
    return LabelledRows(rows, labels, batch.lines, chosen.name if names else None)


def as_numbers(names: tuple[str, ...], target: Target, reading: Reading, batch: Batch) -> Chunk:
    if isinstance(batch, LibsvmData):
        first, width = batch.first_index, batch.X.shape[1]
        rows = Rows(as_rows(batch.X[:, first:]).matrix, range(first, width))
    else:
        advice = " Fix it, leave the column out with --drop, or name it with --target."
        columns = [NumberColumn(name).read_complete(batch, reading, advice) for name in names]
        rows = Rows(np.column_stack(columns), names)
    assert target.classes is not None
    return Chunk(rows, target.classes[target.read(batch, reading)])
