"""Exact nearest rows, by the first of several strategies that suits the search."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import sweep_here
from fastgm.engine.pairs.pilot import PILOT_ROWS, Pilot
from fastgm.engine.pairs.plan import work
from fastgm.engine.pairs.pruned_pass import run_screen
from fastgm.engine.pairs.survey import check_before_long_pass, choose_frame, is_small
from fastgm.engine.search.cells import reach_in_cells, suits_cells
from fastgm.engine.search.copies import stand_ins
from fastgm.engine.search.pruning import choose_projection, could_prune, is_long
from fastgm.engine.search.short_sides import (
    MOST_SCANNED_QUERIES,
    from_shortlists,
    quick_packing,
    scan_rows,
    suits_shortlist,
)
from fastgm.engine.search.tree import MOST_WIDTH, nearest_in_tree, suits_tree
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import in_blocks, one_pool
from fastgm.engine.tasks.settings import require_memory
from fastgm.reductions.heap import NO_INDEX, Heaps, empty_heaps, sort_heaps
from fastgm.reductions.nearest import Nearest
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.frame import Frame
from fastgm.tiles.half_panel import for_few_lanes
from fastgm.tiles.packing import Packing
from fastgm.tiles.projection import Projection
from fastgm.tiles.sweep import Pairs

# A search that is not standalone is scanned only with this few queries.
FEW_QUERIES = 4
# With no more rows than this, shortlists are the quickest route whatever the data.
FEW_ROWS = 2**11
# Beyond this k, heaps are costly: each gets a guessed reach to start from, and a task keeps only its lanes'.
MOST_PLAIN_K = 32
# A search with fewer multiply-adds would notice the time for a full pilot.
BRIEF_WORK = 2e10
SORTED_PER_TASK = 2**18
MOST_TRIAL_ROWS = 2**16


@dataclass(frozen=True)
class Search:
    """The arguments of `find_nearest`, and what the strategies have learnt about them."""

    queries: Rows
    data: Rows | None
    k: int
    skip_copies: bool = False
    # Whether the search is the caller's whole job. Those within a metric keep, where they can, to the
    # screen, which their other passes need anyway: any other loop would have to be compiled as well.
    standalone: bool = False

    @property
    def pairs(self) -> Pairs:
        return Pairs.UNORDERED if self.data is None else Pairs.ALL

    @property
    def rows(self) -> Rows:
        return self.queries if self.data is None else self.data

    @property
    def is_small(self) -> bool:
        return is_small(len(self.queries), len(self.rows), self.rows.width)

    @cached_property
    def frame(self) -> Frame:
        return choose_frame(self.rows)

    @cached_property
    def pilot(self) -> Pilot:
        check_before_long_pass(self.queries, self.rows, self.frame)
        is_brief = self.standalone and work(len(self.queries), len(self.rows), self.rows.width) < BRIEF_WORK
        return Pilot.of(
            self.queries, sample(self.rows, PILOT_ROWS // 4) if is_brief else self.rows, self.frame
        )

    @cached_property
    def packing(self) -> Packing:
        return self.pilot.coarsest_screen(self.pilot.kth_smallest(self.k / len(self.rows)))

    @cached_property
    def suits_cells(self) -> bool:
        return (
            self.k <= MOST_PLAIN_K
            and could_prune(self.packing, self.queries, self.rows, self.pairs, self.pilot)
            and suits_cells(self.queries, self.data)
        )

    @cached_property
    def cell_reach(self) -> np.ndarray:
        def kth_nearest(queries: Rows, data: Rows | None) -> np.ndarray:
            found = empty_heaps(len(queries), self.k)
            reduction = Nearest(self.packing, found, None if data else found, skip_copies=self.skip_copies)
            sweep_here(reduction, queries, data or queries, self.pairs)
            # The top of a heap is its largest.
            return found.values[:, 0]

        return reach_in_cells(self.queries, self.data, self.k, self.frame, kth_nearest)

    @cached_property
    def projection(self) -> Projection | None:
        def reach_of(lanes: np.ndarray, _: np.ndarray) -> np.ndarray:
            # Queries that lie apart from the data have cells with too few rows, and so no reach.
            if self.suits_cells and np.isfinite(self.cell_reach[lanes]).all():
                return self.cell_reach[lanes]
            trial = replace(self, queries=self.queries.select(lanes), k=self.k + (self.data is None))
            return _typical_reach(trial, self.rows)

        return choose_projection(self.packing, self.queries, self.rows, self.pairs, self.pilot, reach_of)


class Strategy(NamedTuple):
    is_usable_for: Callable[[Search], bool]
    # Exact wherever it is usable. It returns None if the search turns out to suit a later strategy.
    run: Callable[[Search], Heaps | None]


def find_nearest(
    queries: Rows, data: Rows | None, k: int, *, skip_copies: bool = False, standalone: bool = False
) -> Heaps:
    """Squared distances and indices, ascending. With no `data`, among the other queries.

    With `skip_copies`, rows at distance 0 are passed over; where fewer than k remain, the last
    distances are infinite.
    """
    require_room(len(queries), k)
    search = Search(queries, data, k, skip_copies, standalone)
    with nullcontext() if is_small(len(queries), len(search.rows), queries.width) else one_pool():
        return _run(search)


def require_room(queries: int, k: int) -> None:
    require_memory(32 * queries * k, f"{k:,} neighbours of {queries:,} rows", "ask for fewer")


def _run(search: Search) -> Heaps:
    usable = (strategy for strategy in STRATEGIES.values() if strategy.is_usable_for(search))
    return next(found for strategy in usable if (found := strategy.run(search)))


def sweep_nearest(
    search: Search,
    packing: Packing,
    projection: Projection | None = None,
    guesses: np.ndarray | float = math.inf,
) -> Heaps:
    """One pass over the pairs. A query passes over the rows beyond its guessed squared reach."""
    found = empty_heaps(len(search.queries), search.k, guesses)
    reduction = Nearest(
        packing, found, found if search.data is None else None, skip_copies=search.skip_copies
    )
    sides, size = (search.queries, search.rows), 32 * search.k
    run_screen(
        reduction, projection, *sides, label="neighbours", pairs=search.pairs, lane_bytes=size, is_exact=True
    )
    return in_ascending_order(found)


def _typical_reach(search: Search, data: Rows) -> np.ndarray:
    """Each query's squared reach a quarter of the way through `data`, which is about its mean over a pass."""
    few = sample(data, min(max(len(data) // 4, search.k), MOST_TRIAL_ROWS))
    k = min(max(4 * search.k * len(few) // len(data), 1), search.k, len(few))
    return _run(replace(search, data=few, k=k, standalone=False)).values[:, -1]


def in_ascending_order(found: Heaps) -> Heaps:
    count, k = found.values.shape
    in_blocks(
        lambda span: sort_heaps(Heaps(found.values[span], found.indices[span])),
        count,
        max(SORTED_PER_TASK // k, 1),
        label="sorting neighbours",
    )
    return found


def _from_guessed_reach(search: Search) -> Heaps:
    found = sweep_nearest(search, search.packing, search.projection, _guess_reach(search))
    return completed(
        found, search.queries, lambda few: sweep_nearest(replace(search, queries=few), search.packing)
    )


def completed(found: Heaps, queries: Rows, search_again: Callable[[Rows], Heaps]) -> Heaps:
    """Fills in the queries whose guess was too short to reach k rows."""
    if len(unsettled := np.flatnonzero(found.indices[:, -1] == NO_INDEX)):
        found.values[unsettled], found.indices[unsettled] = search_again(queries.select(unsettled))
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


def _guess_reach(search: Search) -> np.ndarray:
    few, rank = sample_for_guess(search.rows, search.k)
    return find_nearest(search.queries, few, rank, skip_copies=search.skip_copies).values[:, -1:]


def sample_for_guess(rows: Rows, k: int) -> tuple[Rows, int]:
    """Some rows and a rank. For 99% of queries, k of all the rows are as good as the one of that rank."""
    rank = min(max(k // 8, 6), 64)
    # The 1% point of a gamma distribution, by Wilson and Hilferty's formula.
    fewest = rank * (1 - 1 / (9 * rank) - 2.33 / (3 * math.sqrt(rank))) ** 3
    return sample(rows, max(int(len(rows) * min(fewest / k, 1 / 16)), rank)), rank


def _as_two_sets(search: Search) -> Heaps:
    if search.skip_copies:
        return _run(replace(search, data=search.queries))
    return without_self(_run(replace(search, data=search.queries, k=search.k + 1)))


def without_self(found: Heaps) -> Heaps:
    """Drops each row's own index or, if other rows crowded that out, its last neighbour."""
    own = found.indices == np.arange(len(found.indices))[:, None]
    own[:, -1] |= ~own.any(axis=1)
    return Heaps(*(part[~own].reshape(len(part), -1) for part in found))


def _suits_scan(search: Search) -> bool:
    most = MOST_SCANNED_QUERIES if search.standalone else FEW_QUERIES * (not search.is_small)
    return search.data is not None and len(search.queries) <= most and not search.skip_copies


def _suits_shortlist(search: Search) -> bool:
    queries, rows, k = search.queries, search.rows, search.k
    if not search.standalone or search.skip_copies or not suits_shortlist(queries, rows, k):
        return False
    # It visits every pair. Symmetry, a tree or pruning would skip many.
    could_skip = search.data is None or rows.width <= MOST_WIDTH or is_long(queries, rows)
    return len(rows) <= FEW_ROWS or not could_skip


def _from_shortlists(search: Search) -> Heaps | None:
    job = search.queries, search.rows, search.k + (search.data is None)
    found = from_shortlists(*job, quick_packing(search.queries, search.rows), on_trial=True)
    is_few = len(search.rows) <= FEW_ROWS
    if not found and is_few and (search.is_small or not search.pilot.has_many_copies()):
        found = from_shortlists(*job, Packing(FLOAT64, search.frame) if search.is_small else search.packing)
    return without_self(found) if found and search.data is None else found


# The first that is usable runs.
STRATEGIES = {
    "scan": Strategy(_suits_scan, lambda s: in_ascending_order(scan_rows(s.queries, s.rows, s.k))),
    "shortlist": Strategy(_suits_shortlist, _from_shortlists),
    "float64": Strategy(lambda s: s.is_small, lambda s: sweep_nearest(s, Packing(FLOAT64, s.frame))),
    "distinct rows": Strategy(lambda s: s.pilot.has_many_copies(), _among_distinct),
    "tree": Strategy(
        lambda s: suits_tree(s.queries, s.rows, s.k) and s.pilot.has_contrast(),
        lambda s: nearest_in_tree(s.queries, s.data, s.k, skip_copies=s.skip_copies),
    ),
    "reach from cells": Strategy(
        lambda s: s.suits_cells, lambda s: sweep_nearest(s, s.packing, s.projection, s.cell_reach[:, None])
    ),
    "as two sets": Strategy(_suits_two_sets, _as_two_sets),
    "guessed reach": Strategy(_suits_guess, _from_guessed_reach),
    "pruned screen": Strategy(
        lambda s: s.projection is not None, lambda s: sweep_nearest(s, s.packing, s.projection)
    ),
    "screen": Strategy(
        lambda _: True, lambda s: sweep_nearest(s, for_few_lanes(s.packing) if s.standalone else s.packing)
    ),
}
