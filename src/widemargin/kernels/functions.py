"""The built-in kernel functions. Each is one record, and the rest of the package reads only that.

A formula is compiled. It takes the inner products of one scaled row with a SIMD vector of others,
and half the squared norms of both. Uncompiled, it takes arrays.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from widemargin.runtime.arrays import Floats
from widemargin.runtime.jit import jit_inner, jit_part
from widemargin.runtime.simd import epsilon, exp2, sqrt, tiny

LOG2_E = math.log2(math.e)
# A distance formed from inner products is off by roundoff × the rows' squared norms. So two rows
# that both lie beyond this half squared norm get theirs from their differences. If only one does,
# either it is not much further out or the kernel value is 0 regardless.
FAR = {np.float32: 64.0, np.float64: 1024.0}


class Kernel(NamedTuple):
    """A kernel function, by its place in `FUNCTIONS`, with its parameters."""

    kind: int
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def function(self) -> "KernelFunction":
        return FUNCTIONS[self.kind]

    @property
    def parameters(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self.function.parameters}

    @property
    def row_scale(self) -> float:
        """What rows are multiplied by, so that gamma is already in their inner products."""
        function, gamma = self.function, self.parameters.get("gamma", 1.0)
        return math.sqrt(function.gamma_factor * gamma**function.gamma_power)


@dataclass(frozen=True)
class KernelFunction:
    name: str
    formula: Callable[[Kernel, Any, Any, Any], Any]
    # From rows' half squared norms, about how many units of roundoff their values are off by.
    error_bounds: Callable[[Kernel, Floats], Floats]
    parameters: tuple[str, ...] = ()
    gamma_factor: float = 1.0
    gamma_power: int = 1  # of gamma, that multiplies inner products
    # The size of a constant in the formula, beside which small inner products lose their digits.
    offset: Callable[[Kernel], float] = lambda _: 0.0
    is_bounded: bool = False  # by ±1
    is_smooth: bool = True  # if not, its error bounds fail between rows that are nearly equal
    uses_norms: bool = False  # so that a column counts even where every support vector is 0
    # Given for a kernel that decays with the distance, and depends on nothing else.
    of_squared_distances: Callable[[Kernel, Floats], Floats] | None = None
    is_inner_product: Callable[[Kernel], bool] = lambda _: True  # so that it has a hard margin
    is_polynomial: bool = False  # so that rational arithmetic can evaluate it
    may_standardise: bool = True  # False if the columns' zeros are part of its meaning
    libsvm_name: str | None = None

    @property
    def decays(self) -> bool:
        return self.of_squared_distances is not None

    def on_arrays(self, kernel: Kernel, products: Any, half_norms: Any, others: Any) -> Any:
        """The formula, for NumPy's arrays or anything that acts like them."""
        return getattr(self.formula, "py_func", self.formula)(kernel, products, half_norms, others)

    def gamma_for(self, variance: float) -> float:
        """The usual one, for rows with this total variance."""
        return float((1 / (variance or 1.0)) ** (1 / self.gamma_power))


@jit_part
def _linear(kernel: Kernel, products: Any, half_norm: Any, half_norms: Any) -> Any:
    return products


@jit_part
def _polynomial(kernel: Kernel, products: Any, half_norm: Any, half_norms: Any) -> Any:
    square, degree = products + kernel.coef0, kernel.degree
    power = square if degree & 1 else square * 0 + 1
    while degree > 1:
        square, degree = square * square, degree >> 1
        if degree & 1:
            power = power * square
    return power


@jit_part
def _rbf(kernel: Kernel, products: Any, half_norm: Any, half_norms: Any) -> Any:
    return exp2(products - half_norm - half_norms)


@jit_part
def _sigmoid(kernel: Kernel, products: Any, half_norm: Any, half_norms: Any) -> Any:
    return 1 - 2 / (1 + exp2((products + kernel.coef0) * (2 * LOG2_E)))


