"""Estimators that choose their own C and gamma."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    RegressorMixin,
    TransformerMixin,
    clone,
    is_classifier,
)
from sklearn.metrics import get_scorer
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import make_pipeline
from sklearn.utils._param_validation import InvalidParameterError
from sklearn.utils.metaestimators import available_if

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import row_groups
from widemargin.data.rows import Rows
from widemargin.distributed.collections import collected, lazy_on_dask
from widemargin.estimators.base import OWN_RULES, Estimator, score
from widemargin.estimators.kernel import SVC, SVR
from widemargin.estimators.local import LocalSVC, LocalSVR
from widemargin.estimators.probabilities import has_probabilities, wants_probabilities
from widemargin.estimators.scoring import StandIn
from widemargin.estimators.validation import check_dataset, check_rows
from widemargin.files.model_file import SavedEstimator
from widemargin.kernels.functions import KINDS
from widemargin.models.predictor import Predictor
from widemargin.models.scales import Scales
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.errors import ScaleWarning, warn
from widemargin.training.spec import (
    BOOLEAN,
    POSITIVE,
    RULES,
    Kind,
    ModelSpec,
    ParameterRule,
    either,
    one_of,
)
from widemargin.training.validation import Fold
from widemargin.tuning.result import CVResult, Search
from widemargin.tuning.scales import learn_scales
from widemargin.tuning.search import search
from widemargin.tuning.trials import Outcome, Study, plain_scorer

_GRID = either(
    one_of(None),
    (
        lambda values: np.ndim(values) == 1 and len(values) and all(map(POSITIVE[0], values)),
        "a list of finite numbers above 0",
    ),
)


@dataclass(frozen=True)
class Unsaved:
    """Stands for an object that a model file could not hold, so that no refit goes without it."""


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
    cell_size: int | None = None
    learn_scales: bool = False

    _own_rules: ClassVar[dict[str, ParameterRule]] = OWN_RULES | {
        "Cs": _GRID,
        "gammas": _GRID,
        "kernel": one_of(*KINDS),
        "learn_scales": BOOLEAN,
        "cell_size": either(one_of(None), RULES["cell_size"]),
        "scoring": (lambda v: callable(v) or isinstance(v, str | None), "None, a name or a scorer"),
    }
    _tunes: ClassVar[tuple[Any, Any]]  # without cells, and with them

    def __sklearn_is_fitted__(self) -> bool:
        return "best_estimator_" in vars(self)

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Search, then fit the best setting to all the rows. No fold splits one of `groups`."""
        with self._refitting() as (draft, spec, settings):
            X, y, sample_weight = collected(X, y, sample_weight)
            dataset = check_dataset(draft, replace(spec, epsilon=0.0), X, y, sample_weight)
            dataset.rows.require_finite()
            labels, scorer = _labels(dataset, dataset.targets), cast(Any, plain_scorer)
            # Calibrated probabilities decide the predictions, so votes would score another model.
            if self.scoring is not None or has_probabilities(self):
                template = self._plain().set_params(max_time=None)
                scorer = sklearn_scorer(
                    self.scoring or "accuracy", template, sample_weight is not None
                )
            folds = self._folds(dataset.rows, labels, groups)
            learned = learn_scales(dataset, spec, folds, settings) if self.learn_scales else None
            scales, study = learned.scales if learned else None, Study(dataset, spec, scorer)
            found = search(study, folds, settings, self.Cs, self.gammas, learned)
            for caution in found.cautions:
                warn(caution)
            best = self._plain().set_params(**_parameters(found.best))
            best.max_time = self.max_time and max(settings.deadline.seconds_left, 1e-9)
            features = scales.apply(dataset.rows).matrix if scales else X
            with warnings.catch_warnings():
                if scales:  # which are meant to let some columns dominate
                    warnings.simplefilter("ignore", ScaleWarning)
                best.fit(features, labels, sample_weight).set_params(max_time=self.max_time)
            draft._hold_search(best, found, scales)
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        """By `best_estimator_`."""
        return self._best.predict(X)  # type: ignore[no-any-return]

    @property
    def _best(self) -> Any:
        self._require_fitted()
        return self.best_estimator_

    def _predictor(self) -> Predictor:
        self._require_fitted()
        return self._svm._predictor().behind(self._scales)  # type: ignore[no-any-return]

    def _plain(self) -> Any:
        """The estimator that is being tuned, with the parameters that both have."""
        kind = self._tunes[self.cell_size is not None]
        shared = {field.name for field in fields(kind)} & set(vars(self))
        return kind(**{name: getattr(self, name) for name in shared})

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
                Fold(places[np.isin(leaders, dealt[train])], places[np.isin(leaders, dealt[test])])
                for train, test in splitter.split(dealt, labels[dealt])
            ]
        if not folds or not all(len(part) for fold in folds for part in fold[:2]):
            raise ValueError("cv must give at least one split, with rows on both sides of each.")
        return folds

    def _spec(self) -> ModelSpec:
        for name, value in vars(self).items():
            if isinstance(value, Unsaved):
                raise InvalidParameterError(
                    f"The {name!r} parameter of {type(self).__name__} was an object, which a model "
                    f"file does not hold. Call set_params({name}=...)."
                )
        return replace(super()._spec(), calibration_seed=None)  # only the last fit is calibrated

    def _hold_search(self, best: Any, found: Search, scales: Scales | None) -> None:
        self._search, self._scales, self._svm = found, scales, best
        self.best_estimator_ = best
        if scales:
            names = vars(self).get("feature_names_in_")
            self.best_estimator_ = make_pipeline(ScalesTransformer(scales, names), best)
        self.best_params_, self.best_score_ = _parameters(found.best), found.best.mean
        self.best_index_, self.cv_results_ = found.tried.index(found.best), _results(found.tried)
        self._hold(best._predictor())

    def _saved(self) -> SavedEstimator:
        own: dict[str, Any] = {
            "name": type(self).__name__,
            "parameters": self._storable_parameters(),
        }
        self._require_fitted()
        saved = self._svm._saved()
        own |= {"predictor": self._predictor(), "search": self._search}
        return replace(saved, feature_names=vars(self).get("feature_names_in_"), **own)  # type: ignore[no-any-return]

    def _restore(self, saved: SavedEstimator) -> None:
        if saved.search is None:
            raise ValueError("The model file is not valid: it lacks the search.")
        for name in {"Cs", "gammas", "cv", "scoring"} - set(saved.parameters):
            setattr(self, name, Unsaved())
        best = self._plain().set_params(**_parameters(saved.search.best))
        scales, names = saved.predictor.scales, saved.feature_names
        best._restore(
            replace(
                saved,
                predictor=saved.predictor.on_features,
                feature_names=None if scales else names,
            )
        )
        super()._restore(replace(saved, attributes={}))
        self._hold_search(best, saved.search, scales)


