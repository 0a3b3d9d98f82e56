"""Each column's mean and standard deviation, in one pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, entry, row_length
from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import jit, jit_vectorised


class Moments(NamedTuple):
    """Each column's, over some of the rows."""

    count: Any
    mean: Floats
    std: Floats

    @classmethod
    def pooled(cls, parts: Sequence["Moments"]) -> "Moments":
        """Those of all the parts' rows together. Nothing is squared, so nothing overflows."""
        counts, means, stds = (np.array(values) for values in zip(*parts, strict=True))
        counts = np.broadcast_to(counts.reshape(len(parts), -1), means.shape)
        shares = counts / np.maximum(total := counts.sum(axis=0), 1e-300)
        origin = np.take_along_axis(means, counts.argmax(axis=0)[None], axis=0)[0]
        mean = origin + (shares * (means - origin)).sum(axis=0)
        spreads = np.sqrt(shares) * np.hypot(stds, means - mean)
        return cls(total, mean, np.hypot.reduce(spreads))


def column_moments(rows: Rows, weights: Floats | None = None) -> tuple[Floats, Floats]:
    """The weighted mean and population standard deviation. A constant column's are exact."""
    weights = np.ones(len(rows)) if weights is None else weights
    # Sums are taken about one of the rows and in units of each column's size, so that an offset
    # costs no digits and no square overflows.
    X, frame = rows.storage, np.zeros((2, rows.n_columns))
    _choose_frame(X, len(rows), int(weights.argmax()), frame)
    sums = np.zeros((3, rows.n_columns))
    for block in rows.blocks():
        _add_moments(X, weights, block.start, block.stop, frame, sums)
    if not np.isfinite(sums).all():
        rows.require_finite()
    _finish(sums, frame, weights.sum(), rows.is_sparse)
    return sums[0], sums[1]


@jit
def _choose_frame(X: Storage, count: int, first: int, frame: Floats) -> None:
    origin, scale = frame[0], frame[1]
    for position in range(row_length(X, first)):
        column, value = entry(X, first, position)
        origin[column] = value
    for row in range(0, count, 1 + count // 16):
        for position in range(row_length(X, row)):
            column, value = entry(X, row, position)
            scale[column] = max(scale[column], abs(value))
    for column in range(len(scale)):
        scale[column] = 1 / scale[column] if scale[column] > 1e-300 else 1.0


@jit_vectorised
def _add_moments(
    X: Storage, weights: Floats, start: int, stop: int, frame: Floats, sums: Floats
) -> None:
    origin, scale, first, second, stored = frame[0], frame[1], sums[0], sums[1], sums[2]
    for row in range(start, stop):
        weight = weights[row]
        for position in range(row_length(X, row)):
            column, value = entry(X, row, position)
            offset = (value - origin[column]) * scale[column]
            first[column] += weight * offset
            second[column] += weight * offset * offset
            stored[column] += weight


@jit
def _finish(sums: Floats, frame: Floats, total: float, is_sparse: bool) -> None:
    """Count the zeros not stored, and turn the sums into the mean and the standard deviation."""
    for column in range(sums.shape[1]):
        origin, scale = frame[0, column], frame[1, column]
        zeros = 1 - sums[2, column] / total
        zeros = zeros if is_sparse and zeros > 1e-12 else 0.0
        first = sums[0, column] / total - zeros * origin * scale
        second = sums[1, column] / total + zeros * (origin * scale) ** 2
        sums[0, column] = origin + first / scale
        sums[1, column] = np.sqrt(max(second - first**2, 0.0)) / scale
