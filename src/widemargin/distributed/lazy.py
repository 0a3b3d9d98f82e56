"""Predicting on a Dask collection, chunk by chunk and only when asked."""

import copy
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from widemargin.distributed.chunks import is_dask
from widemargin.distributed.collections import in_row_blocks
from widemargin.runtime.arrays import Array

Method = TypeVar("Method", bound=Callable[..., Any])


def lazy_on_dask(method: Method) -> Method:
    """Given a Dask array the method returns one, and given a Dask frame a series or a frame.

    The model's `_blank(X)` must give one row of input, from which the result's shape is learned.
    """

    @functools.wraps(method)
    def dispatch(model: Any, *args: Any, **kwargs: Any) -> Any:
        X: Any = args[0] if args else next(iter(kwargs.values()), None)
        if not is_dask(X):
            return method(model, *args, **kwargs)
        empty = method(model, model._blank(X))[:0]
        # A copy, so that a later fit cannot change what is yet to be computed.
        apply = functools.partial(_apply, copy.copy(model), method.__name__, empty)
        if not hasattr(X, "map_blocks"):
            meta = _framed(empty, X._meta.index)
            return X.map_partitions(functools.partial(_apply_to_frame, apply), meta=meta)
        X = in_row_blocks(X)
        shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
        return X.map_blocks(apply, meta=empty, dtype=empty.dtype, **shape)

    return cast(Method, dispatch)


def _apply(model: Any, name: str, empty: Array, block: Any) -> Array:
    return np.asarray(getattr(model, name)(block)) if block.shape[0] else empty


def _apply_to_frame(apply: Callable[[Any], Array], frame: Any) -> Any:
    return _framed(apply(frame), frame.index)


def _framed(values: Array, index: Any) -> Any:
    import pandas as pd

    kind = object if values.dtype.kind in "OU" else None
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=index, dtype=kind)
