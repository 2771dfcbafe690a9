"""Rules out most pairs from rounded rows, and computes the rest exactly.

Rounding moved each row by at most its `error`, so by the triangle inequality a pair's true distance
is within the two errors of the tile's. A pair is dropped only if even its lower bound is beyond the
reach of both its rows. The others wait in a list while their upper bounds shorten the reaches, so
that few of them still need computing when the list is settled.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastgm.jit import implements, inlined, inner
from fastgm.reductions.heap import Heaps, offer
from fastgm.simd.processor import WIDTH
from fastgm.simd.strips import at_most, like, load, lowest_bit, maximum
from fastgm.tiles.exact import prefetch_row, squared_distance
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import HEIGHT, Tile, Workspace, finish, update


class Side(NamedTuple):
    """Distances here are in packed units."""

    # No pair that is farther apart matters to this row.
    reach: np.ndarray
    # The k smallest upper bounds so far. With k = 0 the reach is fixed.
    bounds: Heaps


class Screen(NamedTuple):
    target: Any
    lanes: Side
    rows: Side
    # Pairs matter up to this much beyond the k-th smallest squared distance.
    margin: float
    # Whether pairs at distance 0 are left out.
    skip_copies: bool
    unit: float
    slack: float
    waiting: np.ndarray


def accept(target: Any, screen: Screen, lane: int, row: int, squared: float) -> None:
    """Take a pair that passed the screen, with its exact squared distance."""


def screen_for(
    target: Any,
    packing: Packing,
    lanes: np.ndarray,
    rows: np.ndarray,
    *,
    margin: float = 0.0,
    skip_copies: bool = False,
) -> Screen:
    """`lanes` and `rows` are squared distances: for each row, either one fixed reach (negative for
    none) or a heap of its k smallest so far."""
    unit, slack = packing.unit, packing.slack

    def side(squared: np.ndarray) -> Side:
        reach = np.full(padded(len(squared)), -np.inf)
        with np.errstate(over="ignore"):
            limits = squared if squared.ndim == 1 else squared[:, 0] + margin
            reach[: len(squared)] = np.where(limits < 0, -np.inf, np.sqrt(np.abs(limits)) * (unit * slack))
            bounds = np.empty((len(squared), 0)) if squared.ndim == 1 else np.sqrt(squared) * unit
        return Side(reach, Heaps(bounds, np.zeros(bounds.shape, np.int64)))

    packed_margin = margin * unit * unit
    return Screen(
        target, side(lanes), side(rows), packed_margin, skip_copies, unit, slack, np.zeros(1, np.int64)
    )


@inlined
def _shorten(screen: Screen, side: Side, position: int, distance: float) -> None:
    reach = math.sqrt(distance * distance + screen.margin) if screen.margin else distance
    side.reach[position] = min(side.reach[position], reach * screen.slack)


@inlined
def narrow(screen: Screen, side: Side, position: int, kth_squared: float) -> None:
    """For `accept`: tell the screen a row's exact k-th smallest squared distance so far."""
    _shorten(screen, side, position, math.sqrt(kth_squared) * screen.unit)


@inlined
def _among_nearest(side: Side, position: int, upper: float) -> bool:
    return side.bounds.values.shape[1] > 0 and upper <= side.bounds.values[position, 0]


@inlined
def _note_bound(screen: Screen, side: Side, position: int, upper: float) -> None:
    if _among_nearest(side, position, upper):
        _shorten(screen, side, position, offer(side.bounds, position, upper, 0))


@inlined
def _within_reach(screen: Screen, lane: int, row: int, lower: float) -> bool:
    return lower <= max(screen.lanes.reach[lane], screen.rows.reach[row])


@inner
def _settle(screen: Screen, space: Workspace) -> None:
    notes, count = space.notes, screen.waiting[0]
    screen.waiting[0] = 0
    # The likeliest pairs go first: their exact distances rule out many of the others.
    for only_likely in (True, False):
        kept, held_lane, held_row = 0, -1, -1
        for note in range(count + 1):
            lane = row = -1
            if note < count:
                lane, row, lower, upper = (
                    int(notes[note, 0]),
                    int(notes[note, 1]),
                    notes[note, 2],
                    notes[note, 3],
                )
                if not _within_reach(screen, lane, row, lower):
                    continue
                likely = _among_nearest(screen.lanes, lane, upper) or _among_nearest(screen.rows, row, upper)
                if only_likely and not likely:
                    notes[kept, 0], notes[kept, 1], notes[kept, 2], notes[kept, 3] = lane, row, lower, upper
                    kept += 1
                    continue
                prefetch_row(space.rows.stored, row)
            # One pair behind, so that memory has time to answer.
            if held_lane >= 0:
                squared = squared_distance(space.lanes.stored, held_lane, space.rows.stored, held_row)
                if squared > 0 or not screen.skip_copies:
                    accept(screen.target, screen, held_lane, held_row, squared)
            held_lane, held_row = lane, row
        count = kept


@inlined
def _note_pair(screen: Screen, space: Workspace, lane: int, row: int, squared: float) -> None:
    estimate = math.sqrt(max(squared, 0.0))
    error = np.float64(space.lanes.errors[lane]) + space.rows.errors[row]
    lower, upper = estimate - error, (estimate + error) * screen.slack
    if not _within_reach(screen, lane, row, lower):
        return
    if lower > 0 or not screen.skip_copies:
        _note_bound(screen, screen.lanes, lane, upper)
        _note_bound(screen, screen.rows, row, upper)
    notes, note = space.notes, screen.waiting[0]
    notes[note, 0], notes[note, 1], notes[note, 2], notes[note, 3] = lane, row, lower, upper
    screen.waiting[0] = note + 1


@implements(update, Screen)
def _update(screen: Screen, space: Workspace, tile: Tile) -> None:
    lane_reach = like(space.values, load(screen.lanes.reach, tile.lane))
    lane_errors = load(space.lanes.errors, tile.lane)
    strips_hit = 0
    for strip in range(tile.height):
        row = np.uint64(tile.row + strip)
        limit = maximum(lane_reach, screen.rows.reach[row]) + lane_errors + space.rows.errors[row]
        hits = space.masks[strip] & at_most(load(space.values, (strip, 0)), limit * limit)
        space.masks[strip] = hits
        strips_hit |= int(hits != 0) << strip
    while strips_hit:
        strip = lowest_bit(strips_hit)
        strips_hit &= strips_hit - 1
        hits = space.masks[strip]
        while hits:
            lane = lowest_bit(hits)
            hits &= hits - 1
            _note_pair(screen, space, tile.lane + lane, tile.row + strip, space.values[strip, lane])
    if screen.waiting[0] + HEIGHT * WIDTH > len(space.notes):
        _settle(screen, space)


@implements(finish, Screen)
def _finish(screen: Screen, space: Workspace) -> None:
    _settle(screen, space)
