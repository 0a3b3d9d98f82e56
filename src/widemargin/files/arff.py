"""Weka's ARFF: a name and a type for each column, and then the rows.

SciPy's reader takes no strings, and liac-arff no dates or comments after a declaration.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import polars as pl

from widemargin.files.table import Dialect, Table, require_distinct
from widemargin.runtime.arrays import Indices

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_OPENING = re.compile(r"(?:\s*+%.*+)*+\s*@relation\s", re.IGNORECASE)
_ATTRIBUTE = re.compile(
    rf"(?im)^[ \t]*@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{[^}}]*|\w+)[ \t]*({_QUOTED}|[^\s%]*)"
)
_CELL = rf"{_QUOTED}|%.*|[^\s,]+"
_JAVA_FIELDS = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
_JAVA_FIELDS |= {"HH": "%H", "mm": "%M", "ss": "%S"}
_NUMERIC = ("numeric", "real", "integer")


def looks_like_arff(text: str) -> bool:
    return _OPENING.match(text) is not None


def read_arff(blocks: Iterator[str], encoding: str) -> Iterator[Table]:
    """A table for each block that has rows."""
    head, *body = re.split(r"(?im)^[ \t]*@data\b.*\n?", next(blocks), maxsplit=1)
    if not (body and (declared := _ATTRIBUTE.findall(head))):
        raise ValueError("The ARFF file lacks its @attribute lines or its @data line.")
    names = _unquoted(pl.Series([name for name, *_ in declared])).to_list()
    kinds = [kind if kind[0] == "{" else kind.lower() for _, kind, _ in declared]
    require_distinct(names)
    for name, kind in zip(names, kinds, strict=True):
        if kind[0] != "{" and kind not in (*_NUMERIC, "string", "date"):
            raise ValueError(f"The ARFF attribute {name!r} is {kind}, which is no single column.")
    nominal = frozenset(name for name, kind in zip(names, kinds, strict=True) if kind[0] == "{")
    strings = frozenset(name for name, kind in zip(names, kinds, strict=True) if kind == "string")
    zeros = [(re.findall(_CELL, kind[1:]) or ["?"])[0] if kind[0] == "{" else "0" for kind in kinds]
    lines_before, n_rows, dialect = head.count("\n") + 1, 0, Dialect(encoding=encoding)
    for text in chain(body, blocks):
        cells, lines = _rows(text, lines_before, zeros)
        lines_before, n_rows = lines_before + text.count("\n"), n_rows + len(lines)
        columns = {name: cells.gather_every(len(names), k) for k, name in enumerate(names)}
        for name, (_, kind, pattern) in zip(names, declared, strict=True):
            if kind.lower() == "date" and pattern:
                columns[name] = _dates(columns[name], pattern.strip("'\""))
        if len(lines):
            yield Table(columns, lines, categorical=nominal, strings=strings, dialect=dialect)
    if not n_rows:
        raise ValueError("The file has a header but no rows.")


def _rows(text: str, lines_before: int, zeros: list[str]) -> tuple[pl.Series, Indices]:
    """All the cells, row after row, and each row's line."""
    lines = (line.strip() for line in text.split("\n"))
    rows = pl.Series([_in_full(line, zeros) if line[:1] == "{" else line for line in lines])
    rows = rows.str.extract_all(_CELL).list.filter(~pl.element().str.starts_with("%"))
    lengths = rows.list.len().to_numpy()
    if (is_odd := (lengths != 0) & (lengths != len(zeros))).any():
        raise ValueError(
            f"Line {lines_before + is_odd.argmax() + 1} has {lengths[is_odd][0]} values, "
            f"but the ARFF header declares {len(zeros)} attributes."
        )
    cells = rows.filter(lengths != 0).explode()
    return _unquoted(cells.set(cells == "?", None)), lines_before + 1 + lengths.nonzero()[0]


def _dates(cells: pl.Series, pattern: str) -> pl.Series:
    """By a Java date format. If that does not fit, they are left to be read as any other text."""
    form = re.sub(r"([yMdHms])\1*|'", lambda run: _JAVA_FIELDS.get(run[0], ""), pattern)
    with suppress(pl.exceptions.PolarsError):
        return cells.str.to_datetime(form)
    return cells


def _in_full(line: str, zeros: list[str]) -> str:
    """A sparse row, {index value, …}, in which a nominal attribute left out has its first value."""
    cells = dict(enumerate(zeros))
    pairs = re.findall(rf"(\d+)\s+({_QUOTED}|[^\s,}}]+)", line)
    return ",".join((cells | {int(index): value for index, value in pairs}).values())


def _unquoted(cells: pl.Series) -> pl.Series:
    cells = cells.str.replace(r"""^['"](.*)['"]$""", "${1}")
    return cells.str.replace_all(r"\\[ntr]", " ").str.replace_all(r"\\(.)", "${1}").alias("")
