"""A numba type that holds one float64 for each of `WIDTH` particles, in vector registers.

Code on it reads like code on numbers, and is vectorised whatever the sizes of its loops, which
numba's own vectoriser manages only for long loops without calls to exp or cos. LLVM splits the
vector to suit the processor. A lane is one particle's place in it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import lower_builtin, models, register_model, type_callable

from mbrl.core.compiling import inlined
from mbrl.core.errors import Array

WIDTH = 16
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_MASK = ir.IntType(WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)

intrinsic: Any = extending.intrinsic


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
    """Let each function take two vectors, or a vector and a number in either order."""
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


def _define_indexing(kind: Any, index: Any) -> None:
    """Plain loads and stores, which compile far faster than numba's. No index may be negative."""

    def address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        model = context.data_model_manager[kind]
        if kind.ndim == 1:
            offset = context.cast(builder, args[1], signature.args[1], types.intp)
        else:
            row, column = cgutils.unpack_tuple(builder, args[1])
            columns = builder.extract_value(model.get(builder, args[0], "shape"), 1)
            offset = builder.add(builder.mul(row, columns), column)
        return builder.gep(model.get(builder, args[0], "data"), [offset])

    @lower_builtin(operator.getitem, kind, index)
    def load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, signature, args), align=8)

    @lower_builtin(operator.setitem, kind, index, _vector_type)
    def store(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], address(context, builder, signature, args), align=8)


def _vectors(axes: int) -> Any:
    return types.Array(_vector_type, axes, "C", aligned=False)


_define_indexing(_vectors(1), types.Integer)
_define_indexing(_vectors(2), types.UniTuple(types.intp, 2))


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """The same number in every lane."""
    return _vector_type(types.float64), lambda _, builder, __, args: _spread(builder, args[0])


@intrinsic
def view(_: Any, array: Any) -> Any:
    """A C-ordered float64 array (..., WIDTH) as an array (...) of vectors, on the same memory."""
    if array.layout != "C" or array.dtype != types.float64:
        return None
    viewed = _vectors(array.ndim - 1)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        axes = (cgutils.unpack_tuple(builder, part)[:-1] for part in (source.shape, source.strides))
        result = _array(context, builder, viewed, source.data, *axes, source.meminfo)
        return impl_ret_borrowed(context, builder, viewed, result)

    return viewed(array), emit


@intrinsic(prefer_literal=False)
def zeros(_: Any, *shape: Any) -> Any:
    """A new array of vectors, aligned to the cache: a load across two lines is slow."""
    kind = _vectors(len(shape))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, args[0])
        strides = [cgutils.intp_t(8 * WIDTH)]
        for size in reversed(sizes):
            strides.insert(0, builder.mul(size, strides[0]))
        memory = context.nrt.meminfo_alloc_aligned(builder, strides[0], 64)
        data = context.nrt.meminfo_data(builder, memory)
        cgutils.memset(builder, data, strides[0], 0)
        return _array(context, builder, kind, data, sizes, strides[1:], memory)

    return kind(types.StarArgTuple.from_types([types.intp] * len(shape))), emit


def _array(context: Any, builder: Any, kind: Any, data: Any, *layout: Any) -> Any:
    """Of vectors. The `layout` is its shape, its strides and the owner of its memory."""
    array, (shape, strides, memory) = context.make_array(kind)(context, builder), layout
    data = builder.bitcast(data, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=strides, itemsize=8 * WIDTH, meminfo=memory
    )
    return array._getvalue()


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


@intrinsic
def _polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """By Horner's rule, from a tuple with the highest power first."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        total, *rest = (_spread(builder, c) for c in cgutils.unpack_tuple(builder, args[0]))
        for coefficient in rest:
            product = builder.fmul(total, args[1], flags=["contract"])
            total = builder.fadd(product, coefficient, flags=["contract"])
        return total

    return _vector_type(coefficients, _vector_type), emit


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
        rows = np.concatenate([rows, (fill * rows[-1:]).repeat(spare, axis=0)])
    blocks = rows.reshape(len(rows) // WIDTH, WIDTH, *rows.shape[1:])
    return blocks.transpose(0, *range(2, blocks.ndim), 1).copy()


def from_blocks(blocks: Array, count: int) -> Array:
    """(blocks, ..., WIDTH) to (count, ...)."""
    rows = blocks.transpose(0, -1, *range(1, blocks.ndim - 1))
    return rows.reshape(len(blocks) * WIDTH, *blocks.shape[1:-1])[:count]
