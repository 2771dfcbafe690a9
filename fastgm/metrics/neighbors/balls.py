"""Neighbour searches that several metrics share, and what they do about equal distances."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.work import Work
from fastgm.engine.search import count_in_balls, find_nearest
from fastgm.reductions.ball_counts import ON_THE_EDGE

# What `prdc` needs by default. Where work is kept, one such search serves every smaller k.
SHARED_K = 6


class Distances(NamedTuple):
    squared: np.ndarray


@dataclass(frozen=True)
class OwnNeighbors(Work[Distances]):
    """From each row to its k nearest other rows, ascending."""

    k: int
    name, version, result = "own nearest", 1, Distances

    def compute(self, rows: Rows) -> Distances:
        return Distances(find_nearest(rows, None, self.k).values)


def own_nearest(rows: Rows, k: int) -> np.ndarray:
    """Squared distances to the k nearest other rows, ascending."""
    searched = min(max(k, SHARED_K), len(rows) - 1) if rows.store else k
    return rows.work(OwnNeighbors(searched)).squared[:, :k]


def own_nearest_of(rows: Rows, indices: np.ndarray) -> np.ndarray:
    """The squared distance from some of the rows to the nearest other row."""
    if rows.stored(OwnNeighbors(SHARED_K)):
        return own_nearest(rows, 1)[indices, 0]
    # The nearest is the row itself or a copy, and either way the second is the one wanted.
    return find_nearest(rows.select(indices), rows, 2).values[:, 1]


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
