"""The samples as solvers see them, whether dense or sparse, from whatever a caller passes as X."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from widemargin.data.storage import Csr, Storage, entry, row_length
from widemargin.runtime.arrays import Array, Floats, Indices
from widemargin.runtime.jit import jit_vectorised
from widemargin.runtime.threads import single_threaded_blas

Names: TypeAlias = Sequence[str | int] | None  # of the columns

# Entries in one block of a pass: long enough to repay a thread, short enough to answer Ctrl-C.
BLOCK_ENTRIES = 1 << 21
# Above this share of non-zeros, vectorised dense loops beat skipping the zeros.
DENSE_ENOUGH = 0.08

# Each dtype and layout compiles a loop again. Up to this many entries a float64 copy costs less;
# larger data is read where it lies.
COPY_LIMIT = 1 << 20
CANCELLED = 1e-3  # a squared distance below this share of the squared norms has lost its digits


@dataclass(frozen=True)
class Rows:
    """A matrix with one sample to a row: a NumPy array or canonical CSR, never modified."""

    matrix: Any
    names: Names = None

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    @property
    def n_columns(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def n_entries(self) -> int:
        """How many values are stored."""
        return int(self.matrix.size)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.matrix, np.ndarray)

    @property
    def has_many_empty_columns(self) -> bool:
        """So many that a pass over the columns costs more than one over the entries."""
        return self.is_sparse and self.n_columns > self.n_entries

    @property
    def storage(self) -> Storage:
        """The form that compiled loops take."""
        matrix = self.matrix
        return Csr(matrix.data, matrix.indices, matrix.indptr) if self.is_sparse else matrix

    @classmethod
    def stacked(cls, parts: Sequence[Rows]) -> Rows:
        matrices = [part.matrix for part in parts]
        if any(part.is_sparse for part in parts):
            return cls(sparse.vstack(list(map(sparse.csr_array, matrices)), "csr"), parts[0].names)
        return cls(np.concatenate(matrices), parts[0].names)

    @classmethod
    def side_by_side(cls, matrices: Sequence[Any]) -> Rows:
        """Sparse if any of them is."""
        if any(map(sparse.issparse, matrices)):
            return cls(sparse.hstack(list(map(sparse.csr_array, matrices)), "csr"))
        return cls(np.ascontiguousarray(np.hstack(matrices)))

    def column_name(self, column: int) -> str:
        """The column as a message should name it."""
        return f"column {self.names[column]!r}" if self.names else f"column {column}"

    def blocks(self, count: int | None = None, size: int = BLOCK_ENTRIES) -> list[slice]:
        """Split a pass over `count` of the rows (by default, all) into pieces of bounded work."""
        count = len(self) if count is None else count
        length = max(1, size * len(self) // max(1, self.n_entries))
        return [slice(start, min(start + length, count)) for start in range(0, count, length)]

    def take(self, index: Indices | slice) -> Rows:
        """Some of the rows, in float64 and row order."""
        part = self.matrix[index]
        if self.is_sparse:
            return Rows(part.astype(np.float64, copy=False), self.names)
        return Rows(np.ascontiguousarray(part, dtype=np.float64), self.names)

    def parts(self) -> Iterator[Rows]:
        """All the rows, a block at a time."""
        return (self.take(block) for block in self.blocks())

    def in_row_order(self) -> Rows:
        return self if self.is_sparse else Rows(np.ascontiguousarray(self.matrix), self.names)

    def without_empty_columns(self) -> tuple[Rows, Indices]:
        """Sparse rows in just the columns that they use, which keep their names; and those."""
        columns, indices = np.unique(self.matrix.indices, return_inverse=True)
        columns = columns.astype(np.intp) if len(columns) else np.arange(1)
        arrays = self.matrix.data, indices.astype(np.int32), self.matrix.indptr.astype(np.int32)
        kept = sparse.csr_array(arrays, shape=(len(self), len(columns)))
        names = (
            [self.names[column] for column in columns.tolist()] if self.names else columns.tolist()
        )
        return Rows(kept, names), columns

    def compact(self) -> tuple[Rows, Indices]:
        """The rows in their fastest form, and the columns kept: those left out are all zero."""
        if not self.is_sparse:
            return self, np.arange(self.n_columns)
        kept, columns = self.without_empty_columns()
        is_dense = not 0 < self.n_entries <= DENSE_ENOUGH * len(self) * len(columns)
        return Rows(kept.matrix.toarray() if is_dense else kept.matrix), columns

    def dense(self) -> Floats:
        return np.asarray(self.matrix.toarray() if self.is_sparse else self.matrix, np.float64)

    def in_columns(self, columns: Indices) -> Floats:
        return Rows(
            self.matrix[:, columns] if self.is_sparse else self.matrix.take(columns, 1)
        ).dense()

    def times(self, vector: Floats) -> Floats:
        """X·vector, or X·matrix, converting no more than a block to float64 at a time."""
        if self.matrix.dtype == np.float64:
            return np.asarray(self.matrix @ vector)
        return np.concatenate([part.times(vector) for part in self.parts()])

    def weighted_sum(self, weights: Floats) -> Floats:
        """Xᵀ·weights."""
        return np.asarray(weights @ self.matrix)

    def gram(self) -> Floats:
        """All inner products between the rows."""
        return Rows(self.matrix @ self.matrix.T).dense()

    def transposed(self, rows: Indices, columns: Indices, last: float, factors: Floats) -> Rows:
        """These columns, and then one of the value `last`, over these rows times their factors."""
        if not self.is_sparse:
            picked = self.matrix[np.ix_(rows, columns)].T
            return Rows(
                np.multiply(np.vstack([picked, np.full(len(rows), last)]), factors, order="C")
            )
        picked = self.matrix[rows][:, columns].T.tocsr()
        matrix = sparse.vstack([picked, sparse.csr_array(np.full((1, len(rows)), last))], "csr")
        matrix.data = matrix.data * factors[matrix.indices]
        return Rows(matrix)

    def shiftable(self, centre: Floats) -> Floats:
        """The part of `centre` that can be subtracted without filling in a sparse matrix.

        A column that holds a zero lies within its own range of the origin, so little is lost.
        """
        if not self.is_sparse:
            return centre
        is_full = np.bincount(self.matrix.indices, minlength=self.n_columns) == len(self)
        return np.where(is_full, centre, 0.0)

    def shifted(self, centre: Floats) -> Rows:
        """A float64 copy less the centre. Sparse rows fill in where that is not zero."""
        if not self.is_sparse:
            return Rows(np.subtract(self.matrix, centre, order="C"), self.names)
        offsets = sparse.csr_array(centre[None])[np.zeros(len(self), np.intp)]
        return Rows(self.matrix - offsets, self.names)

    def squared_norms(self) -> Floats:
        norms = np.empty(len(self))
        for block in self.blocks():
            _squared_norms(self.storage, block.start, norms[block])
        return norms

    def squared_distances(self, others: Rows) -> Floats:
        """Between these rows and the others, from differences wherever digits would cancel."""
        from scipy.spatial.distance import cdist  # slow to import

        if not (self.is_sparse or others.is_sparse):
            return np.asarray(cdist(self.matrix, others.matrix, "sqeuclidean"))
        mine, theirs = sparse.csr_array(self.matrix), sparse.csr_array(others.matrix)
        with np.errstate(all="ignore"):
            sums = self.squared_norms()[:, None] + others.squared_norms()
            squares: Floats = sums - 2 * (mine @ theirs.T).toarray()
        rows, columns = np.nonzero(~(squares > CANCELLED * sums))
        length = 1 + BLOCK_ENTRIES // (1 + mine.nnz // len(self) + theirs.nnz // len(others))
        for start in range(0, len(rows), length):
            one, other = rows[start : start + length], columns[start : start + length]
            squares[one, other] = Rows(mine[one] - theirs[other]).squared_norms()
        return squares

    def blank(self, is_chosen: Array) -> None:
        """Zero some rows. The one method that writes, for a copy that the caller owns."""
        if self.is_sparse:
            self.matrix.data[is_chosen.repeat(np.diff(self.matrix.indptr))] = 0
        else:
            self.matrix[is_chosen] = 0

    def standardised(self, centre: Floats, scale: Floats) -> Rows:
        """A float64 copy holding (x - centre)/scale. Sparse rows stay sparse if centre is 0."""
        if not self.is_sparse or centre.any():
            values = np.subtract(self.dense() if self.is_sparse else self.matrix, centre)
            return Rows(np.divide(values, scale, out=values), self.names)
        matrix = self.matrix.astype(np.float64, copy=True)
        matrix.data /= scale[matrix.indices]
        return Rows(matrix, self.names)

    def with_column(self, values: Floats) -> Rows:
        """The same rows with one more column."""
        return Rows.side_by_side([self.matrix, values[:, None]])

    def require_width(self, n_columns: int) -> None:
        """Compiled loops check no bounds, so a model calls this before it reads new rows."""
        if self.n_columns != n_columns:
            raise ValueError(
                f"X has {self.n_columns} features, but the model is expecting {n_columns}."
            )

    def require_finite(self) -> None:
        """Raise a ValueError that names the first NaN or infinity, if there is one."""
        values = self.matrix.data if self.is_sparse else self.matrix
        if values.dtype.kind != "f" or (values.flags.forc and _is_surely_finite(values.ravel("K"))):
            return
        for block in self.blocks():
            part = self.take(block)
            if np.isfinite(part.matrix.data if part.is_sparse else part.matrix).all():
                continue
            cells = sparse.coo_array(part.matrix)
            first = np.flatnonzero(~np.isfinite(cells.data))[0]
            kind = "NaN" if np.isnan(cells.data[first]) else "infinity"
            raise ValueError(
                f"X contains {kind} in row {block.start + cells.row[first]}, "
                f"{self.column_name(cells.col[first])}. Fill in that value or drop the row."
            )


@jit_vectorised
def _squared_norms(X: Storage, start: int, norms: Floats) -> None:
    for i in range(len(norms)):
        total = 0.0
        for position in range(row_length(X, start + i)):
            total += entry(X, start + i, position)[1] ** 2
        norms[i] = total


def _is_surely_finite(values: Array) -> bool:
    """One quick pass with no temporary. It also says no if the squares overflow."""
    with (
        np.errstate(all="ignore"),
        single_threaded_blas() if values.size > 10_000 else nullcontext(),
    ):
        return bool(np.isfinite(np.vdot(values, values)))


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
        return np.array(matrix, np.float64, copy=None if matrix.flags.carray else True, order="C")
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
