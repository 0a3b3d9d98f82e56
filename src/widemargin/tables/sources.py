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
from widemargin.models.scales import Scales
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.tables.columns import Cells, Schema
from widemargin.tables.encoder import Encoder
from widemargin.tables.splits import Split
from widemargin.tables.target import LIBSVM_TARGET, Target, choose_target, labelled, tally
from widemargin.training.validation import FOLDS, HoldOut, assign_folds

HOLD_OUT_FROM = 1000  # rows; fewer are cross-validated, since a fifth of them would say too little
HELD_OUT_ROWS = 20_000  # at most, if they are drawn at random
FEW_GROUPS, FEW_GROUPS_ROWS = 20, 5000  # up to both, each group is left out in turn
PURE = 0.9  # the share of rows that are of their group's class, if groups are of one class
UNUSED = -1  # the fold of a row that is neither scored nor fitted for the score
STRAY_ADVICE = " Fix the cell, or name the column with --categorical or --drop."

Result = TypeVar("Result")


class Preview(NamedTuple):
    """A whole table or a sample of one, and the target that it shows."""

    batch: Batch
    features: Batch
    target: Target
    label_counts: pl.DataFrame  # in the whole table
    reading: Reading
    split: Split


class TableRows(NamedTuple):
    """Some of a table's rows, read but not yet encoded."""

    cells: Cells
    truths: Array  # class codes or values
    fold_ids: Indices
    groups: Indices | None = None
    times: Floats | None = None

    def take(self, index: Indices) -> "TableRows":
        others: Any = (None if own is None else own[index] for own in self[1:])
        return TableRows(self.cells.take(index), *others)

    def is_fitted(self, fold: int) -> Array:
        return np.asarray((self.fold_ids != fold) & (self.fold_ids != UNUSED))

    def without(self, fold: int | None) -> "TableRows":
        return self if fold is None else self.take(self.is_fitted(fold).nonzero()[0])


class Encoding(NamedTuple):
    """What a fit learns from its training rows before it solves anything."""

    encoder: Encoder
    target_centre: float
    target_scale: float
    scales: Scales | None = None

    def apply(self, table_rows: TableRows) -> tuple[Rows, Array]:
        truths = table_rows.truths
        if truths.dtype.kind == "f":
            truths = (truths - self.target_centre) / self.target_scale
        rows = self.encoder.encode(table_rows.cells)
        return self.scales.apply(rows) if self.scales else rows, truths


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

    def tuning_rows(self, dataset: Any) -> Dataset:
        """Some or all of those training rows, in memory and with their groups and times."""


