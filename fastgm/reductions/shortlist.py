"""Each lane's k best among so few rows that a panel's values for all of them stay in the cache.

The lanes' reaches are then known before any pair is listed, and nothing has to be merged or sorted later.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgm.jit import compiled, inlined, nonnegative
from fastgm.reductions.heap import Heaps
from fastgm.simd.microkernels import microkernel
from fastgm.simd.processor import GROUP, WIDTH
from fastgm.simd.strips import (
    Strip,
    at_most,
    bit_count,
    like,
    load,
    lowest_bit,
    maximum,
    minimum,
    square_root,
    store,
)
from fastgm.tiles.exact import dot_product, prefetch_row, squared_distance
from fastgm.tiles.packing import Packed, Packing, aligned_empty
from fastgm.tiles.sweep import lanes_below

# The k-th smallest of the minima of this many groups for each neighbour is nearly the k-th smallest of all.
GROUPS_PER_NEIGHBOUR = 6


class Shortlist(NamedTuple):
    lanes: Packed
    rows: Packed
    # What the other side's rounding error can be multiplied by, for each lane and row.
    lane_lengths: np.ndarray
    row_lengths: np.ndarray
    distances: bool
    # What packed rows have been multiplied by.
    unit: float
    # The relative error of a tile's sums.
    rounding: float
    # A strip for each row, each group and each neighbour: a lower bound, and the least upper bounds.
    lows: np.ndarray
    minima: np.ndarray
    smallest: np.ndarray
    # The rows that may be among a lane's best, as [place, lane], and how many each lane has.
    listed: np.ndarray
    counts: np.ndarray
    # For one lane: the rows that have been measured, their exact values, and the place of each rank.
    measured: np.ndarray
    exact: np.ndarray
    ranked: np.ndarray


def choose_best(
    lanes: Packed,
    rows: Packed,
    packing: Packing,
    lengths: list[np.ndarray] | None,
    found: Heaps,
    most_listed: float,
) -> bool:
    """Fill `found` with squared distances or negated products, ascending.

    Products need `lengths`: upper bounds on those of the lanes and of the rows, in packed units.
    Gives up, and returns False, if the lanes list more than `most_listed` rows each on average.
    """
    dtype, k, count = packing.format.tile_dtype, found.values.shape[1], rows.size
    sides = [np.full(len(side.errors), np.inf, dtype) for side in (lanes, rows)]
    for place, side in enumerate((lanes, rows)):
        if lengths:
            with np.errstate(over="ignore"):
                sides[place][: side.size] = lengths[place]
        elif packing.format.largest:
            np.sqrt(side.offsets, out=sides[place])
    tall, groups, room = count + GROUP, min(GROUPS_PER_NEIGHBOUR * k, count), 2 * k + 32
    strips = aligned_empty((tall + groups + k) * WIDTH, dtype).reshape(-1, WIDTH)
    work = Shortlist(
        lanes,
        rows,
        lane_lengths=sides[0],
        row_lengths=sides[1],
        distances=packing.distances,
        unit=packing.unit,
        rounding=2 * (packing.slack - 1),
        lows=strips[:tall],
        minima=strips[tall:-k],
        smallest=strips[-k:],
        listed=np.empty((count, WIDTH), np.int32),
        counts=np.empty(WIDTH, np.int64),
        measured=np.empty(room, np.int64),
        exact=np.zeros(room + WIDTH),
        ranked=np.empty(room, np.int64),
    )
    return _choose_best(work, found, float(most_listed))


@inlined
def _bound_pairs(work: Shortlist, panel: int) -> None:
    """Fill `lows` and `minima`. The bounds are those of `screen` and of `largest_products`."""
    lows, minima, rows = work.lows, work.minima, work.rows
    for row in range(0, rows.size, GROUP):
        microkernel(work.lanes, rows, panel, row, lows, row, work.distances)
    for group in range(len(minima)):
        store(minima, (group, 0), like(minima, math.inf))
    lengths, errors, group = load(work.lane_lengths, panel), load(work.lanes.errors, panel), 0
    for row in range(rows.size):
        value, row_length, row_error = load(lows, (row, 0)), work.row_lengths[row], rows.errors[row]
        if work.distances:
            value = maximum(value, 0.0)
            distance, both = square_root(value), errors + row_error
            overlap = errors * minimum(distance, row_length) + minimum(distance, lengths) * row_error
            doubt = (overlap + both * both) * 2.0 + value * work.rounding
        else:
            value = value * -1.0
            doubt = (errors + lengths * work.rounding) * row_length + (lengths + errors) * row_error
        store(lows, (row, 0), value - doubt)
        store(minima, (group, 0), minimum(value + doubt, load(minima, (group, 0))))
        group = group + 1 if group + 1 < len(minima) else 0


@inlined
def _kth_smallest(strips: np.ndarray, smallest: np.ndarray) -> Strip:
    for place in range(len(smallest)):
        store(smallest, (place, 0), like(smallest, math.inf))
    for strip in range(len(strips)):
        values = load(strips, (strip, 0))
        for place in range(min(strip + 1, len(smallest))):
            held = load(smallest, (place, 0))
            store(smallest, (place, 0), minimum(values, held))
            values = maximum(values, held)
    return load(smallest, (len(smallest) - 1, 0))


@inlined
def _rank(work: Shortlist, count: int) -> None:
    """By counting, which has no branch to mispredict. Equal values keep their order."""
    for place in range(count):
        work.ranked[place] = -1
    for place in range(count):
        rank, value = 0, like(work.exact, work.exact[place])
        for first in range(0, count, WIDTH):
            below = ~at_most(value, load(work.exact, first)) & lanes_below(min(count - first, WIDTH))
            rank += bit_count(below)
        while work.ranked[nonnegative(rank)] >= 0:
            rank += 1
        work.ranked[nonnegative(rank)] = place


@inlined
def _measure(work: Shortlist, query: int, row: int) -> float:
    if work.distances:
        return squared_distance(work.lanes.stored, query, work.rows.stored, row)
    return -dot_product(work.lanes.stored, query, work.rows.stored, row)


@inlined
def _choose_one(work: Shortlist, lane: int, query: int, found: Heaps) -> None:
    """The row with the lowest bound is usually the best, and its exact value rules out most of the others."""
    best, lowest = 0, math.inf
    for entry in range(work.counts[lane]):
        row = nonnegative(work.listed[entry, lane])
        if not work.lows[row, lane] >= lowest:
            best, lowest = row, work.lows[row, lane]
    first, least = best, _measure(work, query, nonnegative(best))
    for entry in range(work.counts[lane]):
        row = nonnegative(work.listed[entry, lane])
        if row != first and not work.lows[row, lane] > least * work.unit * work.unit:
            value = _measure(work, query, row)
            if value < least or (value == least and row < best):
                best, least = row, value
    found.values[query, 0], found.indices[query, 0] = least, best


@inlined
def _choose_from_list(work: Shortlist, lane: int, query: int, found: Heaps) -> None:
    """Ranking takes time in the square of the count, so a long list is cut back to its best k as it goes."""
    k, last, count, limit = found.values.shape[1], work.counts[lane] - 1, 0, math.inf
    for entry in range(last + 1):
        row = nonnegative(work.listed[entry, lane])
        value = _measure(work, query, row)
        if value < limit:
            work.exact[count], work.measured[count], count = value, row, nonnegative(count + 1)
        if entry < last and count < len(work.measured):
            continue
        _rank(work, count)
        for rank in range(k):
            place = nonnegative(work.ranked[rank])
            found.values[query, rank], found.indices[query, rank] = work.exact[place], work.measured[place]
        if entry < last:
            for rank in range(k):
                work.exact[rank], work.measured[rank] = found.values[query, rank], found.indices[query, rank]
            count, limit = k, work.exact[k - 1]


@compiled
def _choose_best(work: Shortlist, found: Heaps, most_listed: float) -> bool:
    lanes, rows, listed, counts = work.lanes, work.rows, work.listed, work.counts
    credit = WIDTH / 2 * most_listed
    for panel in range(0, lanes.size, WIDTH):
        _bound_pairs(work, panel)
        reach, size = _kth_smallest(work.minima, work.smallest), min(lanes.size - panel, WIDTH)
        for lane in range(WIDTH):
            counts[lane] = 0
        for row in range(rows.size):
            hits = at_most(load(work.lows, (row, 0)), reach) & lanes_below(size)
            while hits:
                lane, hits = nonnegative(lowest_bit(hits)), hits & (hits - 1)
                listed[nonnegative(counts[lane]), lane] = row
                counts[lane] += 1
        for lane in range(size):
            # An outlier lists every row, but a few of those are no reason to give up.
            credit += most_listed - min(counts[lane], 32 * most_listed)
        if credit < 0:
            return False
        for lane in range(size):
            query = nonnegative(panel + lane)
            prefetch_row(lanes.stored, query + 8)
            if found.values.shape[1] == 1:
                _choose_one(work, lane, query, found)
            else:
                _choose_from_list(work, lane, query, found)
    return True
