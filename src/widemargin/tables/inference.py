"""Telling numbers from dates, vectors, categories and free text, and features from identifiers."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from widemargin.files.cells import (
    is_day_first,
    is_missing,
    parse_clocks,
    parse_dates,
    parse_numbers,
    parse_vectors,
)
from widemargin.files.libsvm_data import LibsvmData
from widemargin.files.table import Reading, Table
from widemargin.runtime.arrays import Indices
from widemargin.tables.columns import (
    FreeTextColumn,
    NumberColumn,
    Schema,
    TextColumn,
    VectorColumn,
    as_text,
    may_ignore_case,
    text_keys,
)
from widemargin.tables.encoder import is_rare

SPARSE_BELOW = 0.2  # the share of a LIBSVM file's values that are not zero
CELLS_SAMPLED = 2000  # to tell a column's kind
FEW_ROWS = 10  # on fewer, any column may be all distinct or count upwards by chance
MANY_ROWS = 100  # from here on, so may none
LEAST_CODES, CODES_SHARE = 3, 0.03  # of words among digits, that are too many to be mistakes
FEW_LEVELS = 12
FIRST_YEAR, LAST_YEAR = 1500, 2100
DISTINCT_SHARE = 0.9  # of a text column's cells, above which it names rows rather than groups them
CLOCK_SHARE = 0.95  # of the cells. With more that are no time of day, they are scores or durations
LEAST_WORDS = 3  # in a cell of free text, on average
# It starts with no digit. In a script that is written without spaces, it is a few letters.
_WORD = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{2,3}|(^|\s)[^\s\d]*\p{L}\S*"
_CAPITAL = r"(^|\s)\W?\p{Lu}"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|key|no|nr|#)\.?$|^id[\W_]|^unnamed|번호)|[a-z]I[dD]$"
)


@dataclass(frozen=True)
class Omission:
    column: str
    reason: str


def libsvm_schema(data: LibsvmData) -> Schema:
    indices = np.flatnonzero(np.bincount(data.X.indices))
    is_sparse = bool(data.X.nnz < SPARSE_BELOW * len(data) * len(indices))
    return Schema(indices=indices, is_sparse=is_sparse)


def infer_schema(
    table: Table,
    reading: Reading,
    keep: Collection[str],
    categorical: Collection[str],
    text: Collection[str],
) -> tuple[Schema, list[Omission]]:
    """`table` holds just the candidate features. Those in `keep` are never taken for IDs."""
    columns, omissions, text = list[Any](), [], set(map(table.find_column, text))
    keep = set(map(table.find_column, [*keep, *categorical]))
    categorical = table.categorical.union(map(table.find_column, categorical))
    for name, cells in table.columns.items():
        holds_vectors = (
            isinstance(cells.dtype, pl.List | pl.Array) and cells.dtype.inner.is_numeric()
        )
        if not holds_vectors and (cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object)):
            raise ValueError(
                f"Column {name!r} holds {cells.dtype}. Spread it over columns of numbers, "
                "or leave it out with --drop."
            )
        if not len(present := table.present(name, is_missing)):
            omissions.append(Omission(name, "it is empty"))
            continue
        column: Any = FreeTextColumn(name) if name in text else None
        if not (column or holds_vectors):
            column = infer_column(table, name, present, reading, is_text=name in categorical)
        if holds_vectors or (isinstance(column, TextColumn) and name not in categorical):
            column = _block(name, present) or column
        if isinstance(column, VectorColumn | FreeTextColumn):
            columns.append(column)
            continue
        is_sole = len(table.columns) == 1
        has_missing = isinstance(column, TextColumn) and len(present) < len(cells)
        if name in keep:
            columns.append(column)
        elif not has_missing and (present == present[0]).all():
            omissions.append(Omission(name, "it has only one value"))
        elif not is_sole and _is_identifier(column, present, table.lines, reading):
            omissions.append(Omission(name, "it looks like an ID (--keep overrides that)"))
        else:
            columns.append(column)
    if not columns:
        why = "".join(f" {o.column!r} is left out, as {o.reason}." for o in omissions[:3])
        raise ValueError(f"The table has no column to learn from, besides the target.{why}")
    numbers = tuple(column for column in columns if isinstance(column, NumberColumn))
    texts = tuple(column for column in columns if isinstance(column, TextColumn))
    return Schema(
        numbers,
        texts,
        dialect=replace(table.dialect, decimal=reading.decimal, missing=tuple(reading.missing)),
        vectors=tuple(column for column in columns if isinstance(column, VectorColumn)),
        free_texts=tuple(column for column in columns if isinstance(column, FreeTextColumn)),
    ), omissions


def is_mostly_numbers(present: pl.Series, reading: Reading) -> bool:
    return 2 * parse_numbers(present, reading.decimal).null_count() <= len(present)


def _sample(cells: pl.Series) -> pl.Series:
    step = 1 + len(cells) // CELLS_SAMPLED
    return cells.gather_every(step) if step > 1 else cells


def _block(name: str, present: pl.Series) -> VectorColumn | FreeTextColumn | None:
    """For a column that makes many features. Free text has several words, and seldom recurs."""
    if not (present.dtype.is_nested() or present.dtype == pl.String):
        return None
    sample = _sample(present)
    if present.dtype.is_nested() or sample[0].startswith("["):
        lengths = parse_vectors(sample).list.len().drop_nulls()
        if 2 * len(lengths) > len(sample):
            return VectorColumn(name, max(1, lengths.mode().sort()[-1]))
    if len(distinct := sample.unique()) <= max(FEW_ROWS, min(MANY_ROWS, len(sample) / 2)):
        return None
    n_words, n_capitals = (
        distinct.str.count_matches(own).to_numpy().mean() for own in (_WORD, _CAPITAL)
    )
    is_name = n_words < 2 * LEAST_WORDS and 2 * n_capitals > n_words  # or an address
    return FreeTextColumn(name) if n_words >= LEAST_WORDS and not is_name else None


def infer_column(
    table: Table, name: str, present: pl.Series, reading: Reading, *, is_text: bool
) -> NumberColumn | TextColumn:
    """Whatever most cells are. Reading the column then refuses the others."""
    if not is_text:
        sample = _sample(present)
        if present.dtype.is_temporal():
            return NumberColumn(name, is_date=True)
        if name in table.clocks or (
            sample.dtype == pl.String
            and sample.str.contains(r"^\d\d?:\d\d").any()
            and parse_clocks(sample).count() >= CLOCK_SHARE * len(sample)
        ):
            return NumberColumn(name, is_clock=True)
        if is_mostly_numbers(sample, reading):
            is_typed = table.dialect.separator is None  # a frame or a sheet
            is_text = name in table.strings or _are_codes(sample, reading, is_typed=is_typed)
            return _text_column(table, name, present) if is_text else NumberColumn(name)
        may_be_dates = sample.str.contains(r"\d\D+\w+\D+\d|\d\W+\d").any()
        if may_be_dates and any(
            2 * parse_dates(sample, day_first=order).null_count() <= len(sample)
            for order in (True, False)
        ):
            return NumberColumn(name, True, is_day_first(table, name, reading.day_first))
        if unit := _unit(sample, reading):
            return NumberColumn(name, unit=unit)
    return _text_column(table, name, present)


def _text_column(table: Table, name: str, present: pl.Series) -> TextColumn:
    ignores_case = may_ignore_case(values := as_text(present).unique())
    levels = text_keys(values.filter(is_missing(values)), ignores_case=ignores_case)
    return TextColumn(name, ignores_case, tuple(sorted(set(levels))))


def _are_codes(sample: pl.Series, reading: Reading, *, is_typed: bool) -> bool:
    """Whether cells that are mostly digits name things, and are not numbers with a few mistakes."""
    if sample.dtype != pl.String:
        return False
    is_word = parse_numbers(sample, reading.decimal).is_null()
    words, are_digits = sample.filter(is_word), sample.filter(~is_word).str.contains(r"^\d+$").all()
    if is_typed and are_digits and sample.str.contains(r"^0\d+$").any():
        return True  # they were stored as text for the sake of their zeros
    if len(words) < max(LEAST_CODES, CODES_SHARE * len(sample)):
        return False
    if are_digits and sample.n_unique() <= FEW_LEVELS:  # such as 1, 2, 3+
        return LEAST_CODES * words.n_unique() <= len(words)
    # A code starts with a capital, or ends with one of several. A unit is the same each time.
    has_suffixes = words.str.extract(r"^\d+([A-Z])$").drop_nulls().n_unique() >= LEAST_CODES
    codes = words.filter(words.str.contains(r"^[A-Z].*\d" + r"|^\d+[A-Z]$" * has_suffixes))
    return 2 * len(codes) > len(words) and codes.n_unique() > 1


def _unit(sample: pl.Series, reading: Reading) -> str | None:
    """The word that ends nearly every cell, as in 12.5 kg, if numbers come before it."""
    units = sample.str.extract(r"\d ?(\D{1,8}[²³]?)$")
    if units.null_count() > (1 - DISTINCT_SHARE) * len(sample):
        return None
    unit: str = units.drop_nulls().mode().sort()[0]
    numbers = parse_numbers(sample.str.strip_suffix(unit).str.strip_chars_end(), reading.decimal)
    return unit if numbers.count() >= DISTINCT_SHARE * len(sample) else None


def _is_identifier(
    column: NumberColumn | TextColumn, present: pl.Series, lines: Indices, reading: Reading
) -> bool:
    count, is_named = len(present), bool(_ID_NAME.search(column.name))
    if count < (2 if is_named else FEW_ROWS) or present.head(200).n_unique() < min(count, 200) / 2:
        return False
    if (
        isinstance(column, NumberColumn)
        and (parse_numbers(present[:9], reading.decimal) % 1 > 0).any()
    ):
        return False  # which is known long before the distinct values are
    share = present.n_unique() / count
    if isinstance(column, TextColumn):
        is_all_rare = count == len(lines) and is_rare(
            int(present.unique_counts().to_numpy().max()), count
        )
        return share > (0.5 if is_all_rare else DISTINCT_SHARE)
    if share <= DISTINCT_SHARE:
        return False
    values = parse_numbers(present, reading.decimal).to_numpy()
    if not (np.abs(values) < 1e30).all():
        return False
    is_years = not is_named and values.min() >= FIRST_YEAR and values.max() <= LAST_YEAR
    if column.kind != "number" or column.unit or is_years or (values != np.floor(values)).any():
        return False
    is_counter = values[0] in (0, 1) and (np.diff(values) == 1).all()
    follows_lines = count == len(lines) and not np.ptp(values - lines)  # in a sample too
    has_no_gaps = follows_lines or np.ptp(values) == count - 1
    return bool(is_named or is_counter or (count >= MANY_ROWS and has_no_gaps))
