"""Exact search for all the rows within a distance.

A sample says how much room the pairs need. The queries whose pairs did not all fit are searched again,
now that their counts are known.
"""

from typing import Any, NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.pairs.pruned_pass import run_screen
from fastgm.engine.search.balls import MOST_SHARE_FOR_TREE, count_in_balls
from fastgm.engine.search.nearest import Search
from fastgm.engine.search.pruning import choose_projection
from fastgm.engine.search.short_sides import MOST_SCANNED_QUERIES, is_short, quick_packing, scan_rows
from fastgm.engine.search.tree import list_in_tree, suits_tree
from fastgm.engine.tasks.settings import require_memory
from fastgm.reductions.heap import NO_INDEX
from fastgm.reductions.pairs_within import PairList, PairsWithin, empty_list
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.half_panel import HalfPanel, for_few_lanes
from fastgm.tiles.packing import Packing

TRIAL_QUERIES, TRIAL_ROWS = 256, 2**14
# Beyond a multiple of what the sample suggests: places for each query of a task, and for the whole pass.
SPARE_FOR_A_QUERY, SPARE = 16, 2**20
# A short search does without a sample, which would take as long as searching twice.
GUESSED_COUNT = 64
# For each of a few queries.
SCANNED_PAIRS = 1024
# A distance and an index, twice while they are sorted, and the order.
BYTES_PER_PAIR = 40


class Within(NamedTuple):
    """The arrays of a CSR matrix. Each query's indices ascend."""

    squared: np.ndarray
    indices: np.ndarray
    starts: np.ndarray


class _GuardedPairs(PairsWithin):
    def merge(self, lanes: Any, rows: slice, pairs: PairList) -> None:
        super().merge(lanes, rows, pairs)
        if self.found.listed[0] == len(self.found.keys) or pairs.counts.sum() > pairs.listed[0]:
            _require_room(self.found.counts.sum())


def find_within(queries: Rows, data: Rows | None, squared_radius: float) -> Within:
    """The pairs at no more than this squared distance. With no `data`, among the other queries."""
    if (
        data is not None
        and len(queries) <= MOST_SCANNED_QUERIES
        and (few := _scanned(queries, data, squared_radius))
    ):
        return few
    search = Search(queries, data, 1, standalone=True)
    count, numbers, alone = len(search.rows), np.arange(len(queries)), data is None
    mean = _typical_count(search, squared_radius)
    # Among themselves, each pair is listed once, by its earlier row.
    first_rows = (numbers + 1) * alone
    spare = SPARE // 16 if is_short(queries, search.rows) else SPARE
    room = min(int(1.5 * mean * len(queries)) + len(queries) + spare, len(queries) * count)
    found = empty_list(squared_radius, numbers * count, first_rows, 0, room)
    _list_pairs(search, found, np.full(len(queries), int(4 * mean) + SPARE_FOR_A_QUERY), mean)
    _require_room(found.counts.sum() * (1 + alone))
    keys, squared = found.keys[: found.listed[0]], found.squared[: found.listed[0]]
    if len(keys) < found.counts.sum():
        overflows = np.bincount(keys // count, minlength=len(queries)) < found.counts
        short, counts, kept = numbers[overflows], found.counts[overflows], ~overflows[keys // count]
        keys, squared = keys[kept], squared[kept]
        found = empty_list(squared_radius, short * count, first_rows[short], 0, int(counts.sum()))
        _list_pairs(Search(queries.select(short), search.rows, 1), found, counts, counts.mean())
        keys, squared = np.append(keys, found.keys), np.append(squared, found.squared)
    del found
    if alone:
        keys, squared = np.append(keys, keys % count * count + keys // count), np.tile(squared, 2)
    squared = squared[keys.argsort()]
    keys.sort()
    return Within(squared, keys % count, np.searchsorted(keys, np.arange(len(queries) + 1) * count))


def _scanned(queries: Rows, data: Rows, squared_radius: float) -> Within | None:
    """None if some query may have more pairs than a scan keeps."""
    found = scan_rows(queries, data, SCANNED_PAIRS, limit=squared_radius)
    counts = (found.indices != NO_INDEX).sum(axis=1)
    if counts.max() == SCANNED_PAIRS:
        return None
    # Empty places have the largest index, so come last.
    order, is_filled = found.indices.argsort(), np.arange(SCANNED_PAIRS) < counts[:, None]
    squared, indices = (np.take_along_axis(part, order, 1)[is_filled] for part in found)
    return Within(squared, indices, np.append(0, counts.cumsum()))


def _list_pairs(search: Search, found: PairList, rooms: np.ndarray, mean: float) -> None:
    queries, rows = search.queries, search.rows
    projection = None
    is_few = len(queries) <= HalfPanel.computed_lanes and search.data is not None
    if suits_tree(queries, rows, 1) and mean < MOST_SHARE_FOR_TREE * len(rows):
        list_in_tree(queries, search.data, _GuardedPairs(Packing(FLOAT64, search.frame), found, rooms))
        return
    if is_few or is_short(queries, rows):
        # Should the format prove too coarse, measuring every pair takes only a few times as long as float64.
        packing = quick_packing(queries, rows)
        packing = for_few_lanes(packing) if is_few else packing
    else:
        packing = search.pilot.coarsest_screen(np.array(found.squared_radius))
        projection = choose_projection(
            packing, queries, rows, search.pairs, search.pilot, lambda *_: found.squared_radius
        )
    reduction, size = _GuardedPairs(packing, found, rooms, search.pairs), 16 * int(mean)
    run_screen(
        reduction,
        projection,
        queries,
        rows,
        label="radius search",
        pairs=search.pairs,
        lane_bytes=size,
        is_exact=True,
    )


def _typical_count(search: Search, squared_radius: float) -> float:
    """Of rows within reach of a query, by a sample. Refuses a result that would clearly not fit."""
    queries, rows = search.queries, search.rows
    if is_short(queries, rows) or len(queries) * len(rows) <= SPARE:
        return min(len(rows), GUESSED_COUNT)
    picked = sample_indices(len(queries), TRIAL_QUERIES, seed=1)
    trial = sample_indices(len(rows), min(max(len(rows) // 32, 256), TRIAL_ROWS))
    radii, none = np.full(len(picked), squared_radius), np.full(len(trial), -1.0)
    counts = count_in_balls(queries.select(picked), radii, rows.select(trial), none, k=1)[0].members.sum(
        axis=1
    )
    if search.data is None:
        counts -= np.isin(picked, trial)
    counts = np.sort(counts) * len(rows) / len(trial)
    # A few crowded queries in the sample say little of the rest.
    typical = float(np.minimum(counts, counts[int(0.98 * (len(counts) - 1))]).mean())
    _require_room(0.8 * typical * len(queries), "about")
    return typical


def _require_room(pairs: float, how: str = "at least") -> None:
    what = f"{how} {pairs:,.0f} pairs within the radius"
    require_memory(BYTES_PER_PAIR * pairs, what, "use a smaller radius, or fewer queries at a time")
