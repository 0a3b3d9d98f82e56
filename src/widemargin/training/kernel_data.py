"""The training rows together with their kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from widemargin.data.dataset import Dataset
from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows, as_rows
from widemargin.geometry.scaling import swamping_columns
from widemargin.kernels.cpu import CpuMatrix
from widemargin.kernels.matrix import KernelMatrix
from widemargin.kernels.precomputed import LookupMatrix, pick
from widemargin.kernels.pruned import PrunableMatrix
from widemargin.kernels.row_scaling import RowScaling
from widemargin.models.kernel import KernelModel, stored_planes
from widemargin.models.one_vs_one import PairwiseSupport
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.errors import ScaleWarning, warn
from widemargin.runtime.threads import cached_property
from widemargin.solvers.dual.decomposition import OVERFLOW
from widemargin.solvers.settings import Settings
from widemargin.training.spec import ModelSpec


class KernelData:
    """With a built-in kernel, `rows` leaves out any great number of empty columns."""

    def __init__(self, dataset: Dataset, spec: ModelSpec, settings: Settings) -> None:
        self.dataset, self.spec, self.rows, self._settings = dataset, spec, dataset.rows, settings
        self.is_linear = spec.kernel == "linear"
        self._may_shift = self.is_linear and spec.fit_intercept and spec.kind != "one_class"
        self._columns: Indices | None = None  # those of the data set that `rows` has, if not all
        if spec.function and self.rows.has_many_empty_columns:
            self.rows, self._columns = self.rows.without_empty_columns()

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """Each column's. Taking them refuses NaN, and warns of a column that swamps the others."""
        means, stds = column_moments(self.rows, self.dataset.weights)
        warns = self._settings.warns and (
            not self.spec.function or self.spec.function.may_standardise
        )
        if warns and (swamping := swamping_columns(self.rows.names, stds)):
            warn(swamping, ScaleWarning)
        return means, stds

    @cached_property
    def matrix(self) -> KernelMatrix:
        count, function, X = len(self.dataset), self.spec.kernel, self.rows
        if self.spec.function:
            rows = X if self._offsets is None else X.shifted(self._offsets)
            kernel, used = self.spec.kernel_at(self._gamma()), self.dataset.weights.nonzero()[0]
            if self._columns is not None and not self.is_linear:  # the model has all the columns
                return PrunableMatrix(RowScaling(kernel, None), rows)
            scaling = RowScaling.choose(kernel, rows, used, may_shift=self._may_shift)
            return PrunableMatrix(scaling, rows)
        if not callable(function):
            return LookupMatrix(partial(pick, X.matrix), count, is_cheap=True)
        if 8 * count**2 <= self._settings.cache_bytes:
            return LookupMatrix(partial(pick, call_kernel(function, X, X)), count, is_cheap=True)
        return LookupMatrix(
            lambda one, other: call_kernel(function, subset(X, one), subset(X, other)),
            count,
            is_cheap=False,
        )

    def outputs(
        self, support: Indices, values: Floats, w: Floats | None, rows: Indices, settings: Settings
    ) -> Floats:
        """Σ valueᵢ·K(supportᵢ, row) for some of the rows, or w·row if w is known."""
        if w is not None:
            return np.asarray(self.rows.take(rows).times(w))
        return self.matrix.product(support, values, rows, np.float64, settings)

    def model(
        self, support: PairwiseSupport, intercepts: Floats, norms: Floats, planes: dict[int, Any]
    ) -> KernelModel:
        """`planes` has the `non_zeros` of w, for each pair whose solver found it directly."""
        if not self.spec.function:
            return KernelModel(support, intercepts, norms)
        vectors = Rows(self.dataset.rows.take(support.rows).matrix)
        if not self.is_linear:
            assert isinstance(self.matrix, CpuMatrix)
            return KernelModel(support, intercepts, norms, vectors, self.matrix.scaling)
        is_summed, blank = np.diff(support.by_score().indptr) > 0, non_zeros(np.zeros(0))
        is_summed[list(planes)] = False
        values, columns = zip(*(planes.get(k, blank) for k in range(len(norms))), strict=True)
        arrays = np.concatenate(values), np.concatenate(columns), np.cumsum([0, *map(len, values)])
        W = sparse.csr_array(arrays, (len(norms), self.rows.n_columns))
        if is_summed.any():  # over centred rows, so the intercept moves to the data's own units
            assert isinstance(self.matrix, CpuMatrix)
            scaling = self.matrix.scaling
            centred, _ = scaling.scale(self.matrix.rows, support.rows, np.float64)
            summed = sparse.diags_array(is_summed * 1.0) @ support.by_score() @ centred.matrix
            shifts = (summed @ part for part in (scaling.centre, self._offsets) if part is not None)
            W, intercepts = W + summed, intercepts - sum(shifts)
        return KernelModel(support, intercepts, norms, vectors, planes=self._stored(W))

    def _stored(self, planes: Any) -> Any:
        if not self.rows.is_sparse:
            return Rows(planes).dense()
        planes = sparse.csr_array(planes)
        if self._columns is not None:
            arrays = planes.data, self._columns[planes.indices], planes.indptr
            planes = sparse.csr_array(arrays, (planes.shape[0], self.dataset.rows.n_columns))
        return stored_planes(planes)

    @cached_property
    def _offsets(self) -> Floats | None:
        """What the linear kernel takes off sparse rows, which its scaling may not centre."""
        if not (self._may_shift and self.rows.is_sparse):
            return None
        offsets = self.rows.shiftable(self.moments[0])
        return offsets if offsets.any() else None

    def _gamma(self) -> float:
        (means, stds), gamma, function = self.moments, self.spec.gamma, self.spec.function
        assert function is not None
        width = self.dataset.rows.n_columns
        if gamma != "scale":
            return function.gamma_for(width) if gamma == "auto" else float(gamma)
        with np.errstate(all="ignore"):  # one over the columns times the variance of all entries
            means = means - (level := means.sum() / width)
            spread = float(stds @ stds + means @ means + (width - len(means)) * level * level)
        if not self.is_linear and stds.any() and not 1e-300 < spread < np.inf:
            raise ValueError(OVERFLOW)
        return function.gamma_for(spread)


def non_zeros(w: Floats) -> tuple[Floats, Indices]:
    """Their values and columns. Many pairs' planes would not fit in memory in full."""
    return w[columns := (w != 0).nonzero()[0]], columns


def count_samples(X: Any) -> int:
    return int(X.shape[0] if hasattr(X, "shape") else len(X))


def subset(X: Any, index: Indices) -> Any:
    """Some samples of whatever a callable kernel was given."""
    if isinstance(X, list | tuple):
        return [X[place] for place in index]
    return getattr(X, "iloc", X.tocsr() if hasattr(X, "tocsr") else X)[index]


def call_kernel(function: Callable[[Any, Any], Any], one: Any, other: Any) -> Floats:
    values, shape = function(one, other), (count_samples(one), count_samples(other))
    if np.shape(values) != shape:
        raise ValueError(
            f"The kernel must return shape {shape}, but it returned {np.shape(values)}."
        )
    rows = as_rows(values)
    if not np.isfinite(matrix := rows.dense()).all():
        raise ValueError("The kernel returned NaN or infinity.")
    return matrix
