"""Who lies in whose ball, counted exactly and for both sets in one pass."""

import functools
from typing import NamedTuple

import numpy as np

from fastgm.jit import implements, inlined, inner
from fastgm.reductions.base import AnyOrder
from fastgm.reductions.screen import Screen, accept, screen_for, take_certain
from fastgm.simd.processor import WIDTH
from fastgm.simd.strips import Strip, at_most, like, load, maximum
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Tile, Workspace

STRICTLY_INSIDE, ON_THE_EDGE = 0, 1


class BallSums(NamedTuple):
    """One set's balls. Each row has marks, such as a weight of 1, which are added up modulo 2**64."""

    # Negative where a row has no ball.
    squared_radii: np.ndarray
    # uint64, as [mark, row].
    marks: np.ndarray
    # The marks of the other set's rows in this row's ball, as [mark, STRICTLY_INSIDE or ON_THE_EDGE, row].
    members: np.ndarray
    # Likewise, of the other set's rows whose balls hold this row.
    holders: np.ndarray


def empty_sums(squared_radii: np.ndarray, marks: np.ndarray) -> BallSums:
    members, holders = np.zeros((2, len(marks), 2, len(squared_radii)), np.uint64)
    return BallSums(np.array(squared_radii, np.float64), np.array(marks, order="C"), members, holders)


class BallCountsState(NamedTuple):
    of_lanes: BallSums
    of_rows: BallSums


class BallCounts(AnyOrder):
    """Fills the sums of both sides."""

    def __init__(self, packing: Packing, of_lanes: BallSums, of_rows: BallSums) -> None:
        self.packing = packing
        self.of_lanes, self.of_rows = of_lanes, of_rows

    def start(self, lanes: slice, rows: slice) -> functools.partial[Screen]:
        sides = ((self.of_lanes, lanes), (self.of_rows, rows))
        balls = ((totals.squared_radii[block], totals.marks[:, block]) for totals, block in sides)
        return functools.partial(_screen, self.packing, *balls)

    def merge(self, lanes: slice, rows: slice, state: BallCountsState) -> None:
        for totals, block, found in zip((self.of_lanes, self.of_rows), (lanes, rows), state, strict=True):
            totals.members[..., block] += found.members
            totals.holders[..., block] += found.holders


def _screen(packing: Packing, *balls: tuple[np.ndarray, np.ndarray]) -> Screen:
    lanes, rows = (empty_sums(*side) for side in balls)
    return screen_for(BallCountsState(lanes, rows), packing, lanes.squared_radii, rows.squared_radii)


@inlined
def _add(sums: np.ndarray, row: int, marks: np.ndarray, other: int, squared: float, radius: float) -> None:
    if squared <= radius:
        for mark in range(len(sums)):
            sums[mark, ON_THE_EDGE if squared == radius else STRICTLY_INSIDE, row] += marks[mark, other]


@inlined
def count_pair(own: BallSums, row: int, others: BallSums, other: int, squared: float) -> None:
    """Add a pair to the sums of `row` alone."""
    _add(own.members, row, others.marks, other, squared, own.squared_radii[row])
    _add(own.holders, row, others.marks, other, squared, others.squared_radii[other])


@implements(accept, BallCountsState)
def _accept(state: BallCountsState, screen: Screen, lane: int, row: int, squared: float) -> None:
    count_pair(state.of_lanes, lane, state.of_rows, row, squared)
    count_pair(state.of_rows, row, state.of_lanes, lane, squared)


@inner
def _count_strip(
    state: BallCountsState, lane_sums: np.ndarray, row_sums: np.ndarray, first_lane: int, row: int, bits: int
) -> None:
    """Add the pairs whose bits are set, in a loop that the compiler can vectorise."""
    for mark in range(len(lane_sums) if bits else 0):
        sums, marks = lane_sums[mark, STRICTLY_INSIDE, first_lane:], state.of_lanes.marks[mark, first_lane:]
        row_mark, added = state.of_rows.marks[mark, row], np.uint64(0)
        for lane in range(min(len(marks), WIDTH)):
            mask = np.uint64(-((bits >> lane) & 1))
            sums[lane] += row_mark & mask
            added += marks[lane] & mask
        row_sums[mark, STRICTLY_INSIDE, row] += added


@inlined
def _inside_and_unsure(squared: Strip, reach: Strip, errors: Strip, slack: float) -> tuple[int, int]:
    # The reach is the radius times the slack.
    inner_limit, outer_limit = maximum(reach * (1 / slack**3) - errors, 0.0), maximum(reach + errors, 0.0)
    inside = ~at_most(inner_limit * inner_limit, squared)
    return inside, at_most(squared, outer_limit * outer_limit) & ~inside


@implements(take_certain, BallCountsState)
def _take_certain(
    state: BallCountsState, screen: Screen, space: Workspace, tile: Tile, strip: int, hits: int
) -> int:
    """A model that has collapsed towards the mean lies in most real balls, too many to measure."""
    row, values = tile.row + strip, space.values
    squared = maximum(0.0, load(values, (strip, 0)))
    errors = load(space.lanes.errors, tile.lane) + space.rows.errors[row]
    lane_reach, row_reach = (
        like(values, load(screen.lanes.reach, tile.lane)),
        like(values, screen.rows.reach[row]),
    )
    in_lanes, unsure_of_lanes = _inside_and_unsure(squared, lane_reach, errors, screen.slack)
    in_row, unsure_of_row = _inside_and_unsure(squared, row_reach, errors, screen.slack)
    certain = hits & ~(unsure_of_lanes | unsure_of_row)
    _count_strip(state, state.of_lanes.members, state.of_rows.holders, tile.lane, row, certain & in_lanes)
    _count_strip(state, state.of_lanes.holders, state.of_rows.members, tile.lane, row, certain & in_row)
    return hits & ~certain
