"""Finding equal rows."""

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.scan import score_floors
from widemargin.data.storage import Storage, entry, row_length
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.jit import jit


def first_copies(rows: Rows) -> Indices:
    """For each row, the first row equal to it. A few copies may be missed.

    Equal rows score equally on any plane, and others almost never do on an arbitrary one.
    """
    direction = np.sin(np.arange(1.0, rows.n_columns + 1))
    keys = score_floors(rows, np.ones(len(rows), np.int8), direction, 0.0, sharpen=False)
    firsts, table = np.arange(len(rows)), np.full(1 << (3 * len(rows) // 2).bit_length(), -1)
    _link(rows.storage, keys.view(np.uint64), table, firsts)
    return firsts


@jit
def _link(X: Storage, keys: Array, table: Indices, firsts: Indices) -> None:
    """The table holds the first row with each key, and its length is a power of 2."""
    for row in range(len(keys)):
        mixed = (keys[row] ^ (keys[row] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        place = np.intp(mixed >> np.uint64(28)) & (len(table) - 1)
        while table[place] >= 0 and keys[table[place]] != keys[row]:
            place = (place + 1) & (len(table) - 1)
        before = table[place]
        if before < 0:
            table[place] = row
        elif row_length(X, row) == row_length(X, before):
            is_equal = True
            for position in range(row_length(X, row)):
                is_equal &= entry(X, row, position) == entry(X, before, position)
            if is_equal:
                firsts[row] = before
