"""Estimators that choose their own C and gamma."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.data.duplicates import row_groups
from widemargin.data.rows import Rows
from widemargin.distributed.collections import collected
from widemargin.estimators import validation
from widemargin.estimators.base import Estimator, fitting
from widemargin.estimators.classifiers import SVC, wants_probabilities
from widemargin.estimators.mixins import Classifier, Regressor
from widemargin.estimators.regressors import SVR
from widemargin.estimators.validation import POSITIVE, RULES, Rule, either, one_of
from widemargin.files.model_file import SavedEstimator
from widemargin.kernels.formulas import NAMES
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.errors import warn
from widemargin.runtime.forks import cached_property
from widemargin.training.class_weights import class_weights
from widemargin.training.examples import Examples
from widemargin.training.folds import Fold
from widemargin.training.recipe import Recipe
from widemargin.training.space import KernelChoice
from widemargin.tuning.result import Search, Tried
from widemargin.tuning.scoring import plain_scorer
from widemargin.tuning.search import search
from widemargin.tuning.trials import Outcome, Study

_GRID = either(
    one_of(None),
    (
        lambda values: np.ndim(values) == 1 and len(values) and all(map(POSITIVE[0], values)),
        "a list of finite numbers above 0",
    ),
)


@dataclass(kw_only=True, eq=False, repr=False)
class _Tuned(Estimator):
    Cs: Sequence[float] | None = None
    gammas: Sequence[float] | None = None
    cv: Any = 5
    scoring: Any = None
    kernel: str = "rbf"
    degree: int = 3
    coef0: float = 0.0
    tol: float = 1e-3
    cache_size: float = 200

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "Cs": _GRID,
        "gammas": _GRID,
        "kernel": one_of(*NAMES),
        "scoring": (lambda v: callable(v) or isinstance(v, str | None), "None, a name or a scorer"),
    }
    _tunes: ClassVar[type[SVC] | type[SVR]]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @fitting
    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Search, then fit the best setting to all the rows. No fold splits one of `groups`."""
        X, y, sample_weight = collected(X, y, sample_weight)
        examples = self._examples(X, y, sample_weight)
        labels = (
            examples.targets if examples.classes is None else examples.classes[examples.targets]
        )
        folds = self._folds(examples.rows, labels, groups)
        scorer: Any = plain_scorer
        # Calibrated probabilities decide the predictions, so then votes would score another model.
        if self.scoring is not None or hasattr(self, "predict_proba"):
            template = self._plain().set_params(max_time=None)
            scorer = sklearn_scorer(self.scoring or "accuracy", template, sample_weight is not None)
        choice = KernelChoice(self.kernel, degree=self.degree, coef0=self.coef0)
        study = Study(examples, Recipe(choice, epsilon=getattr(self, "epsilon", 0.0)), scorer)
        with self._solving() as (settings, progress):
            limits: dict[str, Any] = {"tol": self.tol, "cache_bytes": int(self.cache_size * 2**20)}
            found = search(
                study, folds, replace(settings, **limits), progress, self.Cs, self.gammas
            )
        for caution in found.cautions:
            warn(caution)
        best = self._plain().set_params(**_parameters(found.best))
        best.max_time = self.max_time and max(settings.deadline.seconds_left, 1e-9)
        self._hold(best.fit(X, labels, sample_weight).set_params(max_time=self.max_time), found)
        return self

    def predict(self, X: Any) -> Array:
        """By `best_estimator_`."""
        return self._best.predict(X)  # type: ignore[no-any-return]

    @property
    def _best(self) -> Any:
        check_is_fitted(self)
        return self.best_estimator_

    def _plain(self) -> Any:
        """The estimator that is being tuned, with the parameters that both have."""
        shared = {field.name for field in fields(self._tunes)} & set(vars(self))
        return self._tunes(**{name: getattr(self, name) for name in shared})

    def _folds(self, rows: Rows, labels: Array, groups: Any) -> list[Fold]:
        """A number of folds keeps each group on one side or, with no groups, each row's copies."""
        splitter = check_cv(self.cv, labels, classifier=is_classifier(self))
        places = leaders = np.arange(len(labels))
        if isinstance(self.cv, Integral | None) and groups is not None:
            grouped = StratifiedGroupKFold if is_classifier(self) else GroupKFold
            splitter = grouped(min(splitter.n_splits, len(np.unique(groups))))
        elif isinstance(self.cv, Integral | None):
            leaders = row_groups(rows)
        dealt = np.flatnonzero(leaders == places)
        strata = labels[dealt] if is_classifier(self) else np.zeros(len(dealt))
        are_few = len(dealt) < len(places) and np.unique_counts(strata)[1].max() < splitter.n_splits
        if are_few or len(dealt) == len(places):
            splits = splitter.split(rows.matrix, labels, groups)
            folds = [Fold(places[train], places[test]) for train, test in splits]
        else:
            folds = [
                Fold(*(places[np.isin(leaders, dealt[side])] for side in sides))
                for sides in splitter.split(dealt, labels[dealt])
            ]
        if not folds or not all(len(part) for fold in folds for part in fold):
            raise ValueError("cv must give at least one split, with rows on both sides of each.")
        return folds

    def _examples(self, X: Any, y: Any, sample_weight: Any) -> Examples:
        rows = validation.check_rows(self, X, reset=True)
        rows.require_finite()
        weights = validation.check_weights(sample_weight, len(rows))
        if not isinstance(self, SVCCV):
            return Examples(rows, validation.check_values(self, y, len(rows)), weights)
        classes, codes = validation.check_classes(validation.check_targets(self, y, len(rows)))
        class_weights(self.class_weight, classes, codes, weights)  # refuses a single class
        return Examples(rows, codes, weights, classes, self.class_weight)

    def _hold(self, best: Any, found: Search) -> None:
        self._search, self.best_estimator_ = found, best
        self.best_params_, self.best_score_ = _parameters(found.best), found.best.mean
        self.best_index_, self.certificate_ = found.tried.index(found.best), best.certificate_
        self.cv_results_ = _results(found.tried)
        if hasattr(best, "classes_"):
            self.classes_ = best.classes_

    def _saved(self) -> SavedEstimator:
        own = {"name": type(self).__name__, "parameters": self._storable_parameters()}
        return replace(self._best._saved(), search=self._search, **own)  # type: ignore[no-any-return]

    def _restore(self, saved: SavedEstimator) -> None:
        if saved.search is None:
            raise ValueError("The model file is not valid: it lacks the search.")
        for name in {"Cs", "gammas", "cv", "scoring"} - set(saved.parameters):
            setattr(self, name, validation.Unsaved())
        best = self._plain().set_params(**_parameters(saved.search.best))
        best._restore(saved)
        self._restore_inputs(saved)
        self._hold(best, saved.search)


