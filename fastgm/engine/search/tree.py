"""In few dimensions a tree beats any scan, and in one a sorted list does.

Either proposes neighbours, whose order is then settled exactly.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import run_tasks
from fastgm.reductions.heap import NO_INDEX, Heaps, empty_heaps
from fastgm.tiles.exact import exact_pairs

MOST_WIDTH = 6
NEIGHBOURS_PER_TASK = 2**15
# A tree cannot be interrupted while it is built, and it holds the rows, in float64, beside its nodes.
MOST_ROWS, BYTES_PER_ENTRY, BYTES_PER_ROW = 2**22, 8, 24


def suits_tree(queries: Rows, data: Rows, k: int) -> bool:
    fits = len(data) * (data.width * BYTES_PER_ENTRY + BYTES_PER_ROW) < settings.current().memory_budget
    pays = len(queries) > 500 and len(data) > k * 2**data.width * 16 + 2000
    return data.width <= MOST_WIDTH and len(data) <= MOST_ROWS and fits and pays


# From queries and a count to the indices of that many nearest points, nearest first.
Proposer = Callable[[np.ndarray, int], np.ndarray]


def _from_tree(points: np.ndarray) -> Proposer:
    from scipy.spatial import KDTree

    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    return lambda queries, count: tree.query(queries, count)[1]


def _from_sorted_list(points: np.ndarray) -> Proposer:
    values = points[:, 0].astype(np.float64)
    order = np.argsort(values)
    values = values[order]

    def propose(queries: np.ndarray, count: int) -> np.ndarray:
        starts = np.clip(np.searchsorted(values, queries) - count, 0, len(values) - 2 * count)
        gaps = np.abs(values[starts + np.arange(2 * count)] - queries)
        return order[starts + np.argsort(gaps)[:, :count]]

    return propose


def search_tree(queries: Rows, data: Rows, k: int) -> Heaps:
    """In ascending order. A query with very many ties is marked with NO_INDEX."""
    frame, found = choose_frame(data), empty_heaps(len(queries), k)
    for rows in (queries, data):
        lengths_of(rows, frame)
    points = data.read(0, len(data))
    propose = _from_sorted_list(points) if data.width == 1 else _from_tree(points)

    def search(span: slice) -> None:
        block = queries.read(span.start, span.stop)
        # Queries that follow each other in space find the same nodes in the cache.
        pending = np.argsort(block[:, 0])
        for asked in (k + 1, 2 * k + 8, 8 * k + 64):
            indices = propose(block[pending], asked)
            squared = exact_pairs(block, points, pending.repeat(asked), indices.ravel()).reshape(
                indices.shape
            )
            tied = np.flatnonzero((np.diff(squared) <= 0).any(axis=1))
            places = np.lexsort((indices[tied], squared[tied]))
            for part in (squared, indices):
                part[tied] = np.take_along_axis(part[tied], places, axis=1)
            unsettled = squared[:, -1] <= squared[:, k - 1] * (1 + 1e-13)
            indices[unsettled] = NO_INDEX
            found.values[span][pending], found.indices[span][pending] = squared[:, :k], indices[:, :k]
            if not len(pending := pending[unsettled]):
                return

    size = max(NEIGHBOURS_PER_TASK // (k + 8), 1)
    with settings.using(replace(settings.current(), client=None)):
        spans = blocks(len(queries), size)
        run_tasks(search, spans, lambda *_: None, label="neighbours", total=-(-len(queries) // size))
    return found
