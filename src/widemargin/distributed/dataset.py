"""The first pass: how many rows there are, of which classes, and a sample to start from."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.dataset import MAX_CLASSES, Dataset, find_classes
from widemargin.data.moments import Moments, column_moments
from widemargin.data.rows import Names, Rows
from widemargin.distributed.chunks import Chunk, Chunks
from widemargin.runtime.arrays import Array, Floats, Indices

SAMPLE_ROWS, SAMPLE_ENTRIES = 16_384, 1 << 22  # that one pass fetches, however long the data
LEAST_EACH = 4  # rows of a class from a chunk


class Sample(NamedTuple):
    """Rows that have been brought to the client."""

    numbers: Indices  # in the whole data, or in a chunk until joined
    rows: Rows
    y: Array
    weights: Floats

    @classmethod
    def of(cls, chunk: Chunk, index: Indices) -> "Sample":
        weights = np.ones(len(index)) if chunk.weights is None else chunk.weights[index]
        return cls(index, chunk.rows.take(index), chunk.y[index], weights)

    @classmethod
    def joined(cls, parts: Sequence["Sample | None"], starts: Sequence[int]) -> "Sample":
        """In order, and each row once."""
        present = [(p, start) for p, start in zip(parts, starts, strict=True) if p is not None]
        index, firsts = np.unique(
            np.concatenate([part.numbers + start for part, start in present]), return_index=True
        )
        y, weights = (np.concatenate([part[k] for part, _ in present]) for k in (2, 3))
        rows = Rows.stacked([part.rows for part, _ in present])
        return cls(index, rows.take(firsts), y[firsts], weights[firsts])


@dataclass(frozen=True, eq=False)
class ChunkedDataset:
    """A data set that is reached only by passes over its chunks."""

    chunks: Chunks[Chunk]
    lengths: list[int]
    sample: Sample  # whose weights stand for all the rows, class by class
    classes: Array | None
    labels: Array | None  # what the chunks hold for each class: its name, or a code
    fingerprints: list[int | None]
    n_used: int  # rows that have weight

    @classmethod
    def of(
        cls, chunks: Chunks[Chunk], *, has_classes: bool, size: int | None = None
    ) -> "ChunkedDataset":
        """It refuses NaN, so later passes need not."""
        looks = chunks.map(partial(_look, has_classes, len(chunks), size))
        if not (present := [look for look in looks if look is not None]):
            raise ValueError("X is empty.")
        if len({sample.rows.n_columns for _, sample, *_ in present}) > 1:
            raise ValueError("The chunks of X differ in their number of columns.")
        lengths = [look[0] if look else 0 for look in looks]
        sample = Sample.joined([look and look[1] for look in looks], _starts(lengths))
        if not len(sample.numbers):
            raise ValueError("Invalid input - all samples have zero or negative weights.")
        classes = np.unique(np.concatenate([look[2] for look in present])) if has_classes else None
        fingerprints, n_used = (
            [look and look[3] for look in looks],
            sum(look[4] for look in present),
        )
        return cls(chunks, lengths, sample, classes, classes, fingerprints, n_used)

    def __len__(self) -> int:
        return sum(self.lengths)

    def dataset(self, sample: Sample | None = None) -> Dataset:
        """Rows that are in memory; by default the first sample."""
        _, rows, y, weights = sample or self.sample
        targets = y if self.labels is None else self.labels.searchsorted(y)
        return Dataset(rows, targets, weights, self.classes)

    @property
    def starts(self) -> list[int]:
        return _starts(self.lengths)

    def revisit(self, job: Callable[[Chunk], Any]) -> list[Any]:
        """A pass for a job that relies on the rows' numbers."""
        results = self.chunks.map(partial(_with_fingerprint, job))
        for title, result, first in zip(
            self.chunks.titles, results, self.fingerprints, strict=True
        ):
            if (result and result[1]) != first:
                raise ValueError(
                    f"The rows of {title} changed between passes, as they can after a shuffle or "
                    "a merge. Call persist() on the data first."
                )
        return [result and result[0] for result in results]

    def pick(self, is_wanted: Callable[[Indices], Array]) -> Sample:
        """The rows with weight whose numbers are wanted, in one pass."""
        parts = self.chunks.numbered(self.starts).map(partial(_pick, is_wanted))
        return Sample.joined(parts, self.starts)

    def fetch(self, index: Indices) -> Sample:
        """These rows, in one pass. A chunk does not know its place, so it offers its candidates."""
        owners = np.searchsorted(self.starts, index, side="right") - 1
        places = np.unique(index - np.array(self.starts)[owners])
        found = Sample.joined(self.revisit(partial(_offer, places)), self.starts)
        kept = np.isin(found.numbers, index).nonzero()[0]
        return Sample(
            found.numbers[kept], found.rows.take(kept), found.y[kept], found.weights[kept]
        )


