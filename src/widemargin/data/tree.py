"""A binary tree of planes that divides the rows into cells of neighbours: bisecting k-means.

It goes by distances alone, so rotating the data rotates the tree.
"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.data.storage import Storage, row_dot
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.jit import jit_vectorised

SAMPLE_ROWS = 512  # that place a cut
COMPILED_FROM = 8  # rows; a prediction for fewer then needs no compiled code
POWER_STEPS, LLOYD_STEPS = 2, 5


class Cut(NamedTuple):
    """A row goes left if normal·row < offset. Within `overlap` of that it may go both ways."""

    normal: Floats
    offset: float
    overlap: float = 0.0

    def sides(self, rows: Rows, index: Indices) -> tuple[Indices, Indices]:
        heights = project(rows, index, self.normal) - self.offset
        return index[heights < self.overlap], index[~(heights < -self.overlap)]


@dataclass(frozen=True, eq=False)
class Tree:
    """The root is node 0, and a child comes after its parent. A negative child is cell ~child."""

    normals: Any  # CSR, with a row for each node
    offsets: Floats
    overlaps: Floats
    children: Indices

    @property
    def n_cells(self) -> int:
        return len(self.offsets) + 1

    @classmethod
    def grow(
        cls, rows: Rows, choose_cut: Callable[[Indices, int], Cut | None]
    ) -> tuple["Tree", list[Indices]]:
        """Cut the largest part next, until none is to be cut. Return each cell's rows too.

        `choose_cut` takes a part's rows, and the number of parts so far.
        """
        cuts, cells, children = list[Any](), list[Indices](), [0]  # the root's parent comes first
        waiting = [(0, 0, np.arange(len(rows)))]
        while waiting:
            _, link, index = heapq.heappop(waiting)
            cut = choose_cut(index, len(cuts) + 1)
            if cut and max(map(len, sides := cut.sides(rows, index))) < len(index):
                children[link] = len(cuts)
                cuts.append((sparse.csr_array(cut.normal[None]), *cut[1:]))
                for side in sides:
                    heapq.heappush(waiting, (-len(side), len(children), side))
                    children.append(0)
            else:
                children[link] = ~len(cells)
                cells.append(index)
        normals = sparse.vstack(
            [sparse.csr_array((0, rows.n_columns)), *(c[0] for c in cuts)], "csr"
        )
        offsets, overlaps = np.array([cut[1:] for cut in cuts]).reshape(-1, 2).T.copy()
        return cls(
            normals, offsets, overlaps, np.reshape(children[1:], (-1, 2)).astype(np.intp)
        ), cells

    def ranks(self) -> Indices:
        """Each cell's place in the order in which `cells` gives them, neighbours together."""
        waiting, order = [0 if len(self.offsets) else ~0], []
        while waiting:
            if (node := waiting.pop()) < 0:
                order.append(~node)
            else:
                waiting += self.children[node].tolist()
        return np.argsort(order)

    def locate(self, rows: Rows) -> Indices:
        """The cell that answers for each row."""
        homes = np.empty(len(rows), np.intp)
        for cell, index in self.cells(rows):
            homes[index] = cell
        return homes

    def cells(
        self, rows: Rows, index: Indices | None = None, *, overlapping: bool = False
    ) -> Iterator[tuple[int, Indices]]:
        """Each cell that has any of these rows or all, with their places."""
        waiting = [
            (0 if len(self.offsets) else ~0, np.arange(len(rows)) if index is None else index)
        ]
        while waiting:
            node, index = waiting.pop()
            if node < 0:
                yield ~node, index
                continue
            normal, stored = np.zeros(rows.n_columns), slice(*self.normals.indptr[node : node + 2])
            normal[self.normals.indices[stored]] = self.normals.data[stored]
            cut = Cut(normal, self.offsets[node], self.overlaps[node] * overlapping)
            sides = zip(self.children[node].tolist(), cut.sides(rows, index), strict=True)
            waiting += [side for side in sides if len(side[1])]


def irregular_places(count: int, n_rows: int) -> Indices:
    """So many places among the rows, in no order and at no period, since rows may take turns."""
    return np.asarray(np.arange(count) * (5**0.5 - 1) / 2 % 1 * n_rows, np.intp)


def sample_of(index: Indices) -> Indices:
    if len(index) <= SAMPLE_ROWS:
        return index
    return index[np.sort(irregular_places(SAMPLE_ROWS, len(index)))]


def two_means(sample: Rows) -> Cut | None:
    """The plane between two clusters, found from a cut across the widest spread."""
    factors = np.cos(np.arange(len(sample)) ** 2.0)
    for _ in range(POWER_STEPS):
        factors = sample.times(sample.weighted_sum(factors - factors.mean()))
        factors /= np.ptp(factors) or 1.0
    is_right, cut = factors > factors.mean(), None
    for _ in range(LLOYD_STEPS):
        if is_right.all() or not is_right.any():
            break
        left, right = (sample.weighted_sum(side / side.sum()) for side in (~is_right, is_right))
        cut = between(left, right)
        before, is_right = is_right, sample.times(cut.normal) >= cut.offset
        if (before == is_right).all():
            break
    return cut


def between(left: Floats, right: Floats) -> Cut:
    return Cut(right - left, float((right - left) @ (left + right)) / 2)


def project(rows: Rows, index: Indices, direction: Floats) -> Floats:
    if len(index) < COMPILED_FROM:
        return rows.take(index).times(direction)
    heights = np.empty(len(index))
    for block in rows.blocks(len(index)):
        _project(rows.storage, index[block], direction, heights[block])
    return heights


@jit_vectorised
def _project(X: Storage, index: Indices, direction: Floats, heights: Floats) -> None:
    for i in range(len(index)):
        heights[i] = row_dot(X, index[i], direction)
