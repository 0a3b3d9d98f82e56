"""What every estimator shares: it turns its parameters into a `ModelSpec`, and holds a `Predictor`.

Estimators are dataclasses, whose generated __init__ is just what scikit-learn asks for.
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Number
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import InvalidParameterError
from sklearn.utils.validation import check_is_fitted

from widemargin.data.dataset import Dataset
from widemargin.data.moments import Moments, column_moments
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import collected, lazy_on_dask, side_by_side
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.estimators.probabilities import has_probabilities
from widemargin.estimators.validation import check_chunks, check_dataset, check_rows
from widemargin.files.model_file import SavedEstimator
from widemargin.geometry.hyperplane import Hyperplane
from widemargin.models.contributions import Contributions, contributions
from widemargin.models.predictor import Predictor
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.errors import warn
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers, thread_count
from widemargin.solvers.result import Certificate, Status
from widemargin.solvers.settings import Settings, solving
from widemargin.training.fit import fit
from widemargin.training.spec import (
    BOOLEAN,
    COUNT,
    Fit,
    Kind,
    ModelSpec,
    ParameterError,
    ParameterRule,
    either,
    one_of,
    rules_for,
)
from widemargin.training.validation import explained

OWN_RULES: dict[str, ParameterRule] = {
    "break_ties": BOOLEAN,
    "decision_function_shape": one_of("ovr", "ovo"),
    "dual": either(BOOLEAN, one_of("auto")),
    "probability": either(BOOLEAN, one_of("deprecated")),
    "verbose": either(BOOLEAN, COUNT),
    "warm_start": BOOLEAN,
}
_LIMITS = ("tol", "max_iter", "shrinking", "cache_size")
_BOOKKEEPING = ("n_iter_", "fit_status_", "shape_fit_", "class_weight_")
_OF_THE_INPUT = ("n_features_in_", "feature_names_in_", "_first_index")


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator):  # type: ignore[misc]
    verbose: bool | int = False
    n_jobs: int | None = None
    max_time: float | None = None

    _kind: ClassVar[Kind]
    _own_rules: ClassVar[dict[str, ParameterRule]] = OWN_RULES

    def __sklearn_is_fitted__(self) -> bool:
        return "intercept_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags, is_precomputed = super().__sklearn_tags__(), vars(self).get("kernel") == "precomputed"
        tags.input_tags.pairwise, tags.input_tags.sparse = is_precomputed, not is_precomputed
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. A row of weight 0 counts as absent."""
        with self._refitting() as (draft, spec, settings):
            dataset: Dataset | ChunkedDataset
            if is_dask(X) and self._streams():
                dataset = check_chunks(draft, spec, X, y, sample_weight)
            else:
                dataset = check_dataset(draft, spec, *collected(X, y, sample_weight))
            previous = vars(self).get("_fit") if vars(self).get("warm_start") else None
            draft._adopt(found := fit(dataset, spec, settings, previous), spec, dataset)
            if (certificate := found.certificate).status != Status.OPTIMAL:
                warn(certificate.shortfall + _advice(spec, certificate), ConvergenceWarning)
        return self

    @lazy_on_dask
    def predict(self, X: Any) -> Array:
        """The prediction for each row."""
        answers = self._ask(Predictor.predict, X)
        return np.asarray(self.classes_)[answers] if self._kind.endswith("svc") else answers

    def save(self, path: str | os.PathLike[str], format: str = "widemargin") -> None:
        """Write the model file, or export to another format. See `widemargin.save`."""
        from widemargin.estimators.persistence import save  # the file readers are slow to import

        save(self, path, format)

    def explain(self, X: Any, baseline: ArrayLike | None = None) -> Contributions:
        """Each column's contribution to each row's score, against one `baseline` row.

        By default that is the origin for a linear model, and otherwise the support vectors' mean.
        """
        predictor, rows = self._predictor(), self._rows(X)
        names = list(vars(self).get("feature_names_in_", range(predictor.n_columns)))
        if hasattr(self, "feature_names_in_") and _labels_of(baseline) not in (None, names):
            raise ValueError("The baseline must have the columns of X, in the same order.")
        reference = None if baseline is None else np.asarray(baseline, np.float64).ravel()
        return contributions(predictor, rows, reference, None, names, thread_count(self.n_jobs))

    def to_sklearn(self) -> Any:
        """The fitted scikit-learn estimator that computes the same function."""
        from widemargin.estimators.persistence import to_sklearn

        return to_sklearn(self)

    @contextmanager
    def _refitting(self) -> Iterator[tuple[Self, ModelSpec, Settings]]:
        """A draft to fit in its place, so that an error or Ctrl-C leaves the last model whole."""
        spec, draft, given = self._spec(), object.__new__(type(self)), vars(self)
        draft.__dict__ = {k: v for k, v in given.items() if k not in _OF_THE_INPUT}
        progress = Progress(type(self).__name__ if self.verbose else None)
        with solving(
            progress, self.n_jobs, self.max_time, warns=True, **self._limits()
        ) as settings:
            yield draft, spec, settings
        draft._accept_parameters()
        self.__dict__ = draft.__dict__

    @classmethod
    @functools.cache
    def _rules(cls) -> dict[str, ParameterRule]:
        return rules_for(cls._kind, cls._own_rules)

    def _spec(self) -> ModelSpec:
        try:
            spec = ModelSpec.of(self._kind, vars(self), self._rules())
        except ParameterError as error:
            owner = f"The {error.name!r} parameter of {type(self).__name__}"
            raise InvalidParameterError(f"{owner} {error.fault}.") from None
        if not has_probabilities(self):
            return spec
        seed = check_random_state(vars(self)["random_state"]).randint(2**31 - 1)
        return replace(spec, calibration_seed=int(seed))

    def _limits(self) -> dict[str, Any]:
        """The parameters that go into `Settings`."""
        return {name: vars(self)[name] for name in _LIMITS if name in vars(self)}

    def _streams(self) -> bool:
        """Whether it fits a Dask collection in passes, rather than collect it."""
        return False

    def _adopt(self, found: Fit, spec: ModelSpec, dataset: Dataset | ChunkedDataset) -> None:
        """Set the attributes of a fit."""
        self._fit = found
        self._hold(found.predictor)

    def _hold(self, predictor: Predictor) -> None:
        """Set the attributes that follow from the model, whether it was fitted or loaded."""
        self.certificate_ = predictor.certificate
        if predictor.classes is not None:
            self.classes_ = predictor.classes

    def _predictor(self) -> Predictor:
        raise NotImplementedError

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check takes as long as a prediction
            check_is_fitted(self)

    def _rows(self, X: Any) -> Rows:
        (rows := check_rows(self, X, reset=False)).require_finite()
        return rows

    def _ask(self, question: Callable[[Predictor, Rows, int], Array], X: Any) -> Array:
        return question(self._predictor(), self._rows(X), thread_count(self.n_jobs))

    def _blank(self, X: Any) -> Any:
        """One row of zeros, in the form of a Dask collection's chunks."""
        row = np.zeros((1, X.shape[1]))
        return type(X._meta)(row, columns=X.columns) if hasattr(X, "columns") else row

    def _saved(self) -> SavedEstimator:
        predictor, own = self._predictor(), vars(self)
        return SavedEstimator(
            type(self).__name__,
            self._storable_parameters(),
            predictor,
            {name: own[name] for name in _BOOKKEEPING if name in own},
            own.get("feature_names_in_"),
            first_index=own.get("_first_index"),
        )

    def _storable_parameters(self) -> dict[str, Any]:
        """An object, such as a splitter or a RandomState, is left out. It only serves to refit."""
        plain, rules, stored = str | Number | np.generic | None, self._rules(), {}
        for name, given in self.get_params(deep=False).items():
            # A value that a refit has refused would make the file unreadable.
            is_refused = name in rules and not rules[name][0](given)
            value = vars(self).get("_accepted", {}).get(name, given) if is_refused else given
            if isinstance(value, plain | dict):
                stored[name] = value
            elif name in ("Cs", "gammas") and np.ndim(value):
                stored[name] = value if isinstance(value, np.ndarray) else list(value)
        return stored

    def _accept_parameters(self) -> None:
        self._accepted = {name: vars(self)[name] for name in self._rules().keys() & vars(self)}

    def _restore(self, saved: SavedEstimator) -> None:
        predictor = saved.predictor
        found = predictor.linear_model is not None, predictor.classes is not None
        is_local = vars(self).get("cell_size") is not None
        expected = self._kind.startswith("linear"), self._kind.endswith("svc"), is_local
        if (*found, predictor.local_model is not None) != expected:
            raise ValueError("its model is of another kind")
        self._accept_parameters()
        self.n_features_in_, self._first_index = predictor.n_columns, saved.first_index
        if saved.feature_names is not None:
            self.feature_names_in_ = saved.feature_names
        for name in saved.attributes.keys() & _BOOKKEEPING:
            value = saved.attributes[name]
            setattr(self, name, tuple(value) if isinstance(value, list) else value)
        self._hold(replace(predictor, finds_outliers=self._kind == "one_class"))


