"""Which equal rows must stay on one side of a split.

A copy of a training row says nothing about new rows, if it comes of a join, oversampling or
repeated measurement. But where the features allow only so many different rows, new data will repeat
them too, and it would be as misleading to hold out every copy of one.
"""

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.data.twins import first_copies
from widemargin.runtime.arrays import Indices

LEAST_DISTINCT = 10  # rows; fewer cannot fill the folds
COMMON_COPIES, COMMON_SHARE = 10, 0.02  # a row with more copies than both will come again
USUAL_COPIES = 25  # and so will all, if most rows have more than this
UNSEEN_SPACE = 3.0  # the log of how many rows the columns allow, for each one that is there
ENTRIES_EXAMINED = 100_000


def row_groups(rows: Rows) -> Indices:
    """For each row, the first of those that it must stay with."""
    own, firsts = np.arange(len(rows)), first_copies(rows)
    n_copies, distinct = np.bincount(firsts)[firsts], np.flatnonzero(firsts == own)
    if not LEAST_DISTINCT <= len(distinct) < len(rows):
        return own
    if np.median(n_copies) > USUAL_COPIES or _fill_their_space(rows, distinct):
        return own
    return np.where(n_copies > max(COMMON_COPIES, COMMON_SHARE * len(rows)), own, firsts)


def _fill_their_space(rows: Rows, distinct: Indices) -> bool:
    """Whether the distinct rows are a good share of all that their columns' values could make.

    The log of that number is about the sum of the columns' entropies, for one-hot columns too.
    A column in which every row has a value of its own is continuous, and could make any number.
    """
    count = max(200, ENTRIES_EXAMINED * len(rows) // max(1, rows.n_entries))
    cells = sparse.coo_array(rows.take(distinct[:: 1 + len(distinct) // count]).matrix)
    pairs, n_each = np.unique_counts(cells.col + 1j * cells.data)
    columns, shares = np.unique_inverse(pairs.real)[1], n_each / cells.shape[0]
    zeros = np.maximum(1 - np.bincount(columns, shares), 1e-300)
    entropies = -np.bincount(columns, shares * np.log(shares)) - zeros * np.log(zeros)
    is_continuous = entropies.max() > np.log(0.9 * cells.shape[0])
    return bool(not is_continuous and entropies.sum() < np.log(len(distinct)) + UNSEEN_SPACE)
