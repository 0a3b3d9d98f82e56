"""The columns' scales: which of them decide the distances, standardising, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from widemargin.data.moments import column_moments
from widemargin.data.rows import Names, Rows, as_rows
from widemargin.distributed.chunks import Chunk, Chunks, is_chunked
from widemargin.distributed.collections import as_chunks
from widemargin.distributed.dataset import chunk_moments
from widemargin.geometry.hyperplane import Hyperplane
from widemargin.runtime.arrays import Array, Floats

# A leading group of columns dominates if it holds this share of the squared distances, and each
# of its columns holds this many times the share of the typical other column.
DOMINANT_SHARE, DOMINANT_RATIO = 0.9, 25
# A column is invisible at this share of the largest column's: a hundredth of its spread.
INVISIBLE_RATIO = 1e-4
NAMES_SHOWN = 5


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
    """Give each column mean 0 and population standard deviation 1.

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
        (_, mean, std), names = chunk_moments(X)
        scaling = Scaling(mean, np.where(std > 0, std, 1.0), names)
        return X.through(scaling._of_chunk), scaling
    rows = as_rows(X)
    mean, std = column_moments(rows)
    centre = np.zeros_like(mean) if rows.is_sparse else mean
    scaling = Scaling(centre, np.where(std > 0, std, 1.0), rows.names)
    return rows.standardised(scaling.centre, scaling.scale).matrix, scaling


@dataclass(frozen=True, eq=False)
class ScaleDiagnosis:
    """How the columns share the squared distances between rows. `str()` gives the advice.

    Columns are given by name for a data frame, and otherwise by position.

    Attributes
    ----------
    columns : sequence
        Every column, in order.
    shares : ndarray of shape (d,)
        Each column's share of the mean squared distance between rows, which is also its share
        of the variance.
    dominant : tuple
        The few columns that all but decide the distances, largest first.
    invisible : tuple
        The columns that vary, but too little to count.
    constant : tuple
        The columns that do not vary.
    advice : str
    """

    columns: Sequence[str | int]
    shares: Floats
    dominant: tuple[str | int, ...]
    invisible: tuple[str | int, ...]
    constant: tuple[str | int, ...]

    def __str__(self) -> str:
        return self.advice

    @property
    def findings(self) -> list[str]:
        """A sentence for each kind of column found."""
        share = np.sort(self.shares)[::-1][: len(self.dominant)].sum()
        kinds = (
            ("Dominant", self.dominant, f"{share:.1%} of the squared distances"),
            ("Invisible", self.invisible, "too little spread to count beside the others"),
            ("Constant", self.constant, "no effect on distances between rows"),
        )
        return [f"{kind}: {_listed(found)} ({why})." for kind, found, why in kinds if found]

    @property
    def is_distorted(self) -> bool:
        """Whether the units, more than the data, decide which columns count."""
        return bool(self.dominant or self.invisible)

    @property
    def advice(self) -> str:
        remedy = "Standardise the columns, unless their units are comparable as they stand."
        verdict = remedy if self.is_distorted else "The scales need no change."
        return "\n".join([*self.findings, verdict])


def diagnose_scale(X: Any) -> ScaleDiagnosis:
    """Report each column's share of the squared distances, and name those out of proportion.

    Parameters
    ----------
    X : array-like, sparse matrix, data frame or Dask collection of shape (n, d)

    Examples
    --------
    >>> diagnosis = diagnose_scale([[1_000_000, 2020], [10_000, 2020], [1_000_020, 2000]])
    >>> diagnosis.dominant, diagnosis.invisible
    ((0,), (1,))
    """
    if is_chunked(X):
        moments, names = chunk_moments(as_chunks(X))
        return _diagnose(names, moments.std)
    rows = as_rows(X)
    return _diagnose(rows.names, column_moments(rows)[1])


def _diagnose(names: Names, stds: Floats) -> ScaleDiagnosis:
    varies = stds > 0
    relative = (stds / (stds.max() or 1.0)) ** 2
    shares = relative / (relative.sum() or 1.0)
    columns = names or range(len(stds))

    def named(places: Array) -> tuple[str | int, ...]:
        return tuple(columns[place] for place in places.tolist())

    return ScaleDiagnosis(
        columns=columns,
        shares=shares,
        dominant=named(_dominant(shares, int(varies.sum()))),
        invisible=named(np.flatnonzero(varies & (relative < INVISIBLE_RATIO))),
        constant=named(np.flatnonzero(~varies)),
    )


def swamping_columns(names: Names, stds: Floats) -> str | None:
    """A warning's text, if a few columns all but decide the distances."""
    ordered = np.sort(stds)
    if not ordered[-1] > DOMINANT_RATIO**0.5 * ordered[0]:
        return None
    diagnosis = _diagnose(names, stds)
    if not 0 < len(diagnosis.dominant) <= NAMES_SHOWN:
        return None
    return f"{diagnosis.findings[0]} The other columns hardly count. Consider standardising X."


def _dominant(shares: Floats, n_varying: int) -> Array:
    order = np.argsort(-shares, kind="stable")[:n_varying]
    count = int(np.searchsorted(np.cumsum(shares[order]), DOMINANT_SHARE)) + 1
    leaders, others = order[:count], order[count:]
    stands_out = (
        len(others) and shares[leaders[-1]] > DOMINANT_RATIO * shares[others[len(others) // 2]]
    )
    return leaders if stands_out else order[:0]


def _listed(columns: tuple[str | int, ...]) -> str:
    shown = ", ".join(map(repr, columns[:NAMES_SHOWN]))
    more = f" and {len(columns) - NAMES_SHOWN:,} more" if len(columns) > NAMES_SHOWN else ""
    return f"column{'s' * (len(columns) > 1)} {shown}{more}"