def _parameters(tried: Tried) -> dict[str, float]:
    return {"C": tried.C} | ({} if tried.gamma is None else {"gamma": tried.gamma})


def _results(tried: list[Tried]) -> dict[str, Any]:
    params, scores = list(map(_parameters, tried)), np.array([t.scores for t in tried])
    return {
        "params": params,
        **{f"param_{name}": np.array([p[name] for p in params]) for name in params[0]},
        **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
        "mean_test_score": np.array([t.mean for t in tried]),
        "std_test_score": scores.std(axis=1),
        "rank_test_score": np.array([1 + sum(o.merit > t.merit for o in tried) for t in tried]),
        "n_rows": np.array([t.n_rows for t in tried]),
    }


@dataclass(kw_only=True, eq=False, repr=False)
class SVCCV(Classifier, _Tuned):
    """`SVC` with C and gamma chosen by cross-validation. See `SVC` for the other parameters.

    Parameters
    ----------
    Cs, gammas : list of float, optional
        Given both, every setting is scored on all the rows, as by `GridSearchCV`. One left out
        takes its range from the data, and widens while the best value is at its end; on large data
        poor settings are then dropped after a trial on a sample.
    cv : int, splitter or iterable, default=5
        As in scikit-learn, except that a number of folds never parts equal rows, or `groups`.
    scoring : str or callable, optional
        As in scikit-learn; by default accuracy. `score` is accuracy regardless.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_
        As for `GridSearchCV`. ``cv_results_["n_rows"]`` is the sample that each setting reached.

    Examples
    --------
    >>> X, y = [[n] for n in range(20)], [n // 10 for n in range(20)]
    >>> sorted(SVCCV(Cs=[1, 10], gammas=[0.01, 0.1]).fit(X, y).best_params_)
    ['C', 'gamma']
    """

    class_weight: dict[Any, float] | str | None = None
    probability: bool = False
    random_state: Any = None

    _tunes: ClassVar[type[SVC]] = SVC

    def decision_function(self, X: Any) -> Floats:
        """By `best_estimator_`."""
        return self._best.decision_function(X)  # type: ignore[no-any-return]

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """By `best_estimator_`."""
        return self._best.predict_proba(X)  # type: ignore[no-any-return]


@dataclass(kw_only=True, eq=False, repr=False)
class SVRCV(Regressor, _Tuned):
    """`SVR` with C and gamma chosen by cross-validation, by default for R². See `SVCCV`.

    Parameters
    ----------
    epsilon : float, default=0.1
    """

    epsilon: float = 0.1

    _tunes: ClassVar[type[SVR]] = SVR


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
