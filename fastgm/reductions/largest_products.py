"""Each lane's k largest dot products, exactly. The heaps hold them negated.

A tile entry is within `lane error × row length + row error × lane length` of the true product, so only
the pairs that this leaves in doubt are computed.
"""

from typing import NamedTuple

import numpy as np

from fastgm.jit import implements, nonnegative
from fastgm.reductions.heap import Heaps, empty_heaps, merge_heaps, offer
from fastgm.simd.strips import at_most, like, load, lowest_bit
from fastgm.tiles.exact import dot_product
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Tile, Workspace, update


class ProductsState(NamedTuple):
    heaps: Heaps
    # In packed units: each lane's k-th largest product so far, and upper bounds on the lengths.
    floors: np.ndarray
    lane_lengths: np.ndarray
    row_lengths: np.ndarray
    unit: float
    # The relative error of a sum of products.
    rounding: float


class LargestProducts:
    """Fills `found`. The lengths are those of all the lanes and rows, in packed units."""

    def __init__(
        self, packing: Packing, found: Heaps, lane_lengths: np.ndarray, row_lengths: np.ndarray
    ) -> None:
        self.packing, self.found = packing, found
        self.lane_lengths, self.row_lengths = lane_lengths, row_lengths

    def start(self, lanes: slice, rows: slice) -> ProductsState:
        seeds, unit = self.found.values[lanes], self.packing.unit
        floors, lengths = np.zeros((2, padded(len(seeds))))
        with np.errstate(over="ignore"):
            floors[: len(seeds)], lengths[: len(seeds)] = -seeds[:, 0] * unit * unit, self.lane_lengths[lanes]
        heaps = empty_heaps(len(seeds), seeds.shape[1], seeds)
        return ProductsState(
            heaps, floors, lengths, self.row_lengths[rows], unit, 2 * (self.packing.slack - 1)
        )

    def merge(self, lanes: slice, rows: slice, state: ProductsState) -> None:
        merge_heaps(self.found, lanes.start, state.heaps)


@implements(update, ProductsState)
def _update(state: ProductsState, space: Workspace, tile: Tile) -> None:
    lengths, errors = (
        like(space.values, load(state.lane_lengths, tile.lane)),
        load(space.lanes.errors, tile.lane),
    )
    lengths, errors = lengths + errors, errors + lengths * state.rounding
    floors = like(space.values, load(state.floors, tile.lane))
    for strip in range(tile.height):
        row = nonnegative(tile.row + strip)
        most = (
            load(space.values, (strip, 0))
            + errors * state.row_lengths[row]
            + lengths * space.rows.errors[row]
        )
        hits = space.masks[strip] & at_most(floors, most)
        if not hits:
            continue
        while hits:
            lane = nonnegative(tile.lane + lowest_bit(hits))
            hits &= hits - 1
            product = dot_product(space.lanes.stored, lane, space.rows.stored, row)
            state.floors[lane] = (
                -offer(state.heaps, lane, -product, space.rows.start + row) * state.unit * state.unit
            )
        floors = like(space.values, load(state.floors, tile.lane))
