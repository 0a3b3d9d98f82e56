"""What the compiled solvers read for many fits: the rows, or their kernel matrix, in each fold.

A fold has its own kernel if a scaler or gamma="scale" is fitted to its rows. A scaler makes one
matrix for each. But gammas lie close together, so each fold's matrix is interpolated between a few.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows
from widemargin.kernels.cpu import CpuMatrix
from widemargin.kernels.matrix import KernelMatrix, fill_matrix
from widemargin.kernels.row_scaling import RowScaling
from widemargin.runtime.arrays import EPSILON, Array, Floats, Indices
from widemargin.solvers.active_set import in_own_span
from widemargin.solvers.settings import Method, Settings
from widemargin.training.method import can_store
from widemargin.training.spec import ModelSpec

MOST_NODES = 4  # of an interpolation in log gamma
# With k nodes a spacing h apart, it is off by this share of hᵏ times a value, for degree 1.
INTERPOLATION_ERROR = 0.05
LARGEST_DUAL = 100  # that the spacing allows for; the solver refuses a solution that it would spoil
DENSE_FROM = 0.25  # the share of non-zeros


class Scaler(NamedTuple):
    """A `StandardScaler`'s `with_mean` and `with_std`."""

    centres: bool
    divides: bool

    def frame(self, rows: Rows, counts: Floats) -> tuple[Floats, Floats]:
        """What it would take off each column and divide it by, if fitted to these rows."""
        means, stds = column_moments(rows, counts)
        varies = self.divides & (stds > counts.sum() * EPSILON * np.abs(means))
        return means * self.centres, np.where(varies, stds, 1.0)


class StoredData(NamedTuple):
    """Either part is None if no method reads it. See `StoredRows` and `StoredMatrix`."""

    X: Floats | None = None
    K: Floats | None = None
    mixes: Floats | None = None  # if None, there is one version or one for each fold
    roundoff: float = 0.0  # about what the rows' kernel values are off by
    gammas: tuple[float, ...] = ()  # of the matrices, if the folds differ in nothing else

    def __bool__(self) -> bool:
        return self.X is not None or self.K is not None


class FoldColumns:
    """Some columns, as each of several folds sees them. `counts` has a row for each fold."""

    def __init__(self, rows: Rows, spec: ModelSpec, counts: Floats, scaler: Scaler | None) -> None:
        if rows.is_sparse and rows.n_entries >= DENSE_FROM * len(rows) * rows.n_columns:
            rows = Rows(rows.dense())
        self.spec, self.counts, self.frames = spec, counts, []
        if scaler:
            self.frames = [scaler.frame(rows, own) for own in counts]
        elif spec.kernel == "linear" and spec.has_free_intercept and not rows.is_sparse:
            rows = rows.shifted(rows.matrix.mean(axis=0))  # or an offset would cost digits
        self.rows = rows

    def first_version(self) -> Rows:
        """All the columns, as the first fold sees them."""
        return self.rows.standardised(*self.frames[0]) if self.frames else self.rows

    def stored(
        self,
        columns: Indices | None,
        methods: tuple[Method, ...],
        settings: Settings,
        last: StoredData | None = None,
    ) -> StoredData:
        """Empty if it would not fit the cache. `last` is that of other folds of these columns."""
        rows, own = self.rows, slice(None) if columns is None else columns
        if self.spec.kernel == "precomputed":
            return gram_data(rows.dense(), methods)
        rows = rows if columns is None else Rows(rows.matrix[:, columns])
        scaled = (rows.standardised(centre[own], scale[own]) for centre, scale in self.frames)
        if self.spec.kernel == "linear":
            parts = [linear_data(one, methods) for one in (scaled if self.frames else [rows])]
            return _joined(parts)
        if self.frames:
            matrices = (
                next(_matrices(one, self.spec, _gammas(one, self.spec, counts[None])))
                for one, counts in zip(scaled, self.counts, strict=True)
            )
            return matrix_data(matrices, (len(self.counts), len(rows)), settings)
        mixes: Floats | None
        nodes, mixes, error = self._nodes(rows, settings.tol)
        mixes = mixes if len(nodes) > 1 else None
        if last and last.gammas == tuple(nodes):
            return last._replace(mixes=mixes)
        if not can_store((2 * len(nodes)) ** 0.5 * len(rows), settings):
            return StoredData()
        data = matrix_data(_matrices(rows, self.spec, nodes), (len(nodes), len(rows)), settings)
        return data._replace(mixes=mixes, roundoff=data.roundoff + error, gammas=tuple(nodes))

    def _nodes(self, rows: Rows, tol: float) -> tuple[Floats, Floats, float]:
        """The gammas whose matrices are stored, each fold's mix of them, and the mixes' error."""
        spec, counts = self.spec, np.vstack([np.ones(len(rows)), self.counts])
        whole, *gammas = _gammas(rows, spec, counts)
        nodes, places = np.unique(gammas, return_inverse=True)
        best = nodes, np.eye(len(nodes))[places], 0.0
        error = tol / (32 * min(spec.C, LARGEST_DUAL) * len(rows) ** 0.5)
        power, size = 1, 1.0
        if spec.kernel == "poly":  # the only one with a gamma whose values are not bounded
            power, bases = max(1, spec.degree), whole * rows.squared_norms() + abs(spec.coef0)
            size = float(np.mean(bases**power)) or 1.0
        for order in range(2, 1 + min(MOST_NODES, len(nodes) - 1)):
            # The grid does not depend on the folds, so that others get the same matrices.
            spacing = min((error / size / INTERPOLATION_ERROR) ** (1 / order), 0.2) / power
            steps = np.log(np.divide(gammas, whole))[:, None] / spacing
            stencils = steps.round() + np.arange(order) - (order - 1) / 2
            if len(grid := np.unique(stencils)) < len(best[0]):
                mixes = np.zeros((len(gammas), len(grid)))
                weights = _lagrange_weights(steps - stencils)
                np.put_along_axis(mixes, grid.searchsorted(stencils), weights, axis=1)
                best = whole * np.exp(grid * spacing), mixes, error
        return best


