"""One pass over the rows with a plane, with the rounding error accounted for."""

from typing import NamedTuple

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, entry, row_length
from widemargin.runtime.arrays import EPSILON, Floats, Indices, Signs, add_product
from widemargin.runtime.jit import jit, jit_inner, jit_part
from widemargin.runtime.threads import thread_map


class _Task(NamedTuple):
    w: Floats
    b: float
    signs: Signs  # empty for plain scores, which have no error taken off
    chosen: Indices  # empty for every row
    # A score is redone in twice the precision if its error could exceed this share of its
    # distance from the level that matters: 1 for signed scores, 0 for plain ones.
    blur: float


_EVERY_ROW, _NO_SIGNS = np.empty(0, np.intp), np.empty(0, np.int8)


def score_floors(
    rows: Rows,
    signs: Signs,
    w: Floats,
    b: float,
    index: Indices | None = None,
    *,
    sharpen: bool = True,
) -> Floats:
    """A guaranteed lower bound on y(w·x + b) for each row, or each in `index`.

    With `sharpen`, the bounds near 1 are tight to the last digits. Without, they also hold for
    any plane that rounds to this one. A row that holds NaN or infinity gets NaN or -inf.
    """
    chosen = _EVERY_ROW if index is None else index
    return _run(rows, _Task(w, b, signs, chosen, 1e-3 if sharpen else np.inf))


def accurate_scores(rows: Rows, w: Floats, b: float, precision: float = 1e-10) -> Floats:
    """w·x + b for each row, to this relative precision even where its terms cancel."""
    scores = _run(rows, _Task(w, b, _NO_SIGNS, _EVERY_ROW, precision))
    if not np.isfinite(scores).all():
        rows.require_finite()
    return scores


def _run(rows: Rows, task: _Task) -> Floats:
    X, results = rows.storage, np.empty(len(task.chosen) or len(rows))
    thread_map(lambda part: _scan(X, task, part.start, results[part]), rows.blocks(len(results)))
    return results


@jit
def _scan(X: Storage, task: _Task, start: int, results: Floats) -> None:
    w, b, signs, index, blur = task
    for i in range(len(results)):
        row = index[start + i] if len(index) else start + i
        score, magnitude = _score_and_magnitude(X, row, w, b)
        roundoff = (row_length(X, row) + 3) * EPSILON
        error = roundoff * magnitude
        if error > blur * abs(signs[row] * score - 1 if len(signs) else score):
            score = _compensated_score(X, row, w, b)
            error = EPSILON * abs(score) + roundoff * error
        results[i] = signs[row] * score - error if len(signs) else score


@jit_inner
def _score_and_magnitude(X: Storage, row: int, w: Floats, b: float) -> tuple[float, float]:
    score, magnitude = b, abs(b)
    for position in range(row_length(X, row)):
        column, value = entry(X, row, position)
        term = value * w[column]
        score += term
        magnitude += abs(term)
    return score, magnitude


@jit_part
def _compensated_score(X: Storage, row: int, w: Floats, b: float) -> float:
    total, lost = b, 0.0
    for position in range(row_length(X, row)):
        column, value = entry(X, row, position)
        total, lost = add_product(total, lost, value, w[column])
    return total + lost
