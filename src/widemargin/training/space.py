"""The training rows together with their kernel."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widemargin.data.duplicates import row_groups
from widemargin.data.moments import column_moments
from widemargin.data.rows import Rows, as_rows
from widemargin.geometry.scaling import swamping_columns
from widemargin.kernels.computed import ComputedGram
from widemargin.kernels.embedding import Embedding
from widemargin.kernels.formulas import LINEAR, NAMES, Kernel
from widemargin.kernels.gram import Crew, Gram
from widemargin.kernels.lookup import LookupGram, pick
from widemargin.models.kernel_model import KernelModel, stored_planes
from widemargin.models.pairs import PairwiseSupport
from widemargin.runtime.arrays import Floats, Indices
from widemargin.runtime.errors import ScaleWarning, warn
from widemargin.runtime.forks import cached_property
from widemargin.solvers.dual.state import OVERFLOW
from widemargin.training.machine import Machine, SparseVector


class KernelChoice(NamedTuple):
    """A kernel as the user names it."""

    kernel: str | Callable[[Any, Any], Any] = "rbf"
    gamma: str | float = "scale"
    degree: int = 3
    coef0: float = 0.0


class Space:
    """`X` is `Rows`, a square matrix of them if precomputed, or anything for a callable kernel.

    With the linear kernel it is what was `given`, less any great number of empty columns.
    """

    def __init__(
        self,
        X: Any,
        choice: KernelChoice,
        weights: Floats,
        cache_bytes: int,
        *,
        has_intercept: bool = True,
        warns: bool = True,
    ) -> None:
        self.given, self.X, self.choice, self.weights = X, X, choice, weights
        self._cache_bytes, self._has_intercept, self._warns = cache_bytes, has_intercept, warns
        self._moments: tuple[Floats, Floats] | None = None
        self.is_linear, self.is_built_in = choice.kernel == "linear", choice.kernel in NAMES
        self._columns: Indices | None = None  # those of `given` that `X` has, if not all
        if self.is_linear and X.is_sparse and X.n_columns > X.n_entries:
            self.X, self._columns = X.without_empty_columns()

    @cached_property
    def groups(self) -> Indices:
        """The rows that a split must keep together, as far as that can be known."""
        is_opaque = callable(self.choice.kernel)
        return np.arange(len(self.weights)) if is_opaque else row_groups(self.X)

    @cached_property
    def _offsets(self) -> Floats | None:
        """What the linear kernel takes off sparse rows, which its embedding may not centre."""
        if not (self.is_linear and self._has_intercept and self.X.is_sparse):
            return None
        offsets = self.X.shiftable(self.inspect_columns()[0])
        return offsets if offsets.any() else None

    @cached_property
    def gram(self) -> Gram:
        if self.is_built_in:
            rows = self.X if self._offsets is None else self.X.shifted(self._offsets)
            return ComputedGram(self._embed(rows), rows)
        count, function = len(self.weights), self.choice.kernel
        if not callable(function):
            matrix = self.X.matrix
        elif 8 * count**2 <= self._cache_bytes:
            matrix = call_kernel(function, self.X, self.X)
        else:
            return LookupGram(
                lambda one, other: call_kernel(
                    function, subset(self.X, one), subset(self.X, other)
                ),
                count,
                is_cheap=False,
            )
        return LookupGram(partial(pick, matrix), count, is_cheap=True)

    def inspect_columns(self) -> tuple[Floats, Floats]:
        """The means and deviations. The first call refuses NaN, and warns of a swamping column."""
        if self._moments is None:
            self._moments = column_moments(self.X, self.weights)
            if self._warns and (swamping := swamping_columns(self.X.names, self._moments[1])):
                warn(swamping, ScaleWarning)
        return self._moments

    def model(self, support: PairwiseSupport, machines: Sequence[Machine]) -> KernelModel:
        intercepts = np.array([machine.intercept for machine in machines])
        norms = np.array([machine.norm for machine in machines])
        if not self.is_built_in:
            return KernelModel(support, intercepts, norms)
        vectors = Rows(self.given.take(support.rows).matrix)
        if not self.is_linear:
            assert isinstance(self.gram, ComputedGram)
            return KernelModel(support, intercepts, norms, vectors, self.gram.embedding)
        planes, own = zip(*map(self._plane, machines), strict=True)
        return KernelModel(support, np.array(own), norms, vectors, planes=self._stacked(planes))

    def scores(self, machine: Machine, index: Indices, crew: Crew) -> Floats:
        """A machine's scores on some of the training rows."""
        if machine.w is not None:
            return self.X.take(index).times(machine.w.expanded()) + machine.intercept  # type: ignore[no-any-return]
        sums = self.gram.product(machine.rows, machine.coefficients, index, np.float64, crew)
        return sums + machine.intercept

    def _plane(self, machine: Machine) -> tuple[SparseVector, float]:
        """w and b in the data's own units, from a machine fitted to centred rows."""
        if machine.w is not None:
            return machine.w, machine.intercept
        if not len(machine.rows):
            return SparseVector.of(np.zeros(self.X.n_columns)), machine.intercept
        assert isinstance(self.gram, ComputedGram)
        embedding = self.gram.embedding
        centred, _ = embedding.embed(self.gram.rows, machine.rows, np.float64)
        w = centred.weighted_sum(machine.coefficients)
        shift = sum(w @ part for part in (embedding.centre, self._offsets) if part is not None)
        return SparseVector.of(w), machine.intercept - float(shift)

    def _stacked(self, planes: Sequence[SparseVector]) -> Any:
        if not self.X.is_sparse:
            return np.array([plane.expanded() for plane in planes])
        places = np.concatenate([plane.places for plane in planes])
        arrays = (
            np.concatenate([plane.values for plane in planes]),
            places if self._columns is None else self._columns[places],
            np.cumsum([0, *(len(plane.places) for plane in planes)]),
        )
        return stored_planes(sparse.csr_array(arrays, (len(planes), self.given.n_columns)))

    def _embed(self, rows: Rows) -> Embedding:
        name, gamma, degree, coef0 = self.choice
        means, deviations = self.inspect_columns()
        if gamma == "auto":
            gamma = 1 / rows.n_columns
        elif gamma == "scale":  # one over the columns times the variance of all entries
            with np.errstate(all="ignore"):
                means = means - means.sum() / len(means)
                spread = float(deviations @ deviations + means @ means)
            if name != "linear" and deviations.any() and not 1e-300 < spread < np.inf:
                raise ValueError(OVERFLOW)
            gamma = 1 / spread if spread else 1.0
        kernel = Kernel(NAMES.index(str(name)), float(gamma), int(degree), float(coef0))
        may_shift = kernel.kind == LINEAR and self._has_intercept
        return Embedding.choose(kernel, rows, self.weights.nonzero()[0], may_shift=may_shift)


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