class InMemory:
    def __init__(self, seen: Preview, schema: Schema) -> None:
        truths, self.classes = seen.target.read(seen.batch, seen.reading), seen.target.classes
        cells, count = schema.read(seen.features, seen.reading, STRAY_ADVICE), len(truths)
        table, split = labelled(seen.batch), seen.split
        groups, times = split.read(table, seen.reading)
        self.n_folds, self.last_row = 1, table.place(count - 1, seen.target.name or schema.names[0])
        rule = split.hold_out(groups, times, 1 / FOLDS) if split.is_given else None
        if rule and split.time:
            fold_ids = held_out_by(rule, groups, times)
        else:
            groups = row_groups(cells.coded(), len(cells.texts)) if groups is None else groups
            n_groups, n_folds = len(np.unique(groups)), max(FOLDS, count // HELD_OUT_ROWS)
            if split.group:
                n_folds = _n_group_folds(truths, groups)
            fold_ids = assign_folds(truths, groups, n_folds, split.seed)
            self.n_folds += int(fold_ids.max()) * (
                count <= HELD_OUT_ROWS and n_groups < HOLD_OUT_FROM
            )
        self.table_rows = TableRows(cells, truths, fold_ids, groups, times)

    @property
    def sample_rows(self) -> "InMemory":
        return self

    def map(self, job: Callable[[TableRows], Result]) -> list[Result]:
        return [job(self.table_rows)]

    def training_rows(self, encoding: Encoding, fold: int | None) -> Dataset:
        rows, targets = encoding.apply(own := self.table_rows.without(fold))
        return Dataset(rows, targets, np.ones(len(rows)), self.classes, own.groups, own.times)

    def tuning_rows(self, dataset: Dataset) -> Dataset:
        return dataset


def _n_group_folds(truths: Array, groups: Indices) -> int:
    """One for each of a few groups, unless each is of one class.

    Leaving out such a group makes its class the rarer, so noise would score far below chance.
    """
    _, firsts, places, _ = np.unique_all(groups)
    if len(firsts) > FEW_GROUPS or len(groups) > FEW_GROUPS_ROWS:
        return FOLDS
    if truths.dtype.kind == "f" or np.mean(truths == truths[firsts][places]) < PURE:
        return len(firsts)
    return max(2, int(np.unique_counts(truths[firsts])[1].min()))


def held_out_by(rule: HoldOut, groups: Indices | None, times: Floats | None) -> Indices:
    """Fold ids, in which the first fold is what the rule holds out."""
    may_train, is_held_out = rule.sides(times, groups)
    return np.where(is_held_out, 0, np.where(may_train, 1, UNUSED))


class Roles(NamedTuple):
    """What the user says of the columns that are not plain features."""

    target: str | None = None
    drop: Sequence[str] = ()
    task: str | None = None
    group: str | None = None
    time: str | None = None
    seed: int = 0  # for the order in which rows or groups are held out


def preview(
    batch: Batch, roles: Roles, reading: Reading, label_counts: pl.DataFrame | None = None
) -> Preview:
    batch, features, name, reading = split_target(batch, roles, reading)
    table, split = labelled(batch), Split.of(batch, roles.group, roles.time, reading, roles.seed)
    if roles.task == "anomaly":
        return Preview(batch, features, Target(""), pl.DataFrame(), reading, split)
    counts = tally(table, name) if label_counts is None else label_counts
    task = roles.task or ("classify" if table.is_literal(name) else None)
    is_typed = table.is_typed or name in table.strings
    target = choose_target(name, counts, reading, task, is_typed=is_typed)
    return Preview(batch, features, target, counts, reading, split)


def split_target(batch: Batch, roles: Roles, reading: Reading) -> tuple[Batch, Batch, str, Reading]:
    """The data with its missing values blanked; its features; the target's name, if it has one;
    and the reading, with the file's decimal mark settled.
    """
    if isinstance(batch, LibsvmData):
        if roles.target or roles.drop or roles.group or roles.time or reading.missing:
            raise ValueError(
                "A LIBSVM file has no named columns or missing values: "
                "--target, --drop, --group, --time and --missing do not apply."
            )
        if batch.is_precomputed:
            raise ValueError(
                "The file holds a precomputed kernel, with each row's serial number at index 0. "
                "Give that matrix to SVC(kernel='precomputed'), or give this command the features."
            )
        return batch, batch, LIBSVM_TARGET, reading
    table, has_target = batch.without(roles.drop), roles.task != "anomaly"
    if not len(table):
        raise ValueError("The table has no rows.")
    if len(table.columns) < 1 + has_target:
        raise ValueError(
            "The table needs a target and at least one more column, "
            "separated by commas, semicolons, tabs, bars or spaces."
        )
    group, time = (
        own if own is None else batch.find_column(own) for own in (roles.group, roles.time)
    )
    others = [name for name in table.columns if name not in (group, time)] or list(table.columns)
    name = others[-1] * has_target if roles.target is None else table.find_column(roles.target)
    if name in (group, time):
        raise ValueError(f"Column {name!r} is the target, so the rows cannot be split by it.")
    decimal = reading.decimal or decimal_mark(table, table.columns)
    whole = with_missing(batch, reading.missing, decimal)
    features = whole.without([*roles.drop, *filter(None, [name, group])])
    return whole, features, name, replace(reading, decimal=decimal)
