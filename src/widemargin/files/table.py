"""Named columns, each cell of which can be traced to its place in the source."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import time
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from widemargin.runtime.arrays import Indices
from widemargin.runtime.errors import listed

NAMES_SHOWN = 8
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Dialect:
    """How a text file was written. A model keeps its own, to settle doubts about a later file."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    has_header: bool = True
    missing: tuple[str, ...] = ()  # what the user said stands for a missing value


@dataclass(frozen=True)
class Reading:
    """What the user says about a file. Whatever is None is detected."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    index_base: int | None = None
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        markers = [self.missing] if np.isscalar(self.missing) else self.missing or ()
        object.__setattr__(self, "missing", tuple(str(marker).strip() for marker in markers))
        mark = SEPARATOR_NAMES.get(self.separator or "", self.separator)
        object.__setattr__(self, "separator", mark)
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise ValueError(f"The separator must be tab, space or one ASCII sign, not {mark!r}.")
        if self.index_base not in (None, 0, 1):
            raise ValueError(f"The index base must be 0 or 1, not {self.index_base!r}.")


@dataclass(frozen=True)
class Expected:
    """What a model knows of the files that it will be given."""

    names: Sequence[str] = ()
    dialect: Dialect = Dialect()


@dataclass(frozen=True, eq=False)
class Table:
    """Text is stripped, and null where empty. The series have no names, which Polars interprets."""

    columns: dict[str, pl.Series]
    lines: Indices  # where each row is
    is_typed: bool = False  # a frame, whose rows count from 0; lines of a text file count from 1
    categorical: frozenset[str] = frozenset()  # the columns that the source declares so
    strings: frozenset[str] = frozenset()  # those declared as text, which is never numbers
    clocks: frozenset[str] = frozenset()  # those declared as times of day, which are in seconds
    # A sheet's typed columns as they are shown, which is how they read if taken for categories.
    shown: Mapping[str, Callable[[], pl.Series]] = field(default_factory=dict)
    dialect: Dialect = Dialect()
    n_blank: int = 0  # rows between the others that were skipped

    def __len__(self) -> int:
        return len(self.lines)

    def row_name(self, row: int) -> str:
        """A row as a message should name it."""
        return f"{'Row' if self.is_typed else 'Line'} {self.lines[row]}"

    def place(self, row: int, column: str) -> str:
        """A cell as a message should name it."""
        return f"{self.row_name(row)}, column {column!r}"

    def is_literal(self, name: str) -> bool:
        """Whether only a null is missing in this column, and NA or None is a value."""
        return name in self.categorical or name in self.strings

    def present(self, name: str, is_missing: Callable[[pl.Series], pl.Series]) -> pl.Series:
        """A column's cells that hold a value. In literal text, all but a null do."""
        cells = self.columns[name]
        is_literal = self.is_literal(name) and cells.dtype == pl.String
        return cells.drop_nulls() if is_literal else cells.filter(~is_missing(cells))

    def match(self, wanted: str) -> str | None:
        """The column of this name, whatever its letter case, spacing or Unicode form."""
        if (wanted := str(wanted)) in self.columns:
            return wanted
        matches = [name for name in self.columns if folded(name) == folded(wanted)]
        return matches[0] if len(matches) == 1 else None

    def find_column(self, wanted: str) -> str:
        if (name := self.match(wanted)) is not None:
            return name
        names = list(self.columns)
        if close := difflib.get_close_matches(str(wanted), names):
            hint = f"Did you mean {' or '.join(map(repr, close))}?"
        else:
            hint = f"The columns are {listed(names, NAMES_SHOWN)}."
        raise ValueError(f"There is no column {wanted!r}. {hint}")

    def without(self, unwanted: Iterable[str]) -> "Table":
        names = set(map(self.find_column, unwanted))
        return replace(self, columns={k: v for k, v in self.columns.items() if k not in names})


def require_distinct(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}. Rename one.")


def table_of(frame: Any, first_row: int = 0) -> Table:
    """From a Polars or pandas frame, or a dict of columns."""
    if isinstance(frame, pl.DataFrame):
        given: list[tuple[str, Any]] = [(series.name, series) for series in frame]
    elif isinstance(frame, Mapping) or hasattr(frame, "iloc"):
        given = [(str(name), values) for name, values in frame.items()]
    else:
        raise TypeError(f"Expected a data frame or a path, not {type(frame).__name__}.")
    pairs = [(name, _series(values)) for name, values in given]
    require_distinct(name for name, _ in pairs)
    lengths = {len(series) for _, series in pairs}
    if len(lengths) != 1:
        raise ValueError("The columns differ in length." if lengths else "The table is empty.")
    columns = {
        name: _plain(series.alias(""))
        for name, series in pairs
        if not name.startswith(("__index_level_", "__null_dask_index__"))  # row labels, in Parquet
    }
    kinds = {name: str(getattr(values, "dtype", "")).lower() for name, values in given}
    categorical = frozenset(name for name in kinds if kinds[name].startswith(("categor", "enum")))
    clocks = frozenset(name for name, series in pairs if series.dtype == pl.Time)
    return Table(columns, first_row + np.arange(lengths.pop()), True, categorical, clocks=clocks)


def stripped(cells: pl.Series) -> pl.Series:
    cells = cells.str.strip_chars()
    return cells.set(cells.eq_missing(""), None) if (cells == "").any() else cells


def _series(values: Any) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    array = np.asarray(values, object) if isinstance(values, list) else np.asarray(values)
    if array.ndim == 2:
        return _vectors(list(array))
    if array.ndim != 1:
        raise ValueError("Each column must be a sequence of single values, or of vectors.")
    if array.dtype.kind in "mM":
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind in "fiub":
        return pl.Series(array.astype(np.float64) if array.dtype.kind == "f" else array)
    is_null = np.asarray(
        values.isna() if hasattr(values, "isna") else [v is None for v in array], bool
    )
    present = array[~is_null].tolist()
    kinds = set(map(type, present))
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        cells = pl.Series(np.array(present))
    elif kinds <= {list, tuple, np.ndarray}:
        cells = _vectors(present)
    else:
        cells = pl.Series(present if kinds == {time} else list(map(str, present)))
    return cells.gather(pl.Series((~is_null).cumsum() - 1).set(pl.Series(is_null), None))


def _vectors(cells: list[Any]) -> pl.Series:
    """Those that are not numbers stay text."""
    try:
        return pl.Series(
            [np.asarray(cell, np.float64).ravel() for cell in cells], dtype=pl.List(pl.Float64)
        )
    except (TypeError, ValueError):
        return pl.Series(list(map(str, cells)))


def _plain(cells: pl.Series) -> pl.Series:
    if isinstance(cells.dtype, pl.BaseExtension):  # such as pandas' periods
        cells = cells.ext.storage()
    if cells.dtype in (pl.Duration, pl.Time):
        return cells.cast(pl.Duration("us")).cast(pl.Int64) / 1e6
    is_text = cells.dtype in (pl.String, pl.Null, pl.Categorical, pl.Enum)
    return stripped(cells.cast(pl.String)) if is_text else cells


def folded(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())
