"""A table's inputs and their encoding, as ONNX nodes.

ONNX can neither trim a string nor, without a locale, change its case. So regular expressions
recognise the categories in all their spellings: one for each bit of a category's number.
"""

import functools
import itertools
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

SIGNS_AT_ONCE = 400  # in the categories of one set of expressions; RE2 has only so much memory
LONGEST_RUN = 6  # of signs that overlapping ligatures may stand for
_SPACE = r"[\s\v\x{85}\p{Z}]"
_NOTES = {"date": "Days since 1970.", "time of day": "Seconds since midnight."}


def table_inputs(model: TableModel, graph: Graph) -> list[Any]:
    schema = model.schema
    if schema.free_texts:
        raise ValueError(
            f"ONNX cannot express free text, as in column {schema.free_texts[0].name!r}. "
            "Fit the model without that column, or with it as categories."
        )
    if "" in schema.names:
        raise ValueError("An ONNX input needs a name, and one of the model's columns has none.")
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
    lengths = np.cumsum([len(key) for key in known])
    for _, group in itertools.groupby(range(len(known)), lambda k: lengths[k] // SIGNS_AT_ONCE):
        places, own = list(group), cells.graph.tensor(0)
        patterns = {
            1 + k - places[0]: _spellings(known[k], column.ignores_case) for k in places if known[k]
        }
        for bit in (1 << power for power in range(len(places).bit_length())):
            if chosen := [pattern for number, pattern in patterns.items() if number & bit]:
                own = own + is_any(chosen, ignores_case=column.ignores_case).astype(np.int64) * bit
        numbers = numbers + (own > 0).choose(own + places[0], own)
    words = [*map(_literal, MISSING), *(_spellings(own.lower(), True) for own in markers), ""]
    is_missing = is_any(words, ignores_case=True)
    unknown = is_missing.choose(
        known.index("") if "" in known else len(known), cells.graph.tensor(len(known))
    )
    return (numbers > 0).choose(numbers - 1, unknown)


def _spellings(key: str, ignores_case: bool) -> str:
    """An expression for the texts that `text_keys` turns into this key."""
    others, pattern, start, end = _other_forms(ignores_case), "", 0, 0
    for place in range(len(key)):  # cut wherever no sign that stands for several reaches across
        sizes = (size for size in range(2, LONGEST_RUN) if key[place : place + size] in others)
        end = max(end, place + max(sizes, default=1))
        if place + 1 == min(end, start + LONGEST_RUN, len(key)):
            pattern, start = pattern + _forms(key[start : place + 1], others), place + 1
    pattern += r"(?:\.0)?" * bool(re.fullmatch(r"-?\d+", key))
    return pattern + r"\.?" * bool(re.search(r"\w$", key))


def _forms(text: str, others: dict[str, str]) -> str:
    """Composed or not, and with full-width signs, raised ones, ligatures and the like."""
    if not text:
        return ""
    sign, parts = text[0], unicodedata.normalize("NFD", text[0])
    first = f"{_SPACE}+" if sign == " " else f"[{_literal(sign + others.get(sign, ''))}]"
    if parts != sign:
        first = f"(?:{first}|{_forms(parts, others)})"
    ways = [first + _forms(text[1:], others)] + [
        f"[{_literal(others[text[:size]])}]{_forms(text[size:], others)}"
        for size in range(2, len(text) + 1)
        if text[:size] in others
    ]
    return ways[0] if len(ways) == 1 else f"(?:{'|'.join(ways)})"


@functools.cache
def _other_forms(ignores_case: bool) -> dict[str, str]:
    """For a piece of a key, the signs beyond ASCII that turn into it."""
    forms = defaultdict[str, str](str)
    for sign in map(chr, range(0xA0, 0xFFF0)):
        plain = unicodedata.normalize("NFKC", sign)
        if (plain := plain.lower() if ignores_case else plain) != sign:
            forms[plain] += sign
    return dict(forms)


def _literal(text: str) -> str:
    return "".join(sign if sign.isalnum() else f"\\x{{{ord(sign):x}}}" for sign in text)