def _labels_of(row: Any) -> list[Any] | None:
    """The column names of a data frame, or of a row taken from one of pandas'."""
    names = row.columns if hasattr(row, "columns") else row.index if hasattr(row, "iloc") else None
    return None if names is None else list(names)


def _advice(spec: ModelSpec, certificate: Certificate) -> str:
    return (
        " The likeliest cause is a nu below the share of rows that the classes overlap by, which "
        "leaves next to no margin; with none, the model predicts the larger class. Raise nu."
    ) * (spec.kind == "nu_svc" and certificate.status == Status.STALLED)


def in_sparse_interface(matrix: Any) -> Any:
    """CSR of the kind that scikit-learn is configured to return."""
    is_array = get_config().get("sparse_interface") == "sparray"
    return (sparse.csr_array if is_array else sparse.csr_matrix)(matrix)


def hyperplanes(planes: Any, intercepts: Floats) -> Any:
    """One plane or a list of them, with None where w is zero."""
    planes = Rows(planes).dense()
    found = [Hyperplane(w, b) if w.any() else None for w, b in zip(planes, intercepts, strict=True)]
    return found[0] if len(found) == 1 else found


def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Accuracy for a classifier, R² for a regressor. On a Dask collection it takes one pass."""
    if not is_dask(X):
        mixin = ClassifierMixin if is_classifier(self) else RegressorMixin
        return float(mixin.score(self, X, y, sample_weight))
    with Workers(thread_count(self.n_jobs)):
        parts = [
            part for part in side_by_side(X, y, sample_weight).map(partial(_errors, self)) if part
        ]
    total, _, std = Moments.pooled([moments for _, moments in parts])
    error = sum(error for error, _ in parts) / float(total[0])
    return 1 - error if is_classifier(self) else explained(error, float(std[0]) ** 2)


def _errors(model: Any, blocks: tuple[Any, Any, Any]) -> tuple[float, Moments] | None:
    """A chunk's weighted sum of errors, and its target's moments."""
    X, y = blocks[0], np.ravel(blocks[1])
    weights = np.ones(len(y)) * (1.0 if blocks[2] is None else np.asarray(blocks[2]))
    if not weights.any():
        return None
    if is_classifier(model):
        return float(weights @ (model.predict(X) != y)), Moments(weights.sum(), *np.zeros((2, 1)))
    moments = column_moments(Rows(y[:, None].astype(np.float64)), weights)
    return float(weights @ (model.predict(X) - y) ** 2), Moments(weights.sum(), *moments)
