"""The linear soft-margin estimators."""

from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import lazy_on_dask
from widemargin.estimators import validation
from widemargin.estimators.base import Estimator, fitting, in_sparse_interface
from widemargin.estimators.classifier_base import hyperplanes
from widemargin.estimators.mixins import Classifier, Regressor
from widemargin.estimators.regressors import warn_if_tube_covers
from widemargin.estimators.validation import BOOLEAN, COUNT, POSITIVE, RULES, Rule, either, one_of
from widemargin.files.model_file import SavedEstimator
from widemargin.models.linear_model import LinearModel, highest
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.threads import single_threaded_blas
from widemargin.solvers.linear.design import Design
from widemargin.solvers.linear.loss import Loss
from widemargin.solvers.settings import Settings
from widemargin.training.class_weights import class_weights
from widemargin.training.linear import LinearFit, Objective, OneAgainstRest, fit_jointly, fit_planes
from widemargin.training.passes import fit_planes_in_passes

LINEAR_RULES = RULES | {
    "dual": either(BOOLEAN, one_of("auto")),
    "intercept_scaling": either(one_of(None), POSITIVE),
    "max_iter": COUNT,
    "multi_class": one_of("ovr", "crammer_singer"),
    "penalty": one_of("l1", "l2"),
}


@dataclass(kw_only=True, eq=False, repr=False)
class _LinearEstimator(Estimator):
    C: float = 1.0
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float | None = None
    dual: bool | str = "auto"
    max_iter: int = 1000
    warm_start: bool = False
    random_state: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def hyperplane_(self) -> Any:
        """The fitted plane, or a list with one for each class. None stands for w = 0."""
        check_is_fitted(self)
        return hyperplanes(self._planes, np.broadcast_to(self.intercept_, len(self._planes)))

    @property
    def _planes(self) -> Floats:
        planes = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        return np.atleast_2d(np.asarray(planes, np.float64))

    @property
    def _model(self) -> LinearModel:
        """From the public attributes, which a user may have set by hand."""
        planes = self._planes
        return LinearModel(planes, np.zeros(len(planes)) + self.intercept_)

    def _design(self, X: Any) -> Design:
        rows = validation.check_rows(self, X, reset=True)
        return Design.of(rows, self.fit_intercept, self.intercept_scaling)

    def _fit_in_passes(self, X: Any, y: Any, sample_weight: Any, *, is_squared: bool) -> Self:
        for name, value in (("penalty", "l1"), ("multi_class", "crammer_singer")):
            if getattr(self, name, None) == value:
                raise ValueError(
                    f"{name}={value!r} cannot run on a Dask collection, since its solver works "
                    "row by row. Leave it out, or compute() the data first."
                )
        survey = validation.check_chunks(self, X, y, sample_weight)
        (_, rows, labels, weights), classes = survey.sample, survey.classes
        objective = Objective(self.C, is_squared, epsilon=getattr(self, "epsilon", 0.0))
        if classes is not None:
            factors = class_weights(
                self.class_weight, classes, classes.searchsorted(labels), weights
            )
            objective = replace(objective, classes=classes, factors=factors)
        design = Design.of(rows, self.fit_intercept, self.intercept_scaling)
        with self._solving() as (settings, progress):
            fit = fit_planes_in_passes(
                survey, design, objective, settings, progress, self._previous
            )
        if classes is not None:
            self.classes_ = classes
        self._adopt(fit)
        return self

    def _settings(self) -> Settings:
        return replace(super()._settings(), tol=self.tol, max_iterations=self.max_iter)

    @property
    def _previous(self) -> LinearFit | None:
        return getattr(self, "_fit", None) if self.warm_start else None

    def _adopt(self, fit: LinearFit) -> None:
        # The multipliers are as long as the data, so they are kept only if they will be used.
        self._fit = fit if self.warm_start else replace(fit, multipliers=[np.empty(0)])
        self._hold(fit.model)
        self.n_iter_ = fit.iterations
        self._certify(fit.certificate)

    def _hold(self, model: LinearModel) -> None:
        self.coef_: Any = model.planes if is_classifier(self) else model.planes[0]
        self.intercept_ = model.intercepts if self.fit_intercept or model.intercepts.any() else 0.0

    def _predictor(self) -> Predictor:
        model = self._model
        classes = np.asarray(self.classes_) if is_classifier(self) else None
        certificate = getattr(self, "certificate_", None)
        return Predictor(model.planes.shape[1], classes, certificate, linear_model=model)

    def _restore(self, saved: SavedEstimator) -> None:
        super()._restore(saved)
        if saved.predictor.linear_model is None:
            raise ValueError("it has no planes")
        self._hold(saved.predictor.linear_model)

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        rows = validation.check_rows(self, X, reset=False)
        rows.require_finite()
        with single_threaded_blas() if self.n_jobs == 1 else nullcontext():
            return self._model.values(rows)


