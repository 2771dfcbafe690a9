"""Rules out most pairs from rounded rows, and computes the rest exactly.

Rounding moved each row by at most its `error`, so by the triangle inequality a pair's true distance
is within the two errors of the tile's. A pair is dropped only if even its lower bound is beyond the
reach of both its rows. The others wait in a list while their upper bounds shorten the reaches, so
that few of them still need computing when the list is settled.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastgm.jit import implements, inlined, inner, nonnegative
from fastgm.reductions.base import findings
from fastgm.reductions.heap import MOST_SORTED
from fastgm.simd.processor import WIDTH
from fastgm.simd.strips import Strip, at_most, like, load, lowest_bit, maximum, minimum, store
from fastgm.tiles.exact import prefetch_row, squared_distance
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import HEIGHT, Tile, Workspace, begin, finish, produce, update

# A pair is measured this many pairs after its rows were asked for, so that memory has time to answer.
HELD_PAIRS = 4
# A first reach comes from this many bytes of packed rows for each neighbour wanted.
PRIMING_BYTES, MOST_PRIMING_ROWS = 2**13, 384


class Reaches(NamedTuple):
    """How far the screen must look for each lane, or for each row. Distances are in packed units."""

    # No pair that is farther apart matters to this row.
    reach: np.ndarray
    # The k smallest upper bounds so far, descending. With k = 0 only `narrow` changes the reach.
    bounds: np.ndarray


class Screen(NamedTuple):
    target: Any
    lanes: Reaches
    rows: Reaches
    # Pairs matter up to this much beyond the k-th smallest squared distance.
    margin: float
    # Whether pairs at distance 0 are left out.
    skip_copies: bool
    unit: float
    slack: float
    # The length of the list.
    waiting: np.ndarray
    # A ring of the lanes and rows that are being fetched, or -1.
    held: np.ndarray


findings.register(Screen, lambda screen: findings(screen.target))


def accept(target: Any, screen: Screen, lane: int, row: int, squared: float) -> None:
    """Take a pair that passed the screen, with its exact squared distance."""


def dismiss(target: Any, lane: int, estimate: float) -> None:
    """Hear of a pair that waited in the list and was then ruled out, with its distance in the tile."""


@implements(dismiss)
def _forget(target: Any, lane: int, estimate: float) -> None:
    pass


def take_certain(target: Any, screen: Screen, space: Workspace, tile: Tile, strip: int, hits: int) -> int:
    """Take those of a strip's hits that need no exact distance, and return the others."""


@implements(take_certain)
def _none_is_certain(target: Any, screen: Screen, space: Workspace, tile: Tile, strip: int, hits: int) -> int:
    return hits


def screen_for(
    target: Any,
    packing: Packing,
    lanes: np.ndarray | int,
    rows: np.ndarray | int,
    *,
    margin: float = 0.0,
    skip_copies: bool = False,
) -> Screen:
    """`lanes` and `rows` say what matters to each of their rows, in squared distances.

    That is one fixed reach (negative for none), or a heap of its k smallest so far. An int stands
    for that many rows with no threshold.
    """
    unit, slack = packing.unit, packing.slack

    def side(squared: np.ndarray | int) -> Reaches:
        count = squared if isinstance(squared, int) else len(squared)
        reach = np.full(padded(count), -np.inf)
        if isinstance(squared, int):
            return Reaches(reach, np.empty((count, 0)))
        if squared.ndim == 1:
            np.sqrt(squared, out=reach[:count], where=squared >= 0)
            return Reaches(reach * (unit * slack), np.empty((count, 0)))
        bounds = np.sqrt(squared if squared.shape[1] <= MOST_SORTED else np.sort(squared)[:, ::-1], order="C")
        reach[:count] = (np.sqrt(squared[:, 0] + margin) if margin else bounds[:, 0]) * (unit * slack)
        bounds *= unit
        return Reaches(reach, bounds)

    with np.errstate(over="ignore"):
        sides = (
            [side(lanes)] * 2 if rows is lanes and not isinstance(rows, int) else [side(lanes), side(rows)]
        )
    return Screen(
        target,
        sides[0],
        sides[1],
        margin * unit * unit,
        skip_copies,
        unit,
        slack,
        np.zeros(1, np.int64),
        np.full((HELD_PAIRS, 2), -1),
    )