def linear_data(rows: Rows, methods: tuple[Method, ...]) -> StoredData:
    if rows.n_columns > len(rows) or Method.NEWTON not in methods:
        return gram_data(rows.take(slice(None)).gram(), methods)
    X = _stack_of_one(rows.dense())
    if Method.STORED_SMO not in methods:
        return StoredData(X)
    return gram_data(Rows(X[0]).gram(), (Method.STORED_SMO,))._replace(X=X)


def gram_data(gram: Floats, methods: tuple[Method, ...]) -> StoredData:
    """Newton's method takes the rows in an orthonormal basis of their own span."""
    if Method.STORED_SMO in methods:
        return StoredData(K=_stack_of_one(gram), roundoff=2.0**-53 * abs(gram.diagonal()).mean())
    X, coordinates = np.zeros((1, *gram.shape)), in_own_span(gram.copy())[0]
    X[0, :, : coordinates.shape[1]] = coordinates
    return StoredData(X, roundoff=len(gram) * EPSILON * gram.diagonal().max())  # what it may drop


def matrix_data(
    matrices: Iterable[KernelMatrix], shape: tuple[int, int], settings: Settings
) -> StoredData:
    """So many matrices, of so many rows. Only one has to be at hand at a time."""
    every, K, bound = np.arange(shape[1]), np.empty((*shape, shape[1])), 0.0
    for matrix, values in zip(matrices, K, strict=True):
        fill_matrix(matrix.row_block(every, np.float64), values, settings)
        bound = max(bound, float(matrix.error_bounds(every).mean()))
    return StoredData(K=K, roundoff=2.0**-53 * bound)


def _matrices(rows: Rows, spec: ModelSpec, gammas: Floats) -> Iterator[KernelMatrix]:
    kernels, every = list(map(spec.kernel_at, gammas)), np.arange(len(rows))
    scaling = RowScaling.choose(kernels[0], rows, every, may_shift=False)
    return (CpuMatrix(replace(scaling, kernel=kernel), rows) for kernel in kernels)


def _gammas(rows: Rows, spec: ModelSpec, counts: Floats) -> Floats:
    """Each fold's, as a fit to its rows would choose it."""
    function, width = spec.function, rows.n_columns
    assert function is not None
    if not depends_on_fold(spec, None):
        gamma = function.gamma_for(width) if isinstance(spec.gamma, str) else spec.gamma
        return np.full(len(counts), float(gamma))
    rows = rows if rows.is_sparse else rows.shifted(np.full(width, np.median(rows.matrix[::16])))
    shares = counts / counts.sum(axis=1, keepdims=True)
    spreads = shares @ rows.squared_norms() - (shares @ rows.times(np.ones(width))) ** 2 / width
    return np.array([function.gamma_for(spread) for spread in spreads.clip(0).tolist()])


def _lagrange_weights(offsets: Floats) -> Floats:
    """From each point's offsets to consecutive whole numbers, what their values count for there."""
    nodes = np.arange(offsets.shape[1])
    gaps, is_own = nodes[:, None] - nodes, nodes[:, None] == nodes
    return np.asarray(np.where(is_own, 1.0, offsets[:, None] / (gaps + is_own)).prod(axis=2))


def _joined(parts: list[StoredData]) -> StoredData:
    if len(parts) == 1:
        return parts[0]
    X, K, _, roundoffs, _ = zip(*parts, strict=True)
    stacks = (None if stack[0] is None else np.concatenate(stack) for stack in (X, K))
    return StoredData(*stacks, None, max(roundoffs))  # type: ignore[arg-type,call-arg]


def _stack_of_one(matrix: Array) -> Floats:
    return np.require(matrix[None], np.float64, ["C", "W"])


def depends_on_fold(spec: ModelSpec, scaler: Scaler | None) -> bool:
    """Whether the kernel is fitted to the training rows."""
    has_gamma = spec.function is not None and "gamma" in spec.function.parameters
    return scaler is not None or (has_gamma and spec.gamma == "scale")
