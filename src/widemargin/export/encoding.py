"""A table's inputs and their encoding, as ONNX nodes.

ONNX can neither trim a string nor, without a locale, change its case. So regular expressions
recognise the categories in all their spellings: one for each bit of a category's number.
"""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from widemargin.export.graph import Graph
from widemargin.files.cells import parse_numbers
from widemargin.files.layout import MISSING
from widemargin.tables.columns import TextColumn
from widemargin.tables.derived import FIRST_WEEKDAY, PERIODS, WEEK, Derived
from widemargin.tables.model import TableModel

CATEGORIES_AT_ONCE = 127  # for one set of expressions, which a runtime allows only so much memory
_SPACE = r"[\s\v\x{85}\p{Z}]"
_NOTES = {"date": "Days since 1970.", "time of day": "Seconds since midnight."}


def table_inputs(model: TableModel, graph: Graph) -> list[Any]:
    schema = model.schema
    if schema.free_texts:
        raise ValueError(
            f"ONNX cannot express free text, as in column {schema.free_texts[0].name!r}. "
            "Fit the model without that column, or with it as categories."
        )
    if schema.indices is not None:
        return [graph.input("X", np.float64, int(schema.indices[-1]) + 1 - schema.first_index)]
    return [
        *(
            graph.input(own.name, np.float64, note=_NOTES.get(own.kind, ""))
            for own in schema.numbers
        ),
        *(graph.input(own.name, object) for own in schema.texts),
        *(graph.input(own.name, np.float64, own.length) for own in schema.vectors),
    ]


def encoded(model: TableModel, inputs: list[Any]) -> Any:
    """See `Encoder.encode`. The rows are for the model's `widest_predictor`."""
    schema, encoder, graph = model.schema, model.encoder, inputs[0].graph
    given, markers, blocks = iter(inputs), schema.dialect.missing, []
    marked = parse_numbers(pl.Series(markers, dtype=pl.String), schema.dialect.decimal).drop_nulls()
    if schema.indices is not None:
        numbers = next(given).take(used := schema.indices - schema.first_index, 1)
    elif schema.numbers:
        numbers = graph.concatenate([next(given).expand(1) for _ in schema.numbers])
    if len(encoder.mean):
        for marker in marked:
            numbers = (numbers == marker).choose(np.nan, numbers)
        X = np.isnan(numbers).choose(encoder.mean, numbers)
        if encoder.is_capped.any():
            X = X.clip(
                *np.where(encoder.is_capped, [encoder.least, encoder.most], [[-np.inf], [np.inf]])
            )
        blocks.append((X - encoder.centre) / encoder.scale)
    for place, (column, known) in enumerate(zip(schema.texts, encoder.categories, strict=True)):
        codes = _codes(next(given), column, known, markers)
        blocks.append((codes.expand(1) == np.arange(len(known) + (place in encoder.pools))) * 1.0)
    for own in encoder.vectors:
        vectors = next(given)
        blocks.append((np.isnan(vectors).choose(own.mean, vectors) - own.centre) / own.scale)
    blocks += [_derived(own, numbers.take([own.column], 1)) for own in encoder.derived]
    if schema.counts_other_indices:
        others = inputs[0] * ~np.isin(np.arange(used[-1] + 1), used)
        blocks.append(np.sqrt((others * others).sum(1, keepdims=True)))
    return graph.concatenate(blocks)


def _derived(feature: Derived, values: Any) -> Any:
    if feature.kind == "missing":
        return np.isnan(values) * 1.0
    is_missing = np.isnan(values)
    values = is_missing.choose(0.0, values)
    if feature.kind == "weekday":
        days = (np.floor(values).astype(np.int64) + FIRST_WEEKDAY) % WEEK
        return (days == np.arange(WEEK)) * (1.0 - is_missing)
    turns = values / PERIODS[feature.kind]
    return np.sin(2 * np.pi * (turns - np.floor(turns) + [0.25, 0.0])) * (1.0 - is_missing)


def _codes(cells: Any, column: TextColumn, known: Sequence[str], markers: Sequence[str]) -> Any:
    """Each cell's place among the categories, or the next place if it is none of them."""

    def is_any(patterns: list[str], *, ignores_case: bool) -> Any:
        pattern = f"{'(?i)' * ignores_case}{_SPACE}*(?:{'|'.join(patterns)}){_SPACE}*"
        return cells.apply("RegexFullMatch", dtype=bool, pattern=pattern)

    numbers = cells.graph.tensor(0)  # counted from 1
    for start in range(0, len(known), CATEGORIES_AT_ONCE):
        keys = enumerate(known[start : start + CATEGORIES_AT_ONCE], 1)
        patterns, own = (
            {number: _spellings(key) for number, key in keys if key},
            cells.graph.tensor(0),
        )
        for bit in (1 << power for power in range(CATEGORIES_AT_ONCE.bit_length())):
            if chosen := [pattern for number, pattern in patterns.items() if number & bit]:
                own = own + is_any(chosen, ignores_case=column.ignores_case).astype(np.int64) * bit
        numbers = numbers + (own > 0).choose(own + start, own)
    words = [*map(_literal, MISSING), *map(_spellings, markers), ""]
    is_missing = is_any(words, ignores_case=True)
    unknown = is_missing.choose(
        known.index("") if "" in known else len(known), cells.graph.tensor(len(known))
    )
    return (numbers > 0).choose(numbers - 1, unknown)


def _spellings(key: str) -> str:
    """An expression for the texts that `text_keys` turns into this key."""
    pattern = "".join(f"{_SPACE}+" if sign == " " else _forms(sign) for sign in key)
    pattern += r"(?:\.0)?" * bool(re.fullmatch(r"-?\d+", key))
    return pattern + r"\.?" * bool(re.search(r"\w$", key))


def _forms(sign: str) -> str:
    """Composed or not, and in its full-width, raised and other such forms."""
    forms = f"[{_literal(sign + _compatible()[sign])}]"
    parts = unicodedata.normalize("NFD", sign)
    return forms if parts == sign else f"(?:{forms}|{_literal(parts)})"


@functools.cache
def _compatible() -> defaultdict[str, str]:
    forms = defaultdict[str, str](str)
    for sign in map(chr, range(0xA0, 0xFFF0)):
        if (plain := unicodedata.normalize("NFKC", sign)) != sign and len(plain) == 1:
            forms[plain] += sign
    return forms


def _literal(text: str) -> str:
    return "".join(sign if sign.isalnum() else f"\\x{{{ord(sign):x}}}" for sign in text)
