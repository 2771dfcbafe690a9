"""Each row's k nearest, exactly."""

import functools
from typing import NamedTuple

import numpy as np

from fastgm.jit import implements
from fastgm.reductions.base import AnyOrder, length
from fastgm.reductions.heap import NO_INDEX, Heaps, empty_heaps, merge_heaps, offer
from fastgm.reductions.screen import Screen, accept, narrow, screen_for
from fastgm.tiles.packing import Packing

# Keeping more upper bounds than this costs more than the exact distances that they save.
MOST_BOUNDS = 64


class NearestState(NamedTuple):
    of_lanes: Heaps
    of_rows: Heaps
    lane_start: int
    row_start: int


class Nearest(AnyOrder):
    """Fills heaps of squared distances for the lanes and, if given, for the rows.

    Passing the same heaps for both sides makes one visit to a pair serve both of its rows.
    """

    def __init__(
        self, packing: Packing, of_lanes: Heaps, of_rows: Heaps | None = None, *, skip_copies: bool = False
    ) -> None:
        self.packing = packing
        self.of_lanes, self.of_rows = of_lanes, of_rows
        self.skip_copies, self.has_row_totals = skip_copies, of_rows is not None

    def start(self, lanes: slice, rows: slice) -> functools.partial[Screen]:
        # A task starts from the distances merged so far. That saves work and cannot change the result.
        lane_seeds = self.of_lanes.values[lanes].copy()
        row_seeds: np.ndarray | int = length(rows)
        if self.of_rows:
            row_seeds = lane_seeds if self._is_one_block(lanes, rows) else self.of_rows.values[rows].copy()
        return functools.partial(
            _screen, self.packing, lane_seeds, row_seeds, lanes.start, rows.start, self.skip_copies
        )

    def merge(self, lanes: slice, rows: slice, found: NearestState) -> None:
        indices = self.of_lanes.indices[lanes]
        if indices[0, -1] == NO_INDEX == indices.min():
            # These lanes have nothing yet, so the task found all that they have.
            self.of_lanes.values[lanes], indices[:] = found.of_lanes
        else:
            merge_heaps(self.of_lanes, lanes.start, found.of_lanes)
        if self.of_rows and not self._is_one_block(lanes, rows):
            merge_heaps(self.of_rows, rows.start, found.of_rows)

    def _is_one_block(self, lanes: slice, rows: slice) -> bool:
        return self.of_rows is self.of_lanes and lanes == rows


def _screen(
    packing: Packing,
    lanes: np.ndarray,
    rows: np.ndarray | int,
    lane_start: int,
    row_start: int,
    skip_copies: bool,
) -> Screen:
    """The seeds have no indices, which tells them from what the task finds."""
    of_lanes = empty_heaps(len(lanes), lanes.shape[1], lanes)
    limits = lanes if lanes.shape[1] <= MOST_BOUNDS else lanes[:, 0]
    if rows is lanes:
        of_rows, rows = of_lanes, limits
    else:
        of_rows = empty_heaps(0, 1) if isinstance(rows, int) else empty_heaps(len(rows), rows.shape[1], rows)
    state = NearestState(of_lanes, of_rows, lane_start, row_start)
    return screen_for(state, packing, limits, rows, skip_copies=skip_copies)


@implements(accept, NearestState)
def _accept(state: NearestState, screen: Screen, lane: int, row: int, squared: float) -> None:
    narrow(screen, screen.lanes, lane, offer(state.of_lanes, lane, squared, state.row_start + row))
    if len(state.of_rows.values):
        narrow(screen, screen.rows, row, offer(state.of_rows, row, squared, state.lane_start + lane))
