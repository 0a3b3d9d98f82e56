"""What each column adds to a row's score: Shapley values against one baseline row.

That is baseline Shapley (Sundararajan and Najmi 2020). The columns change from the baseline's
values to the row's in some order, and each is credited with the change in score, on average over
the orders. For a linear model the order makes no difference. For any other, a few orders and their
reverses stand for all. The sum is still exact, and so is the share of what two columns do together.
"""

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.models.one_vs_one import pair_table
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Array, Floats, Indices

N_ORDERS, EVERY_ORDER_UP_TO = 16, 4  # counting the reverses; columns
BLOCK_ENTRIES = 1 << 21


@dataclass(frozen=True, eq=False)
class Contributions:
    """Why each row scored as it did: ``values.sum(axis=1)`` is ``scores - baselines``.

    Attributes
    ----------
    columns : list
        Their names, or their places.
    values : ndarray or sparse matrix of shape (n_rows, n_columns)
    scores : ndarray of shape (n_rows,)
        The prediction, the anomaly score or the decision function. With more than two classes it
        is the predicted one's: its plane's value, or the mean of its pairs' scores in its favour.
    baselines : ndarray of shape (n_rows,)
        The same score of the baseline row.
    classes : ndarray of shape (n_rows,), or None
        The class that each score speaks for.
    """

    columns: list[Any]
    values: Any
    scores: Floats
    baselines: Floats
    classes: Array | None

    def in_units(self, scale: float, centre: float) -> "Contributions":
        scores, baselines = (own * scale + centre for own in (self.scores, self.baselines))
        return replace(self, values=self.values * scale, scores=scores, baselines=baselines)


def contributions(
    predictor: Predictor,
    rows: Rows,
    baseline: Floats | None,
    owners: Indices | None,
    names: Iterable[Any],
    threads: int,
) -> Contributions:
    """`owners` gives each feature's place among the `names`, if they are not one to one."""
    if predictor.kernel_name == "precomputed":
        raise ValueError("A precomputed or callable kernel has no columns to explain a score by.")
    is_linear = predictor.is_linear
    if baseline is None:
        baseline = (
            np.zeros(rows.n_columns) if is_linear or rows.is_sparse else _central_row(predictor)
        )
    if baseline.shape != (rows.n_columns,) or not np.isfinite(baseline).all():
        raise ValueError(f"The baseline must be one row of {rows.n_columns} finite numbers.")
    columns, classes = list(names), predictor.classes
    places = np.arange(rows.n_columns) if owners is None else owners
    is_multiclass = classes is not None and len(classes) > 2
    codes = predictor.predict(rows, threads) if is_multiclass else np.ones(len(rows), np.intp)
    score = partial(_score, predictor, threads)
    scores, baselines, parts, order = np.empty(len(rows)), np.empty(len(rows)), [], []
    for code in np.unique(codes).tolist():
        index = np.flatnonzero(codes == code)
        own, mix = rows.take(index), _mix(predictor, code)
        scores[index], baselines[index] = score(mix, own), score(mix, Rows(baseline[None]))
        if is_linear:
            to_columns = mix @ predictor.model.planes, (np.arange(len(places)), places)
            parts += [
                part.shifted(baseline).matrix
                @ sparse.csr_array(to_columns, (len(places), len(columns)))
                for part in own.parts()
            ]
        else:
            shapley = partial(_shapley, partial(score, mix), baseline, places, _turns(len(columns)))
            parts += [shapley(own.take(slice(row, row + 1))) for row in range(len(own))]
        order.append(index)
    values = Rows.stacked(list(map(Rows, parts))).take(np.concatenate(order).argsort())
    is_sparse = rows.is_sparse and len(columns) >= rows.n_columns
    table = sparse.csr_array(values.matrix) if is_sparse else values.dense()
    return Contributions(
        columns, table, scores, baselines, None if classes is None else classes[codes]
    )


def _central_row(predictor: Predictor) -> Floats:
    """The support vectors' mean. Behind learned scales they are lost, but quantiles are known."""
    if scales := predictor.scales:
        row: Floats = np.zeros(predictor.n_columns)
        row[scales.curved] = np.median(scales.knots, axis=1)
        return row
    models = [cell.kernel_model for cell in predictor.parts]
    vectors = Rows.stacked([own.vectors for own in models if own and own.vectors is not None])
    return np.asarray(vectors.weighted_sum(np.ones(len(vectors)) / max(1, len(vectors))))


def _mix(predictor: Predictor, code: int) -> Floats:
    """The multiples of a model's planes or pairs that make this class's score."""
    if predictor.n_scores == 1 or predictor.classes is None:
        return np.ones(1)
    if predictor.linear_model:
        return np.asarray(np.arange(len(predictor.classes)) == code, np.float64)
    return np.asarray(
        [1, -1] @ (pair_table(len(predictor.classes)) == code) / (len(predictor.classes) - 1)
    )


def _score(predictor: Predictor, threads: int, mix: Floats, rows: Rows) -> Floats:
    if predictor.linear_model:
        return np.asarray(predictor.decisions(rows, threads).reshape(len(rows), -1) @ mix)
    return np.asarray(predictor.scores(rows, threads, lambda scores: scores @ mix))


@functools.lru_cache(1)
def _turns(count: int) -> Indices:
    """For each order, each column's turn. All rows share them, so none depends on the others."""
    if count <= EVERY_ORDER_UP_TO:
        return np.array(list(itertools.permutations(range(count))))
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(count), (N_ORDERS // 2, 1)), axis=1)
    return np.vstack([turns, -turns])


def _shapley(
    score: Callable[[Rows], Floats], baseline: Floats, owners: Indices, turns: Indices, row: Rows
) -> Any:
    """As one sparse row. A column that is as in the baseline gets nothing."""
    values = row.dense()[0]
    changed = np.flatnonzero(values != baseline)
    columns, places = np.unique(owners[changed], return_inverse=True)
    ranks = turns[:, columns].argsort(axis=1).argsort(axis=1)
    used = np.union1d(changed, baseline.nonzero()[0]) if row.is_sparse else np.arange(len(values))
    feature_ranks = np.zeros((len(ranks), len(used)), np.intp)
    feature_ranks[:, used.searchsorted(changed)] = ranks[:, places]
    orders, steps = np.indices((len(ranks), len(columns) + 1)).reshape(2, -1)
    path, length = np.empty(len(steps)), 1 + BLOCK_ENTRIES // max(1, len(used))
    for start in range(0, len(steps), length):
        own = slice(start, start + length)
        block: Any = np.where(
            feature_ranks[orders[own]] < steps[own, None], values[used], baseline[used]
        )
        if row.is_sparse:
            block = sparse.csr_array(block)
            block = sparse.csr_array(
                (block.data, used[block.indices], block.indptr), (block.shape[0], len(values))
            )
        path[own] = score(Rows(block))
    gains = np.take_along_axis(np.diff(path.reshape(len(ranks), -1)), ranks, axis=1).mean(axis=0)
    return sparse.csr_array((gains, columns, [0, len(columns)]), (1, turns.shape[1]))
