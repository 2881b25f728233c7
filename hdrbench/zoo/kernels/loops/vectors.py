"""Explicit SIMD vectors for Numba, whose automatic vectorization is slow on rows of a few dozen channels.

A vector is an LLVM vector of float32, which LLVM maps to the registers of any processor. It supports `+`, `-`, `*` and
`/` with another vector or a number. The functions of this module can be called only from compiled code.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from hdrbench.compilation import compile_inline

type Array = NDArray[np.float32]
type Vector = Any

_MIN_EXPONENT = -60  # far below float32's resolution of 1, and far above denormal numbers
_FLOAT32_MANTISSA_BITS = 23
# Adding this rounds a small number to an integer, and leaves that integer plus float32's bias in the lowest bits.
_ROUNDING_OFFSET = 1.5 * 2**_FLOAT32_MANTISSA_BITS + 127
_EXP2_COEFFICIENTS = tuple(math.log(2) ** power / math.factorial(power) for power in range(6, -1, -1))


class VectorType(types.Type):
    """Numba's type of a vector."""

    def __init__(self, lane_count: int) -> None:
        super().__init__(f"float32x{lane_count}")
        self.lane_count = lane_count


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        llvm_type = ir.VectorType(ir.FloatType(), vector_type.lane_count)
        super().__init__(manager, vector_type, llvm_type)  # type: ignore[no-untyped-call]


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Define a function by its typing rule, which returns the result's type and a function that emits LLVM code."""
    return cast("Callable[..., Any]", intrinsic(prefer_literal=True)(definition))


def _emit_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of the element that the first two arguments, an array and a tuple of indices, select."""
    array_type, index_types = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    indices = [
        context.cast(builder, index, index_type, types.intp)
        for index, index_type in zip(cgutils.unpack_tuple(builder, arguments[1]), index_types, strict=True)
    ]
    return cgutils.get_item_pointer(context, builder, array_type, array, indices)


def _emit_vector(context: Any, builder: Any, value: Any, value_type: Any, vector_type: VectorType) -> Any:
    """Return `value` if it is a vector, and otherwise a vector that has it in every lane."""
    if isinstance(value_type, VectorType):
        return value
    empty = ir.Constant(context.get_value_type(vector_type), None)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, types.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), vector_type.lane_count)(None))


@_define_intrinsic
def load(_: Any, array: Any, indices: Any, lane_count: Any) -> Any:
    """Read `lane_count` adjacent values from `array[indices]` on. The count is a constant. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        llvm_type = context.get_value_type(signature.return_type)
        pointer = builder.bitcast(_emit_pointer(context, builder, signature, arguments), llvm_type.as_pointer())
        return builder.load(pointer, align=4, typ=llvm_type)

    return VectorType(lane_count.literal_value)(array, indices, lane_count), emit


@_define_intrinsic
def store(_: Any, array: Any, indices: Any, vector: Any) -> Any:
    """Write `vector` to adjacent values from `array[indices]` on. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_emit_pointer(context, builder, signature, arguments), arguments[2].type.as_pointer())
        builder.store(arguments[2], pointer, align=4)

    return types.void(array, indices, vector), emit


@_define_intrinsic
def broadcast(_: Any, value: Any, lane_count: Any) -> Any:
    """Return a vector that has the number `value` in each of `lane_count` lanes, which is a constant."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_vector(context, builder, arguments[0], value, signature.return_type)

    return VectorType(lane_count.literal_value)(value, lane_count), emit


@_define_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes of `vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), arguments[0].type])
        name = f"llvm.vector.reduce.fadd.v{vector.lane_count}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [ir.FloatType()(-0.0), arguments[0]], fastmath=("reassoc",))

    return types.float32(vector), emit


@_define_intrinsic
def _shift_into_exponent(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integer_type = ir.VectorType(ir.IntType(32), vector.lane_count)
        shifts = integer_type([_FLOAT32_MANTISSA_BITS] * vector.lane_count)
        return builder.bitcast(builder.shl(builder.bitcast(arguments[0], integer_type), shifts), arguments[0].type)

    return vector(vector), emit


def _define_binary(function: Callable[..., Any], emit_operation: Callable[[Any, Any, Any], Any]) -> None:
    """Define `function` for two vectors, or a vector and a number, as `emit_operation(builder, first, second)`."""

    def infer_type(first: Any, second: Any) -> VectorType | None:
        return next((operand for operand in (first, second) if isinstance(operand, VectorType)), None)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = zip(arguments, signature.args, strict=True)
        first, second = (_emit_vector(context, builder, *operand, signature.return_type) for operand in operands)
        return emit_operation(builder, first, second)

    type_callable(function)(lambda _: infer_type)
    for operand_types in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operand_types)(emit)


def maximum(first: Vector, second: Vector) -> Vector:
    """Return the larger operand in each lane. NaN propagates from `first`."""
    raise TypeError("maximum can be called only from compiled code")


def _emit_maximum(builder: Any, first: Any, second: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), second, first)


_define_binary(maximum, _emit_maximum)
_define_binary(operator.add, ir.IRBuilder.fadd)
_define_binary(operator.iadd, ir.IRBuilder.fadd)
_define_binary(operator.sub, ir.IRBuilder.fsub)
_define_binary(operator.mul, ir.IRBuilder.fmul)
_define_binary(operator.truediv, ir.IRBuilder.fdiv)


@compile_inline
def compute_exp2(x: Vector) -> Vector:
    """Return 2 ** x for x <= 0, within 3e-7."""
    exponent = maximum(x, _MIN_EXPONENT)
    rounded = exponent + _ROUNDING_OFFSET
    fraction = exponent - (rounded - _ROUNDING_OFFSET)
    series = fraction * _EXP2_COEFFICIENTS[0] + _EXP2_COEFFICIENTS[1]
    for index in range(2, len(_EXP2_COEFFICIENTS)):
        series = series * fraction + _EXP2_COEFFICIENTS[index]
    return series * _shift_into_exponent(rounded)
