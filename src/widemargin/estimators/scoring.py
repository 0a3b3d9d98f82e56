"""scikit-learn's `score`, which on a Dask collection is one pass."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier

from widemargin.data.moments import Moments, column_moments
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import side_by_side
from widemargin.runtime.threads import Workers, thread_count
from widemargin.training.validation import explained


def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """A classifier's accuracy, or a regressor's R²."""
    if not is_dask(X):
        mixin = ClassifierMixin if is_classifier(self) else RegressorMixin
        return float(mixin.score(self, X, y, sample_weight))
    with Workers(thread_count(self.n_jobs)):
        parts = [
            part for part in side_by_side(X, y, sample_weight).map(partial(_errors, self)) if part
        ]
    total, _, deviation = Moments.pooled([moments for _, moments in parts])
    error = sum(error for error, _ in parts) / float(total[0])
    return 1 - error if is_classifier(self) else explained(error, float(deviation[0]) ** 2)


def _errors(model: Any, blocks: tuple[Any, Any, Any]) -> tuple[float, Moments] | None:
    """A chunk's weighted sum of errors, and its target's moments."""
    X, y = blocks[0], np.ravel(blocks[1])
    weights = np.ones(len(y)) * (1.0 if blocks[2] is None else np.asarray(blocks[2]))
    if not weights.any():
        return None
    if is_classifier(model):
        return float(weights @ (model.predict(X) != y)), Moments(weights.sum(), *np.zeros((2, 1)))
    moments = column_moments(Rows(y[:, None].astype(np.float64)), weights)
    return float(weights @ (model.predict(X) - y) ** 2), Moments(weights.sum(), *moments)
