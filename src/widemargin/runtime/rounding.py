"""Sums of products in twice the working precision (Ogita, Rump and Oishi 2005)."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from widemargin.runtime.jit import jit

EPSILON = 2.0**-52  # twice the unit roundoff, which leaves error bounds room for their own rounding


@intrinsic  # type: ignore[untyped-decorator]
def _fused_multiply_add(_context: Any, _a: Any, _b: Any, _c: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@jit
def add_product(total: float, lost: float, a: float, b: float) -> tuple[float, float]:
    """Add a·b to `total`, and what that rounds away to `lost`."""
    product = a * b
    new_total = total + product
    absorbed = new_total - total
    lost_in_sum = (total - (new_total - absorbed)) + (product - absorbed)
    lost_in_product: float = _fused_multiply_add(a, b, -product)
    return new_total, lost + (lost_in_sum + lost_in_product)
