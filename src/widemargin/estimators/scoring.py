"""scikit-learn's scorers, applied to what a search has already computed."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn.base import clone
from sklearn.metrics import get_scorer

from widemargin.runtime.arrays import Array
from widemargin.runtime.forks import cached_property
from widemargin.training.examples import Examples
from widemargin.tuning.trials import Outcome


def sklearn_scorer(scoring: Any, template: Any, is_weighted: bool) -> Callable[[Outcome], float]:
    if scoring in ("neg_log_loss", "neg_brier_score") and not hasattr(template, "predict_proba"):
        raise ValueError(f"scoring={scoring!r} needs probability=True.")
    return partial(_score, get_scorer(scoring), template, is_weighted)


def _score(scorer: Any, template: Any, is_weighted: bool, outcome: Outcome) -> float:
    examples, test = outcome.examples, outcome.fold.test
    stand_in = _StandIn(template, examples, outcome)
    extras = {"sample_weight": examples.weights[test]} if is_weighted else {}
    return float(
        scorer(stand_in, stand_in.held_out, stand_in.labels(examples.targets[test]), **extras)
    )


class _StandIn:
    """A fold's estimator. It is really fitted only if a scorer asks for more than the outcome."""

    def __init__(self, template: Any, examples: Examples, outcome: Outcome) -> None:
        self._template, self._examples, self._outcome = template, examples, outcome
        self.held_out = examples.rows.take(outcome.fold.test).matrix
        if examples.classes is not None:
            self.classes_ = examples.classes

    def __sklearn_tags__(self) -> Any:
        return self._template.__sklearn_tags__()

    def __getattr__(self, name: str) -> Any:
        if not (hasattr(self._template, name) or name.endswith("_")) or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._fitted, name)

    def labels(self, targets: Array) -> Array:
        return targets if self._examples.classes is None else self._examples.classes[targets]

    def predict(self, X: Any) -> Any:
        if X is not self.held_out or getattr(self._template, "probability", False):
            return self._fitted.predict(X)
        return self.labels(self._outcome.predictions)

    def decision_function(self, X: Any) -> Any:
        if X is not self.held_out:
            return self._fitted.decision_function(X)
        decisions = self._outcome.decisions
        return decisions[:, 0] if decisions.shape[1] == 1 else decisions

    @cached_property
    def _fitted(self) -> Any:
        outcome, part = self._outcome, self._examples.take(self._outcome.fold.train)
        estimator = clone(self._template).set_params(
            C=outcome.C, gamma=outcome.gamma or "scale", n_jobs=1, verbose=False
        )
        return estimator.fit(part.rows.matrix, self.labels(part.targets), part.weights)
