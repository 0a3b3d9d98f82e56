"""A table model beside its training rows: their margins, and their columns' scales."""

from dataclasses import dataclass

import numpy as np

from widemargin.data.rows import Rows
from widemargin.files.reader import Batch
from widemargin.files.table import Reading
from widemargin.geometry.scaling import ScaleDiagnosis, diagnose_scale
from widemargin.models.one_vs_one import class_pairs, leads
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import cached_property, thread_count
from widemargin.tables.audit import Audit
from widemargin.tables.model import TableModel

ROWS_EXAMINED, SCORES_EXAMINED = 100_000, 1 << 24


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
        """Each row's functional margin, residual or anomaly score; and its slack, if positive."""
        model = self.model
        if model.classes is not None:
            return (margins := leads(self.scores, self.truths, len(model.classes))), 1 - margins
        if model.predictor.finds_outliers:
            return (scores := model.anomaly_scores(self.rows)), scores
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


def _spread(count: int, limit: int) -> Indices:
    if count <= limit:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, limit, replace=False))
