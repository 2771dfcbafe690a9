"""Reading the user's values as float64 strips, whatever dtype they are stored in.

The dtype is looked up at run time, so nothing is compiled once per dtype and no block is converted.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from fastgm.compiler.access import element_pointer, member
from fastgm.simd.building import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    call,
    constant,
    intrinsic,
    load_from,
    prefetch_from,
    splat,
    suffix,
)
from fastgm.simd.processor import INSTRUCTIONS, WIDTH
from fastgm.simd.strips import StripType

# The four block dtypes differ in size, which therefore identifies them.
_ELEMENTS = {1: ir.IntType(8), 2: ir.IntType(16), 4: FLOAT32, 8: FLOAT64}


class Stored(NamedTuple):
    """A block of uint8, float16, float32 or float64 rows."""

    bytes: np.ndarray
    item_size: int
    width: int


def as_stored(block: np.ndarray) -> Stored:
    raw = block.view(np.uint8)
    # Numba would otherwise compile again for read-only inputs.
    raw.flags.writeable = False
    return Stored(raw, block.itemsize, block.shape[1])


def _half_to_float(builder: Any, halves: Any) -> Any:
    words, floats = ir.VectorType(INT32, WIDTH), ir.VectorType(FLOAT32, WIDTH)
    if INSTRUCTIONS.converts_float16:
        return builder.fpext(builder.bitcast(halves, ir.VectorType(ir.HalfType(), WIDTH)), floats)
    # Without the instruction, LLVM would call a runtime library that Numba does not link.
    shifted = builder.shl(builder.sext(halves, words), constant(words, 13))
    sign_and_size = builder.bitcast(builder.and_(shifted, constant(words, 0x8FFFE000)), floats)
    value = builder.fmul(sign_and_size, constant(floats, 2.0**112))
    top_exponent = constant(words, 0x7C00 << 13)
    finite = builder.icmp_unsigned("!=", builder.and_(shifted, top_exponent), top_exponent)
    return builder.select(finite, value, constant(floats, float("nan")))


def _as_floats(builder: Any, values: Any, item_size: int, floats: Any) -> Any:
    if item_size == 1:
        return builder.sitofp(builder.zext(values, ir.VectorType(INT32, WIDTH)), floats)
    if item_size == 2:
        values = _half_to_float(builder, values)
    if values.type == floats:
        return values
    return (builder.fptrunc if item_size == 8 else builder.fpext)(values, floats)


def _load_up_to(builder: Any, pointer: Any, vector: Any, count: Any) -> Any:
    """Never reads past `count` values, where the user's array may end."""
    values = cgutils.alloca_once(builder, vector)
    with builder.if_else(builder.icmp_signed(">=", count, INT64(WIDTH)), likely=True) as (whole, partial):
        with whole:
            builder.store(load_from(builder, pointer, vector), values)
        with partial:
            lanes = ir.VectorType(INT32, WIDTH)(list(range(WIDTH)))
            mask = builder.icmp_signed("<", lanes, splat(builder, builder.trunc(count, INT32), WIDTH))
            start = builder.bitcast(pointer, vector.as_pointer())
            name = f"llvm.masked.load.{suffix(vector)}.p0"
            builder.store(call(builder, name, vector, start, INT32(1), mask, vector(None)), values)
    return builder.load(values)


def _loader(dtype: Any) -> Any:
    @intrinsic
    def load_stored(_: Any, stored: Any, row: Any, column: Any) -> Any:
        """A strip of a row, from `column` on, and zeros after the row's end."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            raw, item_size, width = (
                member(context, builder, stored, arguments[0], name) for name in Stored._fields
            )
            index = [arguments[1], builder.mul(arguments[2], item_size)]
            pointer = element_pointer(context, builder, stored.types[0], raw, index)
            floats = ir.VectorType(context.get_value_type(dtype), WIDTH)
            remaining = builder.sub(width, arguments[2])
            result = cgutils.alloca_once(builder, floats)
            done = builder.append_basic_block()
            cases = builder.switch(item_size, done)
            for size, element in _ELEMENTS.items():
                case = builder.append_basic_block()
                cases.add_case(INT64(size), case)
                builder.position_at_end(case)
                values = _load_up_to(builder, pointer, ir.VectorType(element, WIDTH), remaining)
                builder.store(_as_floats(builder, values, size, floats), result)
                builder.branch(done)
            builder.position_at_end(done)
            return builder.load(result)

        return StripType(dtype)(stored, types.int64, types.int64), emit

    return load_stored


# The second is exact unless the block is float64.
load_stored, load_stored_float32 = _loader(types.float64), _loader(types.float32)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array[index]` from memory. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        prefetch_from(builder, element_pointer(context, builder, array, *arguments))

    return types.void(array, index), emit
