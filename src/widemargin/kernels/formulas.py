"""The kernel functions, as maps from inner products of scaled rows."""

import math
from typing import NamedTuple

from widemargin.kernels.exponential import exp2
from widemargin.runtime.arrays import Array
from widemargin.runtime.jit import jit_vectorised

NAMES = ("linear", "poly", "rbf", "sigmoid")
LINEAR, POLY, RBF, SIGMOID = range(len(NAMES))
LOG2_E = math.log2(math.e)


class Kernel(NamedTuple):
    kind: int
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0

    @property
    def parameters(self) -> dict[str, float]:
        """Those that this kind of kernel uses."""
        used = {POLY: ("degree", "gamma", "coef0"), RBF: ("gamma",), SIGMOID: ("gamma", "coef0")}
        return {name: getattr(self, name) for name in used.get(self.kind, ())}

    @property
    def row_scale(self) -> float:
        """What rows are multiplied by, so that gamma is already in their inner products.

        For RBF, the base-2 exponent is then a·b - ‖a‖²/2 - ‖b‖²/2.
        """
        factors = {LINEAR: 1.0, RBF: 2 * LOG2_E * self.gamma}
        return math.sqrt(factors.get(self.kind, self.gamma))


@jit_vectorised
def apply_kernel(kernel: Kernel, tile: Array, row_halves: Array, column_halves: Array) -> None:
    """Turn inner products into kernel values, in place. The halves are each ‖row‖²/2."""
    real = tile.dtype.type
    values, coef0, one = tile.reshape(tile.size), real(kernel.coef0), real(1)
    if kernel.kind == RBF:
        for i in range(tile.shape[0]):
            half = row_halves[i]
            for j in range(tile.shape[1]):
                tile[i, j] = exp2(tile[i, j] - half - column_halves[j])
    elif kernel.kind == SIGMOID:
        for k in range(len(values)):
            values[k] = one - real(2) / (one + exp2((values[k] + coef0) * real(2 * LOG2_E)))
    elif kernel.kind == POLY:
        degree = kernel.degree
        # Powers below 8 are three squarings with no loop, so they vectorise.
        for k in range(len(values) if degree < 8 else 0):
            base = values[k] + coef0
            square = base * base
            low = (base if degree & 1 else one) * (square if degree & 2 else one)
            values[k] = low * (square * square if degree & 4 else one)
        for k in range(0 if degree < 8 else len(values)):
            values[k] = (values[k] + coef0) ** degree
