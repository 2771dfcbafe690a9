"""The variance of an MMD² that averages the kernel over some or all of the pairs."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.sums.two_sample import with_sum
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.results import Influence, squares
from fastgm.tiles.exact import exact_pairs

SPREAD_ROWS = 64
# The variance grows with MMD² itself, so an estimate that is low by chance would also get too small an
# error. It is therefore taken this many standard errors above the estimate.
LOOK_AHEAD = 1.0


@dataclass(frozen=True)
class SetVariance:
    """One sample's part in the variance. Arrays have an entry for each bandwidth."""

    # Of the estimated witness function, over these rows.
    witness_variance: np.ndarray
    residual_variance: np.ndarray
    feature_variance: np.ndarray
    # The number of equally weighted rows that would do as well, and of ordered pairs among them.
    rows: float
    pairs: float
    # The means over rows of 1 / the number of partners in this sample, and in the other.
    per_own_partner: float
    per_other_partner: float


def first_order(side: SetVariance, cross_residual: Any) -> np.ndarray:
    """The witness function at these rows varies partly because it is itself estimated; that is taken off."""
    noise = side.residual_variance * side.per_own_partner + cross_residual * side.per_other_partner
    return 4 * (side.witness_variance - noise) / side.rows


def influence(
    witnesses: list[np.ndarray], y: SetVariance, cross_residual: np.ndarray, sampling_variance: Any
) -> Influence:
    """Of the summed kernel, from each row's mean over its own set minus its mean over the other.

    The noise of x's estimated witness is the cross matrix's second-order term, and x's own cancels between
    two models. That leaves y's terms for `own_variance`.
    """
    real, generated = (
        2 * (w[-1] - w[-1].mean()) / math.sqrt(w.shape[1] * (w.shape[1] - 1)) for w in witnesses
    )
    own = (
        np.maximum(first_order(y, cross_residual), 0) + 2 * y.residual_variance / y.pairs + sampling_variance
    )
    return Influence(real, generated, float(own[-1] if np.isfinite(own[-1]) else squares(generated)))


def mmd_variance(
    values: np.ndarray, sides: list[SetVariance], cross_residual: Any, cross_pairs: float
) -> np.ndarray:
    """Both terms of a U-statistic's variance. Only the second is left when the distributions are equal."""
    first, second, slope = 0.0, 4 * cross_residual / cross_pairs, 0.0
    for side in sides:
        first += first_order(side, cross_residual)
        second += 2 * side.residual_variance / side.pairs
        # Its variance is its squared norm times at most the largest eigenvalue of the centred kernel.
        squared_norm = values + side.feature_variance * (side.per_own_partner + side.per_other_partner)
        eigenvalue = np.fmin(side.witness_variance / np.abs(squared_norm), np.sqrt(side.residual_variance))
        slope += 4 * eigenvalue / side.rows
    # Solves error² = variance + slope * LOOK_AHEAD * error.
    half = slope * LOOK_AHEAD / 2
    return (half + np.sqrt(half**2 + np.maximum(first, 0) + second)) ** 2


def feature_variance(rows: Rows, kernel: Kernel) -> np.ndarray:
    """E k(x, x) - E k(x, x'), roughly, from a few rows."""
    few = rows.take(sample_indices(len(rows), SPREAD_ROWS))
    left = np.tile(np.arange(len(few)), (4, 1))
    # Far apart in the data as well as near, since it may be sorted.
    right = (left + np.array([0, 1, max(len(few) // 3, 1), len(few) // 2])[:, None]) % len(few)
    measured = exact_pairs(few, few, left.ravel(), right.ravel(), distances=kernel.uses_distances)
    values = kernel_values(kernel.formula(), measured.reshape(left.shape))
    with np.errstate(all="ignore"):
        return with_sum((values[:, :1] - values[:, 1:]).mean(axis=(1, 2)))
