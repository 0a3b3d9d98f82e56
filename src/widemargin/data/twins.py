"""Finding equal rows."""

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.scan import score_floors
from widemargin.data.storage import Storage, entry, row_length
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit


def first_copies(rows: Rows) -> Indices:
    """For each row, a row equal to it that stands for all its copies. A few copies may be missed.

    Equal rows score equally on any plane, and others almost never do on an arbitrary one.
    """
    direction = np.sin(np.arange(1.0, rows.n_columns + 1))
    keys = score_floors(rows, np.ones(len(rows), np.int8), direction, 0.0, sharpen=False)
    return _link(rows.storage, keys, np.argsort(keys))


@jit
def _link(X: Storage, keys: Floats, order: Indices) -> Indices:
    firsts = np.arange(len(order))
    for place in range(1, len(order)):
        row, before = order[place], order[place - 1]
        is_equal = keys[row] == keys[before] and row_length(X, row) == row_length(X, before)
        for position in range(row_length(X, row) if is_equal else 0):
            is_equal &= entry(X, row, position) == entry(X, before, position)
        if is_equal:
            firsts[row] = firsts[before]
    return firsts
