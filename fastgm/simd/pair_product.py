"""The integer dot product of one pair of packed rows."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fastgm.compiler.access import array_part, element_pointer
from fastgm.simd.building import (
    INT32,
    INT64,
    call,
    constant,
    intrinsic,
    load_from,
    splat,
    suffix,
)
from fastgm.simd.dot_steps import add_narrow_totals
from fastgm.simd.processor import INSTRUCTIONS


@intrinsic
def pair_product(_: Any, lanes: Any, lane: Any, rows: Any, row: Any) -> Any:
    """`lanes[lane]`, with the format's lane bias added, times `rows[row]`.

    Both arrays are row-major, with whole words to a row, and have a register's room after their end.
    """
    step = INSTRUCTIONS.dot_steps[rows.dtype.name]
    words = ir.VectorType(INT32, INSTRUCTIONS.register_bits // 32)
    entries_per_word = 32 // rows.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = [
            builder.bitcast(
                element_pointer(context, builder, kind, array, [index, INT64(0)]),
                INT32.as_pointer(),
            )
            for kind, array, index in ((lanes, *arguments[:2]), (rows, *arguments[2:]))
        ]
        length = builder.extract_value(array_part(context, builder, rows, arguments[2], "shape"), 1)
        word_count = builder.udiv(length, INT64(entries_per_word))
        total = cgutils.alloca_once_value(builder, words(None))

        def add(first: Any, mask: Any = None) -> None:
            left, right = (load_from(builder, builder.gep(start, [first]), words) for start in starts)
            if step.lane_bias:
                entries = ir.VectorType(ir.IntType(rows.dtype.bitwidth), words.count * entries_per_word)
                biased = builder.add(builder.bitcast(left, entries), constant(entries, step.lane_bias))
                left = builder.bitcast(biased, words)
            if mask:
                right = builder.select(mask, right, words(None))
            if step.narrow_steps:
                added = add_narrow_totals(
                    builder, builder.load(total), step.emit(builder, words(None), left, right)
                )
            else:
                added = step.emit(builder, builder.load(total), left, right)
            builder.store(added, total)

        left_over = builder.urem(word_count, INT64(words.count))
        whole = builder.sub(word_count, left_over)
        with cgutils.for_range_slice(builder, INT64(0), whole, INT64(words.count)) as (first, _):
            add(first)
        with builder.if_then(builder.icmp_unsigned("!=", left_over, INT64(0))):
            bound = splat(builder, builder.trunc(left_over, INT32), words.count)
            add(whole, builder.icmp_signed("<", words(list(range(words.count))), bound))
        return call(builder, f"llvm.vector.reduce.add.{suffix(words)}", INT32, builder.load(total))

    return types.int32(lanes, types.int64, rows, types.int64), emit
