"""The kernel regressors."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from widemargin.distributed.collections import collected, lazy_on_dask
from widemargin.estimators.base import fitting
from widemargin.estimators.kernel_base import SoftMarginEstimator
from widemargin.estimators.mixins import Regressor
from widemargin.estimators.validation import POSITIVE_OR_INFINITE, RULES, Rule, check_values
from widemargin.runtime.arrays import Floats
from widemargin.runtime.errors import ScaleWarning, warn
from widemargin.training.soft_margin import EpsilonFitter, fit_nu_svr
from widemargin.training.task import Fitter


@dataclass(kw_only=True, eq=False, repr=False)
class _KernelRegressor(Regressor, SoftMarginEstimator):
    C: float = 1.0

    @fitting
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. A row of weight 0 counts as absent."""
        X, y, sample_weight = collected(X, y, sample_weight)
        space = self._space(X, sample_weight)
        targets = check_values(self, y, len(space.weights))
        warn_if_tube_covers(targets[space.weights > 0], getattr(self, "epsilon", 0.0))
        self._fit_one_machine(space, targets, self._fitter())
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Floats:
        """The fitted function's value at each row."""
        return self._scores(X)[:, 0]

    def _fitter(self) -> Fitter:
        raise NotImplementedError


@dataclass(kw_only=True, eq=False, repr=False)
class SVR(_KernelRegressor):
    """Support vector regression, as scikit-learn's `SVR`. See `SVC` for the shared parameters.

    Parameters
    ----------
    C : float, default=1.0
        Infinity demands that every row lie in the tube.
    epsilon : float, default=0.1
        Errors up to this size cost nothing. It is in the units of y.
    """

    epsilon: float = 0.1

    _rules: ClassVar[dict[str, Rule]] = RULES | {"C": POSITIVE_OR_INFINITE}

    def _fitter(self) -> Fitter:
        return EpsilonFitter(self.C, self.epsilon)


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(_KernelRegressor):
    """`SVR` with `nu` in place of `epsilon`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight is outside the tube, and at least this share is support.
    """

    nu: float = 0.5

    def _fitter(self) -> Fitter:
        return partial(fit_nu_svr, C=self.C, nu=self.nu)


def warn_if_tube_covers(targets: Floats, epsilon: float) -> None:
    if 0 < (span := np.ptp(targets)) <= 2 * epsilon:
        warn(
            f"epsilon={epsilon:g} covers the whole target, which spans only {span:.3g}, so the "
            "model is a constant. Lower epsilon, or standardise y.",
            ScaleWarning,
        )
