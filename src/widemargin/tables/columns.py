"""What each column of a table is, and reading its cells as that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.files.cells import (
    by_value,
    is_day_first,
    is_missing,
    parse_clocks,
    parse_dates,
    parse_numbers,
    parse_vectors,
)
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.reader import Batch
from widemargin.files.table import Dialect, Expected, Reading, Table
from widemargin.runtime.arrays import Floats, Indices
from widemargin.tables.text import count_terms, fingerprints


@dataclass(frozen=True)
class NumberColumn:
    name: str
    is_date: bool = False
    day_first: bool | None = None
    unit: str = ""  # that follows each number
    is_clock: bool = False  # a time of day, in seconds

    @property
    def kind(self) -> str:
        return "date" if self.is_date else "time of day" if self.is_clock else "number"

    def read(self, table: Table, reading: Reading, advice: str = "") -> Floats:
        """NaN where a cell is missing. Anything else that is no finite number is an error."""
        cells = table.columns[name := table.find_column(self.name)]
        if self.is_date:
            order = reading.day_first
            order = is_day_first(table, name, self.day_first) if order is None else order
            values = parse_dates(cells, day_first=bool(order))
        elif self.is_clock:
            values = parse_clocks(cells)
        else:
            has_unit = self.unit and cells.dtype == pl.String
            bare = cells.str.strip_suffix(self.unit).str.strip_chars_end() if has_unit else cells
            values = parse_numbers(bare, reading.decimal)
        numbers = values.to_numpy()
        if not (is_usable := np.isfinite(numbers)).all():
            is_stray = ~is_usable & ~is_missing(cells).to_numpy()
            if is_stray[row := int(is_stray.argmax())]:
                kind = self.kind.replace("number", "finite number")
                cell = str(cells[row])[:40]
                raise ValueError(f"{table.place(row, name)}: {cell!r} is not a {kind}.{advice}")
        return numbers

    def read_complete(self, table: Table, reading: Reading, advice: str = "") -> Floats:
        numbers = self.read(table, reading, advice)
        if (is_null := np.isnan(numbers))[row := int(is_null.argmax())]:
            cell = table.columns[name := table.find_column(self.name)][row]
            raise ValueError(
                f"{table.place(row, name)}: the value is missing ({cell or 'empty'}). "
                "Fill it in or drop the row."
            )
        return numbers


@dataclass(frozen=True)
class TextColumn:
    name: str
    ignores_case: bool = True
    levels: tuple[str, ...] = ()  # the keys, such as "na", that are categories here and not missing

    def read(self, table: Table) -> pl.Series:
        """Each cell's key. That of a missing cell is the empty string."""
        cells = as_text(table.columns[name := table.find_column(self.name)])
        if name in table.shown:
            cells = table.shown[name]().set(cells.is_null(), None)
        return by_value(cells, self._key).fill_null("")

    def _key(self, cells: pl.Series) -> pl.Series:
        keys = text_keys(cells, ignores_case=self.ignores_case)
        return keys.set(is_missing(cells) & ~keys.is_in(self.levels).fill_null(False), "")


@dataclass(frozen=True)
class VectorColumn:
    name: str
    length: int

    def read(self, table: Table) -> Floats:
        """NaN where a vector or one of its entries is missing."""
        cells = table.columns[name := table.find_column(self.name)]
        vectors = parse_vectors(cells)
        is_stray = vectors.list.len().ne_missing(self.length) & ~is_missing(cells)
        if not is_stray.any():
            values = vectors.list.to_array(self.length).to_numpy()
            is_stray = pl.Series(np.isinf(values).any(axis=1))
        if is_stray.any():
            raise ValueError(
                f"{table.place(is_stray.arg_true()[0], name)}: this is not a vector of "
                f"{self.length} finite numbers, as the others are."
            )
        return np.require(values, np.float64, "W")  # a read-only array would compile again


@dataclass(frozen=True)
class FreeTextColumn:
    name: str

    def read(self, table: Table) -> Any:
        cells = as_text(table.columns[table.find_column(self.name)])
        return count_terms(cells.set(is_missing(cells), "").str.normalize("NFKC"))


def as_text(cells: pl.Series) -> pl.Series:
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(pl.String)


def text_keys(cells: pl.Series, *, ignores_case: bool) -> pl.Series:
    """One spelling for texts that mean the same. Among missing values, a code 3 becomes 3.0."""
    keys = cells.str.normalize("NFKC").str.replace_all(r"\s+", " ").str.replace(r"\b\.$", "")
    keys = keys.str.replace(r"^(-?\d+)\.0$", "${1}")
    return keys.str.to_lowercase() if ignores_case else keys


