"""Saving, loading and converting models. A table model needs no scikit-learn for the first two."""

import os
from dataclasses import replace
from typing import Any

from widemargin.export.formats import write_as
from widemargin.files.model_file import SavedEstimator
from widemargin.tables.loading import read_model
from widemargin.tables.model import TableModel
from widemargin.training.spec import ModelSpec


def save(model: Any, path: str | os.PathLike[str], format: str = "widemargin") -> None:
    """Write a fitted estimator or a `TableModel` to one file, atomically and with no pickle.

    Parameters
    ----------
    model : estimator or TableModel
    path : path
    format : {"widemargin", "onnx", "libsvm", "liblinear"}, default="widemargin"
        ONNX needs the ``onnx`` extra. LIBSVM's format takes a model with support vectors and
        LIBLINEAR's a linear one, whose labels, if any, are whole numbers.
    """
    write_as(path, model if isinstance(model, TableModel) else _saved(model), format)


def load(path: str | os.PathLike[str], *, n_features: int = 0, index_base: int = 1) -> Any:
    """Read a model that `save`, `widemargin fit`, LIBSVM or LIBLINEAR wrote. No code in it is run.

    Parameters
    ----------
    path : path
    n_features : int, optional
        For a LIBSVM or LIBLINEAR file, which omits the last columns if they were always 0.
    index_base : {1, 0}, default=1
        For a LIBSVM file, the index of the first column. It is 0 regardless if the file uses 0.

    Returns
    -------
    estimator or TableModel
    """
    if index_base not in (0, 1):
        raise ValueError(f"index_base must be 0 or 1, not {index_base!r}.")
    found = read_model(path, n_features, index_base)
    return found if isinstance(found, TableModel) else _restored(found)


def to_sklearn(model: Any) -> Any:
    """The fitted scikit-learn estimator that gives the same answers.

    Parameters
    ----------
    model : estimator or TableModel
        One with probabilities is wrapped, since scikit-learn's `SVC` would predict by votes.
        A `TableModel` gives a pipeline, whose first step is the model's `transform`.
    """
    from widemargin.estimators import conversion

    if not isinstance(model, TableModel):
        return conversion.as_sklearn(_saved(model))
    return conversion.as_pipeline(model)


def _saved(model: Any) -> SavedEstimator:
    if not hasattr(model, "_saved"):
        raise TypeError(f"Expected one of widemargin's models, not {type(model).__name__}.")
    saved: SavedEstimator = model._saved()
    ours = (
        kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("widemargin.")
    )
    return replace(saved, name=next(ours))


def _restored(saved: SavedEstimator) -> Any:
    import widemargin
    from widemargin.estimators.base import Estimator

    try:
        kind = getattr(widemargin, saved.name, None)
        if not (isinstance(kind, type) and issubclass(kind, Estimator)):
            raise ValueError("there is no such estimator")
        ModelSpec.of(kind._kind, saved.parameters, kind._rules())
        estimator = kind(**saved.parameters)
        estimator._restore(saved)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"The model file holds no valid {saved.name[:40]}: {error}") from error
    return estimator
