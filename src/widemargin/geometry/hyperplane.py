"""The plane w·x + b = 0, and the norms by which w may be measured."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas

from widemargin.data.dataset import two_classes
from widemargin.data.rows import Rows, as_rows
from widemargin.data.scan import accurate_scores
from widemargin.runtime.arrays import Floats

DUAL_NORM = {1: math.inf, 2: 2, math.inf: 1}  # by which distances between rows then go


class Hyperplane:
    """The plane w·x + b = 0, in any dimension. Its positive side is the one that w points to.

    A method takes one point, of shape (d,), and answers for it; or many, as an (n, d) array,
    sparse matrix or data frame, and answers for each.

    Parameters
    ----------
    w : array-like of shape (d,)
        The normal. It may have any length but zero.
    b : float, default=0.0
        The intercept. Zero puts the plane through the origin.

    Examples
    --------
    >>> plane = Hyperplane([3, 4], -25)
    >>> plane.signed_distance([6, 8])
    5.0
    >>> plane.project([[6, 8], [0, 0]]).tolist()
    [[3.0, 4.0], [3.0, 4.0]]
    """

    def __init__(self, w: ArrayLike, b: float = 0.0) -> None:
        self._w, self._b = np.array(w, dtype=np.float64, ndmin=1), float(np.asarray(b).item())
        if self._w.ndim != 1:
            raise ValueError(f"The normal w must be a vector, but its shape is {self._w.shape}.")
        if not np.isfinite(self._w).all():
            place = np.argmin(np.isfinite(self._w))
            raise ValueError(f"The normal w contains NaN or infinity at position {place}.")
        if not np.isfinite(self._b):
            raise ValueError(f"The intercept b must be finite, not {self._b}.")
        if not self._w.any():
            raise ValueError("The normal w is zero, so it defines no plane.")

    def __repr__(self) -> str:
        return f"Hyperplane(w={np.array2string(self._w, separator=', ')}, b={self._b!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Hyperplane):
            return NotImplemented
        return self._b == other._b and np.array_equal(self._w, other._w)

    def __hash__(self) -> int:
        return hash((*self._w.tolist(), self._b))

    @property
    def w(self) -> Floats:
        """The normal, as a read-only array."""
        view = self._w.view()
        view.flags.writeable = False
        return view

    @property
    def b(self) -> float:
        """The intercept."""
        return self._b

    @property
    def norm(self) -> float:
        """‖w‖."""
        return length(self._w)

    @property
    def unit_normal(self) -> Floats:
        """w/‖w‖."""
        return self._w / self.norm

    def signed_distance(self, X: Any) -> Any:
        """(w·x + b)/‖w‖: the distance from the plane, negative on the negative side."""
        distances = self._distances(self._rows(X))
        return float(distances[0]) if _is_one_point(X) else distances

    def distance(self, X: Any) -> Any:
        """The distance from the plane."""
        return abs(self.signed_distance(X))

    def project(self, X: Any) -> Floats:
        """The nearest point of the plane, as a dense array of the same shape as X."""
        rows = self._rows(X)
        projections = rows.dense() - np.outer(self._distances(rows), self.unit_normal)
        return projections[0] if _is_one_point(X) else projections

    def margin(self, X: Any, y: ArrayLike) -> float:
        """The distance to the nearest row, or minus that of the row furthest on the wrong side.

        `y` holds any two labels, the larger for the positive side. Labels of -1 and +1 are taken
        as sides, so with them one class is enough.
        """
        rows, signs = self._rows(X), np.ravel(y)
        if not (signs.dtype.kind in "if" and len(signs) == len(rows) and (abs(signs) == 1).all()):
            _, signs = two_classes(np.atleast_1d(y), len(rows))
        return float((signs * self._distances(rows)).min())

    def _rows(self, X: Any) -> Rows:
        rows = as_rows(np.reshape(X, (1, -1)) if _is_one_point(X) else X)
        if rows.n_columns != len(self._w):
            raise ValueError(
                f"The plane has {len(self._w)} dimensions, but the points have {rows.n_columns}."
            )
        return rows

    def _distances(self, rows: Rows) -> Floats:
        return accurate_scores(rows, self._w, self._b) / self.norm


def _is_one_point(X: Any) -> bool:
    if hasattr(X, "shape"):
        return len(X.shape) < 2
    return bool(np.isscalar(X) or (isinstance(X, Sequence) and X and np.isscalar(X[0])))


def check_norm(norm: float) -> None:
    if norm not in tuple(DUAL_NORM):
        raise ValueError(f"norm must be 1, 2 or float('inf'), not {norm!r}.")


def length(vector: Floats, norm: float = 2) -> float:
    # Unlike NumPy's, the Euclidean norm of BLAS cannot overflow on the way.
    return float(blas.dnrm2(vector) if norm == 2 else np.linalg.norm(vector, norm))
