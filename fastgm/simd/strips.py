"""Strips: WIDTH floats that compiled code treats as one number.

With them a reduction is ordinary Numba code that is certain to run on whole registers. Arithmetic
mixes strips and scalars, and a scalar takes the strip's precision.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from fastgm.compiler.access import array_part, element_pointer
from fastgm.jit import inlined
from fastgm.simd.building import (
    FLOAT64,
    INT32,
    INT64,
    call,
    intrinsic,
    larger,
    load_from,
    shuffle,
    smaller,
    splat,
    store_to,
    suffix,
)
from fastgm.simd.processor import INSTRUCTIONS, WIDTH

# Strips exist only inside compiled code.
type Strip = Any


class StripType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Strip({dtype})")


@register_model(StripType)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, strip: StripType) -> None:
        element = manager.lookup(strip.dtype).get_value_type()
        super().__init__(manager, strip, ir.VectorType(element, WIDTH))


def _as_strip(context: Any, builder: Any, value: Any, kind: Any, strip: StripType) -> Any:
    """A scalar, or a strip of either precision, as a `strip`."""
    if not isinstance(kind, StripType):
        return splat(builder, context.cast(builder, value, kind, strip.dtype), WIDTH)
    if kind == strip:
        return value
    convert = builder.fpext if strip.dtype == types.float64 else builder.fptrunc
    return convert(value, context.get_value_type(strip))


def _define_binary(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    @type_callable(function)
    def infer(_: Any) -> Callable[..., Any]:
        def widest(left: Any, right: Any) -> Any:
            strips = [kind for kind in (left, right) if isinstance(kind, StripType)]
            return max(strips, key=lambda strip: strip.dtype.bitwidth, default=None)

        return widest

    @lower_builtin(function, StripType, StripType)
    @lower_builtin(function, StripType, types.Number)
    @lower_builtin(function, types.Number, StripType)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = (
            _as_strip(context, builder, value, kind, signature.return_type)
            for value, kind in zip(arguments, signature.args, strict=True)
        )
        return emit(builder, left, right)


def maximum(left: Strip, right: Strip) -> Strip: ...
def minimum(left: Strip, right: Strip) -> Strip: ...


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # Fusing a multiply with an add is the only liberty taken: infinities and NaN keep their meaning.
    return lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_binary(getattr(operator, _name), _arithmetic(_instruction))
    _define_binary(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
_define_binary(maximum, larger)
_define_binary(minimum, smaller)


def _elementwise(name: str) -> Any:
    def apply(_: Any, strip: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (value,) = arguments
            return call(builder, f"llvm.{name}.{suffix(value.type)}", value.type, value)

        return strip(strip), emit

    apply.__name__ = name
    return intrinsic(apply)


square_root, magnitude, nearest_integer = map(_elementwise, ("sqrt", "fabs", "rint"))


def _fold(name: str, combine: Callable[..., Any]) -> Any:
    def fold(_: Any, strip: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (value,) = arguments
            while (count := value.type.count) > 1:
                low = shuffle(builder, value, value, range(count // 2))
                value = combine(builder, low, shuffle(builder, value, value, range(count // 2, count)))
            return builder.extract_element(value, INT32(0))

        return strip.dtype(strip), emit

    fold.__name__ = name
    return intrinsic(fold)


total = _fold("total", lambda builder, left, right: builder.fadd(left, right))
largest = _fold("largest", larger)


@intrinsic
def add_totals(_: Any, sums: Any, index: Any, tile: Any, strips: Any) -> Any:
    """Add the totals of a tile's first strips to the float64 `sums[index]` onwards, padded to 16.

    A register's worth of strips is folded at once, in under half the steps of one by one.
    """
    lanes = INSTRUCTIONS.register_bits // tile.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_value_type(tile.dtype), lanes)
        doubles = ir.VectorType(FLOAT64, lanes)
        output = element_pointer(context, builder, sums, *arguments[:2])
        values = array_part(context, builder, tile, arguments[2], "data")
        with cgutils.for_range_slice(builder, INT64(0), arguments[3], INT64(lanes)) as (first, _):
            start = builder.gep(values, [builder.mul(first, INT64(WIDTH))])
            parts = [
                load_from(builder, builder.gep(start, [INT64(at)]), vector)
                for at in range(0, lanes * WIDTH, lanes)
            ]
            while len(parts) > lanes:
                parts = [builder.fadd(*pair) for pair in zip(parts[::2], parts[1::2], strict=True)]
            while len(parts) > 1:
                parts = [
                    builder.fadd(*(shuffle(builder, *pair, range(odd, 2 * lanes, 2)) for odd in (0, 1)))
                    for pair in zip(parts[::2], parts[1::2], strict=True)
                ]
            target = builder.gep(output, [first])
            store_to(
                builder,
                target,
                builder.fadd(load_from(builder, target, doubles), builder.fpext(parts[0], doubles)),
            )

    return types.void(sums, index, tile, types.int64), emit


@intrinsic
def like(_: Any, array: Any, value: Any) -> Any:
    """A scalar or strip as a strip of `array`'s precision."""
    strip = StripType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_strip(context, builder, arguments[1], signature.args[1], strip)

    return strip(array, value), emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The WIDTH values from `array[index]` on. The caller pads the array."""
    strip = StripType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, array, *arguments)
        return load_from(builder, pointer, context.get_value_type(strip))

    return strip(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, strip: Any) -> Any:
    """Write a strip from `array[index]` on. An integer array needs whole numbers that fit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        if isinstance(array.dtype, types.Integer):
            whole = builder.fptosi(arguments[2], ir.VectorType(INT32, WIDTH))
            value = builder.trunc(whole, ir.VectorType(context.get_value_type(array.dtype), WIDTH))
        else:
            value = _as_strip(context, builder, arguments[2], strip, StripType(array.dtype))
            if INSTRUCTIONS.register_bits == 256:
                # LLVM would store a minimum with AVX's masked move, which takes ten times as long on Zen 3.
                value = call(builder, f"llvm.arithmetic.fence.{suffix(value.type)}", value.type, value)
        store_to(builder, element_pointer(context, builder, array, *arguments[:2]), value)

    return types.void(array, index, strip), emit


@inlined
def add_to(array: Any, index: Any, strip: Strip) -> None:
    store(array, index, load(array, index) + strip)


@intrinsic
def at_most(_: Any, strip: Any, limit: Any) -> Any:
    """A bit for each lane that does not exceed its limit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        limits = _as_strip(context, builder, arguments[1], limit, strip)
        bits = builder.bitcast(builder.fcmp_unordered("<=", arguments[0], limits), ir.IntType(WIDTH))
        return builder.zext(bits, INT64)

    return types.int64(strip, limit), emit


@intrinsic
def where(_: Any, bits: Any, strip: Any, otherwise: Any) -> Any:
    """`strip` in the lanes whose bit is set, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = builder.trunc(arguments[0], ir.IntType(WIDTH))
        mask = builder.bitcast(lanes, ir.VectorType(ir.IntType(1), WIDTH))
        return builder.select(mask, arguments[1], _as_strip(context, builder, arguments[2], otherwise, strip))

    return strip(types.int64, strip, otherwise), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic
def bit_count(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), emit
