"""Which categories get a feature of their own. The others are pooled, and are not saved."""

from collections import Counter

import numpy as np
import polars as pl

from widemargin.runtime.arrays import Array

MAX_CATEGORIES = 10_000  # the commonest of a column
RARE_ROWS, RARE_SHARE = 10, 0.02  # a rare category has fewer rows than both
SIGNIFICANT = 2.5  # standard errors
ENOUGH_ROWS = 50  # rare ones, to compare with each other. Fewer are compared with all


def is_rare(count: int, n_rows: int) -> bool:
    return count < min(RARE_ROWS, RARE_SHARE * n_rows)


def count_keys(keys: pl.Series) -> Counter[str]:
    """Of enough of the commonest that those of several batches can be added up."""
    counts = keys.alias("key").value_counts().sort("count", "key", descending=[True, False])
    return Counter(dict(counts.head(2 * MAX_CATEGORIES).iter_rows()))


def choose_categories(
    counts: Counter[str], n_rows: int, keys: pl.Series, truths: Array
) -> frozenset[str]:
    """Rare ones are kept only if they bear on the target, and are no e-mail addresses.

    `counts` are over all the rows. The keys and their class codes or values may be a sample's, and
    are those of distinct rows, since a copy's target says nothing.
    """
    commonest = counts.most_common(MAX_CATEGORIES)
    common = {key for key, count in commonest if not (key and is_rare(count, n_rows))}
    rare = [key for key, _ in commonest if key not in common and "@" not in key]
    is_telling = rare and _bears_on(keys, keys.is_in(rare).to_numpy(), truths)
    return frozenset(common.union(rare) if is_telling else common)


def _bears_on(keys: pl.Series, is_tested: Array, truths: Array) -> bool:
    """Whether two tested rows of one category have closer targets than two at random."""
    if truths.dtype.kind == "f":
        truths = np.unique(truths, return_inverse=True)[1] * 1.0  # ranks, which no outlier sways
    shuffled = np.random.default_rng(0).permutation(len(keys))
    tested = shuffled[is_tested[shuffled]]
    codes = keys.gather(tested).rank("dense").to_numpy()
    order, others = codes.argsort(kind="stable"), tested if len(tested) >= ENOUGH_ROWS else shuffled
    steps = np.diff(truths[tested[order]])[np.diff(codes[order]) == 0], np.diff(truths[others])
    within, at_random = (np.abs(step) if step.dtype.kind == "f" else step != 0 for step in steps)
    if not len(within):
        return False
    error = at_random.std() * np.sqrt(1 / len(within) + 1 / len(at_random))
    return bool(at_random.mean() - within.mean() > SIGNIFICANT * error)
