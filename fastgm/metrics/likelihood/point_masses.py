"""Splits two samples into their point masses and the rest, which is taken to have a density."""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from fastgm.data import Rows
from fastgm.engine.search import find_nearest
from fastgm.errors import InputError
from fastgm.metrics.likelihood.searches import Searches

MOST_REPEATS = 0.1
# A point mass can make KL infinite, so chance must be this unlikely to have put its rows in one set.
CHANCE, FEWEST_COPIES = 1e-4, 5


class Split(NamedTuple):
    """Each field that is a pair has P first."""

    # The distinct rows that are in no point mass.
    smooth: list[Rows]
    # The share of each set, along the second axis, in each point mass and lastly in `smooth`.
    masses: np.ndarray
    # Whether many small point masses were pooled into one, which can only lower a divergence.
    pooled: bool
    repeats_left_out: int
    searches: Searches


def split_point_masses(p: Rows, q: Rows, searches: Searches) -> Split:
    """A value that one set repeats too often for chance is a point mass; other repeats count once."""
    sets, sizes = (p, q), np.array([len(p), len(q)])
    multiplicities = [_multiplicities(rows, searches) for rows in sets]
    places = _repeated_values(sets, multiplicities)
    counts = np.column_stack([np.append(multiplicities[side], 0)[places[:, side]] for side in (0, 1)])
    chances = len(counts) * (sizes / sizes.sum()) ** counts
    is_mass = ((counts >= FEWEST_COPIES) & (chances < CHANCE)).any(axis=1)
    cells = [*counts[is_mass]]

    surplus = np.maximum(counts[~is_mass] - 1, 0).sum(axis=0)
    for side, rows in enumerate(sets):
        if surplus[side] > MOST_REPEATS * len(rows):
            raise InputError(
                f"{surplus[side] / len(rows):.0%} of the rows of {rows.name} repeat earlier ones, so it has "
                "no density; dequantize it first, or count its outcomes for kl_from_probabilities or "
                "js_from_probabilities"
            )
    pooled = False
    for side in (0, 1):
        # Chance repeats grow with a set's size, at most as its square.
        odds = max(sizes[side] / sizes[1 - side], 1) ** 2
        if bdtrc(surplus[side] - 1, surplus.sum(), odds / (1 + odds)) < CHANCE:
            repeated = ~is_mass & (counts[:, side] > 1)
            cells.append(counts[repeated].sum(axis=0))
            is_mass, pooled = is_mass | repeated, True

    kept = [np.setdiff1d(np.flatnonzero(multiplicities[side]), places[is_mass, side]) for side in (0, 1)]
    rest = sizes - counts[is_mass].sum(axis=0)
    return Split(
        [
            rows if len(each) == len(rows) else rows.select(each)
            for rows, each in zip(sets, kept, strict=True)
        ],
        np.array([*cells, rest]) / sizes,
        pooled,
        int(rest.sum()) - sum(map(len, kept)),
        searches,
    )


def _multiplicities(rows: Rows, searches: Searches) -> np.ndarray:
    """For the first of equal rows, how many there are; 0 for the others."""
    squared, nearest = (part[:, 0] for part in searches.nearest(rows, None, 1))
    # Ties go to the lower index, so every later copy points to the first.
    own = np.arange(len(rows))
    return np.bincount(np.where(squared == 0, np.minimum(nearest, own), own), minlength=len(rows))


def _repeated_values(sets: tuple[Rows, Rows], multiplicities: list[np.ndarray]) -> np.ndarray:
    """For each value that either set repeats, its first index in each set, or -1."""
    places = [np.empty((0, 2), np.int64)]
    for side in (0, 1):
        if len(repeated := np.flatnonzero(multiplicities[side] > 1)):
            squared, nearest = find_nearest(sets[side].select(repeated), sets[1 - side], 1)
            twins = np.where(squared[:, 0] == 0, nearest[:, 0], -1)
            places.append(np.column_stack([twins, repeated] if side else [repeated, twins]))
    return np.unique(np.concatenate(places), axis=0)
