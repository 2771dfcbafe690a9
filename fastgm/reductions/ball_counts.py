"""Who lies in whose ball, counted exactly and for both sets in one pass."""

from typing import NamedTuple

import numpy as np

from fastgm.jit import implements, inlined
from fastgm.reductions.screen import Screen, accept, screen_for
from fastgm.tiles.packing import Packing

STRICTLY_INSIDE, ON_THE_EDGE = 0, 1


class Balls(NamedTuple):
    """One set's balls. The counts have a column for STRICTLY_INSIDE and one for ON_THE_EDGE."""

    # Negative where a row has no ball.
    squared_radii: np.ndarray
    # The other set's rows in this row's ball.
    members: np.ndarray
    # The other set's balls that hold this row.
    holders: np.ndarray


def empty_balls(squared_radii: np.ndarray) -> Balls:
    members, holders = np.zeros((2, len(squared_radii), 2), np.int64)
    return Balls(np.array(squared_radii, np.float64), members, holders)


class BallCountsState(NamedTuple):
    of_lanes: Balls
    of_rows: Balls


class BallCounts:
    def __init__(self, packing: Packing, of_lanes: Balls, of_rows: Balls) -> None:
        self.packing = packing
        self.of_lanes, self.of_rows = of_lanes, of_rows

    def start(self, lanes: slice, rows: slice) -> Screen:
        radii = self.of_lanes.squared_radii[lanes], self.of_rows.squared_radii[rows]
        return screen_for(BallCountsState(*map(empty_balls, radii)), self.packing, *radii)

    def merge(self, lanes: slice, rows: slice, state: BallCountsState) -> None:
        for totals, block, found in zip((self.of_lanes, self.of_rows), (lanes, rows), state, strict=True):
            totals.members[block] += found.members
            totals.holders[block] += found.holders


@inlined
def _count(centres: Balls, centre: int, others: Balls, other: int, squared: float) -> None:
    if squared <= centres.squared_radii[centre]:
        column = ON_THE_EDGE if squared == centres.squared_radii[centre] else STRICTLY_INSIDE
        centres.members[centre, column] += 1
        others.holders[other, column] += 1


@implements(accept, BallCountsState)
def _accept(state: BallCountsState, screen: Screen, lane: int, row: int, squared: float) -> None:
    _count(state.of_lanes, lane, state.of_rows, row, squared)
    _count(state.of_rows, row, state.of_lanes, lane, squared)
