"""Moving rows to their cells with Dask's shuffle, which spills to disk and outlives a worker.

A record of the shuffled frame holds the rows that one chunk has for one cell, as raw bytes, so
dense and sparse rows travel alike.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from widemargin.data.dataset import Dataset
from widemargin.data.rows import Rows
from widemargin.data.tree import Tree
from widemargin.distributed.chunks import Chunk, scheduler
from widemargin.distributed.dataset import ChunkedDataset, Sample, used_rows
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers, single_threaded_blas

Result = TypeVar("Result")

PARTITION_ENTRIES = 1 << 21  # of rows that one task fits, before the overlap adds to them
LEAST_PARTITIONS = 16
_TYPES = {
    "numbers": np.int64,
    "targets": np.float64,
    "weights": np.float64,
    "values": np.float64,
    "columns": np.int32,
    "lengths": np.int32,
}


def map_cells(
    chunked: ChunkedDataset,
    tree: Tree,
    job: Callable[[Dataset, Indices], Result],
    progress: Progress,
) -> list[Result]:
    """Apply `job` to each cell's rows and their numbers, in order and on the workers."""
    import dask
    import dask.dataframe as dd

    rows, numbered = chunked.sample.rows, chunked.chunks.numbered(chunked.starts)
    n_entries = len(chunked) * rows.n_entries // len(rows)
    count = min(tree.n_cells, max(LEAST_PARTITIONS, n_entries // PARTITION_ENTRIES))
    pieces = numbered.delayed(partial(_records, tree, chunked.labels))
    pieces = [piece for piece, length in zip(pieces, chunked.lengths, strict=True) if length]
    apply = dask.delayed(partial(_apply, job, rows.n_columns, rows.is_sparse, chunked.classes))
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed(pieces, _frame([]), verify_meta=False)
        results = [*map(apply, frame.shuffle("cell", npartitions=count).to_delayed())]
    progress.expect(1)
    found = {
        cell: result
        for part in dask.compute(*results, scheduler=scheduler())
        for cell, result in part
    }
    progress.finish(0)
    if len(found) < tree.n_cells:
        raise ValueError("The rows changed between passes. Call persist() on the data first.")
    return [found[cell] for cell in range(tree.n_cells)]


def _frame(records: list[tuple[Any, ...]]) -> Any:
    import pandas as pd

    frame = pd.DataFrame(records, columns=["cell", "start", *_TYPES], dtype=object)
    return frame.astype({"cell": np.int64, "start": np.int64})


def _records(tree: Tree, labels: Array | None, numbered: tuple[int, Chunk]) -> Any:
    (start, chunk), records = numbered, []
    for cell, index in tree.cells(chunk.rows, used_rows(chunk), overlapping=True):
        _, rows, y, weights = Sample.of(chunk, index)
        X, targets = rows.matrix, y if labels is None else labels.searchsorted(y)
        matrix = (X.data, X.indices, np.diff(X.indptr)) if rows.is_sparse else (X, [], [])
        arrays = zip((start + index, targets, weights, *matrix), _TYPES.values(), strict=True)
        records.append((cell, start, *(np.asarray(*array).tobytes() for array in arrays)))
    return _frame(records)


def _apply(
    job: Callable[[Dataset, Indices], Any], width: int, is_sparse: bool, classes: Any, frame: Any
) -> list[tuple[int, Any]]:
    results = []
    for cell, records in frame.sort_values("start").groupby("cell"):
        numbers, targets, weights, values, columns, lengths = (
            np.frombuffer(bytearray().join(records[name]), kind) for name, kind in _TYPES.items()
        )
        if is_sparse:
            starts = np.append(0, lengths.cumsum()).astype(np.int32)
            values = sparse.csr_array((values, columns, starts), (len(numbers), width))
        rows = Rows(values.reshape(len(numbers), width))
        targets = targets if classes is None else targets.astype(np.intp)
        with single_threaded_blas(), Workers(1):
            results.append((cell, job(Dataset(rows, targets, weights, classes), numbers)))
    return results
