"""Exact counts of each set's rows in balls around the other's."""

from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.pilot import Pilot
from fastgm.engine.pairs.pruned_pass import run_screen
from fastgm.engine.pairs.survey import check_before_long_pass, choose_frame, is_small
from fastgm.engine.search.copies import originals
from fastgm.engine.search.pruning import choose_projection
from fastgm.engine.search.tree import count_in_trees, suits_tree
from fastgm.reductions.ball_counts import BallCounts, BallSums, empty_sums
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs

# A tree visits each pair that is in a ball by itself, so beyond this share of the pairs tiles are quicker.
MOST_SHARE_FOR_TREE = 0.004


class Balls(NamedTuple):
    """One set's balls. The counts have a column for STRICTLY_INSIDE and one for ON_THE_EDGE."""

    # Negative where a row has no ball.
    squared_radii: np.ndarray
    # The other set's rows in this row's ball.
    members: np.ndarray
    # The other set's balls that hold this row.
    holders: np.ndarray
    # The sums of those rows' tags, modulo 2**64, if there are tags.
    member_tags: np.ndarray
    holder_tags: np.ndarray


def count_in_balls(
    first: Rows,
    first_squared_radii: np.ndarray,
    second: Rows,
    second_squared_radii: np.ndarray,
    *,
    k: int,
    tags: tuple[np.ndarray, np.ndarray] | None = None,
) -> tuple[Balls, Balls]:
    """Each set's rows in the other's balls. A negative radius is no ball; a typical ball holds `k` rows.

    tags: a uint64 for each row of each set. Equal sums of random tags mean equal sets of rows.
    """
    sums = []
    for side, radii in enumerate((first_squared_radii, second_squared_radii)):
        weights = np.ones(len(radii), np.uint64)
        sums.append(empty_sums(radii, np.array([weights, tags[side]] if tags else [weights], np.uint64)))
    _count(first, sums[0], second, sums[1], k)
    return _as_balls(sums[0]), _as_balls(sums[1])


def _as_balls(sums: BallSums) -> Balls:
    counts = (part[0].T.view(np.int64) for part in (sums.members, sums.holders))
    tags = (part[1].T if len(part) > 1 else np.zeros_like(part[0].T) for part in (sums.members, sums.holders))
    return Balls(sums.squared_radii, *counts, *tags)


def _count(
    first: Rows, of_first: BallSums, second: Rows, of_second: BallSums, k: int, *, distinct: bool = False
) -> None:
    def reach_of(lanes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.maximum(of_first.squared_radii[lanes], of_second.squared_radii[rows, None])

    packing, projection = Packing(FLOAT64, choose_frame(second)), None
    if not is_small(len(first), len(second), second.width):
        check_before_long_pass(first, second, packing.frame)
        pilot = Pilot.of(first, second, packing.frame)
        if not distinct and (pilot.has_many_copies() or pilot.has_many_copies(among_lanes=True)):
            _count_distinct(first, of_first, second, of_second, k)
            return
        radii = of_first.squared_radii[pilot.lane_indices], of_second.squared_radii[pilot.row_indices, None]
        has_few_members = np.mean(pilot.squared <= np.maximum(*radii)) < MOST_SHARE_FOR_TREE
        smaller, larger = sorted((first, second), key=len)
        if suits_tree(smaller, larger, k) and has_few_members and pilot.has_contrast():
            count_in_trees(first, of_first, second, of_second)
            return
        packing = pilot.coarsest_for_balls(*radii)
        projection = choose_projection(packing, first, second, Pairs.ALL, pilot, reach_of, axes_of=first)
    reduction = BallCounts(packing, of_first, of_second)
    run_screen(reduction, projection, first, second, label="ball counts", is_exact=True)


def _count_distinct(first: Rows, of_first: BallSums, second: Rows, of_second: BallSums, k: int) -> None:
    """Equal rows with equal radii stand as one, whose marks are the sums of theirs."""

    def folded(rows: Rows, sums: BallSums) -> tuple[Rows, BallSums, np.ndarray]:
        firsts = originals(rows)
        firsts = np.where(sums.squared_radii[firsts] == sums.squared_radii, firsts, np.arange(len(rows)))
        kept, places = np.unique(firsts, return_inverse=True)
        marks = np.zeros((len(sums.marks), len(kept)), np.uint64)
        for totals, own in zip(marks, sums.marks, strict=True):
            np.add.at(totals, places, own)
        return (
            rows if len(kept) == len(rows) else rows.select(kept),
            empty_sums(sums.squared_radii[kept], marks),
            places,
        )

    sides = folded(first, of_first), folded(second, of_second)
    _count(*sides[0][:2], *sides[1][:2], k, distinct=True)
    for totals, (_, found, places) in zip((of_first, of_second), sides, strict=True):
        totals.members[:], totals.holders[:] = found.members[..., places], found.holders[..., places]
