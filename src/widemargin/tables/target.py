"""The column to be predicted: classes or values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from widemargin.data.dataset import MAX_CLASSES
from widemargin.files.cells import by_value, is_missing, parse_numbers
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.reader import Batch
from widemargin.files.table import Reading, Table
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import cached_property
from widemargin.tables.columns import NumberColumn, as_text, may_ignore_case, text_keys

# Numbers are taken for classes if there are this few, or this few that count up from 0 or 1.
FEW_WHOLE, FEW_COUNTING, FEW_FRACTIONS = 12, 30, 4
MISSING, UNSEEN = -2, -1  # codes
LIBSVM_TARGET = "label"


@dataclass(frozen=True, eq=False)
class Target:
    name: str  # empty for finding anomalies, which has no target
    classes: Array | None = None  # None for regression
    spellings: tuple[str, ...] = ()  # the classes as the training file wrote them
    ignores_case: bool = True

    @classmethod
    def of_classes(cls, name: str, classes: Array) -> "Target":
        spellings = tuple(map(str, classes.tolist()))
        return cls(name, classes, spellings, may_ignore_case(pl.Series(spellings)))

    def read(self, batch: Batch, reading: Reading) -> Array:
        """Each row's class code or value, for training. A missing one is an error."""
        table = labelled(batch)
        if not self.name:
            return np.zeros(len(table))
        if self.classes is None:
            advice = " If these are classes, give --task classify."
            return NumberColumn(self.name).read_complete(table, reading, advice)
        codes = self.codes(cells := table.columns[table.find_column(self.name)], reading)
        if codes[row := int(codes.argmin())] == MISSING:
            written = f", as {cells[row]!r} is taken to mean" * isinstance(cells[row], str)
            raise ValueError(
                f"{table.place(row, self.name)}: the label is missing{written}. "
                "Fill it in or drop the row."
            )
        if codes[row] == UNSEEN:
            raise ValueError(
                f"{table.place(row, self.name)}: {str(cells[row])[:40]!r} is not a finite number, "
                "as the other labels are. If it is a class too, give --task classify."
            )
        if len(self.classes) == 1:
            raise ValueError(
                f"There is only one class in column {self.name!r}, {self.spellings[0]!r}, "
                "and a margin needs two."
            )
        return codes

    def codes(self, cells: pl.Series, reading: Reading) -> Indices:
        """Each cell's place among the classes, or `MISSING` or `UNSEEN`."""
        assert self.classes is not None
        if self.classes.dtype.kind in "fiu":
            keys, known = parse_numbers(cells, reading.decimal) + 0.0, self.classes * 1.0
        else:
            keys, known = by_value(as_text(cells), self._keys), self._known
        codes = keys.replace_strict(known, range(len(known)), default=UNSEEN, return_dtype=pl.Int64)
        found = codes.to_numpy()
        return np.where(is_missing_label(cells).to_numpy() & (found == UNSEEN), MISSING, found)

    def _keys(self, cells: pl.Series) -> pl.Series:
        return text_keys(cells, ignores_case=self.ignores_case)

    @cached_property
    def _known(self) -> Array:
        return self._keys(pl.Series(self.spellings)).to_numpy()


def labelled(batch: Batch) -> Table:
    """A table that holds the batch's labels."""
    if isinstance(batch, LibsvmData):
        return Table({LIBSVM_TARGET: pl.Series(batch.y)}, batch.lines)
    return batch


def is_missing_label(labels: pl.Series) -> pl.Series:
    """As a label, None or a dash is a class."""
    if labels.dtype != pl.String:
        return is_missing(labels)
    return is_missing(labels) & ~labels.str.contains(r"^(?i:none|-+)$").fill_null(False)


def tally(table: Table, name: str) -> pl.DataFrame:
    """Each label that is present, with its count. Far more than can be classes are cut off."""
    counts = table.present(name, is_missing_label).alias("label").value_counts()
    return counts.head(8 * MAX_CLASSES)


