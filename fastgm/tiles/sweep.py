"""The one loop over pairs, for every number format and reduction."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from fastgm.jit import compiled, implements, inlined, inner, nonnegative
from fastgm.simd.microkernels import microkernel
from fastgm.simd.processor import GROUP, WIDTH
from fastgm.simd.strips import at_most, load, lowest_bit
from fastgm.tiles.exact import squared_distance
from fastgm.tiles.packing import Packed, Packing, aligned_empty

# Tall enough to hide a reduction's set-up, and small enough to stay in L1.
HEIGHT = 8 * GROUP
NOTES = 2**17
# A squared distance under this share of the rows' squared lengths has lost digits to cancellation.
CLOSE = 1e-3


class Pairs(IntEnum):
    """Which pairs count. Self-pairs are known by index, never by distance."""

    ALL = 0
    # Each pair of distinct rows once: the lane's index is below the row's.
    UNORDERED = 1


class Workspace(NamedTuple):
    lanes: Packed
    rows: Packed
    # The tile: strip i holds row `Tile.row + i` against lanes `Tile.lane` onwards.
    values: np.ndarray
    # For each strip, a bit for each lane that counts.
    masks: np.ndarray
    # Scratch for the reduction: two more tiles, and a list with three numbers to a line.
    spare: np.ndarray
    notes: np.ndarray
    # Where the lanes and the rows of the part that is being swept end.
    ends: np.ndarray


class Tile(NamedTuple):
    lane: int
    row: int
    height: int
    # Whether any mask has a bit missing.
    ragged: bool


def begin(state: Any, space: Workspace, lane: int) -> None:
    """Get ready for a panel of lanes that is about to meet every row."""


@implements(begin)
def _nothing_to_begin(state: Any, space: Workspace, lane: int) -> None:
    pass


def update(state: Any, space: Workspace, tile: Tile) -> None:
    """Fold one tile into a reduction's state."""


def finish(state: Any, space: Workspace) -> None:
    """Complete what `update` put off."""


@implements(finish)
def _nothing_to_finish(state: Any, space: Workspace) -> None:
    pass


def workspace(lanes: Packed, rows: Packed, packing: Packing) -> Workspace:
    tiles = aligned_empty(3 * HEIGHT * WIDTH, packing.format.tile_dtype).reshape(-1, WIDTH)
    return Workspace(
        lanes,
        rows,
        values=tiles[:HEIGHT],
        spare=tiles[HEIGHT:],
        masks=np.empty(HEIGHT, np.int64),
        notes=np.empty((min(lanes.size * rows.size, NOTES) + HEIGHT * WIDTH, 3)),
        ends=np.empty(2, np.int64),
    )


def sweep(
    lanes: Packed,
    rows: Packed,
    state: Any,
    packing: Packing,
    pairs: Pairs,
    stop: np.ndarray,
    parts: np.ndarray | None = None,
) -> None:
    """Fold the pairs of two blocks into `state`, or give up once another thread sets `stop[0]`.

    parts: for a sum, the only rectangles to visit, each as the start and stop of its lanes and of its rows.
    Lanes start at multiples of 64. A reduction may add rubbish to the sums of up to 15 rows after a
    part, so the caller leaves a gap there.
    """
    repair_unit = packing.unit if packing.exact_when_close else 0.0
    parts = np.array([[0, lanes.size, 0, rows.size]], np.int64) if parts is None else parts
    _sweep(workspace(lanes, rows, packing), state, parts, packing.distances, repair_unit, int(pairs), stop)


@inlined
def lanes_below(count: int) -> int:
    return -1 if count >= 64 else (1 << max(count, 0)) - 1


def fill_tile(lanes: Packed, space: Workspace, lane: int, row: int, height: int, distances: bool) -> None:
    """Compute the first `height` strips. A subclass of `Packed` may bring a loop of its own."""


@implements(fill_tile)
def _by_microkernel(
    lanes: Packed, space: Workspace, lane: int, row: int, height: int, distances: bool
) -> None:
    for strip in range(0, height, GROUP):
        microkernel(lanes, space.rows, lane, row + strip, space.values, strip, distances)


@inner
def produce(space: Workspace, lane: int, row: int, distances: bool, pairs: int) -> Tile:
    """Fill the workspace's tile and masks."""
    lanes, rows = space.lanes, space.rows
    height = min(HEIGHT, space.ends[1] - row)
    fill_tile(lanes, space, lane, row, height, distances)
    real_lanes = lanes_below(space.ends[0] - lane)
    for strip in range(HEIGHT):
        space.masks[strip] = real_lanes
    own_lane = rows.start + row - lanes.start - lane
    on_diagonal = pairs == Pairs.UNORDERED.value and own_lane < WIDTH
    if on_diagonal:
        for strip in range(height):
            space.masks[strip] &= lanes_below(own_lane + strip)
    return Tile(lane, row, height, on_diagonal or space.ends[0] - lane < WIDTH)


@inner
def _repair_close_pairs(space: Workspace, tile: Tile, unit: float) -> None:
    lane_limits = load(space.lanes.offsets, tile.lane) * CLOSE
    for strip in range(tile.height):
        row = tile.row + strip
        limits = lane_limits + space.rows.offsets[row] * np.float32(CLOSE)
        close = space.masks[strip] & at_most(load(space.values, (strip, 0)), limits)
        while close:
            lane = lowest_bit(close)
            close &= close - 1
            squared = squared_distance(space.lanes.stored, tile.lane + lane, space.rows.stored, row)
            space.values[strip, lane] = squared * unit * unit


@compiled
def _sweep(
    space: Workspace,
    state: Any,
    parts: np.ndarray,
    distances: bool,
    repair_unit: float,
    pairs: int,
    stop: np.ndarray,
) -> None:
    for part in range(len(parts)):
        space.ends[0], space.ends[1] = parts[part, 1], parts[part, 3]
        for lane in range(nonnegative(parts[part, 0]), parts[part, 1], WIDTH):
            first_row = nonnegative(parts[part, 2])
            if pairs == Pairs.UNORDERED.value:
                first_row = max(space.lanes.start + lane + 1 - space.rows.start, first_row)
            else:
                begin(state, space, lane)
            for row in range(first_row, parts[part, 3], HEIGHT):
                if stop[0]:
                    return
                tile = produce(space, lane, row, distances, pairs)
                # The first test is settled while compiling.
                if space.rows.values.itemsize == 2 and repair_unit:
                    _repair_close_pairs(space, tile, repair_unit)
                update(state, space, tile)
    finish(state, space)
