"""Exact search for all the rows within a distance.

It is a search for the k nearest that passes over farther rows. The queries that fill their k places
have their rows counted, and are searched again with room for them all.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.search.balls import count_in_balls
from fastgm.engine.search.nearest import find_nearest
from fastgm.engine.tasks.settings import require_memory
from fastgm.reductions.heap import NO_INDEX, Heaps

TRIAL_QUERIES, TRIAL_ROWS, FEWEST_PLACES = 256, 2**14, 4
# Heaps for this many neighbours are held at a time, unless there are more queries.
MOST_PLACES = 2**23
# A distance and an index, in the pieces that are found and then in the result.
BYTES_PER_PAIR = 32


class Within(NamedTuple):
    """The arrays of a CSR matrix. Each query's indices ascend."""

    squared: np.ndarray
    indices: np.ndarray
    starts: np.ndarray


def find_within(queries: Rows, data: Rows | None, squared_radius: float) -> Within:
    """The pairs at no more than this squared distance. With no `data`, among the other queries."""
    rows, own = (queries, 1) if data is None else (data, 0)
    counts, pieces = np.zeros(len(queries), np.int64), []

    def search(picked: np.ndarray, k: int) -> Iterator[tuple[np.ndarray, Heaps]]:
        for span in blocks(len(picked), max(MOST_PLACES // k, 1)):
            part = queries if len(picked[span]) == len(queries) else queries.select(picked[span])
            yield picked[span], find_nearest(part, rows, k, squared_reach=squared_radius)

    def keep(picked: np.ndarray, found: Heaps, most: int) -> np.ndarray:
        """Returns the queries that may have more rows than there were places, given the most that any has."""
        is_full = (found.indices[:, -1] != NO_INDEX) & (found.indices.shape[1] < most)
        found.indices[is_full] = NO_INDEX
        if own:
            found.indices[found.indices == picked[:, None]] = NO_INDEX
        order = found.indices.argsort()
        squared, indices = (np.take_along_axis(part, order, axis=1) for part in found)
        filled = indices != NO_INDEX
        counts[picked] = filled.sum(axis=1)
        pieces.append((picked, squared[filled], indices[filled]))
        _require_room(counts.sum())
        return picked[is_full]

    everyone, k = np.arange(len(queries)), min(_first_k(queries, data, squared_radius), len(rows))
    if data is None and k < len(rows) and k * len(rows) <= max(MOST_PLACES, 2 * FEWEST_PLACES * len(rows)):
        # One visit to a pair serves both its rows.
        full = keep(everyone, find_nearest(queries, None, k, squared_reach=squared_radius), len(rows) - 1)
    else:
        full = np.concatenate([keep(*part, len(rows)) for part in search(everyone, k)])
    if len(full):
        needed = _counts(queries.select(full), rows, squared_radius)
        _require_room(counts.sum() + needed.sum() - own * len(full))
        # Each of these searches reads all the rows, so they are few: one for each power of four.
        sizes = np.ceil(np.log2(needed) / 2)
        for size in np.unique(sizes):
            for part in search(full[sizes == size], int(needed[sizes == size].max())):
                keep(*part, 0)
    starts = np.append(0, np.cumsum(counts))
    result = Within(np.empty(starts[-1]), np.empty(starts[-1], np.int64), starts)
    while pieces:
        picked, squared, indices = pieces.pop()
        shifts = starts[picked + 1] - np.cumsum(counts[picked])
        # A query that was searched again has nothing in its first piece.
        places = np.arange(len(indices)) + np.repeat(shifts, counts[picked])
        result.squared[places], result.indices[places] = squared, indices
        counts[picked] = 0
    return result


def _first_k(queries: Rows, data: Rows | None, squared_radius: float) -> int:
    """Enough places for nearly every query, by a sample. Refuses a result that would clearly not fit."""
    rows = queries if data is None else data
    picked = sample_indices(len(queries), TRIAL_QUERIES, seed=1)
    trial = sample_indices(len(rows), min(max(len(rows) // 16, 256), TRIAL_ROWS))
    counts = _counts(queries.select(picked), rows.select(trial), squared_radius)
    if data is None:
        counts -= np.isin(picked, trial)
    counts = np.sort(counts) * len(rows) / len(trial)
    # A few crowded queries in the sample say little of the rest.
    typical = np.minimum(counts, counts[int(0.98 * (len(counts) - 1))])
    _require_room(0.8 * typical.mean() * len(queries), "about ")
    return FEWEST_PLACES + int(min(4 * typical.mean(), 1.5 * typical[-1]))


def _counts(queries: Rows, rows: Rows, squared_radius: float) -> np.ndarray:
    radii = np.full(len(queries), squared_radius)
    return count_in_balls(queries, radii, rows, np.full(len(rows), -1.0), k=1)[0].members.sum(axis=1)


def _require_room(pairs: float, about: str = "") -> None:
    what = f"the {about or 'at least '}{pairs:,.0f} pairs within the radius"
    require_memory(BYTES_PER_PAIR * pairs, what, "use a smaller radius, or fewer queries at a time")
