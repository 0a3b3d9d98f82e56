"""Encoding new data batch by batch, while keeping its score and whatever is odd about it."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import polars as pl

from widemargin.data.moments import Moments, column_moments
from widemargin.data.rows import Rows
from widemargin.files.cells import decimal_mark, with_missing
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.reader import Batch
from widemargin.files.table import Reading, Table
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.errors import listed
from widemargin.tables.columns import Cells, NumberColumn, Schema, as_text
from widemargin.tables.encoder import Encoder
from widemargin.tables.statistics import Sums
from widemargin.tables.target import MISSING, UNSEEN, Target, labelled
from widemargin.training.validation import explained

EXAMPLES, COLUMNS_SHOWN = 3, 5
SURPRISING = 3  # times the training rows' share of rare categories
LEAST_ROWS = 10  # in fewer, a column may be empty by chance


class _Oddity:
    """How often something happened, with the first few cases."""

    def __init__(self) -> None:
        self.count, self.examples = 0, list[str]()

    def add(self, cases: pl.Series) -> None:
        self.count += len(cases)
        new = as_text(cases.unique(maintain_order=True).head(EXAMPLES + 1))
        self.examples = list(dict.fromkeys([*self.examples, *new]))[: EXAMPLES + 1]

    def __str__(self) -> str:
        return listed([example[:40] for example in self.examples], EXAMPLES)


class Audit:
    def __init__(self, schema: Schema, encoder: Encoder, target: Target, reading: Reading) -> None:
        self.schema, self.encoder, self.target, self.reading = schema, encoder, target, reading
        self.n_rows = self.n_scored = self.n_far = self._n_unknown_indices = self.n_blank = 0
        self._sums: Sums | None = None
        self._missing = (*schema.dialect.missing, *reading.missing)
        self.unseen_categories: defaultdict[str, _Oddity] = defaultdict(_Oddity)
        self.unseen_labels, self._near_labels = _Oddity(), _Oddity()
        self._n_missing = np.zeros(len(encoder.mean), np.intp)
        self._far_columns, self._first_far = Counter[int](), ""
        self._loss, self._truths = 0.0, list[Moments]()

    def encode(self, batch: Batch) -> Rows:
        """Indices that count though the model lacks them become one more column: their length."""
        if not len(batch):
            raise ValueError("The table has no rows.")
        others = np.zeros(0)
        if isinstance(batch, LibsvmData):
            aligned = self._aligned(batch)
            cells = self.schema.read(aligned, self.reading)
            if self.schema.counts_other_indices:
                others = self.schema.other_norms(aligned)
            else:
                self._n_unknown_indices += batch.X.count_nonzero() - (cells.numbers != 0).sum()
        else:
            self.n_blank += batch.n_blank
            target = self._truth_column(batch)
            names = [
                *(batch.find_column(c.name) for c in self.schema.numbers),
                *filter(None, [target]),
            ]
            if self.schema.indices is not None:
                names = list(batch.columns)
            decimal = self.reading.decimal or decimal_mark(
                batch, names, self.schema.dialect.decimal
            )
            self.reading = replace(self.reading, decimal=decimal)
            batch = with_missing(batch, self._missing, decimal)
            cells = self.schema.read(batch.without(filter(None, [target])), self.reading)
        rows = self.encode_cells(labelled(batch), cells)
        return rows.with_column(others) if others.any() else rows

    def encode_cells(self, table: Table, cells: Cells) -> Rows:
        """Of the table, only the rows' names and the text columns are needed."""
        codes = self.encoder.codes(cells)
        self._inspect(table, cells, codes)
        (rows := self.encoder.encode(cells, codes)).require_finite()
        self.n_rows += len(rows)
        return rows

    def truths(self, batch: Batch) -> tuple[Array, Array] | None:
        """If the batch has them, the class codes or values, and for each row whether it has one."""
        table = labelled(batch)
        name = next(iter(table.columns)) if table is not batch else self._truth_column(table)
        if name is None:
            return None
        table = replace(table, columns={name: table.columns[name]})
        table = with_missing(table, self._missing, self.reading.decimal)
        if self.target.classes is None:
            return (values := NumberColumn(name).read(table, self.reading)), ~np.isnan(values)
        return (codes := self._codes(table.columns[name])), codes != MISSING

    def compare(self, batch: Batch, answers: Array) -> None:
        """Score the class codes or values, if the batch has the truth."""
        if not (found := self.truths(batch)):
            return
        truths, answers = found[0][found[1]], answers[found[1]]
        if self.target.classes is not None:
            self._loss += np.count_nonzero(truths != answers)
        elif len(truths):
            self._loss += float(np.sum((truths - answers) ** 2))
            moments = column_moments(Rows(truths[:, None]))
            self._truths.append(Moments(np.array([len(truths)]), *moments))
        self.n_scored += len(truths)

    @property
    def score(self) -> float | None:
        """Accuracy or R². None if there was no truth, or none that the model could have matched."""
        if self.n_scored == self.unseen_labels.count:
            return None
        if self.target.classes is not None:
            return 1 - self._loss / self.n_scored
        variance = float(Moments.pooled(self._truths).std[0] ** 2)
        return explained(self._loss / self.n_scored, variance)

    @property
    def notices(self) -> list[str]:
        pools = {self.schema.texts[k].name: share for k, share in self.encoder.pools.items()}
        notices = [
            f"Column {name!r} has categories that the model does not know, in {_rows(odd.count)}: "
            f"{odd}. They count as {'rare' if name in pools else 'none of the known'} ones."
            for name, odd in self.unseen_categories.items()
            if odd.count > SURPRISING * pools.get(name, 0) * self.n_rows
        ]
        if self._n_unknown_indices:
            notices.append(
                f"Ignored {self._n_unknown_indices:,} values at indices that the model never saw."
            )
        if self.n_far:
            names, common = self.schema.number_names, self._far_columns.most_common(COLUMNS_SHOWN)
            notices.append(
                f"Far outside the training range: {_rows(self.n_far)}, the first at "
                f"{self._first_far}, in column {', '.join(repr(names[c]) for c, _ in common)}. "
                "Those predictions are guesses."
            )
        empty = [name for name, count in self.fills.items() if count == self.n_rows >= LEAST_ROWS]
        if empty:
            notices.append(
                f"Every row lacks {listed(empty, COLUMNS_SHOWN)}, and got the training mean."
            )
        known = listed(self.target.spellings, 6)
        if self._near_labels.count:
            notices.append(
                f"The model never saw the labels {self._near_labels}, in "
                f"{_rows(self._near_labels.count)}. They differ from its own ({known}) only by a "
                "full stop, and were scored as those."
            )
        if self.unseen_labels.count:
            effect = "there is no score" if self.score is None else "those rows count as wrong"
            notices.append(
                f"The model never saw the labels {self.unseen_labels}, in "
                f"{_rows(self.unseen_labels.count)}. It knows {known}, so {effect}."
            )
        return notices

    @property
    def fills(self) -> dict[str | int, int]:
        """The number of missing values in each column that has any, most first."""
        names, order = self.schema.number_names, np.argsort(-self._n_missing, kind="stable")
        return {
            names[k]: int(self._n_missing[k]) for k in order[: np.count_nonzero(self._n_missing)]
        }

    def _aligned(self, data: LibsvmData) -> LibsvmData:
        """Indices match literally, unless the user gives their base or the model has none."""
        if self.schema.indices is None:
            return data
        base, used, width = self.reading.index_base, data.X.indices, len(self.schema.indices)
        if base is None and self.schema.is_positional and len(used):
            if used.min() > 0 and used.max() < width:
                raise ValueError(
                    f"The file uses neither index 0 nor index {width}, so either could be a column "
                    "of the model. Say which is the first with --index-base 0 or --index-base 1."
                )
            self.reading = replace(self.reading, index_base=(base := data.first_index))
        if base is not None and data.first_index < base:
            line = data.lines[data.X.indptr.searchsorted(used.argmin(), "right") - 1]
            raise ValueError(f"Line {line} uses index 0, so the file needs --index-base 0.")
        return data if base is None else data.shifted(self.schema.first_index - base)

    def _truth_column(self, table: Table) -> str | None:
        name = table.match(self.target.name) if self.target.name else None
        return None if name in self.schema.expected.names else name

    def _inspect(self, table: Table, cells: Cells, all_codes: Indices) -> None:
        for place in np.flatnonzero((all_codes < 0).any(axis=0)):
            column, keys = self.schema.texts[place], cells.texts[place]
            if (is_unseen := (all_codes[:, place] < 0) & (keys != "").to_numpy()).any():
                written = table.columns[table.find_column(column.name)]
                self.unseen_categories[column.name].add(written.filter(is_unseen))
        if not self.schema.is_sparse:
            self._n_missing += np.isnan(cells.numbers).sum(axis=0)
        if self.schema.numbers:
            sums = Sums.of(cells.numbers)
            self._sums = self._sums.then(sums) if self._sums else sums
            self._sums.refuse_total(table.row_name(-1))
        rows, columns = self.encoder.far_cells(cells)
        if not len(rows):
            return
        if not self.n_far:
            self._first_far = table.row_name(rows.min()).lower()
        self.n_far += len(np.unique(rows))
        self._far_columns.update(dict(zip(*np.unique_counts(columns), strict=True)))

    def _codes(self, labels: pl.Series) -> Array:
        codes = self.target.codes(labels, self.reading)
        texts, has_stop = as_text(labels), np.array([s[-1:] == "." for s in self.target.spellings])
        differs = texts.str.ends_with(".").fill_null(False).to_numpy() != has_stop[codes.clip(0)]
        self._near_labels.add(texts.filter(differs & (codes >= 0)))
        self.unseen_labels.add(texts.filter(codes == UNSEEN))
        return codes


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
