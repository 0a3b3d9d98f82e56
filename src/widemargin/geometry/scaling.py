"""Standardising the columns, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.data.convert import as_rows
from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.distributed.chunks import Chunk, Chunks
from widemargin.distributed.survey import chunk_moments
from widemargin.geometry.hyperplane import Hyperplane
from widemargin.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class Scaling:
    """The map z = (x - centre)/scale, column by column.

    Attributes
    ----------
    centre, scale : ndarray of shape (d,)
    """

    centre: Floats
    scale: Floats
    names: Sequence[str | int] | None = None

    def transform(self, X: Any) -> Any:
        """Take rows from the original units to the standardised ones."""
        return self._rows(X).standardised(self.centre, self.scale).matrix

    def inverse_transform(self, Z: Any) -> Any:
        """Take standardised rows back to the original units."""
        return self._rows(Z).standardised(-self.centre / self.scale, 1 / self.scale).matrix

    def to_original(self, plane: Hyperplane) -> Hyperplane:
        """The same plane in the original units: w·x + b keeps its value at every point.

        Distances do change, so the widest margin in one set of units is not that in another.
        """
        if len(plane.w) != len(self.scale):
            raise ValueError(
                f"The plane has {len(plane.w)} dimensions, but the scaling has {len(self.scale)}."
            )
        w = plane.w / self.scale
        return Hyperplane(w, plane.b - float(w @ self.centre))

    def _of_chunk(self, chunk: Chunk) -> Chunk:
        return chunk._replace(rows=chunk.rows.standardised(self.centre, self.scale))

    def _rows(self, X: Any) -> Rows:
        rows = as_rows(X)
        if rows.n_columns != len(self.scale):
            raise ValueError(
                f"X has {rows.n_columns} columns, but the scaling has {len(self.scale)}."
            )
        if rows.names and self.names and rows.names != self.names:
            raise ValueError("X must have the same columns, in the same order, as the data scaled.")
        rows.require_finite()
        return rows


def standardize(X: Any) -> tuple[Any, Scaling]:
    """Give each column mean 0 and population deviation 1.

    Sparse data is scaled but not centred, so it stays sparse; a shift changes no distance.
    Constant columns are not scaled.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n, d)

    Returns
    -------
    Z : ndarray or CSR array of shape (n, d)
        The scaled data.
    scaling : Scaling
        Scales further rows alike, and takes rows and planes back to the original units.
    """
    if isinstance(X, Chunks):
        (_, mean, deviation), names = chunk_moments(X)
        scaling = Scaling(mean, np.where(deviation > 0, deviation, 1.0), names)
        return X.through(scaling._of_chunk), scaling
    rows = as_rows(X)
    mean, deviation = column_moments(rows)
    centre = np.zeros_like(mean) if rows.is_sparse else mean
    scaling = Scaling(centre, np.where(deviation > 0, deviation, 1.0), rows.names)
    return rows.standardised(scaling.centre, scaling.scale).matrix, scaling
