"""The kernel classifiers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import lazy_on_dask
from widemargin.estimators.base import fitting
from widemargin.estimators.classifier_base import KernelClassifier
from widemargin.estimators.kernel_base import SoftMarginEstimator
from widemargin.estimators.validation import (
    POSITIVE_OR_INFINITE,
    RULES,
    Rule,
    check_chunks,
)
from widemargin.runtime.arrays import Floats
from widemargin.runtime.errors import warn
from widemargin.training.class_weights import class_weights
from widemargin.training.classification import Labelling
from widemargin.training.hard_margin import fit_hard_margin
from widemargin.training.passes import fit_hard_margin_in_passes
from widemargin.training.soft_margin import CFitter, NuFitter, largest_nu
from widemargin.training.task import Fitter


def wants_probabilities(estimator: Any) -> bool:
    if estimator.probability == "deprecated" or not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class _SoftMarginClassifier(KernelClassifier, SoftMarginEstimator):
    probability: bool | str = False
    class_weight: dict[Any, float] | str | None = None
    random_state: Any = None

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    @lazy_on_dask
    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        check_is_fitted(self)
        if self._calibration is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return self._scores(X, self._calibration.probabilities)

    @available_if(wants_probabilities)  # type: ignore[untyped-decorator]
    @lazy_on_dask
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))

    @property
    def probA_(self) -> Floats:
        """LIBSVM's A for each pair, in 1/(1 + exp(A·score + B)). Empty without probabilities."""
        check_is_fitted(self)
        return -self._calibration.slopes if self._calibration else np.empty(0)

    @property
    def probB_(self) -> Floats:
        """LIBSVM's B for each pair. With two classes its score has the opposite sign to ours."""
        check_is_fitted(self)
        sign = 1 if len(self.classes_) == 2 else -1
        return sign * self._calibration.offsets if self._calibration else np.empty(0)

    def _calibration_seed(self) -> int | None:
        if not hasattr(self, "predict_proba"):
            return None
        return int(check_random_state(self.random_state).randint(2**31 - 1))


@dataclass(kw_only=True, eq=False, repr=False)
class SVC(_SoftMarginClassifier):
    """The soft-margin classifier, with the parameters and attributes of scikit-learn's `SVC`.

    Parameters
    ----------
    C : float, default=1.0
        The cost of a row's hinge loss. Infinity gives the exact hard margin, or raises
        `NotSeparableError`.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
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

    _rules: ClassVar[dict[str, Rule]] = RULES | {"C": POSITIVE_OR_INFINITE}

    def _fitter(self, labelling: Labelling, sample_weights: Floats) -> Fitter:
        return fit_hard_margin if math.isinf(self.C) else CFitter(self.C)


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(_SoftMarginClassifier):
    """`SVC` with `nu` in place of `C`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight is inside the margin, and at least this share is support.
    """

    nu: float = 0.5

    _if_stalled: ClassVar[str] = (
        " The likeliest cause is a nu below the share of rows that the classes overlap by, which "
        "leaves next to no margin; with none, the model predicts the larger class. Raise nu."
    )

    def _fitter(self, labelling: Labelling, sample_weights: Floats) -> Fitter:
        largest, complaint = _largest_nu(labelling, labelling.weights)
        if self.nu > largest * (1 + 1e-12):
            if self.nu > _largest_nu(labelling, sample_weights)[0] * (1 + 1e-12):
                raise ValueError(f"specified nu is infeasible: {complaint}")
            warn(f"With class_weight, nu is lowered to fit: {complaint}")
        return NuFitter(self.nu)


def _largest_nu(labelling: Labelling, weights: Floats) -> tuple[float, str]:
    totals = np.bincount(labelling.codes, weights)
    lightest, heaviest = np.where(totals > 0, totals, np.inf).argmin(), totals.argmax()
    light, heavy = labelling.classes[[lightest, heaviest]].tolist()
    largest = largest_nu(totals[lightest], totals[heaviest])
    digits = 10 ** (5 - math.floor(math.log10(largest)))  # rounded down, so that it can be used
    return largest, (
        f"class {light!r} is too small beside class {heavy!r}. "
        f"The largest feasible nu is {math.floor(largest * digits + 1e-7) / digits:g}."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class HardMarginSVC(KernelClassifier):
    """The exact hard margin, one against one for more than two classes.

    `fit` raises `NotSeparableError`, with a witness, if two classes cannot be separated, and
    `UndecidedError` if precision or time runs out first. The attributes are those of `SVC`, and so
    are the parameters not listed here.

    Parameters
    ----------
    kernel : {"linear", "rbf", "poly", "precomputed"} or callable, default="linear"
    fit_intercept : bool, default=True

    Examples
    --------
    >>> round(HardMarginSVC().fit([[0, 0], [6, 8]], [0, 1]).margin_, 12)
    5.0
    """

    kernel: str | Callable[[Any, Any], Any] = "linear"
    fit_intercept: bool = True

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit each pair of classes. With the linear kernel a Dask collection is never collected."""
        if is_dask(X) and self.kernel == "linear":
            return self._fit_in_passes(X, y, sample_weight)
        return super().fit(X, y, sample_weight)

    @fitting
    def _fit_in_passes(self, X: Any, y: Any, sample_weight: Any) -> Self:
        survey = check_chunks(self, X, y, sample_weight)
        assert survey.classes is not None
        codes = survey.classes.searchsorted(survey.sample.y)
        factors = class_weights(None, survey.classes, codes, survey.sample.weights)
        with self._solving() as (settings, progress):
            model, machines = fit_hard_margin_in_passes(
                survey, self.fit_intercept, settings, progress
            )
        self.classes_, self.class_weight_ = survey.classes, factors
        self.shape_fit_ = survey.n_rows, self.n_features_in_
        self._calibration = None
        self._hold(model)
        self._account_for(machines)
        return self

    def _fitter(self, labelling: Labelling, sample_weights: Floats) -> Fitter:
        return partial(fit_hard_margin, fit_intercept=bool(self.fit_intercept))
