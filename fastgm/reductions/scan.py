"""The best rows for a few queries, in one read of the rows as they are stored.

A float32 dot product gives each pair a lower bound, and the few pairs that it leaves are computed exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgm.jit import compiled, inlined, nonnegative
from fastgm.reductions.heap import Heaps, offer
from fastgm.simd.processor import WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored, load_stored_float32, prefetch
from fastgm.simd.strips import like, load, store, total
from fastgm.tiles.exact import dot_product, squared_distance
from fastgm.tiles.frame import LONGEST_ROW, Frame
from fastgm.tiles.packing import aligned_empty

# Each load of a query serves this many rows.
TOGETHER = 4
# Squared lengths under this cannot overflow float32, nor can their rows' products.
LARGEST_SQUARE = 1e37


class Singles(NamedTuple):
    """Rows in the frame, as float32."""

    stored: Stored
    # Those of the frame, where float32 holds them and the rows exactly. Otherwise the unit is 0.
    centre: np.ndarray
    unit: float
    values: np.ndarray
    # Each row's squared length; NaN if it is too long to give bounds.
    squares: np.ndarray


def scan(
    queries: np.ndarray, block: np.ndarray, start: int, frame: Frame, found: Heaps, *, distances: bool
) -> bool:
    """Offer squared distances, or negated products. Returns False if a row may be bad."""
    left, right = _singles(queries, frame, len(queries)), _singles(block, frame, TOGETHER)
    # Twice the rounding of a dot product, and of its operands, as a share of the squared lengths.
    rounding = (block.shape[1] / WIDTH + 16) * 2.0**-22
    return _scan(left, right, frame, start, distances, distances - rounding, found)


def _singles(block: np.ndarray, frame: Frame, count: int) -> Singles:
    with np.errstate(over="ignore"):
        centre = frame.centre.astype(np.float32)
    is_exact = block.itemsize <= 4 and 1e-30 < frame.unit < 1e30 and bool((centre == frame.centre).all())
    values = aligned_empty(count * len(centre), centre.dtype).reshape(count, -1)
    return Singles(as_stored(block), centre, frame.unit * is_exact, values, np.empty(count))


@inlined
def _convert(side: Singles, row: int, place: int, frame: Frame) -> bool:
    """Returns whether the row is surely good."""
    squares = like(side.values, 0.0)
    for column in range(0, side.stored.width, WIDTH):
        if side.unit:
            values = (load_stored_float32(side.stored, row, column) - load(side.centre, column)) * side.unit
        else:
            doubles = load_stored(side.stored, row, column) - load(frame.centre, column)
            values = like(side.values, doubles * frame.unit)
        store(side.values, (place, column), values)
        squares += values * values
    square = total(squares)
    side.squares[place] = square if square < LARGEST_SQUARE else math.nan
    longest = LONGEST_ROW / 2 * frame.unit
    return bool(side.squares[place] < longest * longest)


@compiled
def _scan(
    queries: Singles, rows: Singles, frame: Frame, start: int, distances: bool, weight: float, found: Heaps
) -> bool:
    """`weight` (|q|² + |r|²) - 2 q·r is at most the squared distance, or twice the negated product."""
    count, (size, row_bytes) = len(queries.squares), rows.stored.bytes.shape
    for query in range(count):
        _convert(queries, query, query, frame)
    # While a query meets these rows, it asks memory for its share of the next but one.
    share = TOGETHER * row_bytes // count + 1
    all_good, unit, underflow = True, frame.unit, 1e-36 * rows.stored.width
    for first in range(0, size, TOGETHER):
        for place in range(TOGETHER):
            all_good &= _convert(rows, nonnegative(min(first + place, size - 1)), place, frame)
        for query in range(count):
            for byte in range(query * share, (query + 1) * share, 64):
                prefetch(rows.stored.bytes, (first + 2 * TOGETHER, byte))
            a = b = c = d = like(rows.values, 0.0)
            for column in range(0, rows.stored.width, WIDTH):
                values = load(queries.values, (query, column))
                a += values * load(rows.values, (0, column))
                b += values * load(rows.values, (1, column))
                c += values * load(rows.values, (2, column))
                d += values * load(rows.values, (3, column))
            # The small terms cover underflow: in the exact values, and in float32.
            limit = (found.values[query, 0] + 1e-300) * unit * unit * (2 - distances) + underflow
            limit -= weight * queries.squares[query]
            lows = (
                weight * rows.squares[0] - 2 * total(a),
                weight * rows.squares[1] - 2 * total(b),
                weight * rows.squares[2] - 2 * total(c),
                weight * rows.squares[3] - 2 * total(d),
            )
            if (lows[0] > limit) & (lows[1] > limit) & (lows[2] > limit) & (lows[3] > limit):
                continue
            for row in range(first, min(first + TOGETHER, size)):
                if lows[row - first] > limit:
                    continue
                if distances:
                    value = squared_distance(queries.stored, query, rows.stored, row)
                else:
                    value = -dot_product(queries.stored, query, rows.stored, row)
                offer(found, query, value, start + row)
    return all_good
