"""Each row's k nearest, exactly."""

import math
from typing import NamedTuple

import numpy as np

from fastgm.jit import compiled, implements
from fastgm.reductions.base import length
from fastgm.reductions.heap import Heaps, empty_heaps, merge_heaps, offer
from fastgm.reductions.screen import Screen, accept, narrow, screen_for
from fastgm.simd.stored import Stored, as_stored
from fastgm.tiles.exact import prefetch_row, squared_distance
from fastgm.tiles.packing import Packing

# Keeping more upper bounds than this costs more than the exact distances that they save.
MOST_BOUNDS = 64


class NearestState(NamedTuple):
    of_lanes: Heaps
    of_rows: Heaps
    lane_start: int
    row_start: int


class Nearest:
    """Fills heaps of squared distances for the lanes and, if given, for the rows.

    Passing the same heaps for both sides makes one visit to a pair serve both of its rows.
    """

    def __init__(
        self, packing: Packing, of_lanes: Heaps, of_rows: Heaps | None = None, *, skip_copies: bool = False
    ) -> None:
        self.packing = packing
        self.of_lanes, self.of_rows = of_lanes, of_rows
        self.skip_copies = skip_copies

    def start(self, lanes: slice, rows: slice) -> Screen:
        # A task starts from what has been merged so far. That saves work and cannot change the result.
        of_lanes = _copy(self.of_lanes, lanes)
        of_rows = _copy(self.of_rows, rows) if self.of_rows else empty_heaps(0, 1)
        row_limits = of_rows.values if self.of_rows else length(rows)
        state = NearestState(of_lanes, of_rows, lanes.start, rows.start)
        k = of_lanes.values.shape[1]
        lane_limits = of_lanes.values if k <= MOST_BOUNDS else of_lanes.values[:, 0]
        return screen_for(state, self.packing, lane_limits, row_limits, skip_copies=self.skip_copies)

    def merge(self, lanes: slice, rows: slice, found: NearestState) -> None:
        same = self.of_rows is self.of_lanes
        if rows.start == 0 and not self.of_rows:
            # Nothing has been merged for these lanes since their task copied them.
            self.of_lanes.values[lanes], self.of_lanes.indices[lanes] = found.of_lanes
            return
        # With one set of heaps, a row meets later rows as a lane and earlier ones as a row.
        merge_heaps(self.of_lanes, lanes.start, found.of_lanes, rows.start, rows.stop, int(same))
        if self.of_rows:
            merge_heaps(self.of_rows, rows.start, found.of_rows, lanes.start, lanes.stop, -int(same))


def _copy(heaps: Heaps, block: slice) -> Heaps:
    return Heaps(heaps.values[block].copy(), heaps.indices[block].copy())


@implements(accept, NearestState)
def _accept(state: NearestState, screen: Screen, lane: int, row: int, squared: float) -> None:
    narrow(screen, screen.lanes, lane, offer(state.of_lanes, lane, squared, state.row_start + row))
    if len(state.of_rows.values):
        narrow(screen, screen.rows, row, offer(state.of_rows, row, squared, state.lane_start + lane))


def scan(queries: np.ndarray, block: np.ndarray, start: int, found: Heaps) -> bool:
    """Every distance exactly, with no tiles. Returns False on meeting one that is not finite."""
    return _scan(as_stored(queries), as_stored(block), start, found)


@compiled
def _scan(queries: Stored, block: Stored, start: int, found: Heaps) -> bool:
    for row in range(len(block.bytes)):
        prefetch_row(block, row + 8)
        for query in range(len(queries.bytes)):
            squared = squared_distance(queries, query, block, row)
            if not squared < math.inf:
                return False
            offer(found, query, squared, start + row)
    return True
