"""The rows of a set of Parquet files, which need not fit in memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from widemargin.data.dataset import Dataset
from widemargin.data.duplicates import first_copies, may_split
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
    Roles,
    TableRows,
    held_out_by,
    preview,
    split_target,
)
from widemargin.tables.splits import Split
from widemargin.tables.target import Target, labelled, pooled_tally, tally
from widemargin.training.validation import FOLDS, HoldOut

PREVIEW_CELLS, PREVIEW_ROWS = 1 << 21, 20_000
TUNING_ROWS = 100_000


def preview_parts(
    parts: Sequence[Part], roles: Roles, reading: Reading
) -> tuple[Preview, Chunks[Table]]:
    """What a first pass shows, and the tables for later passes."""
    chunks = Chunks({}, [(part,) for part in parts], [part.title for part in parts], Part.read)
    n_rows, width = sum(part.length for part in parts), parts[0].width
    name = split_target(replace(parts[0], length=1).read(), roles, reading)[2]
    share = min(PREVIEW_ROWS, PREVIEW_CELLS // width) / n_rows
    looks: Any = replace(chunks, read=partial(_look, name, share)).map(tuple)  # type: ignore[arg-type]
    frames, lines, tallies = zip(*looks, strict=True)
    sample = replace(parts[0].table_of(joined_frames(frames)), lines=np.concatenate(lines))
    seen = preview(sample, roles, reading, pooled_tally(tallies) if name else None)
    blank = partial(with_missing, markers=seen.reading.missing, decimal=seen.reading.decimal)
    return seen, chunks.through(blank)


class Streamed:
    """Rows are held out by a hash or a time, so that every pass and every worker agrees on them."""

    n_folds, last_row = 1, "The last row"

    def __init__(self, tables: Chunks[Table], seen: Preview, schema: Schema) -> None:
        self._seen, self._schema, split, sample = seen, schema, seen.split, labelled(seen.batch)
        n_rows = sum(part.length for (part,) in tables.sources)
        folds: HoldOut | _HashedFolds
        if split.is_given:
            folds = split.hold_out(*split.read(sample, seen.reading), 1 / FOLDS)
        else:
            n_folds = max(FOLDS, n_rows // HELD_OUT_ROWS)
            folds = _HashedFolds(schema, _common_rows(sample, schema), n_folds, split.seed)
        read = partial(_read, schema, seen.target, seen.reading, split)
        self._parts, self._unfolded = (tables.through(partial(read, own)) for own in (folds, None))
        self._splits = tables.through(partial(split.read, reading=seen.reading))

    @cached_property
    def sample_rows(self) -> InMemory:
        return InMemory(self._seen, self._schema)

    def map(self, job: Callable[[TableRows], Any]) -> list[Any]:
        return self._parts.map(job)

    def training_rows(self, encoding: Encoding, fold: int | None) -> ChunkedDataset:
        parts = self._unfolded if fold is None else self._parts
        return self._first_pass(parts.through(partial(_chunk, encoding, fold)))

    def tuning_rows(self, dataset: ChunkedDataset) -> Dataset:
        chunked = self._first_pass(dataset.chunks, TUNING_ROWS)
        sample = replace(chunked.dataset(), weights=np.ones(len(chunked.sample.numbers)))
        if not self._seen.split.is_given:
            return sample
        found = self._splits.numbered(chunked.starts).map(partial(_pick, chunked.sample.numbers))
        groups, times = (
            None if own[0] is None else np.concatenate(own) for own in zip(*found, strict=True)
        )
        return replace(sample, groups=groups, times=times)

    def _first_pass(self, chunks: Chunks[Chunk], size: int | None = None) -> ChunkedDataset:
        classes = self._seen.target.classes
        chunked = ChunkedDataset.of(chunks, has_classes=classes is not None, size=size)
        return replace(chunked, classes=classes)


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
    schema: Schema,
    target: Target,
    reading: Reading,
    split: Split,
    folds: HoldOut | _HashedFolds | None,
    table: Table,
) -> TableRows:
    cells, truths = schema.read(table, reading, STRAY_ADVICE), target.read(table, reading)
    if isinstance(folds, HoldOut):
        groups, times = split.read(table, reading)
        return TableRows(cells, truths, held_out_by(folds, groups, times), groups, times)
    return TableRows(cells, truths, folds.ids(table) if folds else table.lines)


def _pick(numbers: Indices, numbered: tuple[int, Sequence[Array | None]]) -> list[Array | None]:
    """Of a part's columns, the rows with these numbers in the whole table."""
    places = numbers[numbers >= numbered[0]] - numbered[0]
    return [None if own is None else own[places[places < len(own)]] for own in numbered[1]]


def _chunk(encoding: Encoding, fold: int | None, table_rows: TableRows) -> Chunk:
    return Chunk(
        *encoding.apply(table_rows), None if fold is None else table_rows.is_fitted(fold) * 1.0
    )


def _look(target: str, share: float, part: Part) -> tuple[pl.DataFrame, Indices, pl.DataFrame]:
    """A sample in which no column is empty or constant by chance, and the labels' counts."""
    table = part.table_of(frame := part.frame())
    rng = np.random.default_rng(part.first_row)
    size = min(part.length, 1 + int(share * part.length))
    firsts = [0, *(cells.ne_missing(cells[:1]).arg_max() or 0 for cells in table.columns.values())]
    rows = np.union1d(rng.choice(part.length, size, replace=False), np.array(firsts, np.intp))
    counts = tally(table, table.find_column(target)) if target else pl.DataFrame()
    return frame[rows], part.first_row + rows, counts


def _row_hashes(table: Table, schema: Schema) -> Array:
    """Equal for rows with equal features, in whichever part they lie."""
    columns = {str(k): table.columns[name] for k, name in enumerate(schema.names)}
    return pl.DataFrame(columns).hash_rows().to_numpy()


def _common_rows(sample: Table, schema: Schema) -> Array | None:
    """The hashes of the rows whose copies may be parted, as a sample shows, or None if all may."""
    columns = (sample.columns[name] for name in schema.names)
    ranks = [
        (cells.hash() if cells.dtype.is_nested() else cells).rank("dense").fill_null(0)
        for cells in columns
    ]
    rows = Rows(np.column_stack(ranks) * 1.0)
    is_split = may_split(rows, first_copies(rows), len(schema.texts))
    return None if is_split.all() else np.unique(_row_hashes(sample, schema)[is_split])
