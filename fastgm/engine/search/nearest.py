"""Exact nearest rows, by the first of several strategies that suits the search."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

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
from fastgm.engine.search.balls import count_in_balls  # noqa: F401
from fastgm.engine.search.copies import stand_ins
from fastgm.engine.search.tree import nearest_in_tree, suits_tree
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import run_tasks
from fastgm.engine.tasks.settings import require_memory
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


@dataclass(frozen=True)
class Search:
    """The arguments of `find_nearest`, and what the strategies have learnt about them."""

    queries: Rows
    data: Rows | None
    k: int
    skip_copies: bool

    @property
    def rows(self) -> Rows:
        return self.queries if self.data is None else self.data

    @functools.cached_property
    def frame(self) -> Frame:
        return choose_frame(self.rows)

    @functools.cached_property
    def pilot(self) -> Pilot:
        check_before_long_pass(self.queries, self.rows, self.frame)
        return Pilot.of(self.queries, self.rows, self.frame)


class Strategy(NamedTuple):
    is_usable_for: Callable[[Search], bool]
    # Exact wherever it is usable. It returns None if the search turns out to suit a later strategy.
    run: Callable[[Search], Heaps | None]


def find_nearest(queries: Rows, data: Rows | None, k: int, *, skip_copies: bool = False) -> Heaps:
    """Squared distances and indices, ascending. With no `data`, among the other queries.

    With `skip_copies`, rows at distance 0 are passed over; where fewer than k remain, the last
    distances are infinite.
    """
    require_memory(32 * len(queries) * k, f"{k:,} neighbours of {len(queries):,} rows", "ask for fewer")
    return _run(Search(queries, data, k, skip_copies))


def _run(search: Search) -> Heaps:
    usable = (strategy for strategy in STRATEGIES.values() if strategy.is_usable_for(search))
    return next(found for strategy in usable if (found := strategy.run(search)))


def sweep_nearest(search: Search, packing: Packing, squared_reach: np.ndarray | float = math.inf) -> Heaps:
    """One pass over all the pairs. Rows beyond a query's reach are left out."""
    found, within = empty_heaps(len(search.queries), search.k), search.data is None
    found.values[:] = squared_reach
    reduction = Nearest(packing, found, found if within else None, skip_copies=search.skip_copies)
    pairs, size = Pairs.UNORDERED if within else Pairs.ALL, 32 * search.k
    run_pass(
        reduction,
        search.queries,
        search.rows,
        label="neighbours",
        pairs=pairs,
        lane_bytes=size,
        is_exact=True,
    )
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


def _screened(search: Search, squared_reach: np.ndarray | float = math.inf) -> Heaps:
    packing = search.pilot.coarsest_screen(search.pilot.kth_smallest(search.k / len(search.rows)))
    return sweep_nearest(search, packing, squared_reach)


def _completed(search: Search, found: Heaps) -> Heaps:
    """Search again for the queries that have fewer than k rows."""
    if len(unsettled := np.flatnonzero(found.indices[:, -1] == NO_INDEX)):
        again = _screened(replace(search, queries=search.queries.select(unsettled)))
        found.values[unsettled], found.indices[unsettled] = again
    return found


def _suits_guess(search: Search) -> bool:
    is_costly = search.k > MOST_PLAIN_K or search.pilot.is_sorted()
    return is_costly and len(search.rows) > max(4 * search.k, 2000)


def _suits_two_sets(search: Search) -> bool:
    # Symmetry halves the products but doubles the heaps of a task, which a cluster must send both ways.
    heaps_travel = settings.current().client is not None and search.rows.width < 40 * search.k
    return search.data is None and (search.k > MOST_PLAIN_K or heaps_travel or _suits_guess(search))


def _among_distinct(search: Search) -> Heaps | None:
    """Only the first k copies of a row can be chosen, and later ones have the neighbours of the next."""
    within = search.data is None
    kept, places = np.unique(stand_ins(search.rows, search.k + within), return_inverse=True)
    if len(kept) > 0.995 * len(search.rows):
        return None
    rows = search.rows.select(kept)
    found = _run(replace(search, queries=rows) if within else replace(search, data=rows))
    filled = found.indices != NO_INDEX
    found.indices[filled] = kept[found.indices[filled]]
    return Heaps(found.values[places], found.indices[places]) if within else found


def _in_tree(search: Search) -> Heaps:
    found = empty_heaps(len(search.queries), search.k)
    nearest_in_tree(search.queries, search.data, found, skip_copies=search.skip_copies)
    return found


def _guess_reach(search: Search) -> np.ndarray:
    """From a search of a sample: squared distances that hold at least k rows for 99% of the queries."""
    rank = min(max(search.k // 8, 6), 64)
    # The 1% point of a gamma distribution, by Wilson and Hilferty's formula.
    fewest = rank * (1 - 1 / (9 * rank) - 2.33 / (3 * math.sqrt(rank))) ** 3
    few = sample(search.rows, max(int(len(search.rows) * min(fewest / search.k, 1 / 16)), rank))
    return find_nearest(search.queries, few, rank, skip_copies=search.skip_copies).values[:, -1:]


def _as_two_sets(search: Search) -> Heaps:
    if search.skip_copies:
        return find_nearest(search.queries, search.queries, search.k, skip_copies=True)
    found = find_nearest(search.queries, search.queries, search.k + 1)
    # Drop each row's own index or, if earlier copies crowded that out, its last neighbour.
    own = found.indices == np.arange(len(found.indices))[:, None]
    own[:, -1] |= ~own.any(axis=1)
    return Heaps(*(part[~own].reshape(len(part), -1) for part in found))


def _scan(search: Search) -> Heaps:
    queries, data, k, frame = search.queries, search.rows, search.k, search.frame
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


# The first that is usable runs.
STRATEGIES = {
    "float64": Strategy(
        lambda s: is_small(len(s.queries), len(s.rows), s.rows.width),
        lambda s: sweep_nearest(s, Packing(FLOAT64, s.frame)),
    ),
    "scan": Strategy(
        lambda s: s.data is not None and len(s.queries) <= MOST_SCANNED_QUERIES and not s.skip_copies, _scan
    ),
    "distinct rows": Strategy(lambda s: s.pilot.has_many_copies(), _among_distinct),
    "tree": Strategy(lambda s: suits_tree(s.queries, s.rows, s.k) and s.pilot.has_contrast(), _in_tree),
    "as two sets": Strategy(_suits_two_sets, _as_two_sets),
    "guessed reach": Strategy(_suits_guess, lambda s: _completed(s, _screened(s, _guess_reach(s)))),
    "screen": Strategy(lambda _: True, _screened),
}
