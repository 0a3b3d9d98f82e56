"""A plane for each class against the rest, or just one."""

from dataclasses import dataclass

import numpy as np

from widemargin.data.rows import Rows
from widemargin.models.pairs import pair_table
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.forks import cached_property


@dataclass(frozen=True, eq=False)
class LinearModel:
    planes: Floats
    intercepts: Floats

    def values(self, rows: Rows) -> Floats:
        """w·x + b for each row and plane."""
        rows.require_width(self.planes.shape[1])
        return rows.times(self.planes.T) + self.intercepts

    def scores(self, rows: Rows, threads: int = 1) -> Floats:
        """A score for each pair of classes, as in a kernel model: one's value less the other's."""
        values = self.values(rows)
        if len(self.planes) == 1:
            return values
        first, second = pair_table(len(self.planes))
        return values[:, first] - values[:, second]

    @cached_property
    def norms(self) -> Floats:
        """‖w‖ for each score."""
        if len(self.planes) == 1:
            return np.asarray(np.linalg.norm(self.planes, axis=1))
        squares = Rows(self.planes).squared_distances(Rows(self.planes))
        return np.asarray(squares[tuple(pair_table(len(self.planes)))] ** 0.5)


def highest(values: Floats) -> Indices:
    """Each row's class, from a value for each class or from one that favours the second."""
    return (values[:, 0] > 0).astype(np.intp) if values.shape[1] == 1 else values.argmax(axis=1)
