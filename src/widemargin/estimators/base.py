"""What every estimator shares: threads, a time limit, progress and the certificate.

Estimators are dataclasses, whose generated __init__ is just what scikit-learn asks for.
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from widemargin.estimators.validation import RULES, Rule, check_parameters
from widemargin.files.model_file import SavedEstimator
from widemargin.models.predictor import Predictor
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.errors import warn
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers, single_threaded_blas, thread_count
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings

_BOOKKEEPING = ("n_iter_", "fit_status_", "shape_fit_", "class_weight_")
_OF_THE_INPUT = ("n_features_in_", "feature_names_in_", "_first_index")

Fit = TypeVar("Fit", bound=Callable[..., Any])


def fitting(fit: Fit) -> Fit:
    """Make a `fit` method change everything or nothing, within its threads and its time.

    It runs on a draft, so an error or Ctrl-C leaves the last good model whole.
    """

    @functools.wraps(fit)
    def fit_draft(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        check_parameters(estimator, estimator._rules)
        draft = object.__new__(type(estimator))
        vars(draft).update({k: v for k, v in vars(estimator).items() if k not in _OF_THE_INPUT})
        draft._deadline = Deadline(estimator.max_time)
        with Workers(thread_count(estimator.n_jobs)):
            fit(draft, *args, **kwargs)
        del draft._deadline
        draft._accept_parameters()
        estimator.__dict__ = vars(draft)
        return estimator

    return cast(Fit, fit_draft)


def in_sparse_interface(matrix: Any) -> Any:
    """CSR of the kind that scikit-learn is configured to return."""
    is_array = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if is_array else sparse.csr_matrix)(matrix)


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    verbose: bool | int = False
    n_jobs: int | None = None
    max_time: float | None = None

    _rules: ClassVar[dict[str, Rule]] = RULES
    _if_stalled: ClassVar[str] = ""

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "intercept_")

    def save(self, path: str | os.PathLike[str], format: str = "widemargin") -> None:
        """Write the model file, or with ``format="libsvm"`` LIBSVM's. See `widemargin.save`."""
        from widemargin.estimators.persistence import save  # the file readers are slow to import

        save(self, path, format)

    def to_sklearn(self) -> Any:
        """The fitted scikit-learn estimator that computes the same function."""
        from widemargin.estimators.persistence import to_sklearn

        return to_sklearn(self)

    def _blank(self, X: Any) -> Any:
        """One row of zeros, in the form of a Dask collection's chunks."""
        row = np.zeros((1, X.shape[1]))
        return type(X._meta)(row, columns=X.columns) if hasattr(X, "columns") else row

    def _saved(self) -> SavedEstimator:
        check_is_fitted(self)
        attributes = {name: getattr(self, name) for name in _BOOKKEEPING if hasattr(self, name)}
        names = getattr(self, "feature_names_in_", None)
        parameters = self._storable_parameters()
        saved = SavedEstimator(
            type(self).__name__, parameters, self._predictor(), attributes, names
        )
        return replace(saved, first_index=getattr(self, "_first_index", None))

    def _storable_parameters(self) -> dict[str, Any]:
        """An object, such as a splitter or a RandomState, is left out. It only serves to refit."""
        plain = str | Number | np.generic | None

        def is_plain(value: Any) -> bool:
            if isinstance(value, list | tuple | np.ndarray):
                return all(isinstance(item, plain) for item in value)
            return isinstance(value, plain | dict)

        given = self.get_params(deep=False)
        # A value that a refit has refused would make the file unreadable.
        given |= {
            k: v
            for k, v in getattr(self, "_accepted", {}).items()
            if not self._rules[k][0](given[k])
        }
        given |= {
            k: list(v)
            for k, v in given.items()
            if k in ("Cs", "gammas") and np.ndim(v) and not is_plain(v)
        }
        return {name: value for name, value in given.items() if is_plain(value)}

    def _accept_parameters(self) -> None:
        self._accepted = {name: vars(self)[name] for name in self._rules if name in vars(self)}

    def _predictor(self) -> Predictor:
        raise NotImplementedError

    def _restore(self, saved: SavedEstimator) -> None:
        self._restore_inputs(saved)
        for name in set(_BOOKKEEPING) & set(saved.attributes):
            value = saved.attributes[name]
            setattr(self, name, tuple(value) if isinstance(value, list) else value)
        if is_classifier(self) != (saved.predictor.classes is not None):
            raise ValueError("its classes do not suit it")
        if saved.predictor.classes is not None:
            self.classes_ = saved.predictor.classes
        self.certificate_: Certificate | None = saved.predictor.certificate

    def _restore_inputs(self, saved: SavedEstimator) -> None:
        self._accept_parameters()
        self.n_features_in_, self._first_index = saved.predictor.n_columns, saved.first_index
        if saved.feature_names is not None:
            self.feature_names_in_ = saved.feature_names

    def _settings(self) -> Settings:
        return Settings(deadline=self._deadline, workers=Workers(thread_count(self.n_jobs)))

    @contextmanager
    def _solving(self) -> Iterator[tuple[Settings, Progress]]:
        settings = self._settings()
        progress = Progress(type(self).__name__ if self.verbose else None)
        with single_threaded_blas(), settings.workers, progress:
            yield settings, progress

    def _certify(self, certificate: Certificate) -> None:
        self.certificate_ = certificate
        if certificate.status != Status.OPTIMAL:
            advice = self._if_stalled * (certificate.status == Status.STALLED)
            warn(certificate.shortfall + advice, ConvergenceWarning)
