"""The estimators with support vectors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin

from widemargin.data.dataset import Dataset
from widemargin.data.rows import Rows
from widemargin.distributed.collections import lazy_on_dask
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.estimators.base import Estimator, hyperplanes, in_sparse_interface, score
from widemargin.estimators.probabilities import predict_log_proba, predict_proba
from widemargin.files.model_file import SavedEstimator
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Array, Floats
from widemargin.solvers.result import Status
from widemargin.training.kernel_data import call_kernel
from widemargin.training.spec import Fit, Kind, ModelSpec


@dataclass(kw_only=True, eq=False, repr=False)
class KernelEstimator(Estimator):
    kernel: str | Callable[[Any, Any], Any] = "rbf"
    degree: int = 3
    gamma: str | float = "scale"
    coef0: float = 0.0
    cache_size: float = 200

    @property
    def coef_(self) -> Any:
        """w for each score, read-only. Only the linear kernel has it."""
        if (planes := self._predictor().model.planes) is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if sparse.issparse(self.support_vectors_):
            return in_sparse_interface(planes.copy())
        planes = planes.view()
        planes.flags.writeable = False
        return planes

    def _adopt(self, found: Fit, spec: ModelSpec, dataset: Dataset | ChunkedDataset) -> None:
        super()._adopt(found, spec, dataset)
        in_memory = dataset.dataset() if isinstance(dataset, ChunkedDataset) else dataset
        if callable(spec.kernel):
            self._kernel_to_samples: Any = partial(call_kernel, spec.kernel, other=in_memory.rows)
            self.shape_fit_ = getattr(in_memory.rows, "shape", (len(dataset),))
        else:
            self.shape_fit_ = len(dataset), found.predictor.n_columns
        self.fit_status_ = int(found.certificate.status != Status.OPTIMAL)
        self.n_iter_: Any = int(found.iterations[0])
        if dataset.classes is not None:
            self.n_iter_ = found.iterations.astype(np.int32)
            self.class_weight_ = in_memory.class_weights(spec.class_weight)

    def _hold(self, predictor: Predictor) -> None:
        super()._hold(predictor)
        self._held, self._kernel_to_samples, model = predictor, None, predictor.kernel_model
        assert model is not None
        rows, counts = model.support.rows, model.support.counts
        self.support_ = rows.astype(np.int32 if rows.max(initial=0) < 2**31 else np.intp)
        self.support_vectors_ = np.empty((0, 0)) if model.vectors is None else model.vectors.matrix
        self.n_support_, self.intercept_ = counts.astype(np.int32), model.intercepts
        self.dual_coef_ = model.support.coefficients
        if sparse.issparse(self.support_vectors_):
            self.support_vectors_ = in_sparse_interface(self.support_vectors_)
            self.dual_coef_ = in_sparse_interface(self.dual_coef_)

    def _predictor(self) -> Predictor:
        self._require_fitted()
        return self._held

    def _rows(self, X: Any) -> Rows:
        return Rows(self._kernel_to_samples(X)) if self._kernel_to_samples else super()._rows(X)

    def _saved(self) -> SavedEstimator:
        saved = super()._saved()
        if self._kernel_to_samples:
            raise ValueError(
                "A callable kernel is code, which a model file does not hold. "
                "Use kernel='precomputed'."
            )
        return saved


@dataclass(kw_only=True, eq=False, repr=False)
class KernelClassifier(ClassifierMixin, KernelEstimator):  # type: ignore[misc]
    decision_function_shape: str = "ovr"
    break_ties: bool = False

    _kind: ClassVar[Kind] = "c_svc"
    score = score
    predict_proba = predict_proba
    predict_log_proba = predict_log_proba

    def predict(self, X: Any) -> Array:
        """The class that wins the most pairs.

        If probabilities were fitted, it is the one with the highest class weight × probability.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return super().predict(X)

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """With two classes, a score that is positive for the second.

        With more, a score for each class ("ovr") or for each pair of classes ("ovo").
        """
        is_by_pair = self.decision_function_shape == "ovo" and self._predictor().n_scores > 1
        return self._ask(Predictor.scores if is_by_pair else Predictor.decisions, X)

    @lazy_on_dask
    def signed_distance(self, X: Any) -> Floats:
        """The distance from the boundary in the kernel's space; a column a pair, if several."""
        distances = self._ask(Predictor.pair_distances, X)
        return distances[:, 0] if len(self.classes_) == 2 else distances

    @property
    def probA_(self) -> Floats:
        """LIBSVM's A for each pair, in 1/(1 + exp(A·score + B)). Empty without probabilities."""
        calibration = self._predictor().calibration
        return -calibration.slopes if calibration else np.empty(0)

    @property
    def probB_(self) -> Floats:
        """LIBSVM's B for each pair. With two classes its score has the opposite sign to ours."""
        calibration, sign = self._predictor().calibration, 1 if len(self.classes_) == 2 else -1
        return sign * calibration.offsets if calibration else np.empty(0)

    @property
    def margin_(self) -> Any:
        """1/‖w‖, half the width of the band; an array over the pairs if there are several."""
        with np.errstate(divide="ignore"):
            margins = 1 / self._predictor().model.norms
        return float(margins[0]) if len(margins) == 1 else margins

    @property
    def hyperplane_(self) -> Any:
        """The boundary, with the linear kernel; a list over the pairs if there are several."""
        if (model := self._predictor().model).planes is None:
            raise AttributeError("hyperplane_ is only available when using a linear kernel")
        return hyperplanes(model.planes, model.intercepts)

    def _predictor(self) -> Predictor:
        held = super()._predictor()
        if held.break_ties == self.break_ties and held.classes is self.classes_:
            return held
        return replace(held, classes=self.classes_, break_ties=bool(self.break_ties))