@inlined
def _shorten(screen: Screen, side: Reaches, position: int, distance: float) -> None:
    reach = math.sqrt(distance * distance + screen.margin) if screen.margin else distance
    side.reach[position] = min(side.reach[position], reach * screen.slack)


@inlined
def narrow(screen: Screen, side: Reaches, position: int, kth_squared: float) -> None:
    """For `accept`: tell the screen a row's exact k-th smallest squared distance so far."""
    _shorten(screen, side, position, math.sqrt(kth_squared) * screen.unit)


@inlined
def _among_nearest(side: Reaches, position: int, upper: float) -> bool:
    return side.bounds.shape[1] > 0 and upper <= side.bounds[position, 0]


@inlined
def _note_bound(screen: Screen, side: Reaches, position: int, upper: float) -> None:
    if _among_nearest(side, position, upper):
        # An insertion with no branch to mispredict.
        bounds, larger = side.bounds[position], upper
        for place in range(len(bounds) - 1):
            following = bounds[place + 1]
            bounds[place] = max(following, larger)
            larger = min(following, upper)
        bounds[len(bounds) - 1] = larger
        _shorten(screen, side, position, bounds[0])


@inlined
def _upper_bound(screen: Screen, space: Workspace, lane: int, row: int, estimate: float) -> float:
    return (estimate + space.lanes.errors[lane] + space.rows.errors[row]) * screen.slack


@inlined
def _ruled_out(screen: Screen, space: Workspace, lane: int, row: int, estimate: float) -> bool | np.bool_:
    reach = max(screen.lanes.reach[lane], screen.rows.reach[row])
    lane_error, row_error = np.float64(space.lanes.errors[lane]), np.float64(space.rows.errors[row])
    error = lane_error + row_error
    if estimate - error > reach:
        return True
    if space.rows.values.itemsize > 2:
        return False
    # An integer row's error is at right angles to it, so only the other row's length can multiply
    # it. That is the tighter bound when rows are farther from each other than from the centre.
    overlap = lane_error * min(math.sqrt(space.rows.offsets[row]), estimate)
    overlap += row_error * min(math.sqrt(space.lanes.offsets[lane]), estimate)
    return estimate * estimate - 2 * overlap - 2 * error * error > reach * reach


@inner
def settle(screen: Screen, space: Workspace) -> None:
    """Empty the list: measure the pairs that are still in reach."""
    notes, count, held = space.notes, screen.waiting[0], screen.held
    screen.waiting[0] = 0
    # The likeliest pairs go first: their exact distances rule out many of the others.
    for only_likely in (True, False):
        kept = slot = 0
        for note in range(count + HELD_PAIRS):
            lane = row = -1
            if note < count:
                lane, row = nonnegative(int(notes[note, 0])), nonnegative(int(notes[note, 1]))
                estimate = notes[note, 2]
                if _ruled_out(screen, space, lane, row, estimate):
                    dismiss(screen.target, lane, estimate)
                    continue
                upper = _upper_bound(screen, space, lane, row, estimate)
                likely = _among_nearest(screen.lanes, lane, upper) or _among_nearest(screen.rows, row, upper)
                if only_likely and not likely:
                    notes[kept, 0], notes[kept, 1], notes[kept, 2] = lane, row, estimate
                    kept += 1
                    continue
                prefetch_row(space.lanes.stored, lane)
                prefetch_row(space.rows.stored, row)
            lane, held[slot, 0], row, held[slot, 1] = held[slot, 0], lane, held[slot, 1], row
            slot = (slot + 1) & (HELD_PAIRS - 1)
            if lane >= 0:
                squared = squared_distance(space.lanes.stored, lane, space.rows.stored, nonnegative(row))
                if squared > 0 or not screen.skip_copies:
                    accept(screen.target, screen, lane, nonnegative(row), squared)
        count = kept


