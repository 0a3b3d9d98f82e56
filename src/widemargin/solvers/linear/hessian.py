"""Newton's equations: (penalties + κ·Σ curvatureᵢ·xᵢxᵢᵀ)·step = -gradient."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from widemargin.data.storage import Storage, add_row, entry, row_dot, row_length
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.deadline import Deadline
from widemargin.runtime.jit import jit, jit_vectorised
from widemargin.runtime.threads import Workers
from widemargin.solvers.linear.design import Design

MAX_DIRECT = 2500  # columns; a larger factorisation would keep Ctrl-C waiting
BLAS_ADVANTAGE = 30  # dense multiplications in the time of one on a sparse entry
CHUNK_ENTRIES, CHUNKS_AT_ONCE = 1 << 19, 4
MAX_CG_STEPS = 500
CG_TOLERANCE = 0.002  # looser steps look like convergence on ill-conditioned data


class Hessian:
    """The sum over rows, updated by the rows that changed; or only its diagonal, on wide data."""

    def __init__(self, design: Design, workers: Workers, *, is_direct: bool) -> None:
        self.design, self.workers, self.is_direct = design, workers, is_direct
        self._weights, self._churn = np.zeros(len(design.rows)), 0
        self._sum = np.zeros((design.width,) * (1 + is_direct))  # the upper triangle counts
        self._factor = self._sum

    def update(self, hessian_weights: Floats, kappa: float) -> None:
        self._accumulate(hessian_weights)
        self._kappa = kappa
        self._factorise()

    def adopt(self, matrix: Floats, kappa: float) -> None:
        """`update`, with a sum that was made elsewhere."""
        self._sum, self._kappa, self._rows = matrix, kappa, np.flatnonzero(matrix.diagonal())
        self._factorise()

    def matrix(self, hessian_weights: Floats) -> Floats:
        """Just the sum, in full."""
        self._accumulate(hessian_weights)
        return np.asarray(np.triu(self._sum) + np.triu(self._sum, 1).T)

    def solve_roughly(self, vector: Floats) -> Floats:
        """Exact if direct, and otherwise by the diagonal."""
        if self.is_direct:
            return solve_factored(self._factor, vector)
        return vector / self._factor

    def solve(self, vector: Floats, deadline: Deadline) -> Floats:
        if self.is_direct:
            return self.solve_roughly(vector)
        return conjugate_gradients(self._times, self.solve_roughly, vector, deadline)

    def _times(self, vector: Floats) -> Floats:
        product, design = self.design.penalties * vector, self.design
        factors = self._kappa * self._weights[self._rows]
        _add_products(
            design.rows.storage, self._rows, factors, design.intercept_scaling, vector, product
        )
        product[-1] += self._intercept_floor * vector[-1]
        return product

    @property
    def _intercept_floor(self) -> float:
        """With no free row the intercept has no curvature, and the line search sizes its step."""
        return 0.0 if len(self._rows) else 1.0

    def _accumulate(self, hessian_weights: Floats) -> None:
        changes, self._weights = hessian_weights - self._weights, hessian_weights.copy()
        changed, self._rows = (changes != 0).nonzero()[0], (hessian_weights != 0).nonzero()[0]
        self._churn += len(changed)
        # Starting afresh also clears the rounding that rows leave behind when they go.
        if len(changed) > len(self._rows) or self._churn > 8 * len(self._rows):
            self._sum[:], self._churn, changes, changed = 0, 0, hessian_weights, self._rows
        self._add(changed, changes[changed])

    def _add(self, rows: Indices, factors: Floats) -> None:
        design, X = self.design, self.design.rows.storage
        row_entries = design.rows.n_entries / len(design.rows)
        if not self.is_direct:
            _add_squares(X, rows, factors, design.intercept_scaling, self._sum)
        elif BLAS_ADVANTAGE * row_entries**2 < design.width**2:
            _add_outer_products(X, rows, factors, design.intercept_scaling, self._sum)
        else:
            length = max(512, CHUNK_ENTRIES // design.width)
            chunks = [
                side[start : start + length]
                for side in ((factors > 0).nonzero()[0], (factors < 0).nonzero()[0])
                for start in range(0, len(side), length)
            ]

            def gram(chunk: Indices) -> Floats:
                block = np.zeros((len(chunk), design.width))
                _gather(
                    X, rows[chunk], np.sqrt(np.abs(factors[chunk])), design.intercept_scaling, block
                )
                return block.T @ block

            workers = self.workers if len(rows) * design.width**2 > 2e7 else Workers()
            for first in range(0, len(chunks), CHUNKS_AT_ONCE):
                batch = chunks[first : first + CHUNKS_AT_ONCE]
                for chunk, part in zip(batch, workers.map(gram, batch), strict=True):
                    (np.add if factors[chunk[0]] > 0 else np.subtract)(
                        self._sum, part, out=self._sum
                    )

    def _factorise(self) -> None:
        diagonal = self._kappa * np.abs(self._sum.diagonal() if self.is_direct else self._sum)
        diagonal += self.design.penalties
        diagonal[-1] += self._intercept_floor
        self._factor = factorise(self._sum, self._kappa, diagonal) if self.is_direct else diagonal


def factorise(upper: Floats, scale: float, diagonal: Floats) -> Floats:
    """Cholesky's factor of a scaled matrix, given by its upper triangle, with this diagonal."""
    for ridge in (1e-15, 1e-12, 1e-9, 1e-6, 1e-3, 1e3):  # rounding can outweigh the penalties
        matrix = scale * upper
        np.fill_diagonal(matrix, diagonal * (1 + ridge))
        factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        if not failed:
            break
    return np.asarray(factor)


