"""Finding equal rows, and which of them must stay on one side of a split.

A copy of a training row says nothing about new rows, if it comes of a join, oversampling or
repeated measurement. But where the features allow only so many different rows, new data will repeat
them too, and it would be as misleading to hold out every copy of one.
"""

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.data.scan import score_floors
from widemargin.data.storage import Storage, entry, row_length
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit

LEAST_DISTINCT, MOST_SHARE = 10, 0.1  # fewer rows cannot fill the folds; a larger group swamps one
LEAST_COVERAGE = 0.5  # of the rows that the columns allow
USUAL_COPIES = 25  # of most rows. With no continuous column, so many are no accident
ENTRIES_EXAMINED = 100_000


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


def row_groups(rows: Rows, n_coded: int = 0) -> Indices:
    """For each row, the first of those that it must stay with. See `may_split` for `n_coded`."""
    own, firsts = np.arange(len(rows)), first_copies(rows)
    return own if (firsts == own).all() else np.where(may_split(rows, firsts, n_coded), own, firsts)


def may_split(rows: Rows, firsts: Indices, n_coded: int = 0) -> Array:
    """For each row, whether its copies may be parted. The last `n_coded` columns are categories."""
    n_copies, distinct = np.bincount(firsts)[firsts], np.unique(firsts)
    count = max(200, ENTRIES_EXAMINED * len(rows) // max(1, rows.n_entries))
    sample = rows.take(distinct[:: 1 + len(distinct) // count])
    entropies, columns = _entropies(sample)
    # A column of numbers that differ in nearly every row is continuous, and allows any rows.
    numeric = entropies[columns < rows.n_columns - n_coded]
    is_discrete = numeric.max(initial=0) < np.log(0.9 * len(sample))
    is_covered = np.log(len(distinct) / LEAST_COVERAGE) > entropies.sum()
    will_repeat = is_discrete and (is_covered or np.median(n_copies) > USUAL_COPIES)
    are_few = len(distinct) < LEAST_DISTINCT
    return np.asarray((n_copies > max(1, MOST_SHARE * len(rows))) | (will_repeat or are_few))


def _entropies(rows: Rows) -> tuple[Floats, Indices]:
    """Those of the columns that are not all zero. Their sum is the log of how many rows fit.

    One-hot columns exclude each other, so their zeros tell nothing. That shows in how little the
    number of ones in a row varies, beside what independent columns would give.
    """
    cells = sparse.coo_array(rows.matrix)
    pairs, n_each = np.unique_counts(cells.col + 1j * cells.data)
    (columns, places), shares = np.unique_inverse(pairs.real), n_each / len(rows)
    zeros = np.maximum(1 - np.bincount(places, shares), 1e-300)
    is_flag = np.bincount(places) == 1
    n_ones = np.bincount(cells.row, np.isin(cells.col, columns[is_flag]), len(rows))
    independence = min(1.0, n_ones.var() / ((zeros * (1 - zeros))[is_flag].sum() + 1e-12))
    of_zeros = zeros * np.log(zeros) * np.where(is_flag, independence, 1)
    return -np.bincount(places, shares * np.log(shares)) - of_zeros, columns.astype(np.intp)
