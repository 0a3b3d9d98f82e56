"""scikit-learn's `score`, which on a Dask collection is one pass."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from widemargin.data.moments import Moments, column_moments
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import side_by_side
from widemargin.training.metrics import explained


class Classifier(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows, by weight, that are predicted rightly."""
        if not is_dask(X):
            return float(super().score(X, y, sample_weight))
        right, total = side_by_side(X, y, sample_weight).sum(partial(_hits, self))
        return float(right / total)


class Regressor(RegressorMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: the share of the target's variance that is explained."""
        if not is_dask(X):
            return float(super().score(X, y, sample_weight))
        parts = [
            part for part in side_by_side(X, y, sample_weight).map(partial(_misses, self)) if part
        ]
        total, _, deviation = Moments.pooled([moments for _, moments in parts])
        return explained(sum(error for error, _ in parts) / total.item(), deviation.item() ** 2)


def _hits(model: Any, blocks: tuple[Any, Any, Any]) -> tuple[float, float]:
    X, y, weights = _flat(*blocks)
    return weights @ (model.predict(X) == y), weights.sum()


def _misses(model: Any, blocks: tuple[Any, Any, Any]) -> tuple[float, Moments] | None:
    X, y, weights = _flat(*blocks)
    if not weights.any():
        return None
    moments = column_moments(Rows(y[:, None].astype(np.float64)), weights)
    return float(weights @ (model.predict(X) - y) ** 2), Moments(weights.sum(), *moments)


def _flat(X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    return X, np.ravel(y), np.ones(len(y)) * (1.0 if weights is None else np.asarray(weights))
