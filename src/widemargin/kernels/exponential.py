"""2ˣ in all lanes at once, as a polynomial and a shift of the exponent's bits."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

# By bit width: the Taylor degree that reaches full precision on [-½, ½], the mantissa's bits, and
# the limit on |x|. Zero below it keeps later products clear of slow subnormal numbers.
_FORMATS = {32: (6, 23, 60.0), 64: (12, 52, 400.0)}
_AS_WRITTEN = {"flags": ["contract"]}  # fusing is allowed, but no reordering


@intrinsic  # type: ignore[untyped-decorator]
def exp2(_context: Any, lanes: Any) -> Any:
    """2ˣ in the lanes' own precision. NaN gives 0."""
    width = lanes.dtype.bitwidth
    degree, mantissa_bits, limit = _FORMATS[width]

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        (x,) = arguments
        real, integer = x.type, ir.VectorType(ir.IntType(width), x.type.count)
        is_visible = build.fcmp_ordered(">", x, real(-limit))
        x = build.select(build.fcmp_ordered("<", x, real(limit)), x, real(limit))
        # Adding so large a number rounds x to a whole one, which it leaves in the lowest bits.
        rounder = real(1.5 * 2**mantissa_bits)
        rounded = build.fadd(x, rounder, **_AS_WRITTEN)
        part = build.fsub(x, build.fsub(rounded, rounder, **_AS_WRITTEN), **_AS_WRITTEN)
        power = real(_taylor(degree))
        for order in reversed(range(degree)):
            product = build.fmul(power, part, **_AS_WRITTEN)
            power = build.fadd(product, real(_taylor(order)), **_AS_WRITTEN)
        shift = build.shl(build.bitcast(rounded, integer), integer(mantissa_bits))
        result = build.bitcast(build.add(build.bitcast(power, integer), shift), real)
        return build.select(is_visible, result, real(0.0))

    return lanes(lanes), generate


def _taylor(order: int) -> float:
    return math.log(2) ** order / math.factorial(order)
