"""2**x on a strip, without leaving the registers."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from fastgm.simd.building import constant, intrinsic, larger, multiply_add, splat
from fastgm.simd.processor import WIDTH


def _coefficients(bits: int) -> list[float]:
    """A polynomial for 2**f on [-1/2, 1/2], highest power first. It is exactly 1 at 0."""
    if bits == 64:
        return [math.log(2) ** power / math.factorial(power) for power in range(12, -1, -1)]
    # Fitted at Chebyshev nodes, degree 5 is as accurate as float32 itself.
    nodes = np.cos(np.pi * (np.arange(64) + 0.5) / 64) / 2
    powers = np.vander(nodes, 6)[:, :-1] / np.exp2(nodes)[:, None]
    fitted = np.linalg.lstsq(powers, 1 - np.exp2(-nodes), rcond=None)[0]
    return [*map(float, fitted.astype(np.float32)), 1.0]


def _split(builder: Any, exponents: Any, bits: int) -> tuple[Any, Any, Any]:
    """Vectors p, f and q with 2**x = p (1 + f q), where p is a power of two and f is within 1/2 of 0."""
    mantissa_bits, bias = {32: (23, 127), 64: (52, 1023)}[bits]
    floats, integers = exponents.type, ir.VectorType(ir.IntType(bits), WIDTH)
    exponent = larger(builder, exponents, constant(floats, -bias))
    # Adding this rounds to a whole number and leaves that number, biased, in the low bits.
    shifter = constant(floats, 2.0**mantissa_bits + bias)
    shifted = builder.fadd(exponent, shifter)
    fraction = builder.fsub(exponent, builder.fsub(shifted, shifter))
    power = builder.shl(builder.bitcast(shifted, integers), constant(integers, mantissa_bits))
    slope, *rest = (constant(floats, coefficient) for coefficient in _coefficients(bits)[:-1])
    for coefficient in rest:
        slope = multiply_add(builder, slope, fraction, coefficient)
    return builder.bitcast(power, floats), fraction, slope


@intrinsic
def exp2(_: Any, strip: Any) -> Any:
    """For exponents up to the format's largest. Results below its normal range are exactly 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        power, fraction, slope = _split(builder, arguments[0], strip.dtype.bitwidth)
        value = multiply_add(builder, slope, fraction, constant(power.type, 1.0))
        return builder.fmul(value, power, flags=["contract"])

    return strip(strip), emit


@intrinsic
def exp2_minus(_: Any, strip: Any, offset: Any) -> Any:
    """2**x - offset. Like expm1, it never rounds a value near 1, so a small result keeps its digits."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        power, fraction, slope = _split(builder, arguments[0], strip.dtype.bitwidth)
        offsets = splat(builder, context.cast(builder, arguments[1], offset, strip.dtype), WIDTH)
        return multiply_add(builder, builder.fmul(slope, fraction), power, builder.fsub(power, offsets))

    return strip(strip, offset), emit