@dataclass(eq=False, repr=False)
class LinearSVC(Classifier, _LinearEstimator):
    """The linear soft-margin classifier, as scikit-learn's `LinearSVC` but with a free intercept.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The L1 penalty goes only with the squared hinge.
    C : float, default=1.0
    tol : float, default=1e-4
        Stop when the duality gap is at most this share of the objective.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        Crammer-Singer has its own loss and ignores `penalty` and `loss`.
    fit_intercept : bool, default=True
    intercept_scaling : float, optional
        By default the intercept is free. A number penalises it exactly as scikit-learn does.
    class_weight : dict or "balanced", optional
    max_iter : int, default=1000
        An iteration is a Newton step, or ten sweeps of coordinate descent.
    dual, random_state
        Accepted, and without effect: the data's shape picks the solver, and it is deterministic.
    max_time, n_jobs, warm_start, verbose
        As for `SVC`.

    Attributes
    ----------
    coef_, intercept_, classes_, n_iter_
        As in scikit-learn.
    certificate_ : Certificate
        Its `violation` is the gap as a share of the objective.
    hyperplane_ : Hyperplane or list

    Examples
    --------
    >>> LinearSVC().fit([[100], [101], [103], [104]], [0, 0, 1, 1]).predict([[101.5]]).tolist()
    [0]
    """

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: KW_ONLY
    multi_class: str = "ovr"
    class_weight: dict[Any, float] | str | None = None

    _rules: ClassVar[dict[str, Rule]] = LINEAR_RULES | {"loss": one_of("hinge", "squared_hinge")}

    @fitting
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the planes. A row of weight 0 counts as absent."""
        if is_dask(X):
            return self._fit_in_passes(X, y, sample_weight, is_squared=self.loss != "hinge")
        design, is_joint = self._design(X), self.multi_class == "crammer_singer"
        if (self.penalty, self.loss, is_joint) == ("l1", "hinge", False):
            raise ValueError(
                "Unsupported set of arguments: penalty='l1' does not go with loss='hinge', "
                f"whatever the solver (dual={self.dual})."
            )
        weights = validation.check_weights(sample_weight, len(design.rows))
        classes, codes = validation.check_classes(validation.check_targets(self, y, len(weights)))
        factors = class_weights(self.class_weight, classes, codes, weights)
        losses = OneAgainstRest(codes, self.C * weights, factors, self.loss == "squared_hinge")
        with self._solving() as (settings, progress):
            if is_joint:
                costs = losses.costs * factors[codes]
                reporting = replace(settings, report=progress.reporter(0))
                fit = fit_jointly(design, codes, costs, len(classes), reporting, self._previous)
                progress.finish(0)
            else:
                fit = fit_planes(
                    design, losses, settings, progress, self._previous, is_l1=self.penalty == "l1"
                )
        self.classes_ = classes
        self._adopt(fit)
        return self

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """With two classes, a score that is positive for the second; otherwise one for each."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        """The class with the highest score."""
        codes = highest(self._scores(X))
        return np.asarray(np.asarray(self.classes_)[codes])

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = in_sparse_interface(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = self._planes
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVR(Regressor, _LinearEstimator):
    """Linear support vector regression. See `LinearSVC` for the shared parameters.

    Parameters
    ----------
    epsilon : float, default=0.0
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
    """

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    _rules: ClassVar[dict[str, Rule]] = LINEAR_RULES | {
        "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive")
    }

    @fitting
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the plane. A row of weight 0 counts as absent."""
        is_squared = self.loss == "squared_epsilon_insensitive"
        if is_dask(X):
            return self._fit_in_passes(X, y, sample_weight, is_squared=is_squared)
        design = self._design(X)
        weights = validation.check_weights(sample_weight, len(design.rows))
        targets = validation.check_values(self, y, len(weights))
        warn_if_tube_covers(targets[weights > 0], self.epsilon)
        loss = Loss.of(targets, self.C * weights, is_squared=is_squared, epsilon=self.epsilon)
        with self._solving() as (settings, progress):
            fit = fit_planes(design, [loss], settings, progress, self._previous)
        self._adopt(fit)
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Floats:
        """The plane's value at each row."""
        return self._scores(X)[:, 0]
