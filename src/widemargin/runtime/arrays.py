"""Array types for annotations, and the vector operations that compiled loops are made of."""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from widemargin.runtime.jit import jit, jit_inner

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Signs: TypeAlias = NDArray[np.int8]
Array: TypeAlias = NDArray[Any]

EPSILON = 2.0**-52  # twice the unit roundoff, which leaves error bounds room for their own rounding


@jit_inner
def dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit_inner
def add_multiple(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@jit_inner
def copy(target: Floats, source: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_context: Any, array: Any, index: Any) -> Any:
    """Hint that a vector's entry will soon be read. It is harmless out of range."""

    def generate(context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, build, arguments[0]).data
        address = build.bitcast(build.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = build.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        build.call(hint, [address, word(0), word(3), word(1)])  # to read, to keep, as data
        return context.get_dummy_value()

    return types.void(array, index), generate


@intrinsic  # type: ignore[untyped-decorator]
def _fused_multiply_add(_context: Any, _a: Any, _b: Any, _c: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), generate


@jit
def add_product(total: float, lost: float, a: float, b: float) -> tuple[float, float]:
    """Add a·b to `total`, and what that rounds away to `lost` (Ogita, Rump and Oishi 2005)."""
    product = a * b
    new_total = total + product
    absorbed = new_total - total
    lost_in_sum = (total - (new_total - absorbed)) + (product - absorbed)
    lost_in_product: float = _fused_multiply_add(a, b, -product)
    return new_total, lost + (lost_in_sum + lost_in_product)
