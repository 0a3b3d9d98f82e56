"""Novelty detection."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from widemargin.distributed.collections import collected, lazy_on_dask
from widemargin.estimators.base import fitting
from widemargin.estimators.kernel_base import SoftMarginEstimator
from widemargin.models.kernel_model import KernelModel
from widemargin.runtime.arrays import Floats, Indices
from widemargin.training.soft_margin import fit_one_class


@dataclass(kw_only=True, eq=False, repr=False)
class OneClassSVM(OutlierMixin, SoftMarginEstimator):  # type: ignore[misc]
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

    @fitting
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the boundary. `y` is ignored."""
        X, _, sample_weight = collected(X, None, sample_weight)
        space = self._space(X, sample_weight, has_intercept=False)
        self._fit_one_machine(space, space.weights, partial(fit_one_class, nu=self.nu))
        return self

    @lazy_on_dask
    def decision_function(self, X: Any) -> Floats:
        """Negative for an outlier."""
        return self._scores(X)[:, 0]

    @lazy_on_dask
    def signed_distance(self, X: Any) -> Floats:
        """The distance from the boundary in the kernel's space."""
        return np.asarray(self.decision_function(X) / self._model.norms[0])

    @lazy_on_dask
    def score_samples(self, X: Any) -> Floats:
        """The decision function without its offset."""
        return np.asarray(self.decision_function(X) + self.offset_)

    @lazy_on_dask
    def predict(self, X: Any) -> Indices:
        """-1 for an outlier, and +1 otherwise."""
        return np.where(self._scores(X, signs_only=True)[:, 0] < 0, -1, 1)

    def _hold(self, model: KernelModel) -> None:
        super()._hold(model)
        self.offset_ = -model.intercepts
        self.margin_ = float(self.offset_[0] / (model.norms[0] or np.inf))
