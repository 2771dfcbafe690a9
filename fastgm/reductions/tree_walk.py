"""Exact searches of a k-d tree, one query at a time."""

from typing import Any, NamedTuple

import numpy as np

from fastgm.jit import compiled, implements, inlined, nonnegative
from fastgm.reductions.ball_counts import BallCountsState, count_pair
from fastgm.reductions.heap import Heaps, offer
from fastgm.reductions.pairs_within import PairList, add_pair
from fastgm.simd.stored import Stored
from fastgm.tiles.exact import squared_distance

# A sum of a few squares in another order differs from the exact distance by far less than this.
SHRINK, SUBNORMAL = 1 - 1e-14, 1e-320


class Tree(NamedTuple):
    """Node i has children 2i and 2i + 1, and the second half of the nodes are leaves."""

    # In float64 and in the leaves' order; `stored` is the same array.
    points: np.ndarray
    stored: Stored
    # Each point's index in its set.
    indices: np.ndarray
    leaf_size: int
    # As [node, lowest or highest, axis].
    boxes: np.ndarray
    # The largest squared radius of a ball around any of a node's points, or -1.
    reaches: np.ndarray


class NearestWalk(NamedTuple):
    heaps: Heaps
    skip_copies: bool
    # The first query's place in the tree, if the queries are its own points, and else -1.
    own_start: int


def squared_reach(state: Any, query: int) -> float:
    """No point that is farther from the query matters, unless it has a ball of its own."""


def visit(state: Any, query: int, point: int, index: int, squared: float) -> None:
    """Take a pair, with the point's place in the tree and its index in its set."""


@implements(squared_reach, NearestWalk)
def _kth_smallest(state: NearestWalk, query: int) -> float:
    return state.heaps.values[query, 0]


@implements(visit, NearestWalk)
def _offer(state: NearestWalk, query: int, point: int, index: int, squared: float) -> None:
    if squared > 0 or not (state.skip_copies or 0 <= state.own_start == point - query):
        offer(state.heaps, query, squared, index)


@implements(squared_reach, BallCountsState)
def _squared_radius(state: BallCountsState, query: int) -> float:
    return state.of_lanes.squared_radii[query]


@implements(visit, BallCountsState)
def _count(state: BallCountsState, query: int, point: int, index: int, squared: float) -> None:
    count_pair(state.of_lanes, query, state.of_rows, index, squared)


@implements(squared_reach, PairList)
def _common_radius(state: PairList, query: int) -> float:
    return state.squared_radius


@implements(visit, PairList)
def _list(state: PairList, query: int, point: int, index: int, squared: float) -> None:
    add_pair(state, query, index, squared)


@inlined
def _gap(tree: Tree, node: int, position: np.ndarray) -> float:
    """A lower bound on the squared distance to any point of a node."""
    squared = 0.0
    for axis in range(len(position)):
        gap = max(tree.boxes[node, 0, axis] - position[axis], position[axis] - tree.boxes[node, 1, axis], 0.0)
        squared += gap * gap
    return squared * SHRINK - SUBNORMAL


@compiled
def walk(
    state: Any, queries: np.ndarray, stored: Stored, tree: Tree, nodes: np.ndarray, gaps: np.ndarray
) -> None:
    """Visit the points in reach of these queries, nearer nodes first. `nodes` and `gaps` hold the stack."""
    first_leaf = len(tree.boxes) // 2
    for query in range(len(queries)):
        position, node, gap, waiting = queries[query], 1, 0.0, 0
        while True:
            if gap <= max(squared_reach(state, query), tree.reaches[node]):
                if node < first_leaf:
                    left, right = _gap(tree, 2 * node, position), _gap(tree, 2 * node + 1, position)
                    nodes[waiting], gaps[waiting] = 2 * node + (left <= right), max(left, right)
                    node, gap, waiting = nonnegative(2 * node + (left > right)), min(left, right), waiting + 1
                    continue
                first = nonnegative((node - first_leaf) * tree.leaf_size)
                for point in range(first, min(first + tree.leaf_size, len(tree.points))):
                    rough = 0.0
                    for axis in range(len(position)):
                        rough += (tree.points[point, axis] - position[axis]) ** 2
                    if rough * SHRINK - SUBNORMAL <= max(squared_reach(state, query), tree.reaches[node]):
                        squared = squared_distance(stored, query, tree.stored, point)
                        visit(state, query, point, tree.indices[point], squared)
            if not waiting:
                break
            waiting = nonnegative(waiting - 1)
            node, gap = nonnegative(nodes[waiting]), gaps[waiting]
