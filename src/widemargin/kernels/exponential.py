"""2ˣ as a polynomial and a shift of the exponent's bits. Unlike Numba's exp, it vectorises."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

# By bit width: the Taylor degree that reaches full precision on [-½, ½], the mantissa's bits, and
# the limit on |x|. Zero below it keeps later products clear of slow subnormal numbers.
_FORMATS = {32: (6, 23, 60.0), 64: (12, 52, 400.0)}


@intrinsic  # type: ignore[untyped-decorator]
def exp2(_context: Any, argument: Any) -> Any:
    """2ˣ in the argument's own precision. NaN gives 0."""
    width = argument.bitwidth
    degree, mantissa_bits, limit = _FORMATS[width]

    def generate(_context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        (x,) = arguments
        real, integer = x.type, ir.IntType(width)
        is_visible = build.fcmp_ordered(">", x, real(-limit))
        x = build.select(is_visible, x, real(-limit))
        x = build.select(build.fcmp_ordered("<", x, real(limit)), x, real(limit))
        whole = build.call(build.module.declare_intrinsic("llvm.rint", [real]), [x])
        part, power = build.fsub(x, whole), real(_taylor(degree))
        for order in reversed(range(degree)):
            product = build.fmul(power, part, flags=["contract"])
            power = build.fadd(product, real(_taylor(order)), flags=["contract"])
        exponent = build.sext(build.fptosi(whole, ir.IntType(32)), integer)
        shift = build.shl(exponent, integer(mantissa_bits))
        result = build.bitcast(build.add(build.bitcast(power, integer), shift), real)
        return build.select(is_visible, result, real(0))

    return argument(argument), generate


def _taylor(order: int) -> float:
    return float(np.log(2) ** order / math.factorial(order))