@dataclass(kw_only=True, eq=False, repr=False)
class SVC(KernelClassifier):
    """The soft-margin classifier, with the parameters and attributes of scikit-learn's `SVC`.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a row's hinge loss. Infinity gives the exact hard margin, or raises
        `NotSeparableError`.
    kernel : str or callable, default="rbf"
        "rbf", "laplace", "linear", "poly", "sigmoid", "tanimoto" or "precomputed".
    gamma : {"scale", "auto"} or float, default="scale"
    degree : int, default=3
    coef0 : float, default=0.0
    probability : bool, default=False
        Calibrate probabilities on five folds. `predict` then gives the class with the highest
        class weight × probability.
    class_weight : dict or "balanced", optional
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
    break_ties : bool, default=False
    tol : float, default=1e-3
        On the worst violation of the optimality conditions.
    shrinking : bool, default=True
    cache_size : float, default=200
        Megabytes of kernel values to keep.
    max_iter : int, default=-1
    max_time : float, optional
        Seconds for the fit. If they are too few, it warns, and fits the largest sample that it can.
    n_jobs : int, optional
        Threads; by default all that the process may use. Results do not depend on it.
    warm_start : bool, default=False
        Start from the last fit, if that had as many rows.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int or RandomState, optional
        For the folds of the calibration. Nothing else is random.

    Attributes
    ----------
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_
        As in scikit-learn, as are `coef_`, `n_iter_`, `fit_status_` and `shape_fit_`.
    certificate_ : Certificate
        Objectives are summed over the pairs, and the status and violation are the worst.
    margin_ : float or ndarray of shape (n_pairs,)
    hyperplane_ : Hyperplane or list
        With the linear kernel.

    Examples
    --------
    >>> model = SVC(kernel="linear").fit([[0], [1], [3], [4]], ["a", "a", "b", "b"])
    >>> model.predict([[2.5]]).tolist(), round(model.margin_, 6), str(model.certificate_.status)
    (['b'], 1.0, 'optimal')
    """

    C: float = 1.0
    tol: float = 1e-3
    shrinking: bool = True
    max_iter: int = -1
    warm_start: bool = False
    probability: bool | str = False
    class_weight: dict[Any, float] | str | None = None
    random_state: Any = None


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(KernelClassifier):
    """`SVC` with `nu` in place of `C`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight is inside the margin, and at least this share is support.
    """

    nu: float = 0.5
    tol: float = 1e-3
    shrinking: bool = True
    max_iter: int = -1
    warm_start: bool = False
    probability: bool | str = False
    class_weight: dict[Any, float] | str | None = None
    random_state: Any = None

    _kind: ClassVar[Kind] = "nu_svc"


