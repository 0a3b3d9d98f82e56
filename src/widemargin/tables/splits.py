"""The columns that decide which rows a score may hold out: a group and a time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from widemargin.files.cells import is_missing
from widemargin.files.reader import Batch
from widemargin.files.table import Reading, Table
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.errors import listed
from widemargin.tables.columns import NumberColumn, Schema, TextColumn, as_text
from widemargin.tables.inference import infer_column
from widemargin.training.validation import HoldOut

LEAST_GROUPS, LEAST_MEMBERS = 3, 1.5  # of a column that looks like a group; its rows, on average
COLUMNS_EXAMINED, COLUMNS_SHOWN = 200, 3
_GROUP_NAME = re.compile(
    r"(?i:(^|[\W_])(id|run|session|subject|patient|participant|user|customer|speaker|batch|group)"
    r"(_?(id|no))?$|^id[\W_]|번호)|[a-z]I[dD]$"
)
_TIME_NAME = re.compile(r"(?i:^(year|date|timestamp|datetime)$)")


class Split(NamedTuple):
    group: TextColumn | None = None
    time: NumberColumn | None = None
    seed: int = 0

    @classmethod
    def of(
        cls, batch: Batch, group: str | None, time: str | None, reading: Reading, seed: int
    ) -> "Split":
        if not isinstance(batch, Table):
            return cls(seed=seed)

        def column(name: str | None, *, is_text: bool) -> NumberColumn | TextColumn | None:
            if name is None:
                return None
            if not len(present := batch.present(name := batch.find_column(name), is_missing)):
                raise ValueError(f"Column {name!r} is empty, so the rows cannot be split by it.")
            if present.dtype.is_nested():
                raise ValueError(
                    f"Column {name!r} holds vectors, so the rows cannot be split by it."
                )
            return infer_column(batch, name, present, reading, is_text=is_text)

        by_group, by_time = column(group, is_text=True), column(time, is_text=False)
        if isinstance(by_time, TextColumn):
            raise ValueError(
                f"Column {by_time.name!r} holds neither dates nor numbers, so it is no time."
            )
        assert not isinstance(by_group, NumberColumn)
        return cls(by_group, by_time, seed)

    @property
    def is_given(self) -> bool:
        return bool(self.group or self.time)

    def read(self, table: Table, reading: Reading) -> tuple[Indices | None, Floats | None]:
        """Each row's group, as a hash that every batch agrees on, and its time."""
        times = self.time.read_complete(table, reading) if self.time else None
        if self.group is None:
            return None, times
        keys = self.group.read(table)
        cells = as_text(table.columns[table.find_column(self.group.name)])  # NA may be a region
        if len(missing := cells.is_null().arg_true()):
            place = table.place(missing[0], self.group.name)
            raise ValueError(f"{place}: the group is missing. Fill it in or drop the row.")
        return (keys.hash(self.seed) // 4096).cast(pl.Int64).to_numpy(), times

    def hold_out(self, groups: Indices | None, times: Floats | None, share: float) -> HoldOut:
        """From these rows, which must fall on both of its sides."""
        rule = HoldOut.of(times, groups, share)
        if not all(side.any() for side in rule.sides(times, groups)):
            names = " and ".join(repr(own.name) for own in (self.group, self.time) if own)
            raise ValueError(f"Too few rows differ in {names} to hold some out by that.")
        return rule

    @property
    def wording(self) -> str:
        """To follow how a score was taken."""
        by_time = f", the latest by {self.time.name!r}" if self.time else ""
        return by_time + (f", in groups by {self.group.name!r}" if self.group else "")


def likely_splits(batch: Batch, schema: Schema, target: str) -> Iterator[str]:
    """What to say beside a score on random rows, of columns that look like a group or a time."""
    if not isinstance(batch, Table):
        return
    dates = {column.name for column in schema.numbers if column.is_date}
    times = [name for name in batch.columns if name in dates or _TIME_NAME.match(name)]
    groups = [
        name
        for place, (name, cells) in enumerate(batch.columns.items())
        if name not in (target, *times)
        and (_GROUP_NAME.search(name) or min(place, len(batch.columns) - place) < COLUMNS_EXAMINED)
        and _is_group(name, cells)
    ]
    for names, kind, danger in (
        (groups, "group", "new rows come from other groups"),
        ([name for name in times if name != target], "time", "new rows come later"),
    ):
        if names:
            subject = "Column {} looks" if len(names) == 1 else "Columns {} each look"
            yield (
                f"{subject.format(listed(names, COLUMNS_SHOWN))} like a {kind}. If {danger}, "
                f"this score may be too good: give --{kind} {names[0]}."
            )


def _is_group(name: str, cells: pl.Series) -> bool:
    """Its values recur, and either it is named like one or each value's rows lie together."""
    is_named = bool(_GROUP_NAME.search(name))
    if cells.dtype.is_nested() or cells.dtype == pl.Object:
        return False
    head = cells.head(50)
    if not is_named and np.count_nonzero(head.ne_missing(head.shift())) > len(head) / 2:
        return False  # which is known long before the distinct values are
    count = cells.n_unique()
    are_together = is_named or cells.ne_missing(cells.shift()).sum() <= count
    return are_together and LEAST_GROUPS <= count <= len(cells) / LEAST_MEMBERS
