"""Compact cells of rows, and a bound on a decaying kernel between any two of them.

Two cells are at least as far apart as their rows' shadows on the line through both centres. That
bound does not depend on the axes, and unlike one from radii it is tight for separate clusters.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from widemargin.data.rows import Rows
from widemargin.data.tree import Cut, Tree, between, sample_of, two_means
from widemargin.kernels.functions import FAR, Kernel
from widemargin.kernels.row_scaling import RowScaling
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.threads import Workers, cached_property

# A cell is compact if its scaled rows' half squared norms about its centre are within these.
MEAN_SPREAD, MAX_SPREAD = 20.0, FAR[np.float32]
# Bounds cost rows × cells. Beyond the first limit, a cell is cut only to suit double precision.
COMPACT_CELLS, MAX_CELLS = 256, 1024
MAX_COLUMNS = 512  # a cell's rows are held dense
SHADOW_ROWS = 512  # whose shadows fit the CPU's cache
FAINT = 1e-12  # a kernel value that most solves may skip
SKIPPED_SHARE = 0.6  # of the values, that repays centring the rows for each cell


class CellRows(NamedTuple):
    """Each cell's rows, scaled about its centre, in just the columns that vary there."""

    centres: Floats
    columns: Array  # for each cell and column, whether it varies
    starts: Indices  # of each cell in `half_norms`
    offsets: Indices  # of each cell's matrix in `values`
    values: Array
    half_norms: Array
    ranks: Indices  # each row's place in its cell


@dataclass(frozen=True, eq=False)
class Partition:
    kernel: Kernel
    rows: Rows
    cell_of: Array
    cells: CellRows
    reach: Floats  # how far each cell's rows go from its centre towards each other centre

    @classmethod
    def find(cls, kernel: Kernel, rows: Rows) -> Partition | None:
        """Unless it would skip too little, or leave rows too far from their centres."""
        if (
            rows.n_columns > MAX_COLUMNS
            or np.mean(sample_values(kernel, rows) < FAINT) < SKIPPED_SHARE
        ):
            return None
        _, cells = Tree.grow(rows, partial(_choose_cut, kernel, rows))
        centres = np.array([_centre(rows.take(sample_of(cell)).dense()) for cell in cells])
        found = cls.of(kernel, rows, centres, cells)
        shares = np.bincount(found.cell_of) / len(rows)
        skips = shares @ ~found.is_near(found, FAINT) @ shares > SKIPPED_SHARE
        return found if skips and found.cells.half_norms.max() <= FAR[np.float64] else None

    @classmethod
    def of(cls, kernel: Kernel, rows: Rows, centres: Floats, cells: list[Indices]) -> Partition:
        cell_of, ranks = np.zeros(len(rows), np.int16), np.zeros(len(rows), np.intp)
        columns, reach = np.zeros(centres.shape, bool), np.full((len(centres),) * 2, -np.inf)
        matrices, half_norms = [], []
        for cell, (centre, index) in enumerate(zip(centres, cells, strict=True)):
            cell_of[index], ranks[index] = cell, np.arange(len(index))
            scaled, own = RowScaling(kernel, centre).scale(rows, index, np.float64)
            columns[cell] = scaled.matrix.any(axis=0)
            matrices.append(matrix := scaled.matrix.compress(columns[cell], axis=1))
            half_norms.append(own)
            lengths = np.linalg.norm(centres - centre, axis=1, keepdims=True) * kernel.row_scale
            directions = (centres - centre)[:, columns[cell]] / np.maximum(lengths, 1e-300)
            for start in range(0, len(index), SHADOW_ROWS):
                shadows = directions @ matrix[start : start + SHADOW_ROWS].T
                np.maximum(reach[cell], shadows.max(axis=1), out=reach[cell])
        starts, offsets = (
            np.cumsum([0, *(a.size for a in arrays)]) for arrays in (cells, matrices)
        )
        values = np.concatenate(matrices, axis=None), np.concatenate(half_norms)
        return cls(
            kernel,
            rows,
            cell_of,
            CellRows(centres, columns, starts, offsets, *values, ranks),
            reach,
        )

    @cached_property
    def in_single(self) -> CellRows:
        values, half_norms = (
            a.astype(np.float32) for a in (self.cells.values, self.cells.half_norms)
        )
        return self.cells._replace(values=values, half_norms=half_norms)

    @property
    def centres(self) -> Floats:
        return self.cells.centres

    def around(self, rows: Rows, workers: Workers) -> tuple[Partition, Indices]:
        """New rows in their nearest cells, and those taken. Far ones would spoil the bounds."""
        origin = self.centres.mean(axis=0)
        centres = self.centres - origin
        half_norms = (centres**2).sum(axis=1) / 2

        def nearest(block: slice) -> tuple[Indices, Floats]:
            part = rows.take(block).dense() - origin
            closeness = part @ centres.T
            closeness -= half_norms
            part -= centres[cell_of := closeness.argmax(axis=1)]
            return cell_of, np.einsum("ij,ij->i", part, part) * (self.kernel.row_scale**2 / 2)

        blocks = [slice(start, start + SHADOW_ROWS) for start in range(0, len(rows), SHADOW_ROWS)]
        cell_of, spreads = map(np.concatenate, zip(*workers.map(nearest, blocks), strict=True))
        taken = np.flatnonzero(spreads <= max(MAX_SPREAD, 2 * self.cells.half_norms.max()))
        taken = taken[cell_of[taken].astype(np.int16).argsort(kind="stable")]
        cells = np.split(taken, cell_of[taken].searchsorted(np.arange(1, len(centres))))
        return self.of(self.kernel, rows, self.centres, cells), taken

    def is_near(self, other: Partition, negligible: float) -> Array:
        """For each cell of these rows and of the others, whether a kernel value may exceed that."""
        distances = Rows(self.centres).squared_distances(Rows(self.centres)) ** 0.5
        gaps = np.maximum(distances * (1 - 1e-9) - self.reach - other.reach.T, 0)
        formula = self.kernel.function.of_squared_distances
        assert formula is not None
        return ~(formula(self.kernel, gaps**2) <= negligible)


def sample_values(kernel: Kernel, rows: Rows) -> Floats:
    """Those between some pairs of rows, for a kernel that decays. Any other gives just 1."""
    if (formula := kernel.function.of_squared_distances) is None:
        return np.ones(1)
    index = sample_of(np.arange(len(rows)))[::8]
    return formula(kernel, rows.take(index[::2]).squared_distances(rows.take(index[1::2])))


def _centre(sample: Floats) -> Floats:
    """The mean, which in a constant column is exactly its value."""
    return np.asarray(sample[0] + (sample - sample[0]).mean(axis=0))


def _choose_cut(kernel: Kernel, rows: Rows, index: Indices, n_cells: int) -> Cut | None:
    """Between two clusters if the part is wide, or else between its bulk and its furthest row."""
    if n_cells >= MAX_CELLS:
        return None
    mean, most = (MEAN_SPREAD, MAX_SPREAD) if n_cells < COMPACT_CELLS else (FAR[np.float64],) * 2
    sample = rows.take(some := sample_of(index)).dense()
    scaling = RowScaling(kernel, centre := _centre(sample))
    for looked_at in (some, index):
        spreads = scaling.half_norms(rows, looked_at)
        if spreads.mean() > mean and looked_at is some:
            return two_means(Rows(sample))
        if spreads.max() > most:
            return between(centre, rows.take(looked_at[[spreads.argmax()]]).dense()[0])
    return None