def pooled_tally(tallies: Sequence[pl.DataFrame]) -> pl.DataFrame:
    counts = pl.concat(tallies, how="vertical_relaxed").group_by("label")
    return counts.agg(pl.col("count").cast(pl.Int64).sum())


def merged_labels(target: Target, counts: pl.DataFrame, reading: Reading) -> list[str]:
    """Those that are counted as one class with another, though spelled otherwise."""
    if target.classes is None:
        return []
    codes = target.codes(counts["label"], reading)
    return sorted(as_text(counts["label"]).filter(np.bincount(codes)[codes] > 1))


def choose_target(
    name: str, counts: pl.DataFrame, reading: Reading, task: str | None, *, is_typed: bool = False
) -> Target:
    """Classes for text and for a few recurring numbers, unless `task` says otherwise."""
    counts = counts.sort("count", "label", descending=[True, False])
    labels, weights = counts["label"].alias(""), counts["count"].to_numpy()
    if not len(labels):
        raise ValueError(f"Column {name!r} holds no labels.")
    if labels.dtype.is_temporal() or labels.dtype.is_nested():
        raise ValueError(f"Column {name!r} holds {labels.dtype}, which cannot be a target.")
    values = parse_numbers(labels, reading.decimal).to_numpy()
    has_digit = as_text(labels).str.contains(r"\d").to_numpy()
    is_number = np.isfinite(values) & has_digit
    is_numeric = (
        is_number.all() if task == "classify" else 2 * (weights @ is_number) > weights.sum()
    )
    if task == "regress" or (
        is_numeric and task is None and not _suggest_classes(values[is_number], weights.sum())
    ):
        return Target(name)
    is_text = (is_typed and labels.dtype == pl.String) or np.abs(values[is_number]).max(
        initial=0
    ) >= 2**53
    if is_numeric and not is_text:
        target = _numeric_classes(name, labels.filter(is_number), values[is_number], reading)
    else:
        target = _text_classes(name, labels)
    _check_classes(target, int(weights.sum()), is_asked=task == "classify")
    return target


def _suggest_classes(values: Floats, n_rows: int) -> bool:
    values = np.unique(values)
    if len(values) <= 2:
        return True
    is_whole = not (values % 1).any()
    is_counting = is_whole and values[0] in (0, 1) and np.ptp(values) == len(values) - 1
    limit = FEW_COUNTING if is_counting else FEW_WHOLE if is_whole else FEW_FRACTIONS
    return len(values) <= min(limit, n_rows / 2)


def _numeric_classes(name: str, labels: pl.Series, values: Floats, reading: Reading) -> Target:
    """1 and 1.0 are one class, under its commonest spelling."""
    classes, firsts = np.unique(values + 0.0, return_index=True)
    target = Target.of_classes(name, classes if (classes % 1).any() else classes.astype(np.int64))
    if labels.dtype != pl.String or reading.decimal == ",":
        return target
    return replace(target, spellings=tuple(labels.gather(firsts)))


def _text_classes(name: str, labels: pl.Series) -> Target:
    if labels.dtype == pl.Boolean:
        return Target.of_classes(name, labels.sort().to_numpy())
    texts = as_text(labels).str.normalize("NFC")
    ignores_case = may_ignore_case(texts)
    _, firsts = np.unique(text_keys(texts, ignores_case=ignores_case).to_numpy(), return_index=True)
    spellings = tuple(sorted(texts.gather(firsts)))
    return Target(name, np.array(spellings, object), spellings, ignores_case)


def _check_classes(target: Target, n_rows: int, *, is_asked: bool) -> None:
    count = len(target.spellings)
    if count > MAX_CLASSES:
        raise ValueError(
            f"Column {target.name!r} has more than the limit of {MAX_CLASSES:,} classes. "
            "Is it the target? Name that with --target."
        )
    if count > max(FEW_COUNTING, n_rows / 2) and not is_asked:
        raise ValueError(
            f"Column {target.name!r} has {count} different texts in {n_rows} rows. Name the target "
            "with --target or, if these are classes, give --task classify."
        )
