"""Moving rows to their cells with Dask's shuffle, which spills to disk and outlives a worker.

Cells travel in batches of neighbours, which share much of their overlap. A record of the shuffled
frame holds the rows that one chunk has for one batch, as raw bytes, be they dense or sparse.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from scipy import sparse

from widemargin.data.dataset import Dataset
from widemargin.data.rows import Rows
from widemargin.data.tree import Tree
from widemargin.distributed.chunks import Chunk, open_client, scheduler
from widemargin.distributed.dataset import ChunkedDataset, Sample, used_rows
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.progress import Progress
from widemargin.runtime.threads import Workers, single_threaded_blas

Result = TypeVar("Result")

BATCH_ENTRIES = 1 << 20  # of rows, before the overlap adds to them
LEAST_BATCHES = 16
RELEASE_MILLISECONDS = 500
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
    count = min(tree.n_cells, max(LEAST_BATCHES, n_entries // BATCH_ENTRIES))
    batch_of = tree.ranks() * count // tree.n_cells
    pieces = numbered.delayed(partial(_records, tree, batch_of, chunked.labels))
    pieces = [piece for piece, length in zip(pieces, chunked.lengths, strict=True) if length]
    read = partial(_dataset, rows.n_columns, rows.is_sparse, chunked.classes)
    apply = partial(dask.delayed(_apply), dask.delayed((job, read, tree, batch_of), traverse=False))
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed(pieces, _frame([]), verify_meta=False)
        results = [
            *map(apply, frame.set_index("batch", divisions=[*range(count), count - 1]).to_delayed())
        ]
    found = {cell: result for part in _as_they_end(results, progress) for cell, result in part}
    if len(found) < tree.n_cells:
        raise ValueError("The rows changed between passes. Call persist() on the data first.")
    return [found[cell] for cell in range(tree.n_cells)]


def _as_they_end(tasks: list[Any], progress: Progress) -> Iterator[Any]:
    """A cluster's results are fetched at once, or they would fill its workers' memory."""
    import dask

    progress.expect(len(tasks))
    if (client := open_client()) is None:
        yield from dask.compute(*tasks, scheduler=scheduler())
        return
    from distributed import as_completed

    futures = client.compute(tasks)
    try:
        with _releasing_memory(client):
            for done, future in enumerate(as_completed(futures)):
                yield future.result()
                future.release()
                progress.finish(done)
    finally:
        client.cancel(futures)


@contextmanager
def _releasing_memory(client: Any) -> Iterator[None]:
    """Allocators keep much of what a shuffle frees. Dask counts that, and would pause for good."""
    from distributed import WorkerPlugin
    from tornado.ioloop import PeriodicCallback

    class Release(WorkerPlugin):  # type: ignore[misc]
        def setup(self, worker: Any) -> None:
            self.callback = PeriodicCallback(_release_freed_memory, RELEASE_MILLISECONDS)
            self.callback.start()

        def teardown(self, worker: Any) -> None:
            self.callback.stop()

    client.register_plugin(Release(), name := f"widemargin-release-{uuid4()}")
    try:
        yield
    finally:
        client.unregister_worker_plugin(name)


def _release_freed_memory() -> None:
    import pyarrow

    pyarrow.default_memory_pool().release_unused()
    pyarrow.system_memory_pool().release_unused()


def _frame(records: list[tuple[Any, ...]]) -> Any:
    import pandas as pd

    frame = pd.DataFrame(records, columns=["batch", "start", *_TYPES], dtype=object)
    return frame.astype({"batch": np.int64, "start": np.int64})


def _records(
    tree: Tree, batch_of: Indices, labels: Array | None, numbered: tuple[int, Chunk]
) -> Any:
    (start, chunk), records = numbered, []
    cells = tree.cells(chunk.rows, used_rows(chunk), overlapping=True)
    for batch, members in groupby(cells, lambda cell: batch_of[cell[0]]):
        index = np.unique(np.concatenate([own for _, own in members]))
        _, rows, y, weights = Sample.of(chunk, index)
        X, targets = rows.matrix, y if labels is None else labels.searchsorted(y)
        matrix = (X.data, X.indices, np.diff(X.indptr)) if rows.is_sparse else (X, [], [])
        arrays = zip((start + index, targets, weights, *matrix), _TYPES.values(), strict=True)
        records.append((batch, start, *(np.asarray(*array).tobytes() for array in arrays)))
    return _frame(records)


def _dataset(width: int, is_sparse: bool, classes: Any, records: Any) -> tuple[Dataset, Indices]:
    numbers, targets, weights, values, columns, lengths = (
        np.frombuffer(bytearray().join(records[name]), kind) for name, kind in _TYPES.items()
    )
    if is_sparse:
        starts = np.append(0, lengths.cumsum()).astype(np.int32)
        values = sparse.csr_array((values, columns, starts), (len(numbers), width))
    targets = targets if classes is None else targets.astype(np.intp)
    rows = Rows(values.reshape(len(numbers), width))
    return Dataset(rows, targets, weights, classes), numbers.astype(np.intp)


def _apply(shared: tuple[Any, Any, Tree, Indices], frame: Any) -> list[tuple[int, Any]]:
    (job, read, tree, batch_of), results = shared, []
    _release_freed_memory()  # some is returned only by the thread that used it
    with single_threaded_blas(), Workers(1):
        for batch, records in frame.sort_values("start").groupby("batch"):
            dataset, numbers = read(records)
            for cell, index in tree.cells(dataset.rows, overlapping=True):
                if batch_of[cell] == batch:
                    results.append((cell, job(dataset.take(index), numbers[index])))
    return results