@dataclass(kw_only=True, eq=False, repr=False)
class HardMarginSVC(KernelClassifier):
    """The exact hard margin, one against one for more than two classes.

    `fit` raises `NotSeparableError`, with a witness, if two classes cannot be separated, and
    `UndecidedError` if precision or time runs out first. The attributes are those of `SVC`, and so
    are the parameters not listed here. With the linear kernel a Dask collection is never collected.

    Parameters
    ----------
    kernel : str or callable, default="linear"
        As for `SVC`, but not "sigmoid".
    fit_intercept : bool, default=True

    Examples
    --------
    >>> round(HardMarginSVC().fit([[0, 0], [6, 8]], [0, 1]).margin_, 12)
    5.0
    """

    kernel: str | Callable[[Any, Any], Any] = "linear"
    fit_intercept: bool = True

    def _spec(self) -> ModelSpec:
        return replace(super()._spec(), C=math.inf)

    def _streams(self) -> bool:
        return self.kernel == "linear"


@dataclass(kw_only=True, eq=False, repr=False)
class IterativeEstimator(KernelEstimator):
    tol: float = 1e-3
    shrinking: bool = True
    max_iter: int = -1
    warm_start: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class SVR(RegressorMixin, IterativeEstimator):  # type: ignore[misc]
    """Support vector regression, as scikit-learn's `SVR`. See `SVC` for the shared parameters.

    Parameters
    ----------
    C : float, default=1.0
        Infinity demands that every row lie in the tube.
    epsilon : float, default=0.1
        Errors up to this size cost nothing. It is in the units of y.
    """

    C: float = 1.0
    epsilon: float = 0.1

    _kind: ClassVar[Kind] = "epsilon_svr"
    score = score


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(RegressorMixin, IterativeEstimator):  # type: ignore[misc]
    """`SVR` with `nu` in place of `epsilon`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight is outside the tube, and at least this share is support.
    """

    C: float = 1.0
    nu: float = 0.5

    _kind: ClassVar[Kind] = "nu_svr"
    score = score


@dataclass(kw_only=True, eq=False, repr=False)
class OneClassSVM(OutlierMixin, IterativeEstimator):  # type: ignore[misc]
    """A boundary around the data, as scikit-learn's `OneClassSVM`. See `SVC` for the rest.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight is flagged.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        ``decision_function = score_samples - offset_``.
    margin_ : float
        The boundary's distance from the origin of the kernel's space.
    """

    nu: float = 0.5

    _kind: ClassVar[Kind] = "one_class"

    def fit(self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the boundary. `y` is ignored."""
        return super().fit(X, cast(Any, None), sample_weight)

    def predict(self, X: Any) -> Array:
        """-1 for an outlier, and +1 otherwise."""
        return super().predict(X)

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """Negative for an outlier."""
        return self._ask(Predictor.decisions, X)

    @lazy_on_dask
    def signed_distance(self, X: Any) -> Floats:
        """The distance from the boundary in the kernel's space."""
        return self._ask(Predictor.distances, X)

    @lazy_on_dask
    def score_samples(self, X: Any) -> Floats:
        """The decision function without its offset."""
        return np.asarray(self.decision_function(X) + self.offset_)

    def _hold(self, predictor: Predictor) -> None:
        super()._hold(predictor)
        self.offset_ = -self.intercept_
        self.margin_ = float(self.offset_[0] / (predictor.model.norms[0] or np.inf))