def quota(rows: Rows, n_chunks: int, size: int | None = None) -> int:
    """How many of its rows one chunk may send."""
    affordable = SAMPLE_ENTRIES * len(rows) // max(1, rows.n_entries)
    return max(LEAST_EACH, min(size or SAMPLE_ROWS, affordable) // n_chunks)


def chunk_moments(chunks: Chunks[Chunk]) -> tuple[Moments, Names]:
    if not (parts := [part for part in chunks.map(_moments) if part is not None]):
        raise ValueError("X is empty.")
    return Moments.pooled([moments for moments, _ in parts]), parts[0][1]


def _with_fingerprint(job: Callable[[Chunk], Any], chunk: Chunk) -> tuple[Any, int]:
    return job(chunk), _fingerprint(chunk)


def _fingerprint(chunk: Chunk) -> int:
    """Of a few hundred rows spread through the chunk, which any reshuffle would move."""
    matrix = chunk.rows.take(slice(None, None, 1 + len(chunk.rows) // 256)).matrix
    return zlib.crc32(matrix.data) + len(chunk.rows)


def _moments(chunk: Chunk) -> tuple[Moments, Names]:
    return Moments(len(chunk.rows), *column_moments(chunk.rows)), chunk.rows.names


def _starts(lengths: list[int]) -> list[int]:
    return np.cumsum([0, *lengths[:-1]]).tolist()  # type: ignore[no-any-return]


def used_rows(chunk: Chunk) -> Indices:
    return np.arange(len(chunk.rows)) if chunk.weights is None else chunk.weights.nonzero()[0]


def _pick(is_wanted: Callable[[Indices], Array], numbered: tuple[int, Chunk]) -> Sample:
    used = used_rows(numbered[1])
    return Sample.of(numbered[1], used[is_wanted(numbered[0] + used)])


def _offer(places: Indices, chunk: Chunk) -> Sample:
    return Sample.of(chunk, places[places < len(chunk.rows)])


def _look(
    has_classes: bool, n_chunks: int, size: int | None, chunk: Chunk
) -> tuple[int, Sample, Any, int, int]:
    chunk.rows.require_finite()
    count, weights = len(chunk.rows), chunk.weights
    if len(chunk.y) != count:
        raise ValueError("The fit requires y to be passed, but the target y is None.")
    classes, codes = (
        find_classes(chunk.y) if has_classes else (np.zeros(1), np.zeros(count, np.int8))
    )
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has more than the limit of {MAX_CLASSES:,} classes. Is it continuous?")
    rng, wanted = np.random.default_rng(count), quota(chunk.rows, n_chunks, size)
    picks, factors = [], []
    for code in range(len(classes)):
        members = np.flatnonzero(
            codes == code if weights is None else (codes == code) & (weights > 0)
        )
        share = min(len(members), max(LEAST_EACH, wanted * len(members) // count))
        picks.append(picked := np.sort(rng.choice(members, share, replace=False)))
        ratio = len(members) / max(share, 1)
        if weights is not None and share:
            ratio = weights[members].sum() / weights[picked].sum()
        factors.append(np.full(share, ratio))
    sample = Sample.of(chunk, np.concatenate(picks))
    sample = sample._replace(weights=sample.weights * np.concatenate(factors))
    return count, sample, classes, _fingerprint(chunk), len(used_rows(chunk))
