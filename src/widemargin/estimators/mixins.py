"""scikit-learn's `score`, which on a Dask collection is one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from widemargin.data.moments import Moments, column_moments
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import side_by_side
from widemargin.runtime.threads import Workers, thread_count
from widemargin.training.metrics import explained


class Classifier(ClassifierMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows, by weight, that are predicted rightly."""
        if not is_dask(X):
            return float(super().score(X, y, sample_weight))
        right, total = map(sum, zip(*_each_chunk(self, _hits, X, y, sample_weight), strict=True))
        return float(right / total)


class Regressor(RegressorMixin):  # type: ignore[misc]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: the share of the target's variance that is explained."""
        if not is_dask(X):
            return float(super().score(X, y, sample_weight))
        parts = _each_chunk(self, _misses, X, y, sample_weight)
        total, _, deviation = Moments.pooled([moments for _, moments in parts])
        return explained(sum(error for error, _ in parts) / total.item(), deviation.item() ** 2)


def _each_chunk(model: Any, job: Callable[..., Any], *data: Any) -> list[Any]:
    with Workers(thread_count(model.n_jobs)):
        return [part for part in side_by_side(*data).map(partial(job, model)) if part]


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
