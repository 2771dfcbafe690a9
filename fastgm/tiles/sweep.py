"""The one loop over pairs, for every number format and reduction."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from fastgm.jit import compiled, implements, inlined, inner
from fastgm.simd.microkernels import microkernel
from fastgm.simd.processor import GROUP, WIDTH
from fastgm.tiles.packing import Packed, Packing, aligned_empty

# Tall enough to hide a reduction's set-up, and small enough to stay in L1.
HEIGHT = 8 * GROUP
NOTES = 2**16


class Pairs(IntEnum):
    """Which pairs count. Self-pairs are known by index, never by distance."""

    ALL = 0
    DISTINCT = 1
    # Each pair of distinct rows once: the lane's index is below the row's.
    UNORDERED = 2


class Workspace(NamedTuple):
    lanes: Packed
    rows: Packed
    # The tile: strip i holds row `Tile.row + i` against lanes `Tile.lane` onwards.
    values: np.ndarray
    # For each strip, a bit for each lane that counts.
    masks: np.ndarray
    # Scratch for the reduction: a second tile, and a list with four numbers to a line.
    spare: np.ndarray
    notes: np.ndarray


class Tile(NamedTuple):
    lane: int
    row: int
    height: int
    # Whether any mask has a bit missing.
    ragged: bool


def update(state: Any, space: Workspace, tile: Tile) -> None:
    """Fold one tile into a reduction's state."""


def finish(state: Any, space: Workspace) -> None:
    """Complete what `update` put off."""


@implements(finish)
def _nothing_to_finish(state: Any, space: Workspace) -> None:
    pass


def sweep(lanes: Packed, rows: Packed, state: Any, packing: Packing, pairs: Pairs, stop: np.ndarray) -> None:
    """Fold the pairs of two blocks into `state`, or give up once another thread sets `stop[0]`."""
    values, spare = aligned_empty(2 * HEIGHT * WIDTH, packing.format.tile_dtype).reshape(2, HEIGHT, WIDTH)
    space = Workspace(
        lanes,
        rows,
        values,
        spare=spare,
        masks=np.empty(HEIGHT, np.int64),
        notes=np.empty((min(lanes.size * rows.size, NOTES) + HEIGHT * WIDTH, 4)),
    )
    _sweep(space, state, packing.distances, int(pairs), stop)


@inlined
def _lanes_below(count: int) -> int:
    return -1 if count >= 64 else (1 << max(count, 0)) - 1


@inner
def _produce(space: Workspace, lane: int, row: int, distances: bool, pairs: int) -> Tile:
    lanes, rows = space.lanes, space.rows
    height = min(HEIGHT, rows.size - row)
    for strip in range(0, height, GROUP):
        microkernel(lanes, rows, lane, row + strip, space.values, strip, distances)
    real_lanes = _lanes_below(lanes.size - lane)
    for strip in range(HEIGHT):
        space.masks[strip] = real_lanes
    own_lane = rows.start + row - lanes.start - lane
    on_diagonal = pairs != Pairs.ALL.value and -height < own_lane < WIDTH
    if on_diagonal:
        for strip in range(height):
            after = ~_lanes_below(own_lane + strip + 1) if pairs == Pairs.DISTINCT.value else 0
            space.masks[strip] &= _lanes_below(own_lane + strip) | after
    return Tile(lane, row, height, on_diagonal or lanes.size - lane < WIDTH)


@compiled
def _sweep(space: Workspace, state: Any, distances: bool, pairs: int, stop: np.ndarray) -> None:
    for lane in range(0, space.lanes.size, WIDTH):
        first_row = 0
        if pairs == Pairs.UNORDERED.value:
            first_row = max(space.lanes.start + lane + 1 - space.rows.start, 0)
        for row in range(first_row, space.rows.size, HEIGHT):
            if stop[0]:
                return
            update(state, space, _produce(space, lane, row, distances, pairs))
    finish(state, space)
