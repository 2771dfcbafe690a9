"""Did the model copy its training rows?"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.engine.search import find_nearest
from fastgm.errors import generator, positive_number, whole_number
from fastgm.metrics.copying.data_copying import Cell, Placed, by_cell, mann_whitney_z, place
from fastgm.metrics.k_means import cell_centres, cell_of
from fastgm.metrics.neighbors.balls import own_nearest_of, share_of_nearest
from fastgm.results import Result, mean_and_stderr


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Memorization(Result):
    """Shares of the generated rows, then an entry for each row, then what needs a holdout."""

    authenticity: float
    exact_copies: float
    near_copies: float
    # For the three shares above and `closer_to_train`, by name.
    stderrs: dict[str, float | None]

    nearest_index: np.ndarray
    nearest_distance: np.ndarray
    # Over the distance to the second nearest training row.
    distance_ratio: np.ndarray
    # Over the distance from the nearest training row to the nearest one that differs from it.
    spacing_ratio: np.ndarray
    is_authentic: np.ndarray
    is_exact_copy: np.ndarray
    is_near_copy: np.ndarray
    _squared: np.ndarray

    # The holdout, scored as if it had been generated: what a model that copies nothing should get.
    holdout: "Memorization | None" = None
    # The share nearer to a training row than to a holdout row, rescaled to equal sizes, and as counted.
    closer_to_train: float | None = None
    closer_to_train_raw: float | None = None
    # Z over all rows, and C_T, its mean over `cells`. Negative means copying.
    data_copying: float | None = None
    data_copying_by_cell: float | None = None
    cells: Sequence[Cell] = ()


def memorization(
    train: Samples,
    generated: Samples,
    *,
    holdout: Samples | None = None,
    near: float = 1 / 3,
    cells: int = 3,
    rng: Any = 0,
) -> Memorization:
    """Each generated row's nearest training row, and the share of rows that are copies.

    A row is authentic if it is strictly farther from its nearest training row than that row is from its
    own nearest. Independent samples are not all authentic, so read the score beside the holdout's.

    holdout: real rows that the model never saw. They add `closer_to_train`, which is 0.5 without copying
        and 1 for copies, and the Mann-Whitney Z of generated against holdout distances.
    near: a row whose `spacing_ratio` is below this is a near copy. Exact copies are near copies too.
    cells, rng: the number of k-means cells for `data_copying_by_cell`, and their seed.
    """
    given = {} if holdout is None else {"holdout": holdout}
    train, generated, *held = matching_rows(train=train, generated=generated, **given)
    return CopyDetector(train, *held, near=near, cells=cells, rng=rng).score(generated)


class CopyDetector:
    """Does the work on the training and holdout rows once, for any number of generated sets."""

    def __init__(
        self, train: Rows, holdout: Rows | None = None, *, near: float = 1 / 3, cells: int = 3, rng: Any = 0
    ) -> None:
        train.require(2, "memorization")
        self.train, self.holdout = train, holdout
        self.settings = {"near": positive_number("near", near), "n_train": len(train)}
        cells = whole_number("cells", cells)
        if holdout is not None:
            self.settings |= {"n_holdout": len(holdout), "cells": cells}
            self.of_holdout = self._nearness(holdout)
            self.centres = cell_centres(train, min(cells, len(train)), generator(rng))
            self.train_cells = cell_of(train, self.centres)
            self.placed_holdout = self._place(holdout, self.of_holdout)

    def score(self, generated: Rows) -> Memorization:
        found = self._nearness(generated)
        if self.holdout is None:
            return found
        to_holdout, in_holdout = (part[:, 0] for part in find_nearest(generated, self.holdout, 1))
        votes = share_of_nearest(generated, self.train, found._squared, self.holdout, to_holdout)
        owners = np.where(votes > 0, found.nearest_index, -1 - in_holdout)
        share, error = float(votes.mean()), _stderr(votes, owners)
        # Dividing the odds by those of the sizes leaves even odds when nothing is copied.
        size_odds = len(self.train) / len(self.holdout)
        scale = share + (1 - share) * size_odds
        mean_z, cells = by_cell(self._place(generated, found), self.placed_holdout, self.train_cells)
        return dataclasses.replace(
            found,
            holdout=self.of_holdout,
            closer_to_train=share / scale,
            closer_to_train_raw=share,
            stderrs=found.stderrs | {"closer_to_train": error and error * size_odds / scale**2},
            data_copying=mann_whitney_z(found._squared, self.of_holdout._squared),
            data_copying_by_cell=mean_z,
            cells=cells,
        )

    def _place(self, rows: Rows, found: Memorization) -> Placed:
        return place(rows, found.nearest_index, found._squared, self.train, self.train_cells, self.centres)

    def _nearness(self, rows: Rows) -> Memorization:
        two_squared, two_indices = find_nearest(rows, self.train, 2)
        squared, nearest = two_squared[:, 0].copy(), two_indices[:, 0].copy()
        sources, source_of = np.unique(nearest, return_inverse=True)
        own = own_nearest_of(self.train, sources)
        # Repeated training rows are the likeliest to be memorised, and must not hide their near copies.
        spacing, repeated = own.copy(), np.flatnonzero(own == 0)
        if len(repeated):
            apart = find_nearest(self.train.select(sources[repeated]), self.train, 1, skip_copies=True).values
            spacing[repeated] = np.where(np.isfinite(apart[:, 0]), apart[:, 0], 0)
        spacing_ratio = _ratio(squared, spacing[source_of])
        flags = {
            "authenticity": squared > own[source_of],
            "exact_copies": squared == 0,
            "near_copies": spacing_ratio < self.settings["near"],
        }
        return Memorization(
            authenticity=float(flags["authenticity"].mean()),
            exact_copies=float(flags["exact_copies"].mean()),
            near_copies=float(flags["near_copies"].mean()),
            stderrs={name: _stderr(flag.astype(np.float64), nearest) for name, flag in flags.items()},
            nearest_index=nearest,
            nearest_distance=np.sqrt(squared),
            distance_ratio=_ratio(squared, two_squared[:, 1]),
            spacing_ratio=spacing_ratio,
            is_authentic=flags["authenticity"],
            is_exact_copy=flags["exact_copies"],
            is_near_copy=flags["near_copies"],
            _squared=squared,
            settings=self.settings | {"n_generated": len(rows)},
        )


@np.errstate(divide="ignore", over="ignore")
def _ratio(squared: np.ndarray, other_squared: np.ndarray) -> np.ndarray:
    """Of the distances. It is 0 for a copy, whatever it is compared with."""
    return np.divide(np.sqrt(squared), np.sqrt(other_squared), out=np.zeros(len(squared)), where=squared > 0)


def _stderr(terms: np.ndarray, owners: np.ndarray) -> float | None:
    """Of the mean. Rows with the same nearest real row share its luck, so they count as one cluster."""
    mean, independent = mean_and_stderr(terms)
    totals = np.bincount(np.unique(owners, return_inverse=True)[1], terms - mean)
    return independent and max(independent, math.sqrt(float(np.square(totals).sum())) / len(terms))