@dataclass(eq=False, repr=False)
class ScalesTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Scales that a search has learned, as a step of a pipeline. `fit` does not change them."""

    scales: Scales
    feature_names: Array | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return True

    @property
    def n_features_in_(self) -> int:
        return self.scales.n_columns

    @property
    def feature_names_in_(self) -> Array:
        if self.feature_names is None:
            raise AttributeError("feature_names_in_")
        return self.feature_names

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> Any:
        (rows := check_rows(self, collected(X)[0], reset=False)).require_finite()
        return self.scales.apply(rows).matrix


def _labels(dataset: Dataset, targets: Array) -> Array:
    return targets if dataset.classes is None else dataset.classes[targets]


def _parameters(tried: CVResult) -> dict[str, float]:
    return {"C": tried.C} | ({} if tried.gamma is None else {"gamma": tried.gamma})


def _results(tried: list[CVResult]) -> dict[str, Any]:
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
class SVCCV(ClassifierMixin, _Tuned):  # type: ignore[misc]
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
    cell_size : int, optional
        Tune a `LocalSVC` with such cells. An axis left out is then searched on a sample of them.
    learn_scales : bool, default=False
        Learn each column's scale within each fold, as `widemargin fit --tune` does with
        ``kernel="laplace"``. `best_estimator_` is then a pipeline that starts with their mean.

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

    _tunes: ClassVar[tuple[Any, Any]] = SVC, LocalSVC
    _kind: ClassVar[Kind] = "c_svc"
    score = score

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """By `best_estimator_`."""
        return self._best.decision_function(X)  # type: ignore[no-any-return]

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    @lazy_on_dask
    def predict_proba(self, X: Any) -> Floats:
        """By `best_estimator_`."""
        return self._best.predict_proba(X)  # type: ignore[no-any-return]


@dataclass(kw_only=True, eq=False, repr=False)
class SVRCV(RegressorMixin, _Tuned):  # type: ignore[misc]
    """`SVR` with C and gamma chosen by cross-validation, by default for R². See `SVCCV`.

    Parameters
    ----------
    epsilon : float, default=0.1
    """

    epsilon: float = 0.1

    _tunes: ClassVar[tuple[Any, Any]] = SVR, LocalSVR
    _kind: ClassVar[Kind] = "epsilon_svr"
    score = score


def sklearn_scorer(scoring: Any, template: Any, is_weighted: bool) -> Callable[[Outcome], float]:
    if scoring in ("neg_log_loss", "neg_brier_score") and not has_probabilities(template):
        raise ValueError(f"scoring={scoring!r} needs probability=True.")
    return partial(_score, get_scorer(scoring), template, is_weighted)


def _score(scorer: Any, template: Any, is_weighted: bool, outcome: Outcome) -> float:
    dataset, spec, (train, test, _) = outcome.dataset, outcome.spec, outcome.fold

    def refit() -> Any:
        part, estimator = dataset.take(train), clone(template)
        estimator.set_params(C=spec.C, gamma=spec.gamma, n_jobs=1, verbose=False)
        return estimator.fit(part.rows.matrix, _labels(part, part.targets), part.weights)

    held_out = dataset.rows.take(test).matrix
    predictions = None if has_probabilities(template) else _labels(dataset, outcome.predictions)
    stand_in = StandIn(template, refit, dataset.classes, held_out, predictions, outcome.decisions)
    extras = {"sample_weight": dataset.weights[test]} if is_weighted else {}
    return float(scorer(stand_in, held_out, _labels(dataset, dataset.targets[test]), **extras))
