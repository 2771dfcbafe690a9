"""Squared distances in float32 as |x|² + |y|² - 2 x·y. That is quicker than differences, but cancels.

Where a processor has adders to spare, two features of every three share one product. The offsets absorb
the terms that this adds.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastgm.data import Rows
from fastgm.jit import compiled, implements, inlined, nonnegative
from fastgm.simd.processor import WIDTH
from fastgm.simd.shared_product import HAS_SPARE_ADDERS, add_shared_product
from fastgm.simd.strips import Strip, add_to, like, load, store, total
from fastgm.tiles.formats import FLOAT32
from fastgm.tiles.frame import Frame, padded
from fastgm.tiles.packing import LONGEST, Packed, Packing
from fastgm.tiles.sweep import Workspace, fill_tile

# Products are added up this many at a time, which keeps the lanes in L1 and bounds the drift of a sum.
ROUNDINGS = 64
# How far the centre moves, as a share of a typical row's length.
SHIFT = 0.1


class Expanded(Packed):
    """Its class selects the loop below."""

    __slots__ = ()


@dataclass(frozen=True)
class ExpandedPacking(Packing):
    """Make it with `about`. For sums only: the rows' `errors` leave out what cancels."""

    # How far the centre was moved, in the frame's unit.
    shift: float = 0.0

    @classmethod
    def about(cls, frame: Frame, width: int, typical_length: float) -> Self:
        """Moves the centre a little at random. A sum of equal terms would round the same way at each step."""
        # The unit makes 1 about the least length of a typical row.
        centre, shift = frame.centre.copy(), SHIFT * min(max(typical_length, 1), LONGEST)
        centre[:width] += np.random.default_rng(0).standard_normal(width) * (
            shift / math.sqrt(width) / frame.unit
        )
        return cls(FLOAT32, Frame(centre, frame.unit), shift=shift)

    @property
    def cancellation(self) -> float:
        """Five standard deviations of a tile's error over |x|² + |y|², if one chunk holds all of that."""
        return 1.4e-7 * math.sqrt(ROUNDINGS + len(self.frame.centre) / ROUNDINGS)

    def lanes(self, block: Rows, start: int = 0) -> Packed:
        return Expanded(*super().lanes(block, start))

    def _pack(self, block: Rows, start: int, height: int) -> Packed:
        packed = super()._pack(block, start, height)
        own, following = np.zeros((2, padded(block.width)))
        own[: block.width] = 1
        following[1 : block.width - block.width % 3 : 3] = -2 * HAS_SPARE_ADDERS
        _fill_offsets(packed.values[: packed.size], own, following, packed.offsets)
        return packed


@compiled
def _fill_offsets(values: np.ndarray, own: np.ndarray, following: np.ndarray, offsets: np.ndarray) -> None:
    for row in range(len(values)):
        sums = like(own, 0.0)
        for column in range(0, values.shape[1], WIDTH):
            entries = like(own, load(values, (row, column)))
            partners = load(following, column) * load(values, (row, column + 1))
            sums += entries * (entries * load(own, column) + partners)
        offsets[row] = total(sums)


@implements(fill_tile, Expanded)
def _fill_tile(lanes: Expanded, space: Workspace, lane: int, row: int, height: int, distances: bool) -> None:
    tile, width = space.values, lanes.values.shape[1]
    # Packed rows are padded, so the last four may run over.
    for strip in range(height + -height % 4):
        store(tile, (strip, 0), load(lanes.offsets, lane) + space.rows.offsets[nonnegative(row + strip)])
    shared = width - width % 3 if HAS_SPARE_ADDERS else 0
    for start in range(0, shared, 3 * ROUNDINGS // 2):
        for strip in range(0, height, 4):
            _add_shared(
                space, lane, nonnegative(row + strip), strip, start, min(start + 3 * ROUNDINGS // 2, shared)
            )
    for start in range(shared, width, ROUNDINGS):
        for strip in range(0, height, 4):
            _add_plain(space, lane, nonnegative(row + strip), strip, start, min(start + ROUNDINGS, width))


@inlined
def _add_shared(space: Workspace, lane: int, row: int, strip: int, start: int, stop: int) -> None:
    x, y = space.lanes.values, space.rows.values
    first = second = third = fourth = like(y, 0.0)
    for triple in range(nonnegative((stop - start) // 3)):
        j = nonnegative(start) + 3 * triple
        a, b = load(x, (lane, (j + 1) * WIDTH)), load(x, (lane, (j + 2) * WIDTH))
        first = add_shared_product(first, a, b, y[row, j + 1], y[row, j + 2])
        second = add_shared_product(second, a, b, y[row + 1, j + 1], y[row + 1, j + 2])
        third = add_shared_product(third, a, b, y[row + 2, j + 1], y[row + 2, j + 2])
        fourth = add_shared_product(fourth, a, b, y[row + 3, j + 1], y[row + 3, j + 2])
        c = load(x, (lane, j * WIDTH))
        first -= c * y[row, j]
        second -= c * y[row + 1, j]
        third -= c * y[row + 2, j]
        fourth -= c * y[row + 3, j]
    _add_twice(space.values, strip, first, second, third, fourth)


@inlined
def _add_plain(space: Workspace, lane: int, row: int, strip: int, start: int, stop: int) -> None:
    x, y = space.lanes.values, space.rows.values
    first = second = third = fourth = like(y, 0.0)
    for j in range(nonnegative(start), stop):
        c = load(x, (lane, j * WIDTH))
        first -= c * y[row, j]
        second -= c * y[row + 1, j]
        third -= c * y[row + 2, j]
        fourth -= c * y[row + 3, j]
    _add_twice(space.values, strip, first, second, third, fourth)


@inlined
def _add_twice(
    tile: np.ndarray, strip: int, first: Strip, second: Strip, third: Strip, fourth: Strip
) -> None:
    add_to(tile, (strip, 0), first * 2.0)
    add_to(tile, (strip + 1, 0), second * 2.0)
    add_to(tile, (strip + 2, 0), third * 2.0)
    add_to(tile, (strip + 3, 0), fourth * 2.0)
