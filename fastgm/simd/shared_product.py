"""One multiplication for two features, by Winograd's identity (a - b')(b - a') = ab + a'b' - aa' - bb'."""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import types

from fastgm.simd.building import intrinsic, multiply_add, shuffle, splat
from fastgm.simd.processor import INSTRUCTIONS, PROCESSOR_NAME, WIDTH

# It costs two subtractions, which pays only where they have units of their own, as on AMD's processors.
HAS_SPARE_ADDERS = PROCESSOR_NAME.startswith("znver") and "fma" in INSTRUCTIONS.features
# Left to itself, LLVM interleaves the steps until it has to spill their totals.
_STEP = "vsubps $6, $4, $1\nvsubps $7, $5, $2\nvfmadd231ps $2, $1, $0"


@intrinsic
def add_shared_product(_: Any, total: Any, a: Any, b: Any, other_a: Any, other_b: Any) -> Any:
    """`total + (a - other_b) * (b - other_a)`, for three float32 strips and two scalars."""
    count = INSTRUCTIONS.register_bits // 32 if HAS_SPARE_ADDERS else WIDTH

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        other_a, other_b = (splat(builder, scalar, count) for scalar in arguments[3:])
        if not HAS_SPARE_ADDERS:
            left, right = builder.fsub(arguments[1], other_b), builder.fsub(arguments[2], other_a)
            return multiply_add(builder, left, right, arguments[0])
        llvm.initialize_native_asmparser()
        step = ir.FunctionType(ir.LiteralStructType([other_a.type] * 3), [other_a.type] * 5)
        parts = []
        for first in range(0, WIDTH, count):
            registers = [
                shuffle(builder, strip, strip, range(first, first + count)) for strip in arguments[:3]
            ]
            outputs = builder.asm(step, _STEP, "=v,=&v,=&v,0,v,v,v,v", [*registers, other_b, other_a], True)
            parts.append(builder.extract_value(outputs, 0))
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [shuffle(builder, *pair, range(2 * pair[0].type.count)) for pair in pairs]
        return parts[0]

    return total(total, a, b, types.float32, types.float32), emit
