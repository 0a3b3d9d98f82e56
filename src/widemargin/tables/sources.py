"""Where a table's rows come from. Here they are in memory; `streaming` has the other source."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import polars as pl

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import row_groups
from widemargin.data.rows import Rows
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.files.cells import decimal_mark, with_missing
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.reader import Batch
from widemargin.files.table import Reading
from widemargin.runtime.arrays import Array, Indices
from widemargin.tables.columns import Cells, Schema
from widemargin.tables.encoder import Encoder
from widemargin.tables.target import LIBSVM_TARGET, Target, choose_target, labelled, tally
from widemargin.training.validation import FOLDS, assign_folds

HOLD_OUT_FROM = 1000  # rows; fewer are cross-validated, since a fifth of them would say too little
HELD_OUT_ROWS = 20_000  # at most
STRAY_ADVICE = " Fix the cell, or name the column with --categorical or --drop."

Result = TypeVar("Result")


class Preview(NamedTuple):
    """A whole table or a sample of one, and the target that it shows."""

    batch: Batch
    features: Batch
    target: Target
    label_counts: pl.DataFrame  # in the whole table
    reading: Reading


class TableRows(NamedTuple):
    """Some of a table's rows, read but not yet encoded."""

    cells: Cells
    truths: Array  # class codes or values
    fold_ids: Indices

    def take(self, index: Indices) -> "TableRows":
        return TableRows(self.cells.take(index), self.truths[index], self.fold_ids[index])

    def without(self, fold: int | None) -> "TableRows":
        return self if fold is None else self.take((self.fold_ids != fold).nonzero()[0])


class Encoding(NamedTuple):
    """What a fit learns from its training rows before it solves anything."""

    encoder: Encoder
    target_centre: float
    target_scale: float

    def apply(self, table_rows: TableRows) -> tuple[Rows, Array]:
        truths = table_rows.truths
        if truths.dtype.kind == "f":
            truths = (truths - self.target_centre) / self.target_scale
        return self.encoder.encode(table_rows.cells), truths


class Source(Protocol):
    """A fold's rows are held out of a fit that names it."""

    n_folds: int  # that are scored
    last_row: str  # for messages

    @property
    def sample_rows(self) -> "InMemory":
        """All the rows, or a sample."""

    def map(self, job: Callable[[TableRows], Result]) -> list[Result]:
        """One pass over all the rows, in order."""

    def training_rows(self, encoding: Encoding, fold: int | None) -> Dataset | ChunkedDataset: ...

    def tuning_rows(self, dataset: Any, fold: int | None) -> tuple[Dataset, Indices]:
        """Some or all of those training rows, and the groups that no split may part."""


class InMemory:
    def __init__(self, seen: Preview, schema: Schema, seed: int) -> None:
        truths, self.classes = seen.target.read(seen.batch, seen.reading), seen.target.classes
        cells, count = schema.read(seen.features, seen.reading, STRAY_ADVICE), len(truths)
        self.groups = row_groups(cells.coded(), len(cells.texts))
        fold_ids = assign_folds(truths, self.groups, max(FOLDS, count // HELD_OUT_ROWS), seed)
        is_small = count <= HELD_OUT_ROWS and len(np.unique(self.groups)) < HOLD_OUT_FROM
        self.table_rows = TableRows(cells, truths, fold_ids)
        self.n_folds = 1 + int(fold_ids.max()) * is_small
        self.last_row = labelled(seen.batch).place(count - 1, seen.target.name)

    @property
    def sample_rows(self) -> "InMemory":
        return self

    def map(self, job: Callable[[TableRows], Result]) -> list[Result]:
        return [job(self.table_rows)]

    def training_rows(self, encoding: Encoding, fold: int | None) -> Dataset:
        rows, targets = encoding.apply(self.table_rows.without(fold))
        return Dataset(rows, targets, np.ones(len(rows)), self.classes)

    def tuning_rows(self, dataset: Dataset, fold: int | None) -> tuple[Dataset, Indices]:
        return dataset, self.groups if fold is None else self.groups[
            self.table_rows.fold_ids != fold
        ]


def preview(
    batch: Batch,
    target: str | None,
    drop: Sequence[str],
    reading: Reading,
    task: str | None,
    label_counts: pl.DataFrame | None = None,
) -> Preview:
    batch, features, name, reading = split_target(batch, target, drop, reading)
    table = labelled(batch)
    counts = tally(table, name) if label_counts is None else label_counts
    task = task or ("classify" if table.is_literal(name) else None)
    is_typed = table.is_typed or name in table.strings
    return Preview(
        batch,
        features,
        choose_target(name, counts, reading, task, is_typed=is_typed),
        counts,
        reading,
    )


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