def solve_factored(factor: Floats, vector: Floats) -> Floats:
    return np.asarray(lapack.dpotrs(factor, vector, lower=True)[0])


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    target: Floats,
    deadline: Deadline,
) -> Floats:
    """Stop once a step adds little to the decrease that the solution promises (Nash 2000)."""
    solution, residual = np.zeros_like(target), target.copy()
    direction, promised = precondition(residual), 0.0
    size = float(np.vdot(residual, direction))
    for count in range(1, MAX_CG_STEPS):
        product = times(direction)
        if not (curvature := float(np.vdot(direction, product))) > 0:
            break
        solution += size / curvature * direction
        residual -= size / curvature * product
        promised += (gain := size * size / curvature)
        if count * gain <= CG_TOLERANCE * promised or deadline.passed:
            break
        scaled, last_size = precondition(residual), size
        size = float(np.vdot(residual, scaled))
        direction = scaled + size / last_size * direction
    return solution if promised else direction


@jit_vectorised
def _gather(X: Storage, rows: Indices, factors: Floats, bias: float, block: Floats) -> None:
    for i in range(len(rows)):
        add_row(block[i], factors[i], X, rows[i])
        block[i, -1] = factors[i] * bias


@jit_vectorised
def _add_outer_products(
    X: Storage, rows: Indices, factors: Floats, bias: float, total: Floats
) -> None:
    last = len(total) - 1
    for i in range(len(rows)):
        row, length = rows[i], row_length(X, rows[i])
        for first in range(length):
            column, value = entry(X, row, first)
            for second in range(first, length):
                other_column, other = entry(X, row, second)
                total[column, other_column] += factors[i] * value * other
            total[column, last] += factors[i] * value * bias
        total[last, last] += factors[i] * bias * bias


@jit_vectorised
def _add_squares(X: Storage, rows: Indices, factors: Floats, bias: float, total: Floats) -> None:
    for i in range(len(rows)):
        for position in range(row_length(X, rows[i])):
            column, value = entry(X, rows[i], position)
            total[column] += factors[i] * value * value
        total[-1] += factors[i] * bias * bias


@jit
def _add_products(
    X: Storage, rows: Indices, factors: Floats, bias: float, vector: Floats, total: Floats
) -> None:
    for i in range(len(rows)):
        factor = factors[i] * (row_dot(X, rows[i], vector) + bias * vector[-1])
        add_row(total, factor, X, rows[i])
        total[-1] += factor * bias
