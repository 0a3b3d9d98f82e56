"""The kernel functions, as maps from inner products of scaled rows."""

import math
from typing import Any, NamedTuple

from widemargin.runtime.jit import jit_inner
from widemargin.runtime.simd import exp2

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


@jit_inner
def kernel_values(kernel: Kernel, products: Any, half: Any, halves: Any) -> Any:
    """The kernel between one row and lanes of others. The halves are each ‖row‖²/2."""
    if kernel.kind == RBF:
        return exp2(products - half - halves)
    if kernel.kind == SIGMOID:
        return 1 - 2 / (1 + exp2((products + kernel.coef0) * (2 * LOG2_E)))
    if kernel.kind == LINEAR:
        return products
    square, degree = products + kernel.coef0, kernel.degree
    power = square if degree & 1 else square * 0 + 1
    while degree > 1:
        square, degree = square * square, degree >> 1
        if degree & 1:
            power = power * square
    return power
