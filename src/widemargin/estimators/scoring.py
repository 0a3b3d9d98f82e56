"""scikit-learn's scores of held-out rows, for fits that never became estimators.

Its scorers take longer than a small fit. So the commonest are computed here, for many fits at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score, r2_score

from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import cached_property


@dataclass(eq=False)
class StandIn:
    """A fold's estimator. It is really fitted only if a scorer asks for more than these answers."""

    _template: Any
    _fit: Callable[[], Any]
    _classes: Array | None
    _held_out: Any
    _predictions: Array | None
    _decisions: Floats

    def __sklearn_tags__(self) -> Any:
        return self._template.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if name == "classes_" and self._classes is not None:
            return self._classes
        if not (hasattr(self._template, name) or name.endswith("_")) or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._fitted, name)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        measure = r2_score if self._classes is None else accuracy_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    def predict(self, X: Any) -> Any:
        is_known = X is self._held_out and self._predictions is not None
        return self._predictions if is_known else self._fitted.predict(X)

    def decision_function(self, X: Any) -> Any:
        return self._decisions if X is self._held_out else self._fitted.decision_function(X)

    @cached_property
    def _fitted(self) -> Any:
        return self._fit()


class HeldOut(NamedTuple):
    """Several models' answers for the held-out rows of some folds, one fold after another."""

    truths: Array  # class codes, or values
    sizes: Indices  # of the folds
    predictions: Array  # a row for each model
    decisions: Floats

    def means(self, values: Array) -> Floats:
        """Over each fold."""
        starts = self.sizes.cumsum() - self.sizes
        return np.add.reduceat(values, starts, axis=-1, dtype=np.float64) / self.sizes


def quick_scores(scoring: Any, found: HeldOut, *, has_classes: bool) -> Floats:
    """For each model and fold. It is NaN wherever scikit-learn's scorer has to be asked."""
    known = _FOR_CLASSES if has_classes else _FOR_VALUES
    if isinstance(scoring, str | None) and scoring in known:
        return known[scoring](found)
    return np.full((len(found.predictions), len(found.sizes)), np.nan)


def _accuracy(found: HeldOut) -> Floats:
    return found.means(found.predictions == found.truths)


def _balanced_accuracy(found: HeldOut) -> Floats:
    cells = (
        np.arange(len(found.sizes)).repeat(found.sizes) * (found.truths.max() + 1) + found.truths
    )
    weights = 1 / np.bincount(cells)[cells]
    means = found.means((found.predictions == found.truths) * weights) / found.means(weights)
    return means.round(14)  # so that equal scores compare equal, as a p-value needs


def _roc_auc(found: HeldOut) -> Floats:
    """By the Mann-Whitney statistic."""
    from scipy.stats import rankdata  # slow to import

    scores = np.full((len(found.decisions), len(found.sizes)), np.nan)
    for fold, (start, stop) in enumerate(pairwise([0, *found.sizes.cumsum()])):
        is_positive = found.truths[start:stop] == 1
        if found.decisions.ndim == 2 and 0 < (count := is_positive.sum()) < stop - start:
            ranks = rankdata(found.decisions[:, start:stop], axis=1) @ is_positive
            scores[:, fold] = (ranks - count * (count + 1) / 2) / (count * (stop - start - count))
    return scores


def _squared_error(found: HeldOut) -> Floats:
    return found.means((found.predictions - found.truths) ** 2)


def _r_squared(found: HeldOut) -> Floats:
    means = found.means(found.truths)
    variances = found.means((found.truths - means.repeat(found.sizes)) ** 2)
    return 1 - _squared_error(found) / np.where(variances > 1e-28 * means**2, variances, np.nan)


_FOR_CLASSES: dict[str | None, Callable[[HeldOut], Floats]] = {
    None: _accuracy,
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "roc_auc": _roc_auc,
}
_FOR_VALUES: dict[str | None, Callable[[HeldOut], Floats]] = {
    None: _r_squared,
    "r2": _r_squared,
    "neg_mean_squared_error": lambda found: -_squared_error(found),
    "neg_root_mean_squared_error": lambda found: -(_squared_error(found) ** 0.5),
    "neg_mean_absolute_error": lambda found: -found.means(abs(found.predictions - found.truths)),
}
