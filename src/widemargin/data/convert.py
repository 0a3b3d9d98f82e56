"""From whatever a caller passes as X to `Rows`, or to an error that names the fault."""

from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.rows import Rows
from widemargin.runtime.arrays import Array

# Each dtype and layout compiles a loop again. Up to this many entries a float64 copy costs less;
# larger data is read where it lies.
COPY_LIMIT = 1 << 20


def as_rows(X: Any) -> Rows:
    """Wrap an array, nested list, sparse matrix or data frame. NaN is not looked for here."""
    if isinstance(X, Rows):
        return X
    if np.ma.isMaskedArray(X):
        X = np.where(X.mask, np.nan, X.data)
    names = tuple(map(str, X.columns)) if hasattr(X, "columns") else None
    try:
        matrix = X if sparse.issparse(X) else np.asarray(X)
    except ValueError as error:
        raise ValueError("The rows of X differ in length.") from error
    if matrix.ndim != 2:
        hint = " For one feature, pass X.reshape(-1, 1)." if matrix.ndim == 1 else ""
        raise ValueError(f"X must have shape (rows, features), not {matrix.shape}.{hint}")
    if 0 in matrix.shape:
        raise ValueError(f"X is empty: its shape is {matrix.shape}.")
    if matrix.dtype.kind == "c":
        raise ValueError("X holds complex numbers. Split them into real and imaginary columns.")
    return Rows(_csr(matrix) if sparse.issparse(matrix) else _dense(Rows(matrix, names)), names)


def _is_usable_in_place(matrix: Any) -> bool:
    dtype = matrix.dtype
    compiles = dtype.isnative and (dtype.kind in "biu" or dtype in (np.float32, np.float64))
    return bool(compiles and matrix.size > COPY_LIMIT)


def _csr(matrix: Any) -> Any:
    matrix = sparse.csr_array(matrix)
    matrix.check_format(full_check=True)  # compiled loops trust the indices
    if not matrix.has_canonical_format:
        matrix = matrix.astype(np.float64, copy=True)
        matrix.sum_duplicates()
    return matrix if _is_usable_in_place(matrix) else matrix.astype(np.float64, copy=False)


def _dense(rows: Rows) -> Array:
    matrix: Array = rows.matrix
    if _is_usable_in_place(matrix):
        return matrix
    if matrix.dtype.kind in "mM":
        raise ValueError(
            "X holds dates or durations. Convert them to numbers in a unit you choose."
        )
    try:
        return np.require(matrix, np.float64, ["C", "A", "W"])
    except (TypeError, ValueError, OverflowError) as error:
        (row, column), value = next(cell for cell in np.ndenumerate(matrix) if _not_float(cell[1]))
        raise ValueError(
            f"X must hold numbers, but row {row}, {rows.column_name(column)} is {str(value)!r}."
        ) from error


def _not_float(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return True
    return False
