"""The inner loops: GROUP rows against WIDTH lanes, with every accumulator in a register.

All of them share one contract. `rows.values` is row-major. `lanes.values` is a stack of panels,
each of WIDTH rows transposed a word at a time; a word is one float, two int16 or four int8.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from fastgm.compiler.access import array_part, member
from fastgm.simd.building import (
    FLOAT32,
    INT32,
    INT64,
    intrinsic,
    load_from,
    multiply_add,
    prefetch_from,
    splat,
    store_to,
)
from fastgm.simd.dot_steps import Step, add_narrow_totals
from fastgm.simd.processor import GROUP, INSTRUCTIONS, WIDTH

# Stack slots, which LLVM turns into registers, by row and first lane.
Accumulators = dict[tuple[int, int], Any]
# Floats are added up this many at a time. Equal terms all round the same way, so a long sum would drift.
FLOAT_CHUNK = 64


def _product(builder: Any, accumulator: Any, lanes: Any, row: Any) -> Any:
    return multiply_add(builder, lanes, row, accumulator)


def _squared_difference(builder: Any, accumulator: Any, lanes: Any, row: Any) -> Any:
    difference = builder.fsub(lanes, row)
    return multiply_add(builder, difference, difference, accumulator)


class Emitter:
    """Writes the loop for one number format."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder = context, builder
        self.lanes, self.rows = zip(signature.args[:2], arguments[:2], strict=True)
        self.lane_start, self.row_start = arguments[2:4]
        self.dtype = signature.args[0].types[signature.args[0].fields.index("values")].dtype
        self.is_integer = isinstance(self.dtype, types.Integer)
        self.dot_step = INSTRUCTIONS.dot_steps.get(self.dtype.name)
        self.word = INT32 if self.is_integer else context.get_value_type(self.dtype)
        word_bits = max(self.dtype.bitwidth, 32)
        self.vector = ir.VectorType(self.word, INSTRUCTIONS.register_bits // word_bits)
        row_length = builder.extract_value(self.field(self.rows, "values", "shape"), 1)
        self.steps = builder.sdiv(row_length, INT64(word_bits // self.dtype.bitwidth))
        tile = array_part(context, builder, signature.args[4], arguments[4], "data")
        self.output = builder.gep(tile, [builder.mul(arguments[5], INT64(WIDTH))])

    def field(self, block: Any, name: str, part: str = "data") -> Any:
        kind, value = block
        array = member(self.context, self.builder, kind, value, name)
        return array_part(self.context, self.builder, kind.types[kind.fields.index(name)], array, part)

    def offset(self, pointer: Any, *distances: Any) -> Any:
        for distance in distances:
            pointer = self.builder.gep(pointer, [INT64(distance) if isinstance(distance, int) else distance])
        return pointer

    def words(self, block: Any, start: Any) -> Any:
        first = self.builder.bitcast(self.field(block, "values"), self.word.as_pointer())
        return self.offset(first, self.builder.mul(start, self.steps))

    def row_value(self, name: str, row: int) -> Any:
        pointer = self.offset(self.field(self.rows, name), self.row_start, row)
        return splat(self.builder, self.builder.load(pointer), self.vector.count)

    def lane_values(self, name: str, lane: int) -> Any:
        pointer = self.offset(self.field(self.lanes, name), self.lane_start, lane)
        return load_from(self.builder, pointer, ir.VectorType(FLOAT32, self.vector.count))

    def emit(self, step: Step) -> None:
        # float64 needs twice the registers, so it takes the lanes in two halves.
        count = getattr(self.lanes[0].instance_class, "computed_lanes", WIDTH)
        span = min(self.vector.count * INSTRUCTIONS.registers_per_row, count)
        for first in range(0, count, span):
            lanes = range(first, first + span, self.vector.count)
            if self.is_integer:
                self.emit_steps(step, lanes, INT64(0), self.steps)
                continue
            with self.chunks(INT64(0), self.steps, FLOAT_CHUNK) as (start, stop):
                self.emit_steps(step, lanes, start, stop)

    @contextmanager
    def chunks(self, start: Any, stop: Any, size: int) -> Iterator[tuple[Any, Any]]:
        """A loop over the steps from `start` to `stop`, `size` at a time."""
        builder = self.builder
        with cgutils.for_range_slice(builder, start, stop, INT64(size)) as (first, _):
            end = builder.add(first, INT64(size))
            yield first, builder.select(builder.icmp_signed(">", end, stop), stop, end)

    def accumulate(self, step: Step, accumulators: Accumulators, start: Any, stop: Any) -> None:
        """Add the steps from `start` to `stop` to the accumulators."""
        if not (self.dot_step and self.dot_step.narrow_steps):
            self._loop(step, accumulators, start, stop)
            return
        builder = self.builder
        with self.chunks(start, stop, self.dot_step.narrow_steps) as chunk:
            narrow = {place: cgutils.alloca_once_value(builder, self.vector(None)) for place in accumulators}
            self._loop(step, narrow, *chunk)
            for place, slot in accumulators.items():
                builder.store(
                    add_narrow_totals(builder, builder.load(slot), builder.load(narrow[place])), slot
                )

    def _loop(self, step: Step, accumulators: Accumulators, start: Any, stop: Any) -> None:
        builder, lanes = self.builder, sorted({lane for _, lane in accumulators})
        panel, group = self.words(self.lanes, self.lane_start), self.words(self.rows, self.row_start)
        rows = [self.offset(group, builder.mul(INT64(row), self.steps)) for row in range(GROUP + 1)]
        with cgutils.for_range(builder, stop, start=start) as loop:
            # Six short interleaved streams defeat the hardware's prefetcher.
            prefetch_from(builder, self.offset(rows[GROUP], builder.mul(loop.index, INT64(GROUP))))
            line = self.offset(panel, builder.mul(loop.index, INT64(WIDTH)))
            vectors = {lane: load_from(builder, self.offset(line, lane), self.vector) for lane in lanes}
            for row in range(GROUP):
                word = splat(builder, builder.load(self.offset(rows[row], loop.index)), self.vector.count)
                for lane, vector in vectors.items():
                    slot = accumulators[row, lane]
                    builder.store(step(builder, builder.load(slot), vector, word), slot)

    def emit_steps(self, step: Step, lanes: range, start: Any, stop: Any) -> None:
        builder = self.builder
        accumulators = {
            (row, lane): cgutils.alloca_once_value(builder, self.initial(row))
            for row in range(GROUP)
            for lane in lanes
        }
        self.accumulate(step, accumulators, start, stop)
        for (row, lane), slot in accumulators.items():
            value, target = builder.load(slot), self.offset(self.output, row * WIDTH + lane)
            if self.is_integer:
                value = self.scaled(value, row, lane)
            else:
                is_first = builder.icmp_signed("==", start, INT64(0))
                value = builder.select(
                    is_first, value, builder.fadd(value, load_from(builder, target, self.vector))
                )
            store_to(builder, target, value)

    def initial(self, row: int) -> Any:
        is_biased = self.dot_step and self.dot_step.lane_bias
        return self.row_value("corrections", row) if is_biased else self.vector(None)

    def scaled(self, value: Any, row: int, lane: int) -> Any:
        """An integer dot product becomes offset + offset + scale * scale * product."""
        builder = self.builder
        product = builder.sitofp(value, ir.VectorType(FLOAT32, self.vector.count))
        scaled = builder.fmul(product, self.lane_values("scales", lane))
        offsets = builder.fadd(self.lane_values("offsets", lane), self.row_value("offsets", row))
        return multiply_add(builder, scaled, self.row_value("scales", row), offsets)


@intrinsic
def microkernel(
    _: Any, lanes: Any, rows: Any, lane_start: Any, row_start: Any, tile: Any, strip: Any, distances: Any
) -> Any:
    """Fill GROUP strips of `tile` with squared distances, or with dot products.

    Floats take differences, which cannot cancel. Integers always multiply: their scales and
    offsets say which of the two results is wanted.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emitter = Emitter(context, builder, signature, arguments)
        if emitter.dot_step:
            emitter.emit(emitter.dot_step.emit)
            return
        with builder.if_else(arguments[6]) as (differences, products):
            with differences:
                emitter.emit(_squared_difference)
            with products:
                emitter.emit(_product)

    return types.void(lanes, rows, types.int64, types.int64, tile, types.int64, types.boolean), emit
