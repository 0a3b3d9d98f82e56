"""What a fit tells its user about the choices that it made for them."""

from collections.abc import Iterator, Sequence

import numpy as np

from widemargin.geometry.diagnosis import swamping_columns
from widemargin.tables.columns import Schema
from widemargin.tables.encoder import Profile
from widemargin.tables.inference import DISTINCT_SHARE, MANY_ROWS
from widemargin.tables.options import Options
from widemargin.tables.spread import Spread
from widemargin.tables.target import Target
from widemargin.training.calibration import CLASS_WEIGHT_CAUTION

COLUMNS_SHOWN = 5


def on_target(target: Target, options: Options, spread: Spread) -> Iterator[str]:
    is_numeric = target.classes is None or target.classes.dtype.kind in "if"
    if options.task is None and is_numeric and len(target.spellings) != 2:
        taken, other = ("values", "classify") if target.classes is None else ("classes", "regress")
        yield f"The target's numbers are taken for {taken}; --task {other} overrides that."
    if target.classes is None and spread.is_swamped[0]:
        yield f"{_wild(target.name, spread, 0)}, and its scale is that of the others."
    if options.class_weight and options.probability:
        yield CLASS_WEIGHT_CAUTION


def on_features(
    schema: Schema, options: Options, profiles: Sequence[Profile], n_rows: int
) -> Iterator[str]:
    spread, names = Spread.pooled([profile.spread for profile in profiles]), schema.number_names
    count, _, deviations = spread.whole.moments
    if n_gaps := n_rows * len(names) - int(count.sum()):
        yield f"Missing numbers filled with their column's mean: {n_gaps:,}."
    if options.scale:
        for column in np.flatnonzero(spread.is_swamped)[:COLUMNS_SHOWN]:
            yield f"{_wild(names[column], spread, column)}, so it is capped near the others."
    elif len(names):
        yield from filter(None, [swamping_columns(names, deviations)])
    for text, counts in zip(schema.texts, profiles[0].categories, strict=True):
        if counts.total() >= MANY_ROWS and len(counts) > DISTINCT_SHARE * counts.total():
            yield (
                f"Nearly every cell of column {text.name!r} is a category of its own, which says "
                "nothing about new rows. Turn free text into numbers first, such as word counts."
            )


def _wild(name: str | int, spread: Spread, column: int) -> str:
    count, wildest = spread.wild_cells(column)
    cells = "1 cell" if count == 1 else f"{count:,} cells"
    return f"Column {name!r} has {cells} very far from the rest, reaching {wildest:.12g}"