@inlined
def note_pair(screen: Screen, space: Workspace, lane: int, row: int, squared: float) -> None:
    """Add a pair to the list, with its squared distance from rounded rows."""
    estimate = math.sqrt(max(squared, 0.0))
    if not screen.skip_copies or estimate > space.lanes.errors[lane] + space.rows.errors[row]:
        upper = _upper_bound(screen, space, lane, row, estimate)
        _note_bound(screen, screen.lanes, lane, upper)
        _note_bound(screen, screen.rows, row, upper)
    notes, note = space.notes, nonnegative(screen.waiting[0])
    notes[note, 0], notes[note, 1], notes[note, 2] = lane, row, estimate
    screen.waiting[0] = note + 1


@inlined
def _hits(screen: Screen, space: Workspace, tile: Tile, strip: int, lane_reach: Strip, errors: Strip) -> int:
    row = nonnegative(tile.row + strip)
    limit = maximum(lane_reach, screen.rows.reach[row]) + errors + space.rows.errors[row]
    return at_most(load(space.values, (strip, 0)), limit * limit)


@implements(begin, Screen)
def _begin(screen: Screen, space: Workspace, lane: int) -> None:
    """Give lanes that have no reach the k-th smallest upper bound among the first rows.

    On whole strips that costs less than the many pairs that would join the list meanwhile.
    """
    k, rows, smallest = screen.lanes.bounds.shape[1], space.rows, space.spare
    count = min(
        rows.size, MOST_PRIMING_ROWS, PRIMING_BYTES * k // (rows.values.shape[1] * rows.values.itemsize)
    )
    if count <= 2 * k or screen.skip_copies or screen.lanes.reach[lane] < math.inf:
        return
    for place in range(k):
        store(smallest, (place, 0), like(smallest, math.inf))
    # Not constants, for which `produce` would be compiled again.
    row_error, distances, all_pairs = 0.0, count > 0, nonnegative(0)
    for row in range(0, count, HEIGHT):
        for strip in range(produce(space, lane, row, distances, all_pairs).height):
            row_error, squared = max(row_error, rows.errors[row + strip]), load(space.values, (strip, 0))
            for place in range(k):
                held = load(smallest, (place, 0))
                store(smallest, (place, 0), minimum(squared, held))
                squared = maximum(squared, held)
    for own in range(lane, min(lane + WIDTH, space.lanes.size)):
        estimate = math.sqrt(max(smallest[k - 1, own - lane], 0.0))
        _shorten(screen, screen.lanes, own, (estimate + space.lanes.errors[own] + row_error) * screen.slack)


@implements(update, Screen)
def _update(screen: Screen, space: Workspace, tile: Tile) -> None:
    """Leaves the tile's masks set for the pairs that joined the list."""
    lane_reach = like(space.values, load(screen.lanes.reach, tile.lane))
    errors = load(space.lanes.errors, tile.lane)
    strips_hit = 0
    for strip in range(tile.height):
        hits = space.masks[strip] & _hits(screen, space, tile, strip, lane_reach, errors)
        space.masks[strip] = hits
        strips_hit |= int(hits != 0) << strip
    crowded = strips_hit == (1 << tile.height) - 1
    while strips_hit:
        strip = lowest_bit(strips_hit)
        strips_hit &= strips_hit - 1
        hits = space.masks[strip]
        if crowded:
            # Reaches are still shortening fast, so look again.
            lane_reach = like(space.values, load(screen.lanes.reach, tile.lane))
            hits &= _hits(screen, space, tile, strip, lane_reach, errors)
            space.masks[strip] = hits
        if hits & (hits - 1):
            hits = take_certain(screen.target, screen, space, tile, strip, hits)
        while hits:
            lane = lowest_bit(hits)
            hits &= hits - 1
            squared = space.values[strip, lane]
            note_pair(screen, space, nonnegative(tile.lane + lane), nonnegative(tile.row + strip), squared)
    if screen.waiting[0] + HEIGHT * WIDTH > len(space.notes):
        settle(screen, space)


@implements(finish, Screen)
def _finish(screen: Screen, space: Workspace) -> None:
    settle(screen, space)
