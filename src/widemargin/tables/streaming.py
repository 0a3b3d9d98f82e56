"""The rows of a set of Parquet files, which need not fit in memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import first_copies, may_split, row_groups
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import Chunk, Chunks
from widemargin.distributed.dataset import ChunkedDataset
from widemargin.files.cells import with_missing
from widemargin.files.parquet_set import Part, joined_frames
from widemargin.files.table import Reading, Table
from widemargin.runtime.arrays import Array, Indices
from widemargin.runtime.threads import cached_property
from widemargin.tables.columns import Schema
from widemargin.tables.sources import (
    HELD_OUT_ROWS,
    STRAY_ADVICE,
    Encoding,
    InMemory,
    Preview,
    TableRows,
    preview,
    split_target,
)
from widemargin.tables.target import Target, labelled, pooled_tally, tally
from widemargin.training.validation import FOLDS

PREVIEW_CELLS, PREVIEW_ROWS = 1 << 21, 20_000
TUNING_ROWS = 100_000


def preview_parts(
    parts: Sequence[Part],
    target: str | None,
    drop: Sequence[str],
    reading: Reading,
    task: str | None,
) -> tuple[Preview, Chunks[Table]]:
    """What a first pass shows, and the tables for later passes."""
    chunks = Chunks({}, [(part,) for part in parts], [part.title for part in parts], Part.read)
    n_rows, width = sum(part.length for part in parts), parts[0].width
    name = split_target(replace(parts[0], length=1).read(), target, drop, reading)[2]
    share = min(PREVIEW_ROWS, PREVIEW_CELLS // width) / n_rows
    looks: Any = replace(chunks, read=partial(_look, name, share)).map(tuple)  # type: ignore[arg-type]
    frames, lines, tallies = zip(*looks, strict=True)
    sample = replace(parts[0].table_of(joined_frames(frames)), lines=np.concatenate(lines))
    seen = preview(sample, name, drop, reading, task, pooled_tally(tallies))
    blank = partial(with_missing, markers=seen.reading.missing, decimal=seen.reading.decimal)
    return seen, chunks.through(blank)


class Streamed:
    """Rows are held out by a hash, so that every pass and every worker agrees on them."""

    n_folds, last_row = 1, "The last row"

    def __init__(self, tables: Chunks[Table], seen: Preview, schema: Schema, seed: int) -> None:
        self._arguments, self._classes = (seen, schema, seed), seen.target.classes
        n_rows = sum(part.length for (part,) in tables.sources)
        common = _common_rows(labelled(seen.batch), schema)
        folds = _HashedFolds(schema, common, max(FOLDS, n_rows // HELD_OUT_ROWS), seed)
        read = partial(_read, schema, seen.target, seen.reading)
        self._parts, self._unfolded = (tables.through(partial(read, own)) for own in (folds, None))

    @cached_property
    def sample_rows(self) -> InMemory:
        return InMemory(*self._arguments)

    def map(self, job: Callable[[TableRows], Any]) -> list[Any]:
        return self._parts.map(job)

    def training_rows(self, encoding: Encoding, fold: int | None) -> ChunkedDataset:
        parts = self._unfolded if fold is None else self._parts
        return self._first_pass(parts.through(partial(_chunk, encoding, fold)))

    def tuning_rows(self, dataset: ChunkedDataset, fold: int | None) -> tuple[Dataset, Indices]:
        sample = self._first_pass(dataset.chunks, TUNING_ROWS).dataset()
        return replace(sample, weights=np.ones(len(sample))), row_groups(sample.rows)

    def _first_pass(self, chunks: Chunks[Chunk], size: int | None = None) -> ChunkedDataset:
        chunked = ChunkedDataset.of(chunks, has_classes=self._classes is not None, size=size)
        return replace(chunked, classes=self._classes)


class _HashedFolds(NamedTuple):
    schema: Schema
    common: Array | None  # the hashes of the rows whose copies need not stay together; None for all
    n_folds: int
    seed: int

    def ids(self, table: Table) -> Indices:
        hashes = _row_hashes(table, self.schema)
        is_common = self.common is None or np.isin(hashes, self.common)
        keys = np.where(is_common, table.lines.astype(np.uint64), hashes)
        return (pl.Series(keys).hash(self.seed) % self.n_folds).to_numpy()


def _read(
    schema: Schema, target: Target, reading: Reading, folds: _HashedFolds | None, table: Table
) -> TableRows:
    cells, truths = schema.read(table, reading, STRAY_ADVICE), target.read(table, reading)
    return TableRows(cells, truths, folds.ids(table) if folds else table.lines)


def _chunk(encoding: Encoding, fold: int | None, table_rows: TableRows) -> Chunk:
    return Chunk(
        *encoding.apply(table_rows), None if fold is None else (table_rows.fold_ids != fold) * 1.0
    )


def _look(target: str, share: float, part: Part) -> tuple[pl.DataFrame, Indices, pl.DataFrame]:
    """A sample in which no column is empty or constant by chance, and the labels' counts."""
    table = part.table_of(frame := part.frame())
    rng = np.random.default_rng(part.first_row)
    size = min(part.length, 1 + int(share * part.length))
    firsts = [0, *(cells.ne_missing(cells[:1]).arg_max() or 0 for cells in table.columns.values())]
    rows = np.union1d(rng.choice(part.length, size, replace=False), np.array(firsts, np.intp))
    return frame[rows], part.first_row + rows, tally(table, table.find_column(target))


def _row_hashes(table: Table, schema: Schema) -> Array:
    """Equal for rows with equal features, in whichever part they lie."""
    columns = {str(k): table.columns[name] for k, name in enumerate(schema.names)}
    return pl.DataFrame(columns).hash_rows().to_numpy()


def _common_rows(sample: Table, schema: Schema) -> Array | None:
    """The hashes of the rows whose copies may be parted, as a sample shows, or None if all may."""
    ranks = [sample.columns[name].rank("dense").fill_null(0) for name in schema.names]
    rows = Rows(np.column_stack(ranks) * 1.0)
    is_split = may_split(rows, first_copies(rows), len(schema.texts))
    return None if is_split.all() else np.unique(_row_hashes(sample, schema)[is_split])
