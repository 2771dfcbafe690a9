"""The estimators that use every pair."""

import numpy as np

from fastgm.data import Rows
from fastgm.engine.survey import lengths_of
from fastgm.engine.two_sample import MatrixMoments, choose_packing, moments_between, moments_within, with_sum
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.result import MMD, mmd_result
from fastgm.tiles.packing import Packing


def quadratic_mmd(x: Rows, y: Rows, kernel: Kernel, *, biased: bool) -> MMD:
    packing = choose_packing(x, y, kernel)
    xx, yy = moments_within(x, kernel, packing), moments_within(y, kernel, packing)
    xy = moments_between(x, y, kernel, packing)
    with np.errstate(all="ignore"):
        values = (xx.mean - xy.mean) + (yy.mean - xy.mean)
        variances = _variance(xx, yy, xy)
        if biased:
            for rows, within in ((x, xx), (y, yy)):
                values += (_mean_diagonal(rows, kernel, packing) - within.mean) / len(rows)
    if biased and getattr(kernel, "coef0", 0) >= 0:
        # It is a squared norm, but rounding can leave it just below zero.
        values = np.maximum(values, 0)
    estimator = "biased" if biased else "unbiased"
    return mmd_result(values, variances, kernel, estimator=estimator, n_x=len(x), n_y=len(y))


def _mean_diagonal(rows: Rows, kernel: Kernel, packing: Packing) -> np.ndarray:
    own = (
        np.zeros(1) if kernel.uses_distances else (lengths_of(rows, packing.frame) / packing.frame.unit) ** 2
    )
    return with_sum(kernel_values(kernel.formula(), own).mean(axis=1))


def _variance(xx: MatrixMoments, yy: MatrixMoments, xy: MatrixMoments) -> np.ndarray:
    """Both terms of the U-statistic's variance. Only the second is left when the distributions are equal."""
    n, m = xy.row_effects.shape[1], xy.column_effects.shape[1]
    variance = 4 * xy.residual_variance / (n * m)
    for within, across, size, other_size in ((xx, xy.row_effects, n, m), (yy, xy.column_effects, m, n)):
        # The witness function at these rows varies partly because it is itself estimated.
        noise = within.residual_variance / max(size - 2, 1) + xy.residual_variance / other_size
        witness_variance = np.maximum((within.row_effects - across).var(axis=1, ddof=1) - noise, 0)
        variance += 4 * witness_variance / size + 2 * within.residual_variance / (size * (size - 1))
    return variance
