"""In few dimensions a k-d tree beats any scan."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.axes import POINTS_PER_TASK, kd_order
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import in_blocks, run_tasks, together
from fastgm.reductions.ball_counts import BallCountsState, BallSums, empty_sums
from fastgm.reductions.base import length
from fastgm.reductions.heap import Heaps, empty_heaps, sort_heaps
from fastgm.reductions.pairs_within import PairList, PairsWithin
from fastgm.reductions.tree_walk import NearestWalk, Tree, walk
from fastgm.simd.stored import as_stored

MOST_WIDTH, MOST_LEAF_POINTS, MOST_DEPTH = 6, 16, 64
# With fewer queries, a scan ends before the tree is built.
FEWEST_QUERIES = 1000
NEIGHBOURS_PER_TASK = 2**16
# A tree holds the rows in float64, its boxes, and the indices that building it moves about.
BYTES_PER_ENTRY, BYTES_PER_ROW = 12, 32


def suits_tree(queries: Rows, data: Rows, k: int) -> bool:
    """Judged by shapes alone."""
    if data.width > MOST_WIDTH:
        return False
    count = len(data) + (queries is not data) * min(len(queries), len(data))
    fits = count * (data.width * BYTES_PER_ENTRY + BYTES_PER_ROW) < 2 * settings.current().memory_budget
    return fits and len(queries) > FEWEST_QUERIES and len(data) > k * 2**data.width * 16 + 2000


def nearest_in_tree(queries: Rows, data: Rows | None, k: int, *, skip_copies: bool) -> Heaps:
    """As `find_nearest`."""

    def task(own: Tree, tree: Tree, indices: np.ndarray, span: slice) -> None:
        heaps = empty_heaps(length(span), k)
        _walk(NearestWalk(heaps, skip_copies, span.start if data is None else -1), own, span, tree)
        sort_heaps(heaps)
        found.values[indices[span]], found.indices[indices[span]] = heaps

    found = empty_heaps(len(queries), k)
    for own, tree, indices in _trees(queries, data):
        size = max(NEIGHBOURS_PER_TASK // (k + 8), 1)
        in_blocks(functools.partial(task, own, tree, indices), len(indices), size, label="neighbours")
    return found


def list_in_tree(queries: Rows, data: Rows | None, reduction: PairsWithin) -> None:
    """Fill the reduction's list."""

    def task(own: Tree, tree: Tree, indices: np.ndarray, span: slice) -> tuple[np.ndarray, slice, PairList]:
        sides = indices[span], slice(0, len(tree.points))
        _walk(pairs := reduction.list_for(*sides)(), own, span, tree)
        return *sides, pairs

    for own, tree, indices in _trees(queries, data):
        run_tasks(
            functools.partial(task, own, tree, indices),
            blocks(len(indices), NEIGHBOURS_PER_TASK // 16),
            lambda _, found: reduction.merge(*found),
            label="radius search",
            total=len(indices),
            amount=length,
        )


def _trees(queries: Rows, data: Rows | None) -> Iterator[tuple[Tree, Tree, np.ndarray]]:
    """Some queries in a tree's order, the data's tree, and those queries' indices.

    Queries that follow each other then find the same nodes in the cache.
    """
    tree = _tree_of(queries if data is None else data)
    for part in blocks(len(queries), max(len(tree.points), 4 * POINTS_PER_TASK)):
        own = tree if data is None else _tree_of(queries.section(part.start, part.stop), leaf_points=256)
        yield own, tree, own.indices + part.start


def count_in_trees(first: Rows, of_first: BallSums, second: Rows, of_second: BallSums) -> None:
    """Fill both sets' sums. Each set walks the other's tree, so that a task writes to its own rows only."""

    def count(own: Tree, totals: BallSums, tree: Tree, of_others: BallSums) -> None:
        def task(span: slice) -> None:
            indices = own.indices[span]
            sums = empty_sums(totals.squared_radii[indices], totals.marks[:, indices])
            _walk(BallCountsState(sums, of_others), own, span, tree)
            totals.members[..., indices], totals.holders[..., indices] = sums.members, sums.holders

        in_blocks(task, len(own.points), NEIGHBOURS_PER_TASK // 16, label="ball counts")

    trees = together(
        lambda: _tree_of(first, of_first.squared_radii), lambda: _tree_of(second, of_second.squared_radii)
    )
    count(trees[0], of_first, trees[1], of_second)
    count(trees[1], of_second, trees[0], of_first)


def _walk(state: Any, own: Tree, span: slice, tree: Tree) -> None:
    queries = own.points[span]
    walk(state, queries, as_stored(queries), tree, np.empty(MOST_DEPTH, np.int64), np.empty(MOST_DEPTH))


def _tree_of(
    rows: Rows, squared_radii: np.ndarray | None = None, leaf_points: int = MOST_LEAF_POINTS
) -> Tree:
    lengths_of(rows, choose_frame(rows))
    points, depth = rows.read(0, len(rows)).astype(np.float64), ((len(rows) - 1) // leaf_points).bit_length()
    leaf_size = -(-len(rows) // 2**depth)
    order = points[:, 0].argsort() if rows.width == 1 else kd_order(points, depth).ravel()
    indices = order[order < len(rows)]
    points, starts = points.take(indices, axis=0), np.arange(0, len(rows), leaf_size)

    def of_nodes(combine: np.ufunc, values: np.ndarray, empty: float) -> np.ndarray:
        nodes = np.full((2 << depth, *values.shape[1:]), empty)
        nodes[1 << depth :][: len(starts)] = combine.reduceat(values, starts)
        for first in (1 << level for level in reversed(range(depth))):
            children = nodes[2 * first : 4 * first]
            nodes[first : 2 * first] = combine(children[::2], children[1::2])
        return nodes

    boxes = np.stack([of_nodes(np.minimum, points, np.inf), of_nodes(np.maximum, points, -np.inf)], axis=1)
    reaches = (
        np.full(len(boxes), -1.0)
        if squared_radii is None
        else of_nodes(np.maximum, squared_radii[indices], -1.0)
    )
    return Tree(points, as_stored(points), indices, leaf_size, boxes, reaches)
