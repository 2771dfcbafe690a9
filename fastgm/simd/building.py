"""Shorthands for writing vector IR."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils

INT32, INT64 = ir.IntType(32), ir.IntType(64)
FLOAT32, FLOAT64 = ir.FloatType(), ir.DoubleType()
BYTES = ir.IntType(8).as_pointer()

# Callers leave out an intrinsic's first argument, which Numba's type stubs do not allow for.
intrinsic: Callable[..., Any] = extending.intrinsic


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def suffix(vector: Any) -> str:
    """How LLVM spells a vector type in an intrinsic's name."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def constant(vector: Any, value: float) -> Any:
    return vector([value] * vector.count)


def splat(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, count)(None))


def shuffle(builder: Any, left: Any, right: Any, positions: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(INT32, len(positions))(list(positions)))


def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{suffix(left.type)}", left.type, left, right, addend)


def larger(builder: Any, left: Any, right: Any) -> Any:
    # Unlike llvm.maxnum, this is one instruction.
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def load_from(builder: Any, pointer: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def store_to(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def prefetch_from(builder: Any, pointer: Any) -> None:
    read, keep_close, data = INT32(0), INT32(3), INT32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, BYTES), read, keep_close, data)
