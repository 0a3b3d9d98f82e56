"""The linear soft-margin estimators."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin

from widemargin.data.dataset import Dataset, as_labels
from widemargin.data.rows import as_rows
from widemargin.distributed.collections import lazy_on_dask
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.estimators.base import Estimator, hyperplanes, in_sparse_interface, score
from widemargin.estimators.probabilities import predict_log_proba, predict_proba
from widemargin.estimators.validation import check_classes
from widemargin.models.predictor import LinearModel, Predictor
from widemargin.runtime.arrays import Floats
from widemargin.training.spec import Fit, Kind, ModelSpec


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

    @property
    def hyperplane_(self) -> Any:
        """The fitted plane, or a list with one for each class. None stands for w = 0."""
        model = self._predictor().model
        return hyperplanes(model.planes, model.intercepts)

    def _streams(self) -> bool:
        return True

    def _adopt(self, found: Fit, spec: ModelSpec, dataset: Dataset | ChunkedDataset) -> None:
        # The duals are as long as the data, so they are kept only if they will be used.
        super()._adopt(found if self.warm_start else replace(found, duals=None), spec, dataset)
        self.n_iter_ = int(found.iterations.max())

    def _hold(self, predictor: Predictor) -> None:
        super()._hold(predictor)
        planes, intercepts = predictor.model.planes, predictor.model.intercepts
        self._calibration = predictor.calibration
        self.coef_: Any = planes[0] if predictor.classes is None else planes
        self.intercept_ = intercepts if self.fit_intercept or intercepts.any() else 0.0

    def _predictor(self) -> Predictor:
        """From the public attributes, which a user may have set by hand."""
        self._require_fitted()
        coef = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        planes = np.array(coef, np.float64, copy=None, ndmin=2)
        model = LinearModel(planes, np.zeros(len(planes)) + self.intercept_)
        classes = np.asarray(self.classes_) if self._kind == "linear_svc" else None
        facts = vars(self).get("certificate_"), vars(self).get("_calibration")
        return Predictor(planes.shape[1], classes, *facts, linear_model=model)


@dataclass(eq=False, repr=False)
class LinearSVC(ClassifierMixin, _LinearEstimator):  # type: ignore[misc]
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
        An iteration is a Newton step, or ten epochs of coordinate descent.
    dual
        Accepted, and without effect: the data's shape picks the solver.
    probability, random_state, max_time, n_jobs, warm_start, verbose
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
    probability: bool = False

    _kind: ClassVar[Kind] = "linear_svc"
    score = score
    predict_proba = predict_proba
    predict_log_proba = predict_log_proba

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """With two classes, a score that is positive for the second; otherwise one for each."""
        return self._ask(Predictor.decisions, X)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        self.coef_ = in_sparse_interface(self._predictor().model.planes)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        self.coef_ = self._predictor().model.planes
        return self

    def _spec(self) -> ModelSpec:
        spec = super()._spec()
        if (spec.penalty, spec.loss, spec.is_crammer_singer) == ("l1", "hinge", False):
            raise ValueError(
                "Unsupported set of arguments: penalty='l1' does not go with loss='hinge', "
                f"whatever the solver (dual={self.dual})."
            )
        return spec


@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVR(RegressorMixin, _LinearEstimator):  # type: ignore[misc]
    """Linear support vector regression. See `LinearSVC` for the shared parameters.

    Parameters
    ----------
    epsilon : float, default=0.0
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
    """

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    _kind: ClassVar[Kind] = "linear_svr"
    score = score


def l1_min_c(
    X: Any,
    y: ArrayLike,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float | None = None,
) -> float:
    """The largest C at which an L1-penalised classifier has no non-zero weight.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n, d)
    y : array-like of shape (n,)
    loss : {"squared_hinge", "log"}, default="squared_hinge"
    fit_intercept : bool, default=True
    intercept_scaling : float, optional
        As for `LinearSVC`. A penalised intercept counts as a weight; a free one does not.

    Examples
    --------
    >>> l1_min_c([[0], [2]], [0, 1])
    0.25
    """
    if loss not in ("squared_hinge", "log"):
        raise ValueError(f"loss must be 'squared_hinge' or 'log', not {loss!r}.")
    rows = as_rows(X)
    rows.require_finite()
    classes, codes = check_classes(as_labels(y, len(rows)))
    steepest = 0.0
    for code in range(len(classes)):
        residuals = (codes == code) * 2.0 - 1
        if fit_intercept and intercept_scaling is None:
            residuals -= residuals.mean()
        elif fit_intercept and intercept_scaling:
            steepest = max(steepest, abs(residuals.sum() * intercept_scaling))
        steepest = max(steepest, np.abs(rows.weighted_sum(residuals)).max())
    if not steepest:
        raise ValueError("Ill-posed l1_min_c calculation: l1 will always select zero coefficients.")
    return float((0.5 if loss == "squared_hinge" else 2.0) / steepest)
