"""Rows given as records: dicts from the columns' names to values, as JSON gives them.

Reading a table takes milliseconds however short it is. So plain numbers are taken as they are, and
each column remembers what the table reader made of any other value.
"""

import functools
import math
from collections.abc import Mapping, Sequence, Sized
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from widemargin.files.cells import with_missing
from widemargin.files.table import Reading, Table, table_of
from widemargin.runtime.threads import cached_property
from widemargin.tables.columns import Cells, NumberColumn, Schema, TextColumn, as_text

MOST_RECORDS = 200  # that are read this way
REMEMBERED, LONGEST = 4096, 200  # values for each column; characters in one

Records = Sequence[Mapping[Any, Any]]


def as_records(data: Any, schema: Schema) -> Records | None:
    """A list of one or more, unless the data is in another form, such as a dict of columns."""
    if hasattr(data, "to_dict") and getattr(data, "ndim", 2) == 1:  # a row of a pandas frame
        data = data.to_dict()
    if isinstance(data, Mapping):
        vectors = {column.name for column in schema.vectors}
        is_record = any(_is_cell(value, name in vectors) for name, value in data.items())
        return [data] if is_record else None
    if not isinstance(data, list | tuple):
        return None
    if not (data and all(isinstance(record, Mapping) for record in data)):
        raise ValueError("A list must hold one or more records: dicts from column names to values.")
    return data


def as_columns(records: Records) -> dict[str, list[Any]]:
    """A record that lacks a key which others have is missing that value."""
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [_none_if_missing(record.get(name)) for record in records] for name in names}


class RecordReader:
    def __init__(self, schema: Schema) -> None:
        self.schema, self._has_markers = schema, bool(schema.dialect.missing)
        self._readers = {
            column.name: functools.lru_cache(REMEMBERED, typed=True)(partial(self._read, column))
            for column in list[Any]([*schema.numbers, *schema.texts])
        }

    def __reduce__(self) -> Any:
        return RecordReader, (self.schema,)

    def read(self, records: Records) -> tuple[Table, Cells] | None:
        """The text columns as given, and the cells. None if the table reader has to do it."""
        schema = self.schema
        if schema.is_sparse or schema.indices is not None or schema.vectors or schema.free_texts:
            return None
        if len(records) > MOST_RECORDS:
            return None
        try:
            numbers = [
                [self._number(own.name, record) for own in schema.numbers] for record in records
            ]
            texts = [[self._cell(own.name, record) for record in records] for own in schema.texts]
        except (KeyError, TypeError, ValueError, OverflowError):  # it will name the cause
            return None
        columns = [
            own[0] if len(own) == 1 else [*map(pl.concat, zip(*own, strict=True))] for own in texts
        ]
        given = {own.name: cells for own, (cells, _) in zip(schema.texts, columns, strict=True)}
        keys = [keys for _, keys in columns]
        table = Table(given, np.arange(len(records)), is_typed=True)
        return table, Cells(np.array(numbers, np.float64).reshape(len(records), -1), keys)

    def _number(self, name: str, record: Mapping[Any, Any]) -> Any:
        value = record[name]
        if isinstance(value, int | float) and name in self._plain and not math.isinf(value):
            return value
        return self._cell(name, record)

    @cached_property
    def _plain(self) -> set[str]:
        """The columns in which a number means itself."""
        return {own.name for own in self.schema.numbers if not (own.is_date or self._has_markers)}

    def _cell(self, name: str, record: Mapping[Any, Any]) -> Any:
        if isinstance(value := record[name], str) and len(value) > LONGEST:
            raise ValueError("too long to remember")
        return self._readers[name](_none_if_missing(value))

    def _read(self, column: NumberColumn | TextColumn, value: Any) -> Any:
        table, dialect = table_of({column.name: [value]}), self.schema.dialect
        if isinstance(column, TextColumn):
            table = with_missing(table, dialect.missing, None)
            return as_text(table.columns[column.name]), column.read(table)
        if (
            isinstance(value, str)
            and not column.is_date
            and ("," in value or dialect.decimal == ",")
        ):
            raise ValueError("the other cells have a say in the decimal mark")
        return column.read(with_missing(table, dialect.missing, None), Reading())[0]


def _none_if_missing(value: Any) -> Any:
    """NaN differs from itself, and pandas.NA answers a comparison with NA."""
    return None if str(value != value) in ("True", "<NA>") else value


def _is_cell(value: Any, is_vector: bool) -> bool:
    if isinstance(value, str | Mapping) or not isinstance(value, Sized):
        return True
    return is_vector and len(value) > 0 and all(isinstance(own, Real) for own in value)  # type: ignore[attr-defined]
