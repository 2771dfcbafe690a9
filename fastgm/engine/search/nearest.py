"""Exact searches: nearest rows, and rows inside balls."""

import functools
import math

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import Block, run_pass
from fastgm.engine.pairs.pilot import Pilot
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import (
    SURVEY_BLOCK_ENTRIES,
    check_before_long_pass,
    choose_frame,
    is_small,
    lengths_of,
)
from fastgm.engine.search.copies import first_copies
from fastgm.engine.search.tree import search_tree, suits_tree
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import run_tasks
from fastgm.engine.tasks.settings import require_memory
from fastgm.reductions.ball_counts import BallCounts, Balls, empty_balls
from fastgm.reductions.base import length
from fastgm.reductions.heap import NO_INDEX, Heaps, empty_heaps, merge_heaps, sort_heaps
from fastgm.reductions.nearest import Nearest, scan
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.frame import Frame
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs

# For this few queries, packing a row costs more than measuring its distances.
MOST_SCANNED_QUERIES = 4
# Beyond this k, heaps are costly: each gets a guessed reach to start from, and a task keeps only its lanes'.
MOST_PLAIN_K = 32
SORTED_PER_TASK = 2**18


def find_nearest(queries: Rows, data: Rows | None, k: int, *, skip_copies: bool = False) -> Heaps:
    """Squared distances and indices, ascending. With no `data`, among the other queries.

    With `skip_copies`, rows at distance 0 are passed over; where fewer than k remain, the last
    distances are infinite.
    """
    require_memory(32 * len(queries) * k, f"{k:,} neighbours of {len(queries):,} rows", "ask for fewer")
    rows = queries if data is None else data
    frame = choose_frame(rows)
    if is_small(len(queries), len(rows), rows.width):
        return _sweep(Packing(FLOAT64, frame), queries, data, empty_heaps(len(queries), k), skip_copies)
    if data is not None and len(queries) <= MOST_SCANNED_QUERIES and not skip_copies:
        return _scan(queries, data, k, frame)
    check_before_long_pass(queries, rows, frame)
    pilot = Pilot.of(queries, rows, frame)
    has_copies, in_order = pilot.has_many_copies(), pilot.is_sorted()
    by_tree = suits_tree(queries, rows, k) and not skip_copies and pilot.has_contrast()
    # Symmetry halves the products but doubles the heaps of a task, which a cluster must send both ways.
    heaps_cost_more = k > MOST_PLAIN_K or (settings.current().client is not None and rows.width < 40 * k)
    if data is None and (has_copies or in_order or by_tree or heaps_cost_more):
        if skip_copies:
            return find_nearest(queries, queries, k, skip_copies=True)
        return _without_self(find_nearest(queries, queries, k + 1))
    if has_copies and len(kept := first_copies(rows, k)) < 0.95 * len(rows):
        found = find_nearest(queries, rows.select(kept), k, skip_copies=skip_copies)
        filled = found.indices != NO_INDEX
        found.indices[filled] = kept[found.indices[filled]]
        return found

    def sweep(lanes: Rows, others: Rows | None, heaps: Heaps) -> Heaps:
        packing = pilot.coarsest_screen(pilot.kth_smallest(k / len(rows)))
        return _sweep(packing, lanes, others, heaps, skip_copies)

    found = empty_heaps(len(queries), k)
    if by_tree:
        search_tree(queries, rows, found)
    elif (in_order or k > MOST_PLAIN_K) and len(rows) > max(4 * k, 2000):
        found.values[:] = _guess_reach(queries, rows, k, skip_copies)
        sweep(queries, rows, found)
    else:
        return sweep(queries, data, found)
    unsettled = np.flatnonzero(found.indices[:, -1] == NO_INDEX)
    if len(unsettled):
        again = empty_heaps(len(unsettled), k)
        if by_tree:
            again.values[:] = found.values[unsettled, -1:] * (1 + 1e-12)
        sweep(queries.select(unsettled), rows, again)
        found.values[unsettled], found.indices[unsettled] = again
    return found


def _sweep(packing: Packing, queries: Rows, data: Rows | None, found: Heaps, skip_copies: bool) -> Heaps:
    reduction = Nearest(packing, found, found if data is None else None, skip_copies=skip_copies)
    rows, pairs = (queries, Pairs.UNORDERED) if data is None else (data, Pairs.ALL)
    run_pass(reduction, queries, rows, label="neighbours", pairs=pairs, lane_bytes=32 * found.values.shape[1])
    return in_ascending_order(found)


def in_ascending_order(found: Heaps) -> Heaps:
    count, k = found.values.shape
    run_tasks(
        lambda span: sort_heaps(Heaps(found.values[span], found.indices[span])),
        blocks(count, max(SORTED_PER_TASK // k, 1)),
        lambda *_: None,
        label="sorting neighbours",
        total=count,
        amount=length,
    )
    return found


def _guess_reach(queries: Rows, data: Rows, k: int, skip_copies: bool) -> np.ndarray:
    """From a search of a sample: squared distances that hold at least k rows for 99% of the queries."""
    rank = min(max(k // 8, 6), 64)
    # The 1% point of a gamma distribution, by Wilson and Hilferty's formula.
    fewest = rank * (1 - 1 / (9 * rank) - 2.33 / (3 * math.sqrt(rank))) ** 3
    size = max(int(len(data) * min(fewest / k, 1 / 16)), rank)
    return find_nearest(queries, sample(data, size), rank, skip_copies=skip_copies).values[:, -1:]


def _without_self(found: Heaps) -> Heaps:
    """Drops each row's own index or, if earlier copies crowded that out, its last neighbour."""
    own = found.indices == np.arange(len(found.indices))[:, None]
    own[:, -1] |= ~own.any(axis=1)
    return Heaps(*(part[~own].reshape(len(part), -1) for part in found))


def _scan(queries: Rows, data: Rows, k: int, frame: Frame) -> Heaps:
    lengths_of(queries, frame)
    found, size = empty_heaps(len(queries), k), max(4 * SURVEY_BLOCK_ENTRIES // data.width, 1)
    run_tasks(
        functools.partial(_scan_block, queries.read(0, len(queries)), k, frame),
        (Block.of(data, span) for span in blocks(len(data), size)),
        lambda block, heaps: merge_heaps(found, 0, heaps, block.span.start, block.span.stop, 0),
        label="neighbours",
        total=-(-len(data) // size),
        task_bytes=min(size, len(data)) * data.width * data.dtype.itemsize,
    )
    return in_ascending_order(found)


def _scan_block(queries: np.ndarray, k: int, frame: Frame, block: Block) -> Heaps:
    found = empty_heaps(len(queries), min(k, len(block.rows)))
    if not scan(queries, block.rows.read(0, len(block.rows)), block.span.start, found):
        lengths_of(block.rows, frame)
    return found


def count_in_balls(
    first: Rows, first_squared_radii: np.ndarray, second: Rows, second_squared_radii: np.ndarray, *, k: int
) -> tuple[Balls, Balls]:
    """Each set's rows in the other's balls. A negative radius is no ball; a typical ball holds `k` rows."""
    packing = Packing(FLOAT64, choose_frame(second))
    if not is_small(len(first), len(second), second.width):
        check_before_long_pass(first, second, packing.frame)
        pilot = Pilot.of(first, second, packing.frame)
        packing = pilot.coarsest_screen(pilot.kth_smallest(k / len(second)))
    balls = empty_balls(first_squared_radii), empty_balls(second_squared_radii)
    run_pass(BallCounts(packing, *balls), first, second, label="ball counts")
    return balls
