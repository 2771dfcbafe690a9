"""Neighbour searches that several metrics share, and what they do about equal distances."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sample_sets import SampleSet
from fastgm.data.work import Work
from fastgm.engine.pairs.plan import work
from fastgm.engine.search import count_in_balls, find_nearest
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import together
from fastgm.reductions.ball_counts import ON_THE_EDGE

# What `prdc` needs by default. Where work is kept, one such search serves every smaller k.
SHARED_K = 6


class Distances(NamedTuple):
    squared: np.ndarray


class Indices(NamedTuple):
    indices: np.ndarray


class Nearest(NamedTuple):
    squared: np.ndarray
    # None where the distances come from a reference of version 1, which kept no indices.
    indices: np.ndarray | None


@dataclass(frozen=True)
class OwnNeighbors(Work[Distances]):
    """From each row to its k nearest other rows, ascending."""

    k: int
    name, version, result = "own nearest", 1, Distances

    def compute(self, rows: Rows) -> Distances:
        squared, indices = find_nearest(rows, None, self.k)
        rows.keep(OwnNeighborIndices(self.k), Indices(indices.astype(np.min_scalar_type(-len(rows)))))
        return Distances(squared)


@dataclass(frozen=True)
class OwnNeighborIndices(Work[Indices]):
    """Which rows those are. `OwnNeighbors` keeps them as it goes."""

    k: int
    name, version, result = "own nearest indices", 1, Indices

    def compute(self, rows: Rows) -> Indices:
        return Indices(find_nearest(rows, None, self.k).indices)


def own_neighbors(rows: Rows, k: int) -> Nearest:
    """Each row's k nearest other rows, ascending, or all of them if there are fewer."""
    searched = min(max(k, SHARED_K) if rows.store else k, len(rows) - 1)
    rows = SampleSet.of(rows)
    squared, known = rows.work(OwnNeighbors(searched)).squared, rows.stored(OwnNeighborIndices(searched))
    return Nearest(squared[:, :k], known.indices[:, :k] if known else None)


def two_nearest_of(rows: Rows, indices: np.ndarray) -> Nearest:
    """`own_neighbors(rows, 2)` of some of the rows."""
    if rows.stored(OwnNeighbors(min(SHARED_K, len(rows) - 1))):
        squared, nearest = own_neighbors(rows, 2)
        return Nearest(squared[indices], None if nearest is None else nearest[indices])
    squared, nearest = find_nearest(rows.select(indices), rows, min(3, len(rows)))
    # The first is the row itself or an earlier copy, which then stands in for it.
    others = nearest[:, 1:]
    return Nearest(squared[:, 1:], np.where(others == indices[:, None], nearest[:, :1], others))


def both_searches(first: Rows, second: Rows, *searches: Callable[[], Any]) -> list[Any]:
    """Independent searches of two sets. They run together unless each is better off with all the memory."""
    fits = 4 * (len(first) + len(second)) * first.width < settings.current().memory_budget
    return together(*searches, work=work(len(first), len(second), first.width) if fits else 0)


def count_at(centres: Rows, squared_radii: np.ndarray, rows: Rows) -> np.ndarray:
    """How many of `rows` lie at exactly each centre's radius."""
    balls, _ = count_in_balls(centres, squared_radii, rows, np.full(len(rows), -1.0), k=1)
    return balls.members[:, ON_THE_EDGE]


def share_of_nearest(
    queries: Rows,
    first: Rows,
    to_first: np.ndarray,
    second: Rows,
    to_second: np.ndarray,
    *,
    within_first: bool = False,
) -> np.ndarray:
    """The share of each query's nearest rows that are in `first`, given its squared distance to each set.

    It is 0 or 1 unless both are equally near. `within_first` says that the queries are `first` itself.
    """
    share = (to_first < to_second).astype(np.float64)
    tied = np.flatnonzero(to_first == to_second)
    if len(tied):
        ours, theirs = (count_at(queries.select(tied), to_first[tied], side) for side in (first, second))
        if within_first:
            ours = ours - (to_first[tied] == 0)
        share[tied] = ours / (ours + theirs)
    return share
