"""The methods of a classifier that was asked for probabilities."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from widemargin.distributed.collections import lazy_on_dask
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Floats


def has_probabilities(estimator: Any) -> bool:
    return vars(estimator).get("probability") not in (None, False, "deprecated")


def wants_probabilities(estimator: Any) -> bool:
    if not has_probabilities(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@available_if(wants_probabilities)  # type: ignore[untyped-decorator]
@lazy_on_dask
def predict_proba(self: Any, X: Any) -> Floats:
    """The probability of each class, in the order of `classes_`."""
    if not self._predictor().has_probabilities:
        raise NotFittedError("predict_proba is not available when fitted with probability=False")
    return np.asarray(self._ask(Predictor.probabilities, X))


@available_if(wants_probabilities)  # type: ignore[untyped-decorator]
@lazy_on_dask
def predict_log_proba(self: Any, X: Any) -> Floats:
    """The logarithm of `predict_proba`."""
    return np.asarray(np.log(self.predict_proba(X)))
