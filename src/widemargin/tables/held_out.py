"""What a model makes of held-out rows, as they are and with each column of the table shuffled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.threads import thread_budget
from widemargin.tables.model import TableModel
from widemargin.tables.sources import TableRows
from widemargin.tuning.metrics import Answers, Scoring

MOST_COLUMNS = 60
LEAST_ROWS, MOST_ROWS = 400, 4000  # between them, as many as cost about a tenth of the fit
ENTRIES_AT_ONCE = 1 << 22
SCORED_AT_ONCE = 4000  # rows, under a time limit


class Scored(NamedTuple):
    answers: Answers
    clusters: Array  # equal for the rows of a group, and near for those near in time
    rows: Rows  # a few of them, encoded
    truths: Array  # of those few

    @classmethod
    def of(
        cls, model: TableModel, rows: Rows, truths: Array, clusters: Array, n_kept: int
    ) -> "Scored":
        kept = _spread(len(rows), n_kept)
        return cls(_answer(model, rows, truths), clusters, rows.take(kept), truths[kept])

    @classmethod
    def joined(cls, parts: Sequence["Scored"], n_kept: int) -> "Scored":
        answers, clusters, rows, truths = zip(*parts, strict=True)
        kept = _spread(sum(map(len, rows)), n_kept)
        few = Rows.stacked(rows).take(kept), np.concatenate(truths)[kept]
        return cls(Answers.joined(list(answers)), np.concatenate(clusters), *few)


def score_fold(
    model: TableModel, fold: int, deadline: Deadline, n_kept: int, table_rows: TableRows
) -> Scored | None:
    """Evenly spread rows of it, for as long as there is time."""
    index, parts = (table_rows.fold_ids == fold).nonzero()[0], []
    n_parts = min(len(index), 1 + len(index) // SCORED_AT_ONCE * deadline.is_limited)
    for first in range(n_parts):
        cells, truths, _, groups, times = table_rows.take(own := index[first::n_parts])
        clusters = times if groups is None else groups
        if times is None:  # so that a sorted file's blocks are as alike as any
            clusters = pl.Series(own if clusters is None else clusters).hash().to_numpy()
        assert clusters is not None
        parts.append(Scored.of(model, model.encoder.encode(cells), truths, clusters, n_kept))
        if deadline.passed:
            break
    return Scored.joined(parts, n_kept) if parts else None


def _answer(model: TableModel, rows: Rows, truths: Array, *, with_scores: bool = True) -> Answers:
    predictor, threads = model.predictor_for(rows), thread_budget()
    answers = Answers(truths, model.answers(rows, threads))
    if model.classes is None or not with_scores:
        return answers
    probabilities = predictor.probabilities(rows, threads) if predictor.has_probabilities else None
    return answers._replace(scores=predictor.decisions(rows, threads), probabilities=probabilities)


def _spread(count: int, most: int) -> Indices:
    return np.sort(np.random.default_rng(0).permutation(count)[: max(1, most)])


def rows_to_shuffle(n_rows: int, n_columns: int) -> int:
    return min(max(n_rows // 2 // min(n_columns, MOST_COLUMNS), LEAST_ROWS), MOST_ROWS)


def importances(
    folds: Sequence[tuple[TableModel, Scored]], scoring: Scoring
) -> tuple[tuple[str, float], ...]:
    """Largest first. Of very many columns, only those that go most with the predictions."""
    first, with_scores = folds[0][0], scoring.metric.reads != "predictions"
    columns, found = _candidates(first, folds[0][1].rows), list[list[Answers]]()
    for model, (*_, rows, truths) in folds:
        X, own = rows.matrix, list[Answers]()
        shuffled = X[np.random.default_rng(0).permutation(len(rows))]
        owners = np.append(model.encoder.owners, -2)[: rows.n_columns]
        n_parts = min(len(columns), len(columns) * rows.n_entries // ENTRIES_AT_ONCE) + 1
        for part in np.array_split(np.append(-1, columns), n_parts):  # the first shuffles nothing
            stacked = Rows.stacked(
                [Rows(X * (owners != k) + shuffled * (owners == k)) for k in part]
            )
            answers = _answer(model, stacked, np.tile(truths, len(part)), with_scores=with_scores)
            own += map(answers.take, np.arange(len(stacked)).reshape(len(part), -1))
        found.append(own)
    whole, *merits = (
        scoring.metric.merit(Answers.joined(list(parts)), scoring.positive)
        for parts in zip(*found, strict=True)
    )
    names = first.schema.names
    falls = [(names[column], whole - merit) for column, merit in zip(columns, merits, strict=True)]
    return tuple(sorted(falls, key=lambda pair: -pair[1])) if np.isfinite(whole) else ()


def _candidates(model: TableModel, rows: Rows) -> Indices:
    if len(present := np.unique(owners := model.encoder.owners)) <= MOST_COLUMNS:
        return present
    scores = model.predictor_for(rows).decisions(rows).reshape(len(rows), -1)
    scores = scores[:, :: 1 + scores.shape[1] // 32]
    covariances = rows.weighted_sum((scores - scores.mean(axis=0)).T)
    strengths = np.abs(covariances).sum(axis=0) / (column_moments(rows)[1] + 1e-12)
    np.maximum.at(by_column := np.zeros(owners.max() + 1), owners, strengths[: len(owners)])
    return np.sort(np.argsort(-by_column, kind="stable")[:MOST_COLUMNS])
