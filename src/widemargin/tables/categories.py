"""Which categories get a feature of their own. The others are pooled, and are not saved."""

from collections import Counter

import numpy as np
import polars as pl

from widemargin.runtime.arrays import Array

MAX_CATEGORIES = 10_000  # the commonest of a column
RARE_ROWS, RARE_SHARE = 10, 0.02  # a rare category has fewer rows than both
SIGNIFICANT = 4  # standard errors


def is_rare(count: int, n_rows: int) -> bool:
    return count < min(RARE_ROWS, RARE_SHARE * n_rows)


def count_keys(keys: pl.Series) -> Counter[str]:
    """Of enough of the commonest that those of several batches can be added up."""
    counts = keys.alias("key").value_counts().sort("count", "key", descending=[True, False])
    return Counter(dict(counts.head(2 * MAX_CATEGORIES).iter_rows()))


def choose_categories(
    counts: Counter[str], n_rows: int, keys: pl.Series, truths: Array
) -> frozenset[str]:
    """Rare ones are kept only if they recur and bear on the target, and are no e-mail addresses.

    `counts` are over all the rows. The keys and their class codes or values may be a sample's.
    """
    commonest = counts.most_common(MAX_CATEGORIES)
    common = {key for key, count in commonest if not (key and is_rare(count, n_rows))}
    rare = [key for key, count in commonest if count > 1 and key not in common and "@" not in key]
    is_tested = keys.is_in(rare).to_numpy()
    is_telling = is_tested.any() and _bears_on(keys.filter(is_tested), truths[is_tested])
    return frozenset(common.union(rare) if is_telling else common)


def _bears_on(keys: pl.Series, truths: Array) -> bool:
    """Whether two rows of one category have closer targets than two rows at random."""
    if truths.dtype.kind == "f":
        truths = np.unique(truths, return_inverse=True)[1] * 1.0  # ranks, which no outlier sways
    shuffled = np.random.default_rng(0).permutation(len(keys))
    codes, truths = keys.rank("dense").to_numpy()[shuffled], truths[shuffled]
    order = codes.argsort(kind="stable")
    steps = np.diff(truths[order])[np.diff(codes[order]) == 0], np.diff(truths)
    within, at_random = (np.abs(step) if step.dtype.kind == "f" else step != 0 for step in steps)
    if not len(within):
        return False
    error = at_random.std() * np.sqrt(1 / len(within) + 1 / len(at_random))
    return bool(at_random.mean() - within.mean() > SIGNIFICANT * error)
