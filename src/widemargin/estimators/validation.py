"""Checks on what callers pass, with scikit-learn's kinds of error."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils._param_validation import InvalidParameterError
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from widemargin.data.labels import as_labels, find_classes
from widemargin.data.rows import Rows, as_rows
from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import as_chunks
from widemargin.distributed.survey import Survey
from widemargin.runtime.arrays import Array, Floats, Indices

Rule = tuple[Callable[[Any], Any], str]

# Data of these types is not copied. Any other, such as numbers in strings, becomes the first.
KEPT_TYPES = list(map(np.dtype, "df?bBhHiIlLqQ"))


@dataclass(frozen=True)
class Unsaved:
    """Stands for an object that a model file could not hold, so that no refit goes without it."""


def number(test: Callable[[Any], Any], wording: str, kind: type = Real) -> Rule:
    return lambda value: isinstance(value, kind) and test(value), wording


def one_of(*options: str | None) -> Rule:
    return (
        lambda value: isinstance(value, str | None) and value in options,
        " or ".join(map(repr, options)),
    )


def either(one: Rule, other: Rule) -> Rule:
    return lambda value: one[0](value) or other[0](value), f"{one[1]} or {other[1]}"


BOOLEAN: Rule = (lambda value: isinstance(value, bool | np.bool_), "a bool")
POSITIVE = number(lambda value: 0 < value < math.inf, "a finite number above 0")
NOT_NEGATIVE = number(lambda value: 0 <= value < math.inf, "a finite number, 0 or more")
COUNT = number(lambda value: value >= 0, "an int, 0 or more", Integral)
POSITIVE_OR_INFINITE = number(lambda value: value > 0, "a number above 0")
RULES: dict[str, Rule] = {
    "C": POSITIVE,
    "break_ties": BOOLEAN,
    "cache_size": POSITIVE,
    "class_weight": either(
        one_of(None, "balanced"), (lambda value: isinstance(value, dict), "a dict")
    ),
    "coef0": number(math.isfinite, "a finite number"),
    "decision_function_shape": one_of("ovr", "ovo"),
    "degree": COUNT,
    "epsilon": NOT_NEGATIVE,
    "fit_intercept": BOOLEAN,
    "gamma": either(one_of("scale", "auto"), NOT_NEGATIVE),
    "kernel": either(
        one_of("linear", "poly", "rbf", "sigmoid", "precomputed"), (callable, "a callable")
    ),
    "max_iter": number(lambda value: value >= -1, "an int, -1 or more", Integral),
    "max_time": either(one_of(None), POSITIVE),
    "n_jobs": either(one_of(None), number(bool, "an int other than 0", Integral)),
    "nu": number(lambda value: 0 < value <= 1, "a number above 0 and at most 1"),
    "probability": either(BOOLEAN, one_of("deprecated")),
    "shrinking": BOOLEAN,
    "tol": POSITIVE,
    "verbose": either(BOOLEAN, COUNT),
    "warm_start": BOOLEAN,
}


def check_parameters(estimator: Any, rules: dict[str, Rule]) -> None:
    for name, value in vars(estimator).items():
        if isinstance(value, Unsaved):
            fault = f"was an object, which a model file does not hold. Call set_params({name}=...)"
        elif name in rules and not rules[name][0](value):
            fault = f"must be {rules[name][1]}. Got {value!r} instead"
        else:
            continue
        raise InvalidParameterError(
            f"The {name!r} parameter of {type(estimator).__name__} {fault}."
        )


def check_rows(estimator: Any, X: Any, *, reset: bool) -> Rows:
    """Everything but NaN, which the first pass over the values finds at no cost."""
    # check_array takes longer than a small fit, and has nothing to say about a plain array.
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiub"
    if is_plain and not hasattr(estimator, "feature_names_in_"):
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == getattr(estimator, "n_features_in_", X.shape[1]):
            return as_rows(X)
        as_rows(X).require_finite()  # scikit-learn reports this before a wrong width
    matrix = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=KEPT_TYPES, ensure_all_finite=False
    )
    names = getattr(estimator, "feature_names_in_", None)
    return Rows(as_rows(matrix).matrix, None if names is None else tuple(names))


def check_chunks(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Survey:
    """The first pass over a Dask collection."""
    survey = Survey.of(as_chunks(X, y, sample_weight), has_classes=is_classifier(estimator))
    estimator.n_features_in_ = survey.sample.rows.n_columns
    if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
        estimator.feature_names_in_ = np.array(list(X.columns), object)
    if survey.classes is not None:
        check_classes(survey.classes.repeat(3))  # repeated, lest they look like values
    return survey


def check_targets(estimator: Any, y: Any, n_rows: int) -> Array:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    y = y.compute() if is_dask(y) else y
    is_plain = type(y) in (np.ndarray, list) and np.ndim(y) == 1 and not np.iscomplexobj(y)
    return as_labels(y if is_plain else column_or_1d(y, warn=True), n_rows)


def check_values(estimator: Any, y: Any, n_rows: int) -> Floats:
    return as_labels(check_targets(estimator, y, n_rows).astype(np.float64), n_rows)


def check_classes(labels: Array) -> tuple[Array, Indices]:
    """The classes in order, and each row's place among them."""
    if labels.dtype.kind not in "iubU":
        check_classification_targets(labels)
    classes, codes = find_classes(labels)
    if len(classes) < 2:
        raise ValueError(
            "The number of classes has to be greater than one; got 1 class, "
            f"{classes.tolist()[0]!r}."
        )
    return classes, codes.astype(np.intp, copy=False)


def check_weights(sample_weight: Any, n_rows: int) -> Floats:
    """A row whose weight is zero or less counts as absent."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if not (weights > 0).any():
        raise ValueError("Invalid input - all samples have zero or negative weights.")
    return np.asarray(np.maximum(weights, 0))
