"""Dask arrays and data frames: as chunks, in memory, and as lazy predictions."""

import copy
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse

from widemargin.data.dataset import as_labels
from widemargin.data.rows import as_rows
from widemargin.distributed.chunks import Chunk, Chunks, is_dask
from widemargin.runtime.arrays import Array, Floats
from widemargin.runtime.errors import import_extra

COPIES = 3  # of collected data that must fit in memory: the chunks, the whole, and working room

Function = TypeVar("Function", bound=Callable[..., Any])


def as_chunks(X: Any, y: Any = None, weights: Any = None) -> Chunks[Chunk]:
    return X if isinstance(X, Chunks) else side_by_side(X, y, weights).through(_chunk)


def side_by_side(X: Any, y: Any, weights: Any) -> Chunks[tuple[Any, Any, Any]]:
    """The blocks of all three, from one graph: a shuffle need not give the same order twice.

    `y` and `weights` may be in memory, or chunked unlike X.
    """
    if X.ndim != 2:
        raise ValueError(f"X must have shape (rows, features), but it has {X.ndim} dimensions.")
    blocks = _blocks(X)
    graph, columns = dict(blocks[0].dask), [[block.key for block in blocks]]
    for name, values in (("y", y), ("sample_weight", weights)):
        if values is None or np.isscalar(values):
            columns.append([values] * len(blocks))
        else:
            aligned = _blocks(_aligned(name, values, X, len(blocks)))
            graph |= dict(aligned[0].dask)
            columns.append([block.key for block in aligned])
    titles = [f"chunk {place}" for place in range(len(blocks))]
    return Chunks(graph, list(zip(*columns, strict=True)), titles, _together)


def collected(X: Any, y: Any = None, weights: Any = None) -> tuple[Any, Any, Any]:
    """A Dask collection and what goes with it, in memory if they fit. Anything else as it is."""
    if not is_dask(X):
        return X, y, weights
    if hasattr(X, "chunks") and isinstance(X._meta, np.ndarray) and not math.isnan(X.size):
        require_room(8 * X.size)
    else:
        require_room(8 * sum(_measured(X, np.size)))
    if not (parts := [part for part in side_by_side(X, y, weights).map(tuple) if part]):
        raise ValueError("X is empty.")
    X, y, weights = map(_stacked, zip(*parts, strict=True))
    return X, y, weights


def require_room(n_bytes: int) -> None:
    limit = import_extra("distributed.system", "dask", "Collecting").MEMORY_LIMIT
    room = min(limit, import_extra("psutil", "dask", "Collecting").virtual_memory().available)
    if COPIES * n_bytes > room:
        raise ValueError(
            f"A kernel fit holds all its rows in one process. They take {n_bytes / 2**30:.3g} GiB, "
            f"and {COPIES} times that must fit in the {room / 2**30:.3g} GiB that is free. Fit a "
            "sample, or use a model that streams, such as LocalSVC or LinearSVC."
        )


def in_row_blocks(X: Any) -> Any:
    return X.rechunk({1: -1}) if X.ndim == 2 and getattr(X, "numblocks", (1, 1))[1] > 1 else X


def _blocks(collection: Any) -> list[Any]:
    """Optimising would merge a frame's partitions, and those of X and y differently."""
    blocks = in_row_blocks(collection).to_delayed(optimize_graph=False)
    return list(blocks.flat if isinstance(blocks, np.ndarray) else blocks)


def _known_lengths(collection: Any) -> tuple[int, ...] | None:
    lengths: Any = collection.chunks[0] if hasattr(collection, "numblocks") else (math.nan,)
    return None if math.isnan(sum(lengths)) else tuple(lengths)


def _lengths(collection: Any) -> tuple[int, ...]:
    return _known_lengths(collection) or _measured(collection, lambda block: block.shape[0])


def _measured(collection: Any, measure: Any) -> tuple[int, ...]:
    blocks = _blocks(collection)
    sources, titles = [(block.key,) for block in blocks], ["a chunk"] * len(blocks)
    return tuple(Chunks(dict(blocks[0].dask), sources, titles, measure).map(int))  # type: ignore[arg-type]


def _aligned(name: str, values: Any, X: Any, n_blocks: int) -> Any:
    """Chunks of unknown length are paired as they come, and each pass checks them."""
    from dask import array, delayed

    if is_dask(values):
        ours, theirs, blocks = _known_lengths(values), _known_lengths(X), _blocks(values)
        if len(blocks) == n_blocks and (ours is None or theirs is None or ours == theirs):
            return values
        kind = np.asarray(values._meta).dtype
        pieces = zip(map(delayed(np.ravel), blocks), _lengths(values), strict=True)
        values = array.concatenate([array.from_delayed(part, (n,), kind) for part, n in pieces])
    else:
        values = array.from_array(np.asarray(values), chunks=-1, name=False)
    if len(values) != sum(lengths := _lengths(X)):
        raise ValueError(f"X has {sum(lengths)} rows but {name} has {len(values)}.")
    return values.rechunk({0: lengths})


def _together(X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any] | None:
    return (X, y, weights) if X.shape[0] or (y is not None and len(y)) else None


def _stacked(blocks: Sequence[Any]) -> Any:
    if blocks[0] is None or np.isscalar(blocks[0]):
        return blocks[0]
    if hasattr(blocks[0], "iloc"):
        return sys.modules["pandas"].concat(blocks)
    return sparse.vstack(blocks) if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def _chunk(blocks: tuple[Any, Any, Any]) -> Chunk:
    X, y, weights = blocks
    labels = np.empty(0) if y is None else as_labels(y, X.shape[0])
    return Chunk(as_rows(X), labels, None if weights is None else _weights(weights, X.shape[0]))


def _weights(values: Any, count: int) -> Floats:
    weights = np.full(count, values) if np.isscalar(values) else np.asarray(values, np.float64)
    if weights.shape != (count,) or not np.isfinite(weights).all():
        raise ValueError("sample_weight must hold a finite number for each row.")
    return np.asarray(np.maximum(weights, 0))


def lazy_on_dask(method: Function) -> Function:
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

    return cast(Function, dispatch)


def _apply(model: Any, name: str, empty: Array, block: Any) -> Array:
    return np.asarray(getattr(model, name)(block)) if block.shape[0] else empty


def _apply_to_frame(apply: Callable[[Any], Array], frame: Any) -> Any:
    return _framed(apply(frame), frame.index)


def _framed(values: Array, index: Any) -> Any:
    import pandas as pd

    kind = object if values.dtype.kind in "OU" else None
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=index, dtype=kind)
