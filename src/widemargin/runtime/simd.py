"""SIMD vectors: runs of floats that compiled code holds in registers and treats as one number.

The compiler vectorises a plain loop, but keeps its running sums in memory between the passes of an
outer loop, and that is most of the work in a product of short rows. Vectors support +, -, * and /,
with each other and with plain numbers.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from widemargin.runtime.arrays import Array

Unary = Callable[[Any], Any]

VECTOR_BYTES, CACHE_LINE = 256, 64
MAX_LANES = VECTOR_BYTES // 4  # in single precision
# Whether vectors take only 4 of 32 registers, rather than 8 of 16, so that two sums fit at once.
ARE_REGISTERS_WIDE = "+avx512f" in (
    get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
)

# By bit width: the degree that is exact to a few roundings, the mantissa's bits, and
# the limit on |x|. Zero below it keeps later products clear of slow subnormal numbers.
_FORMATS = {32: (5, 23, 60.0), 64: (10, 52, 400.0)}
_AS_WRITTEN = {"flags": ["contract"]}  # fusing is allowed, but no reordering


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, simd: Vector) -> None:
        real = manager.lookup(simd.dtype).get_value_type()
        count = 8 * VECTOR_BYTES // simd.dtype.bitwidth
        super().__init__(manager, simd, ir.VectorType(real, count))


def aligned(height: int, dtype: Any, width: int = 1) -> Array:
    """An unfilled matrix whose rows, padded to whole vectors, each start on a cache line."""
    size = np.dtype(dtype).itemsize
    row_bytes = -(-width * size // VECTOR_BYTES) * VECTOR_BYTES
    memory = np.empty(height * row_bytes + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return np.ndarray((height, row_bytes // size), dtype, memory, start)


@intrinsic  # type: ignore[untyped-decorator]
def broadcast(_context: Any, matrix: Any, value: Any) -> Any:
    """A vector of a matrix's precision whose lanes all hold this value."""
    simd = Vector(matrix.dtype)

    def generate(context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        return _as_vector(context, build, arguments[1], value, simd)

    return simd(matrix, value), generate


@intrinsic  # type: ignore[untyped-decorator]
def load_vector(_context: Any, matrix: Any, _row: Any, _column: Any) -> Any:
    """The entries of a row from this column on. A whole vector of them must be readable."""

    def generate(context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        return build.load(_address(context, build, matrix, *arguments), align=1)

    return Vector(matrix.dtype)(matrix, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store_vector(_context: Any, matrix: Any, _row: Any, _column: Any, _vector: Any) -> Any:
    """The inverse of `load_vector`."""

    def generate(context: Any, build: Any, _signature: Any, arguments: Any) -> Any:
        build.store(arguments[3], _address(context, build, matrix, *arguments[:3]), align=1)
        return context.get_dummy_value()

    return types.void(matrix, types.intp, types.intp, Vector(matrix.dtype)), generate


def _address(context: Any, build: Any, kind: Any, matrix: Any, *place: Any) -> Any:
    array = context.make_array(kind)(context, build, matrix)
    first = cgutils.get_item_pointer(context, build, kind, array, place)
    return build.bitcast(first, context.get_value_type(Vector(kind.dtype)).as_pointer())


def _as_vector(context: Any, build: Any, value: Any, kind: Any, simd: Vector) -> Any:
    if kind == simd:
        return value
    vector, word = context.get_value_type(simd), ir.IntType(32)
    number = context.cast(build, value, kind, simd.dtype)
    first = build.insert_element(vector(None), number, word(0))
    return build.shuffle_vector(first, first, ir.VectorType(word, vector.count)(None))


class _Arithmetic(AbstractTemplate):  # type: ignore[misc]
    def generic(self, kinds: Any, _keywords: Any) -> Any:
        return next((kind(*kinds) for kind in kinds if isinstance(kind, Vector)), None)


def _define(operation: Any, instruction: str) -> None:
    def generate(context: Any, build: Any, signature: Any, arguments: Any) -> Any:
        operands = (
            _as_vector(context, build, value, kind, signature.return_type)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        return getattr(build, instruction)(*operands, flags=["contract"])

    infer_global(operation)(_Arithmetic)
    for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *kinds)(generate)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _for_vectors(
    generate: Callable[..., Any], *, is_scalar: bool = False
) -> Callable[[Unary], Unary]:
    """Decorates a function of arrays. Compiled code that gives it a vector runs `generate`."""

    def register(for_arrays: Unary) -> Unary:
        type_callable(for_arrays)(lambda _: lambda simd: simd.dtype if is_scalar else simd)
        lower_builtin(for_arrays, Vector)(generate)
        return for_arrays

    return register


def _limit(name: str) -> Unary:
    def generate(context: Any, _build: Any, signature: Any, _arguments: Any) -> Any:
        kind = signature.return_type
        return context.get_constant(kind, float(getattr(np.finfo(kind.name), name)))

    return _for_vectors(generate, is_scalar=True)(lambda _: getattr(np.finfo(np.float64), name))


# In a vector's precision: the smallest normal number, and the step from 1 to the next number.
tiny, epsilon = _limit("tiny"), _limit("eps")


def _generate_sqrt(_context: Any, build: Any, signature: Any, arguments: Any) -> Any:
    (x,), width = arguments, signature.return_type.dtype.bitwidth
    name, kind = f"llvm.sqrt.v{x.type.count}f{width}", ir.FunctionType(x.type, [x.type])
    root, zero = cgutils.get_or_insert_function(build.module, kind, name), x.type(0.0)
    return build.call(root, [build.select(build.fcmp_ordered("<", x, zero), zero, x)])


@_for_vectors(_generate_sqrt)
def sqrt(x: Any) -> Any:
    """A negative number gives 0."""
    return np.sqrt(np.maximum(x, 0.0))


def _generate_exp2(_context: Any, build: Any, signature: Any, arguments: Any) -> Any:
    """As a polynomial and a shift of the exponent's bits. NaN gives 0."""
    (x,), width = arguments, signature.return_type.dtype.bitwidth
    degree, mantissa_bits, limit = _FORMATS[width]
    real, integer = x.type, ir.VectorType(ir.IntType(width), x.type.count)
    is_visible = build.fcmp_ordered(">", x, real(-limit))
    x = build.select(build.fcmp_ordered("<", x, real(limit)), x, real(limit))
    # Adding so large a number rounds x to a whole one, which it leaves in the lowest bits.
    rounder = real(1.5 * 2**mantissa_bits)
    rounded = build.fadd(x, rounder, **_AS_WRITTEN)
    part = build.fsub(x, build.fsub(rounded, rounder, **_AS_WRITTEN), **_AS_WRITTEN)
    power, *others = map(real, reversed(_exp2_polynomial(degree)))
    for coefficient in others:
        power = build.fadd(build.fmul(power, part, **_AS_WRITTEN), coefficient, **_AS_WRITTEN)
    shift = build.shl(build.bitcast(rounded, integer), integer(mantissa_bits))
    result = build.bitcast(build.add(build.bitcast(power, integer), shift), real)
    return build.select(is_visible, result, real(0.0))


@_for_vectors(_generate_exp2)
def exp2(x: Any) -> Any:
    """2ˣ, which is exactly 0 where it would be vanishingly small."""
    limit = _FORMATS[64][2]
    return np.exp2(np.minimum(np.maximum(x, -limit), limit)) * (x > -limit)


@functools.cache
def _exp2_polynomial(degree: int) -> list[float]:
    """The coefficients for [-½, ½], from the constant up, which is exactly 1.

    Taylor's series for (2ˣ - 1)/x is economised by Chebyshev's polynomials, to save terms.
    """
    series = [math.log(2) ** order / math.factorial(order) for order in range(1, 20)]
    chebyshev = np.polynomial.Polynomial(series).convert([-0.5, 0.5], np.polynomial.Chebyshev)
    return [1.0, *map(float, chebyshev.truncate(degree).convert(kind=np.polynomial.Polynomial))]
