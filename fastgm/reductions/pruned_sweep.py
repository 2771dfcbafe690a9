"""A screen's sweep that abandons most pairs after a few principal axes.

Tiles are computed on the heads alone. A pair that is still in reach is finished by itself, on all the
packed features, and then joins the screen's list like any other. Each panel of lanes meets its nearest
leaves first, so that its reach is short by the time it meets the rest.

A *place* is a position in a block's order. The screen knows only the rows' own numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgm.jit import compiled, inlined, inner, nonnegative
from fastgm.reductions.screen import Reaches, Screen, note_pair, settle
from fastgm.simd.microkernels import microkernel
from fastgm.simd.pair_product import pair_product
from fastgm.simd.processor import GROUP, WIDTH
from fastgm.simd.stored import prefetch
from fastgm.simd.strips import at_most, load, lowest_bit, maximum
from fastgm.tiles.packing import Packed, Packing
from fastgm.tiles.projection import LEAF, REACH_GROWTH, Projected
from fastgm.tiles.sweep import Pairs, Workspace, lanes_below, workspace

# Where rows have a reach to shorten too, every panel meets this many leaves before any meets the rest.
SEED_LEAVES = 8
# Rows that are in reach of a panel wait until there are this many, so that memory has time to answer.
QUEUE = 24


class Placed(NamedTuple):
    """One side of the sweep. Everything is by place."""

    heads: Packed
    whole: Packed
    order: np.ndarray
    # A copy of the screen's reach, which it may lag behind, and the largest tile entry that is in that reach.
    reach: np.ndarray
    limits: np.ndarray


class Queues(NamedTuple):
    # A row's place, and a bit for each lane of the panel whose head is in reach of its head.
    rows: np.ndarray
    # The places of a lane and a row, and their squared distance on all the packed features.
    pairs: np.ndarray
    squared: np.ndarray


def pruned_sweep(
    lanes: Projected, rows: Projected, screen: Screen, packing: Packing, pairs: Pairs, stop: np.ndarray
) -> None:
    """As `sweep`. With unordered pairs, two blocks that overlap must be one block.

    Each pair within it then comes once, but the lane need not be the earlier of the two.
    """
    on_diagonal = pairs == Pairs.UNORDERED and lanes.whole.start == rows.whole.start
    of_lanes = _placed(lanes, lanes.lane_heads)
    if screen.rows is screen.lanes:
        of_rows = of_lanes._replace(heads=rows.row_heads)
    else:
        of_rows = _placed(rows, rows.row_heads)
    space, most = workspace(lanes.numbered, rows.numbered, packing), QUEUE + GROUP
    queues = Queues(
        np.empty((most, 2), np.int64), np.empty((most * WIDTH, 2), np.int64), np.empty(most * WIDTH)
    )
    _sweep(space, screen, of_lanes, of_rows, _visits(lanes, rows, screen), queues, on_diagonal, stop)


def _visits(lanes: Projected, rows: Projected, screen: Screen) -> np.ndarray:
    """For each panel, the leaves in the order of its visits. One order serves lanes that have a reach."""
    if screen.lanes.reach.max() < math.inf:
        return np.arange(len(rows.leaf_centres))[None]
    return (
        np.square(rows.leaf_centres).sum(axis=1) - 2 * lanes.panel_centres @ rows.leaf_centres.T
    ).argsort()


def _placed(block: Projected, heads: Packed) -> Placed:
    size = len(block.order) + WIDTH
    return Placed(heads, block.whole, block.order, np.empty(size), np.empty(size, np.float32))


@inlined
def _copy_reach(side: Placed, place: int, reach: float) -> None:
    side.reach[place], side.limits[place] = reach, reach * abs(reach) * REACH_GROWTH


@inner
def _copy_reaches(side: Placed, reaches: Reaches) -> None:
    for place in range(len(side.reach)):
        _copy_reach(side, place, reaches.reach[side.order[place]] if place < len(side.order) else -math.inf)


@inlined
def _in_reach(lanes: Placed, rows: Placed, lane: int, row: int, squared: float) -> bool:
    limit = max(lanes.reach[lane], rows.reach[row]) + lanes.whole.errors[lane] + rows.whole.errors[row]
    return not squared > limit * limit


@inner
def _finish_pairs(
    space: Workspace,
    screen: Screen,
    lanes: Placed,
    rows: Placed,
    panel: int,
    queues: Queues,
    waiting: int,
    on_diagonal: bool,
) -> None:
    """In three loops, so that the products, which wait on memory, have no branch to mispredict."""
    left, right, pairs = lanes.whole, rows.whole, queues.pairs
    count = kept = 0
    for entry in range(waiting):
        row, hits = nonnegative(queues.rows[entry, 0]), queues.rows[entry, 1] & lanes_below(left.size - panel)
        if on_diagonal:
            hits &= lanes_below(row - panel)
        for column in range(0, right.values.shape[1], 64 // right.values.itemsize):
            prefetch(right.values, (row, column))
        while hits and row < right.size:
            pairs[count, 0], pairs[count, 1] = panel + lowest_bit(hits), row
            count, hits = nonnegative(count + 1), hits & (hits - 1)
    for pair in range(count):
        lane, row = nonnegative(pairs[pair, 0]), nonnegative(pairs[pair, 1])
        product = np.int32(pair_product(left.values, lane, right.values, row) + right.corrections[row])
        overlap = np.float64(product) * left.scales[lane] * right.scales[row]
        squared = np.float64(left.offsets[lane]) + right.offsets[row] - 2 * overlap
        pairs[kept, 0], pairs[kept, 1], queues.squared[kept] = lane, row, squared
        kept = nonnegative(kept + _in_reach(lanes, rows, lane, row, squared))
    if screen.waiting[0] + kept > len(space.notes):
        settle(screen, space)
    for pair in range(kept):
        lane, row = nonnegative(pairs[pair, 0]), nonnegative(pairs[pair, 1])
        if _in_reach(lanes, rows, lane, row, queues.squared[pair]):
            lane_number, row_number = nonnegative(lanes.order[lane]), nonnegative(rows.order[row])
            note_pair(screen, space, lane_number, row_number, queues.squared[pair])
            _copy_reach(lanes, lane, screen.lanes.reach[lane_number])
            _copy_reach(rows, row, screen.rows.reach[row_number])


@compiled
def _sweep(
    space: Workspace,
    screen: Screen,
    lanes: Placed,
    rows: Placed,
    visits: np.ndarray,
    queues: Queues,
    on_diagonal: bool,
    stop: np.ndarray,
) -> None:
    _copy_reaches(lanes, screen.lanes)
    _copy_reaches(rows, screen.rows)
    seeds = min(SEED_LEAVES, visits.shape[1]) if len(visits) > 1 and screen.rows.bounds.shape[1] else 0
    for stage in range(2):
        for panel in range(0, space.lanes.size, WIDTH):
            waiting = 0
            for turn in range(seeds * stage, visits.shape[1] if stage else seeds):
                leaf = visits[panel // WIDTH % len(visits), nonnegative(turn)]
                first, end = leaf * LEAF, min(leaf * LEAF + LEAF, space.rows.size)
                if on_diagonal:
                    first = max(first, panel - panel % GROUP)
                for place in range(nonnegative(first), end, GROUP):
                    microkernel(lanes.heads, rows.heads, panel, place, space.values, 0, True)
                    limits = load(lanes.limits, panel)
                    for strip in range(GROUP):
                        row = nonnegative(place + strip)
                        hits = at_most(load(space.values, (strip, 0)), maximum(limits, rows.limits[row]))
                        # Written always and kept only if there is a hit: a branch could not be predicted.
                        queues.rows[waiting, 0], queues.rows[waiting, 1] = row, hits
                        waiting = nonnegative(waiting + (hits != 0))
                    if waiting >= QUEUE:
                        _finish_pairs(space, screen, lanes, rows, panel, queues, waiting, on_diagonal)
                        waiting = 0
            _finish_pairs(space, screen, lanes, rows, panel, queues, waiting, on_diagonal)
            if stop[0]:
                return
    settle(screen, space)