def may_ignore_case(values: pl.Series) -> bool:
    """Yes and YES are one word, but in short codes such as Aa or hId case can be the meaning."""
    lower = values.str.to_lowercase()
    is_code = ~values.str.contains(r"...|^(?i:no|ok)$")
    is_code |= lower.is_in(lower.filter(values.str.contains(r"^\p{Ll}\p{Lu}\p{Ll}$")).to_list())
    codes = values.filter(~is_missing(values) & is_code)
    return codes.str.to_lowercase().n_unique() == codes.n_unique()


class Cells(NamedTuple):
    """The features of some rows, read but not yet encoded."""

    numbers: Any  # an array with NaN for the missing values, or CSR
    texts: list[pl.Series]
    vectors: Sequence[Floats] = ()
    terms: Sequence[Any] = ()  # of each column of free text, their counts

    def take(self, index: Indices) -> "Cells":
        vectors, terms = ([block[index] for block in own] for own in (self.vectors, self.terms))
        return Cells(
            self.numbers[index], [keys.gather(index) for keys in self.texts], vectors, terms
        )

    @property
    def n_entries(self) -> int:
        """About how many values their encoding stores."""
        return sum(block.size for block in (self.numbers, *self.vectors, *self.terms)) + sum(
            map(len, self.texts)
        )

    def coded(self) -> Rows:
        """Rows that are equal where the cells are. The categories come last, as numbers."""
        if sparse.issparse(self.numbers):
            return Rows(self.numbers)
        codes = (keys.rank("dense").to_numpy() for keys in self.texts)
        numbers = (np.nan_to_num(block, nan=np.pi) for block in (self.numbers, *self.vectors))
        return Rows(np.column_stack([*numbers, *map(fingerprints, self.terms), *codes]))


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns that a model uses: by name or, as in a LIBSVM file, by index."""

    numbers: tuple[NumberColumn, ...] = ()
    texts: tuple[TextColumn, ...] = ()
    indices: Indices | None = None  # sorted
    is_sparse: bool = False
    dialect: Dialect = field(default_factory=Dialect)
    is_positional: bool = False  # whether the indices only count the columns, from no known base
    counts_other_indices: bool = False  # in the rows' norms, as LIBSVM does
    vectors: tuple[VectorColumn, ...] = ()
    free_texts: tuple[FreeTextColumn, ...] = ()

    @property
    def expected(self) -> Expected:
        return Expected(self.names if self.indices is None else (), self.dialect)

    @property
    def first_index(self) -> int:
        assert self.indices is not None
        return min(1, int(self.indices[0]))

    @property
    def number_names(self) -> list[str]:
        if self.indices is not None:
            return list(map(str, self.indices.tolist()))
        return [column.name for column in self.numbers]

    @property
    def names(self) -> list[str]:
        others: tuple[Any, ...] = *self.texts, *self.vectors, *self.free_texts
        return self.number_names + [column.name for column in others]

    def read(self, batch: Batch, reading: Reading, advice: str = "") -> Cells:
        if isinstance(batch, LibsvmData):
            return Cells(self._stored(self._chosen(batch.X)), [])
        columns = self.numbers if self.indices is None else self._by_position(batch)
        numbers = np.empty((len(columns), len(batch)))
        for row, column in zip(numbers, columns, strict=True):
            row[:] = (column.read_complete if self.is_sparse else column.read)(
                batch, reading, advice
            )
        return Cells(
            self._stored(numbers.T),
            [column.read(batch) for column in self.texts],
            [column.read(batch) for column in self.vectors],
            [column.read(batch) for column in self.free_texts],
        )

    def other_norms(self, data: LibsvmData) -> Floats:
        """Each row's length in the indices that are not the model's."""
        assert self.indices is not None
        X = data.X.copy()
        X.data[np.isin(X.indices, self.indices)] = 0
        return np.sqrt(Rows(X).squared_norms())

    def _stored(self, matrix: Any) -> Any:
        if self.is_sparse:
            return sparse.csr_array(matrix)
        return matrix.toarray() if sparse.issparse(matrix) else np.ascontiguousarray(matrix)

    def _chosen(self, X: Any) -> Any:
        if self.indices is None:
            raise ValueError("The model was fitted on named columns, which a LIBSVM file lacks.")
        padded = (X.data, X.indices, X.indptr), (X.shape[0], max(X.shape[1], self.indices[-1] + 1))
        return sparse.csr_array(*padded)[:, self.indices]

    def _by_position(self, table: Table) -> tuple[NumberColumn, ...]:
        assert self.indices is not None
        first = self.first_index
        if len(names := list(table.columns)) != (width := int(self.indices[-1]) + 1 - first):
            raise ValueError(
                f"The model knows its {width} columns only by position, but the table has "
                f"{len(names)}. If one holds the labels, name it with --target."
            )
        return tuple(NumberColumn(names[index - first]) for index in self.indices.tolist())
