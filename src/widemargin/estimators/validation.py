"""Checks on what callers pass, with scikit-learn's kinds of error."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from widemargin.data.dataset import Dataset, as_labels, find_classes
from widemargin.data.rows import Rows, as_rows
from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import as_chunks
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.errors import ScaleWarning, warn
from widemargin.training.kernel_data import count_samples
from widemargin.training.spec import ModelSpec

# Data of these types is not copied. Any other, such as numbers in strings, becomes the first.
KEPT_TYPES = list(map(np.dtype, "df?bBhHiIlLqQ"))


def check_dataset(estimator: Any, spec: ModelSpec, X: Any, y: Any, sample_weight: Any) -> Dataset:
    """NaN in X is left for the first pass over the values, which finds it at no cost."""
    if spec.kernel == "precomputed" and sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    rows = X if callable(spec.kernel) else check_rows(estimator, X, reset=True)
    if spec.kernel == "precomputed":
        rows.require_finite()
        if len(rows) != rows.n_columns:
            raise ValueError(
                f"Precomputed matrix must be square, not {len(rows)}x{rows.n_columns}."
            )
    weights = check_weights(sample_weight, count := count_samples(rows))
    if spec.kind == "one_class":
        return Dataset(rows, np.zeros(count), weights)
    labels = check_targets(estimator, y, count)
    if spec.kind.endswith("svc"):
        classes, codes = check_classes(labels)
        return _with_two_classes(Dataset(rows, codes, weights, classes), spec)
    values = as_labels(labels.astype(np.float64), count)
    if 0 < (span := np.ptp(values[weights > 0])) <= 2 * spec.epsilon:
        warn(
            f"epsilon={spec.epsilon:g} covers the whole target, which spans only {span:.3g}, so "
            "the model is a constant. Lower epsilon, or standardise y.",
            ScaleWarning,
        )
    return Dataset(rows, values, weights)


def check_chunks(
    estimator: Any, spec: ModelSpec, X: Any, y: Any, sample_weight: Any
) -> ChunkedDataset:
    """The first pass over a Dask collection."""
    chunked = ChunkedDataset.of(
        as_chunks(X, y, sample_weight), has_classes=spec.kind.endswith("svc")
    )
    estimator.n_features_in_ = chunked.sample.rows.n_columns
    if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
        estimator.feature_names_in_ = np.array(list(X.columns), object)
    if chunked.classes is not None:
        check_classes(chunked.classes.repeat(3))  # repeated, lest they look like values
        _with_two_classes(chunked.dataset(), spec)
    return chunked


def _with_two_classes(dataset: Dataset, spec: ModelSpec) -> Dataset:
    if np.count_nonzero(dataset.class_totals() * dataset.class_weights(spec.class_weight)) < 2:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class."
        )
    return dataset


def check_rows(estimator: Any, X: Any, *, reset: bool) -> Rows:
    """Everything but NaN."""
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


def check_targets(estimator: Any, y: Any, n_rows: int) -> Array:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    y = y.compute() if is_dask(y) else y
    is_plain = type(y) in (np.ndarray, list) and np.ndim(y) == 1 and not np.iscomplexobj(y)
    return as_labels(y if is_plain else column_or_1d(y, warn=True), n_rows)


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
