"""Did the model copy its training rows?"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.engine.search import find_nearest
from fastgm.errors import generator, positive_number, whole_number
from fastgm.metrics.copying.data_copying import Cell, Placed, by_cell, mann_whitney_z, place
from fastgm.metrics.copying.leaks import leaked_rows
from fastgm.metrics.influence import Scores, estimate_of, scaled_influence, signal_of, terms_of_mean
from fastgm.metrics.k_means import cell_centres, cell_of
from fastgm.metrics.neighbors.balls import share_of_nearest, two_nearest_of
from fastgm.results import Influence, squares

# Effects of leaving a row out overstate the variance. These factors are from `benchmarks/statistics.py`.
PARTNER_SHRINKAGE, VARIANCE_SHRINKAGE = 0.75, 0.85
# A reference of version 1 does not say which rows are partners, so their usual part is added.
WITHOUT_PARTNERS = 1.8


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Memorization(Scores):
    """What `memorization` returns. The arrays have an entry for each generated row.

    Attributes
    ----------
    authenticity, exact_copies, near_copies : float
        The shares of rows with `is_authentic`, `is_exact_copy` and `is_near_copy`.
    stderrs, estimates : dict
        For those and `closer_to_train`, by name: the standard error, and an `Estimate`.
    nearest_index, nearest_distance : numpy.ndarray
        The nearest training row.
    distance_ratio : numpy.ndarray
        That distance over the distance to the second nearest training row.
    spacing_ratio : numpy.ndarray
        That distance over the one from the training row to the nearest that differs from it.
    holdout : Memorization or None
        The holdout, scored as if it had been generated. The attributes below need one too.
    closer_to_train, closer_to_train_raw : float or None
        The share nearer to a training row than to a holdout row: rescaled to equal sizes, and as counted.
    data_copying, data_copying_by_cell : float or None
        The Mann-Whitney Z of distances to the training set, generated against holdout, and its mean over
        `cells`. It is negative for copies, but also for samples that vary too little.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> train = np.random.default_rng(0).normal(size=(100, 16))
    >>> gm.memorization(train, train[[4, 2]] + 0.01).nearest_index.tolist()
    [4, 2]
    """

    authenticity: float
    exact_copies: float
    near_copies: float

    nearest_index: np.ndarray
    nearest_distance: np.ndarray
    distance_ratio: np.ndarray
    spacing_ratio: np.ndarray
    is_authentic: np.ndarray
    is_exact_copy: np.ndarray
    is_near_copy: np.ndarray
    _squared: np.ndarray

    holdout: Memorization | None = None
    closer_to_train: float | None = None
    closer_to_train_raw: float | None = None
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

    Parameters
    ----------
    train, generated : array-like or path
        The rows that the model was trained on, and its samples.
    holdout : array-like or path, optional
        Real rows that the model never saw. One that shares many rows with `train` is refused.
    near : float
        A row whose `spacing_ratio` is below this is a near copy. Exact copies are near copies too.
    cells : int
        The number of k-means cells for `data_copying_by_cell`.
    rng : seed or numpy.random.Generator
        For the cells.

    Returns
    -------
    Memorization

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> train, generated, holdout = np.random.default_rng(0).normal(size=(3, 500, 32))
    >>> generated[:100] = train[:100] + 0.01
    >>> found = gm.memorization(train, generated, holdout=holdout)
    >>> found.near_copies, found.holdout.near_copies
    (0.2, 0.0)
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
            if (leaked := leaked_rows(train, holdout, self.of_holdout.distance_ratio)).any():
                self.holdout = holdout = holdout.select(np.flatnonzero(~leaked))
                self.settings |= {"n_holdout": len(holdout), "holdout_left_out": int(leaked.sum())}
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
        share = float(votes.mean())
        # Dividing the odds by those of the sizes leaves even odds when nothing is copied.
        size_odds = len(self.train) / len(self.holdout)
        scale = share + (1 - share) * size_odds
        terms, count = terms_of_mean(votes) * size_odds / scale**2, len(self.train)
        owners = np.where(votes > 0, found.nearest_index, count + in_holdout)
        totals = np.bincount(owners, terms, count + len(self.holdout))
        # Rows with one nearest real row all vote alike, but most would vote so without it too.
        variance = signal_of(totals, squares(terms)) / 2
        influence = scaled_influence(totals, squares(terms), variance, terms)
        # The holdout's part joins the models' own, since only the training rows are paired.
        influence = Influence(
            influence.real[:count], terms, influence.own_variance + squares(influence.real[count:])
        )
        mean_z, cells = by_cell(self._place(generated, found), self.placed_holdout, self.train_cells)
        return dataclasses.replace(
            found,
            holdout=self.of_holdout,
            closer_to_train=share / scale,
            closer_to_train_raw=share,
            estimates=found.estimates
            | {"closer_to_train": estimate_of("closer_to_train", share / scale, influence, found.settings)},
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
        around = two_nearest_of(self.train, sources)
        own = around.squared[:, 0]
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
        # Which of those flags would change if the nearest row's own nearest, its partner, were left out.
        wider = np.maximum(around.squared[:, -1], spacing)[source_of]
        changes = {
            "authenticity": 1.0 * (flags["authenticity"] & (squared <= around.squared[source_of, -1])),
            "exact_copies": np.zeros(len(rows)),
            "near_copies": -1.0 * (~flags["near_copies"] & (_ratio(squared, wider) < self.settings["near"])),
        }
        partners = None if around.indices is None else around.indices[source_of, 0]
        settings = self.settings | {"n_generated": len(rows)}
        estimates = {
            name: estimate_of(
                name,
                float(flag.mean()),
                _influence(flag, nearest, changes[name], partners, len(self.train)),
                settings,
            )
            for name, flag in flags.items()
        }
        return Memorization(
            authenticity=float(flags["authenticity"].mean()),
            exact_copies=float(flags["exact_copies"].mean()),
            near_copies=float(flags["near_copies"].mean()),
            estimates=estimates,
            nearest_index=nearest,
            nearest_distance=np.sqrt(squared),
            distance_ratio=_ratio(squared, two_squared[:, 1]),
            spacing_ratio=spacing_ratio,
            is_authentic=flags["authenticity"],
            is_exact_copy=flags["exact_copies"],
            is_near_copy=flags["near_copies"],
            _squared=squared,
            settings=settings,
        )


@np.errstate(divide="ignore", over="ignore")
def _ratio(squared: np.ndarray, other_squared: np.ndarray) -> np.ndarray:
    """Of the distances. It is 0 for a copy, whatever it is compared with."""
    return np.divide(np.sqrt(squared), np.sqrt(other_squared), out=np.zeros(len(squared)), where=squared > 0)


def _influence(
    flags: np.ndarray, nearest: np.ndarray, changes: np.ndarray, partners: np.ndarray | None, count: int
) -> Influence:
    """Of the share of flags. Rows with one nearest training row share its luck, and its partner's."""
    terms = terms_of_mean(flags)
    effects, noise = np.bincount(nearest, terms, count), squares(terms)
    if partners is None:
        return scaled_influence(effects, noise, WITHOUT_PARTNERS * signal_of(effects, noise), terms)
    changes = changes * PARTNER_SHRINKAGE / len(flags)
    effects, noise = effects + np.bincount(partners, changes, count), noise + squares(changes)
    return scaled_influence(effects, noise, VARIANCE_SHRINKAGE * signal_of(effects, noise), terms)
