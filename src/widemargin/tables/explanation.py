"""What a table model relies on: which columns, and which rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.files.reader import Batch
from widemargin.files.table import Reading
from widemargin.geometry.scaling import ScaleDiagnosis, diagnose_scale
from widemargin.models.one_vs_one import class_pairs, leads
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import cached_property, thread_count
from widemargin.tables.audit import Audit
from widemargin.tables.model import TableModel
from widemargin.training.validation import accuracy, r_squared

ROWS_EXAMINED, SCORES_EXAMINED = 100_000, 1 << 24
ROWS_SHUFFLED, COLUMNS_SHUFFLED = 2000, 60


@dataclass(frozen=True, eq=False)
class Explanation:
    """A model beside its training rows or, if those are very many, an even sample of them."""

    model: TableModel
    index: Indices  # of these rows in the data
    rows: Rows  # encoded
    truths: Array  # class codes or values

    @classmethod
    def of(cls, model: TableModel, batch: Batch, reading: Reading) -> "Explanation":
        audit = Audit(model.schema, model.encoder, model.target, reading)
        rows = audit.encode(batch)
        limit = min(ROWS_EXAMINED, 100 + SCORES_EXAMINED // model.predictor.n_scores)
        index = _spread(len(rows), limit)
        return cls(model, index, rows.take(index), model.target.read(batch, audit.reading)[index])

    @cached_property
    def scores(self) -> Floats:
        return self.model.predictor.scores(self.rows, thread_count())

    def margins(self) -> tuple[Floats, Floats]:
        """Each row's functional margin or absolute residual, and its slack if that is positive."""
        model = self.model
        if model.classes is not None:
            return (margins := leads(self.scores, self.truths, len(model.classes))), 1 - margins
        misses = (self.truths - model.target_centre) / model.target_scale - self.scores[:, 0]
        return np.abs(misses), np.abs(misses) - model.settings.get("epsilon", 0.0)

    def closest_pair(self) -> int:
        """The place of the pair of classes with the most rows inside its margin."""
        pairs = class_pairs(len(self.model.target.spellings))
        inside = [
            np.sum(scores[self.truths == positive] < 1)
            + np.sum(scores[self.truths == negative] > -1)
            for scores, (positive, negative) in zip(self.scores.T, pairs, strict=True)
        ]
        return int(np.argmax(inside))

    def raw_numbers(self) -> Rows:
        """The number columns in their own units, with missing values filled."""
        encoder = self.model.encoder
        numbers = Rows(self.rows.matrix[:, : len(encoder.mean)], self.model.schema.number_names)
        return numbers.standardised(0 * encoder.scale, 1 / encoder.scale).shifted(-encoder.centre)

    def diagnosis(self) -> ScaleDiagnosis | None:
        return diagnose_scale(self.raw_numbers()) if len(self.model.encoder.mean) else None

    def importances(self) -> list[tuple[str, float]]:
        """How far the score falls when each column of the table is shuffled, largest first."""
        sample = _spread(len(self.rows), ROWS_SHUFFLED)
        rows, truths, edges = self.rows.take(sample), self.truths[sample], self.model.encoder.edges
        measure = r_squared if self.model.classes is None else accuracy
        whole, names, falls = measure(truths, self.model.answers(rows)), self.model.schema.names, []
        order = np.random.default_rng(0).permutation(len(rows))
        for column in self._candidates():
            is_its = np.zeros(rows.n_columns)
            is_its[edges[column] : edges[column + 1]] = 1
            change = (rows.matrix[order] - rows.matrix) @ sparse.diags_array(is_its)
            answers = self.model.answers(Rows(rows.matrix + change))
            falls.append((names[column], whole - measure(truths, answers)))
        return sorted(falls, key=lambda pair: -pair[1])

    def _candidates(self) -> Indices:
        """All the columns or, of very many, those that go most with the model's scores."""
        scores = self.scores[:, :: 1 + self.scores.shape[1] // 32]
        covariances = self.rows.weighted_sum((scores - scores.mean(axis=0)).T)
        strengths = np.abs(covariances).sum(axis=0) / (column_moments(self.rows)[1] + 1e-12)
        by_column = np.maximum.reduceat(strengths, self.model.encoder.edges[:-1])
        return np.sort(np.argsort(-by_column, kind="stable")[:COLUMNS_SHUFFLED])


def _spread(count: int, limit: int) -> Indices:
    if count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, limit, replace=False))
