"""Turning a block of the user's rows into the micro-kernels' operands."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.jit import compiled, inlined, nonnegative
from fastgm.simd.processor import GROUP, WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored, load_stored_float32, prefetch
from fastgm.simd.strips import largest, like, load, magnitude, maximum, nearest_integer, store, total
from fastgm.tiles.exact import prefetch_row
from fastgm.tiles.formats import FLOAT64, Format
from fastgm.tiles.frame import LONGEST_ROW, Frame, padded

# The dot product of two integer rows this long fits int32 after rounding, up to 7 million features.
INTEGER_LENGTH = 45_000.0
# In units of a typical row, the lengths whose squares float32 holds with room to spare.
SHORTEST, LONGEST = 1e-15, 1e15
# |x|² + |y|² - 2 x·y in float32 is off by under 8 ulp of |x|² + |y|²; this is the square root of that.
CANCELLATION = 7e-4
# Up to this width, each lane of a float32 strip adds up squared bytes exactly.
MOST_FLOAT32_WIDTH = 2**13
_FLOAT64 = np.zeros(1)


class Packed(NamedTuple):
    """A block ready for the sweep. The per-row arrays are padded, like `values`."""

    values: np.ndarray
    # For integers: a tile entry is offset + offset + scale * scale * dot product.
    scales: np.ndarray
    offsets: np.ndarray
    # What a row's dot products start from, to cancel the format's lane bias.
    corrections: np.ndarray
    # How far rounding can have moved each row, at most.
    errors: np.ndarray
    stored: Stored
    # Where the block lies in its whole set.
    start: int
    size: int


class Integers(NamedTuple):
    """What the compiled packers need to know of a `Packing`."""

    largest: int
    lane_bias: int
    distances: bool


@dataclass(frozen=True)
class Packing:
    """Everything that decides a row's packed value. Both sides of a pass share one."""

    format: Format
    frame: Frame
    distances: bool = True
    # Whether int16 tiles have the entries of near copies computed again, exactly.
    exact_when_close: bool = False

    @property
    def unit(self) -> float:
        """What packed rows have been multiplied by. float64 keeps the values as stored."""
        return 1.0 if self.format == FLOAT64 else self.frame.unit

    @property
    def slack(self) -> float:
        """A factor that covers the rounding of a float sum of squares, and of comparing with it."""
        terms = 0 if self.format.largest else len(self.frame.centre)
        return 1 + (terms + 16) * (2.0**-52 if self.format == FLOAT64 else 2.0**-23)

    def rows(self, block: Rows, start: int = 0) -> Packed:
        return self._pack(block, start, len(block) + GROUP)

    def lanes(self, block: Rows, start: int = 0) -> Packed:
        packed = self._pack(block, start, padded(len(block)))
        words = packed.values.view(f"u{self.format.word_bytes}")
        panels = aligned_empty(words.size, words.dtype).reshape(-1, words.shape[1], WIDTH)
        panels[...] = words.reshape(-1, WIDTH, words.shape[1]).transpose(0, 2, 1)
        if self.format.lane_bias:
            panels.view(np.uint8)[...] += self.format.lane_bias
        if self.distances and self.format.largest:
            packed.scales[:] *= -2
        return packed._replace(values=panels.reshape(words.shape).view(self.format.dtype))

    def _pack(self, block: Rows, start: int, height: int) -> Packed:
        dtype, count = self.format.dtype, len(block)
        length = block.width + -block.width % (self.format.word_bytes // dtype.itemsize)
        # Rows are written in whole strips, so the last one spills over.
        room = np.empty(height * length + WIDTH, dtype)
        room[count * length :] = 0
        packed = Packed(
            values=room[: height * length].reshape(height, length),
            scales=np.zeros(height, np.float32),
            offsets=np.zeros(height, np.float32),
            corrections=np.zeros(height, np.int32),
            errors=np.zeros(height, self.format.tile_dtype),
            stored=as_stored(block.read(0, count)),
            start=start,
            size=count,
        )
        integers, done = Integers(self.format.largest, self.format.lane_bias, self.distances), 0
        # Bytes are so coarse that float32 serves, if it holds the values exactly.
        if dtype.itemsize == 1 and packed.stored.item_size <= 4 and block.width <= MOST_FLOAT32_WIDTH:
            scratch = np.empty((2, len(self.frame.centre)), np.float32)
            done = _round_rows_in_float32(packed, self.frame, integers, scratch)
        if done < count:
            bad_row = _pack_rows(packed, done, self.frame, integers, np.empty(len(self.frame.centre)))
            if bad_row >= 0:
                block.refuse(bad_row)
        return packed


def aligned_empty(size: int, dtype: np.dtype) -> np.ndarray:
    """A load that straddles two cache lines costs double."""
    room = np.empty(size * dtype.itemsize + 64, np.uint8)
    skip = -room.__array_interface__["data"][0] % 64
    return room[skip : skip + size * dtype.itemsize].view(dtype)


def row_lengths(block: Rows, frame: Frame) -> np.ndarray:
    """Each row's distance from the centre, in the frame's unit. Refuses a bad row."""
    lengths = np.empty(len(block))
    _measure_rows(as_stored(block.read(0, len(block))), frame, np.empty_like(frame.centre), lengths)
    if np.isnan(lengths).any():
        block.refuse(int(np.isnan(lengths).argmax()))
    return lengths


@inlined
def _centre_row(stored: Stored, row: int, frame: Frame, centred: np.ndarray) -> tuple[float, float]:
    """Fill `centred`; return its length (NaN for a bad row) and its largest entry."""
    squares = peaks = like(centred, 0.0)
    for column in range(0, stored.width, WIDTH):
        values = (load_stored(stored, row, column) - load(frame.centre, column)) * frame.unit
        store(centred, column, values)
        squares += values * values
        peaks = maximum(magnitude(values), peaks)
    length, peak = math.sqrt(total(squares)), largest(peaks)
    if length == math.inf:
        length = peak * math.sqrt(stored.width)
    return (length if length / frame.unit < LONGEST_ROW else math.nan), peak


@compiled
def _measure_rows(stored: Stored, frame: Frame, centred: np.ndarray, lengths: np.ndarray) -> None:
    for row in range(len(lengths)):
        lengths[row] = _centre_row(stored, row, frame, centred)[0]


@inlined
def _describe_row(
    packed: Packed, row: int, integers: Integers, fitted: float, square: float, row_sum: float
) -> float:
    """From the sum of its integers and of their squares. Returns the scale as it is stored."""
    packed.scales[row] = fitted
    scale = np.float64(packed.scales[row])
    packed.offsets[row] = scale * scale * square if integers.distances else 0.0
    packed.corrections[row] = -integers.lane_bias * np.int64(row_sum)
    return scale


@inlined
def _round_row(
    packed: Packed, row: int, integers: Integers, centred: np.ndarray, length: float, multiplier: float
) -> None:
    sums = squares = overlaps = like(centred, 0.0)
    for column in range(0, packed.stored.width, WIDTH):
        values = load(centred, column)
        whole = nearest_integer(values * multiplier)
        store(packed.values, (row, column), whole)
        sums += whole
        squares += whole * whole
        overlaps += whole * values
    square, overlap = total(squares), total(overlaps)
    # The scale that brings the rounded row closest to the true one.
    scale = _describe_row(packed, row, integers, overlap / max(square, 1.0), square, total(sums))
    moved = math.sqrt(max(length * length - 2 * scale * overlap + scale * scale * square, 0.0))
    packed.errors[row] = moved + CANCELLATION * length + SHORTEST


@compiled
def _pack_rows(packed: Packed, first: int, frame: Frame, integers: Integers, centred: np.ndarray) -> int:
    """From row `first` on. Returns the first bad row, or -1."""
    for row in range(nonnegative(first), packed.size):
        prefetch_row(packed.stored, row + 8)
        length, peak = _centre_row(packed.stored, row, frame, centred)
        if math.isnan(length):
            return row
        if packed.values.itemsize == 8:
            for column in range(0, packed.stored.width, WIDTH):
                store(packed.values, (row, column), load_stored(packed.stored, row, column))
        elif not SHORTEST < length < LONGEST:
            for column in range(0, packed.stored.width, WIDTH):
                store(packed.values, (row, column), like(centred, 0.0))
            packed.errors[row] = 2 * SHORTEST if length < 1 else math.inf
        elif packed.values.itemsize == 4:
            for column in range(0, packed.stored.width, WIDTH):
                store(packed.values, (row, column), load(centred, column))
            packed.errors[row] = 2.0**-23 * length + SHORTEST
        else:
            multiplier = min(integers.largest / peak, INTEGER_LENGTH / length)
            if packed.values.itemsize == 2:
                # Copies of a row are rounded differently, so that their errors average out in a sum.
                multiplier *= 1 - 0.05 * ((packed.start + row) * 40503 & 0xFFFF) / 0x10000
            _round_row(packed, row, integers, centred, length, multiplier)
    return -1


@compiled
def _round_rows_in_float32(packed: Packed, frame: Frame, integers: Integers, scratch: np.ndarray) -> int:
    """In half the time of `_round_row`. Returns how many it did before one that is bad, huge or tiny.

    It does none unless float32 holds the centre exactly.
    """
    stored, last_byte, unit = packed.stored, packed.stored.bytes.shape[1], frame.unit
    centre, centred = scratch[0], scratch[1]
    for column in range(0, stored.width, WIDTH):
        store(centre, column, load(frame.centre, column))
        if largest(magnitude(load(centre, column) - load(frame.centre, column))):
            return 0
    for row in range(packed.size):
        peaks = like(centred, 0.0)
        for column in range(0, stored.width, WIDTH):
            values = load_stored_float32(stored, row, column) - load(centre, column)
            store(centred, column, values)
            peaks = maximum(magnitude(values), peaks)
        peak = largest(peaks)
        if not (1e-30 < peak < 1e30 and SHORTEST < peak * unit < LONGEST / stored.width):
            return row
        multiplier = np.float32(integers.largest / peak)
        sums = squares = overlaps = residues = like(centred, 0.0)
        for column in range(0, stored.width, WIDTH):
            # Spread over the loop, so that fetching overlaps computing.
            for byte in range(
                column * stored.item_size, min((column + WIDTH) * stored.item_size, last_byte), 64
            ):
                prefetch(stored.bytes, (row + 4, byte))
            values = load(centred, column) * multiplier
            whole = nearest_integer(values)
            residue = values - whole
            sums += whole
            squares += whole * whole
            overlaps += whole * residue
            residues += residue * residue
            store(packed.values, (row, column), whole)
        square, residual, step = total(like(_FLOAT64, squares)), total(residues), unit / multiplier
        if math.isnan(residual):
            return row
        _describe_row(packed, row, integers, step * (1 + total(overlaps) / square), square, total(sums))
        # Fitting the scale only shortens the residue. The margins cover float32 and the true row's length.
        moved, length = 1.001 * step * math.sqrt(residual), 1.01 * step * math.sqrt(square)
        packed.errors[row] = moved + CANCELLATION * length + SHORTEST
    return packed.size