@jit_part
def _tanimoto(kernel: Kernel, products: Any, half_norm: Any, half_norms: Any) -> Any:
    """Written as 1 less the distance, so that two all-zero rows get 1, as any equal rows do."""
    union = 2 * (half_norm + half_norms) - products
    return 1 - (union - products) / (union + tiny(union))


@jit_part
def _laplace(kernel: Kernel, products: Any, half_norm: Any, half_norms: Any) -> Any:
    """The root would magnify the rounding left between equal rows, so that is taken off first."""
    sums = half_norm + half_norms
    return exp2(0 - sqrt(sums * (1 - 4 * epsilon(sums) - 1e-14) - products))


def _power_errors(squares: Floats, power: int) -> Floats:
    with np.errstate(all="ignore"):
        lengths = squares ** (power / 2)
        return np.asarray(power * lengths * np.sqrt(lengths @ lengths / len(lengths)))


# Model files store a place in this list, so new functions go last.
FUNCTIONS = (
    KernelFunction(
        "linear",
        _linear,
        lambda _, half_norms: _power_errors(2 * half_norms, 1),
        libsvm_name="linear",
    ),
    KernelFunction(
        "poly",
        _polynomial,
        lambda kernel, half_norms: _power_errors(2 * half_norms + abs(kernel.coef0), kernel.degree),
        parameters=("degree", "gamma", "coef0"),
        offset=lambda kernel: abs(kernel.coef0),
        is_inner_product=lambda kernel: kernel.coef0 >= 0,
        is_polynomial=True,
        libsvm_name="polynomial",
    ),
    KernelFunction(
        "rbf",
        _rbf,
        lambda _, half_norms: 1 + np.minimum(half_norms, 2 * FAR[np.float32]),
        parameters=("gamma",),
        gamma_factor=2 * LOG2_E,
        offset=lambda _: 1.0,
        is_bounded=True,
        uses_norms=True,
        of_squared_distances=lambda kernel, d: np.exp(-np.minimum(kernel.gamma * d, 700)),
        libsvm_name="rbf",
    ),
    KernelFunction(
        "sigmoid",
        _sigmoid,
        lambda kernel, half_norms: 1 + 2 * half_norms + abs(kernel.coef0),
        parameters=("gamma", "coef0"),
        offset=lambda _: 1.0,
        is_bounded=True,
        is_inner_product=lambda _: False,
        libsvm_name="sigmoid",
    ),
    KernelFunction(
        "tanimoto",
        _tanimoto,
        lambda _, half_norms: np.full(len(half_norms), 4.0),
        is_bounded=True,
        uses_norms=True,
        may_standardise=False,
    ),
    KernelFunction(
        "laplace",
        _laplace,
        lambda _, half_norms: 1 + 8 * np.minimum(half_norms, 2 * FAR[np.float32]) ** 0.5,
        parameters=("gamma",),
        gamma_factor=2 * LOG2_E**2,
        gamma_power=2,
        offset=lambda _: 1e-3,
        is_bounded=True,
        is_smooth=False,
        uses_norms=True,
        of_squared_distances=lambda kernel, d: np.exp(-np.minimum(kernel.gamma * d**0.5, 700)),
    ),
)
KINDS = {function.name: kind for kind, function in enumerate(FUNCTIONS)}


def _by_kind(kind: int) -> Callable[[Kernel, Any, Any, Any], Any]:
    """A chain of tests over the kinds from this one on. Any other kind gives NaN."""
    if kind == len(FUNCTIONS):
        return lambda kernel, products, half_norm, half_norms: products * np.nan
    own, others = FUNCTIONS[kind].formula, jit_part(_by_kind(kind + 1))

    def values(kernel: Kernel, products: Any, half_norm: Any, half_norms: Any) -> Any:
        if kernel.kind == kind:
            return own(kernel, products, half_norm, half_norms)
        return others(kernel, products, half_norm, half_norms)

    return values


_any_formula = jit_part(_by_kind(0))


@jit_inner
def kernel_values(kernel: Kernel, products: Any, half_norm: Any, half_norms: Any) -> Any:
    return _any_formula(kernel, products, half_norm, half_norms)
