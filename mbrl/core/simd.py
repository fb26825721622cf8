"""A numba type that holds one float64 for each of `WIDTH` particles, in vector registers.

Code on it reads like code on numbers, and is vectorised whatever the sizes of its loops, which
numba's own vectoriser manages only for long loops without calls to exp or cos. LLVM splits the
vector to suit the processor.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import lower_builtin, models, register_model, type_callable

from mbrl.core.errors import Array

WIDTH = 16
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_MASK = ir.IntType(WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)

# Vectors have no Python form, so the functions that take them get no Python wrapper.
INTERNAL: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
intrinsic: Any = extending.intrinsic
internal: Any = njit(**INTERNAL)
inlined: Any = njit(forceinline=True, **INTERNAL)


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"Vector{WIDTH}")


_vector_type = Vector()


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, _VECTOR)


def _spread(builder: Any, value: Any) -> Any:
    """A vector, given one or a number."""
    if value.type == _VECTOR:
        return value
    index = ir.IntType(32)
    first = builder.insert_element(_VECTOR(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, WIDTH)(None))


def _define(functions: list[Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let each function take lanes and lanes, or lanes and a number in either order."""
    pairs = [
        (_vector_type, _vector_type),
        (_vector_type, types.float64),
        (types.float64, _vector_type),
    ]
    for function in functions:
        type_callable(function)(lambda _: lambda a, b: _vector_type if (a, b) in pairs else None)
        for pair in pairs:
            lower_builtin(function, *pair)(
                lambda _, builder, __, ab: emit(builder, *(_spread(builder, v) for v in ab))
            )


def higher(a: Any, b: Any) -> Any:
    """The larger in each lane; a NaN in `a` stays."""


def lower(a: Any, b: Any) -> Any:
    """The smaller in each lane; a NaN in `a` stays."""


# "contract" allows fused multiply-adds, and no other change to the arithmetic.
_define([operator.add, operator.iadd], lambda ir, a, b: ir.fadd(a, b, flags=["contract"]))
_define([operator.sub, operator.isub], lambda ir, a, b: ir.fsub(a, b, flags=["contract"]))
_define([operator.mul, operator.imul], lambda ir, a, b: ir.fmul(a, b, flags=["contract"]))
_define([operator.truediv], lambda ir, a, b: ir.fdiv(a, b))
_define([higher], lambda ir, a, b: ir.select(ir.fcmp_ordered("<", a, b), b, a))
_define([lower], lambda ir, a, b: ir.select(ir.fcmp_ordered(">", a, b), b, a))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same number in every lane."""
    return _vector_type(types.float64), lambda _, builder, __, args: _spread(builder, args[0])


@intrinsic
def view(_: Any, array: Any) -> Any:
    """A C-ordered float64 array (..., WIDTH) as an array (...) of lanes, on the same memory."""
    if array.layout != "C" or array.dtype != types.float64:
        return None
    viewed = types.Array(_vector_type, array.ndim - 1, "C", aligned=False)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        result = context.make_array(viewed)(context, builder)
        context.populate_array(
            result,
            data=builder.bitcast(source.data, result.data.type),
            shape=cgutils.unpack_tuple(builder, source.shape)[:-1],
            strides=cgutils.unpack_tuple(builder, source.strides)[:-1],
            itemsize=8 * WIDTH,
            meminfo=source.meminfo,
        )
        return impl_ret_borrowed(context, builder, viewed, result._getvalue())

    return viewed(array), emit


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        kind, name = ir.FunctionType(_VECTOR, [_VECTOR]), f"llvm.sqrt.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _vector_type(_vector_type), emit


@intrinsic
def any_above(_: Any, x: Any, level: Any) -> Any:
    """Whether some lane is above the number `level`, or NaN."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        above = builder.fcmp_unordered(">", args[0], _spread(builder, args[1]))
        return builder.icmp_unsigned("!=", builder.bitcast(above, _MASK), _MASK(0))

    return types.boolean(_vector_type, types.float64), emit


@intrinsic
def _shift_bits(_: Any, x: Any, places: Any) -> Any:
    """The float whose bits are those of `x`, moved left by a literal number of places."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        moved = builder.shl(builder.bitcast(args[0], _BITS), _BITS([places.literal_value] * WIDTH))
        return builder.bitcast(moved, _VECTOR)

    return (
        (_vector_type(_vector_type, places), emit)
        if isinstance(places, types.IntegerLiteral)
        else None
    )


_WHOLE = 1.5 * 2.0**52  # adding this rounds to a whole number, and leaves it in the lowest bits
_EXP = tuple(1 / math.factorial(k) for k in range(11, -1, -1))
_SIN = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8, -1, -1))
_COS = tuple((-1) ** k / math.factorial(2 * k) for k in range(9, -1, -1))


@inlined
def vector(size: int) -> Any:
    """`size` lanes of zeros, aligned to the cache: a load across two lines is slow."""
    memory = np.zeros((size + 1) * WIDTH)
    skip = -np.int64(memory.ctypes.data) % 64 // 8
    return view(memory[skip : skip + size * WIDTH].reshape(size, WIDTH))


@inlined
def matrix(rows: int, columns: int) -> Any:
    """As `vector`, with two axes."""
    return view(np.zeros((rows, columns, WIDTH)))


@inlined
def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    total = splat(coefficients[0])
    for k in range(1, len(coefficients)):
        total = total * x + coefficients[k]
    return total


@inlined
def exp(x: Any) -> Any:
    """eˣ = 2ᵏ eʳ to a relative 1e-13, for x up to 700. Below −200 it stays at e⁻²⁰⁰."""
    x = higher(x, -200.0)
    biased = x * (1 / math.log(2)) + (_WHOLE + 1023)
    rest = x - (biased - (_WHOLE + 1023)) * math.log(2)
    return _polynomial(_EXP, rest) * _shift_bits(biased, 52)


@inlined
def sincos(x: Any) -> tuple[Any, Any]:
    """(sin x, cos x) = (−1)ᵏ (sin r, cos r) for x = k π + r, to 1e-13 + 1e-16 |x|."""
    half_turns = (x * (1 / math.pi) + _WHOLE) - _WHOLE
    odd = half_turns - 2.0 * ((half_turns * 0.5 + _WHOLE) - _WHOLE)
    sign, rest = 1.0 - 2.0 * odd * odd, x - half_turns * math.pi
    square = rest * rest
    return sign * rest * _polynomial(_SIN, square), sign * _polynomial(_COS, square)


@inlined
def tanh(x: Any) -> Any:
    return 1.0 - 2.0 / (exp(lower(2.0 * x, 200.0)) + 1.0)


def to_blocks(rows: Array, fill: float = 1.0) -> Array:
    """(p, ...) to (blocks, ..., WIDTH). Spare lanes hold the last row times `fill`."""
    if spare := -len(rows) % WIDTH:
        rows = np.concatenate([rows, np.repeat(fill * rows[-1:], spare, axis=0)])
    blocks = rows.reshape(len(rows) // WIDTH, WIDTH, *rows.shape[1:])
    return blocks.transpose(0, *range(2, blocks.ndim), 1).copy()


def from_blocks(blocks: Array, count: int) -> Array:
    """(blocks, ..., WIDTH) to (count, ...)."""
    rows = blocks.transpose(0, -1, *range(1, blocks.ndim - 1))
    return rows.reshape(len(blocks) * WIDTH, *blocks.shape[1:-1])[:count]
