"""The estimators that use every pair."""

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.survey import lengths_of
from fastgm.engine.sums.shared_tiles import shared_matrices
from fastgm.engine.sums.two_sample import (
    MatrixMoments,
    choose_packing,
    moments_between,
    moments_within,
    with_sum,
)
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel, Polynomial
from fastgm.metrics.mmd.bandwidth import refuse_too_narrow, resolve_kernel
from fastgm.metrics.mmd.result import MMD, mmd_result
from fastgm.metrics.mmd.variance import SetVariance, feature_variance, influence, mmd_variance
from fastgm.tiles.packing import Packing


def quadratic_mmd(x: Rows, y: Rows, kernel: Kernel, *, biased: bool) -> MMD:
    packing = choose_packing(x, y, kernel)
    return _from_matrices(x, y, kernel, three_matrices(x, y, kernel, packing), packing if biased else None)


def mmd_and_kid(x: Rows, y: Rows, kernel: Kernel) -> list[MMD] | None:
    """Both unbiased estimates from one pass over the pairs, where that is accurate enough."""
    kernels = kernel, resolve_kernel(Polynomial(), x)
    matrices = shared_matrices(x, y, *kernels) if kernel.uses_distances else None
    if matrices is None:
        return None
    return [_from_matrices(x, y, *pair, None) for pair in zip(kernels, matrices, strict=True)]


def _from_matrices(
    x: Rows, y: Rows, kernel: Kernel, matrices: list[MatrixMoments], packing: Packing | None
) -> MMD:
    """With a `packing` to measure the diagonals in, the estimate is the biased one."""
    (xx, yy, xy), biased = matrices, packing is not None
    with np.errstate(all="ignore"):
        values = unbiased_value(xx, yy, xy)
        refuse_too_narrow(values[-1], kernel, x, y)
        witnesses = [xx.row_effects - xy.row_effects, yy.row_effects - xy.column_effects]
        sides = [_side(x, kernel, xx, witnesses[0], len(y)), _side(y, kernel, yy, witnesses[1], len(x))]
        influences = influence(witnesses, sides[1], xy.residual_variance)
        variances = mmd_variance(values, sides, xy.residual_variance, len(x) * len(y))
        if packing is not None:
            for rows, within in ((x, xx), (y, yy)):
                values += (_mean_diagonal(rows, kernel, packing) - within.mean) / len(rows)
    if biased and getattr(kernel, "coef0", 0) >= 0:
        # It is a squared norm, but rounding can leave it just below zero.
        values = np.maximum(values, 0)
    estimator = "biased" if biased else "unbiased"
    return mmd_result(values, variances, kernel, influences, estimator=estimator, n_x=len(x), n_y=len(y))


def three_matrices(x: Rows, y: Rows, kernel: Kernel, packing: Packing) -> list[MatrixMoments]:
    """Within x, within y, and between them."""
    return [
        *(moments_within(side, kernel, packing) for side in (x, y)),
        moments_between(x, y, kernel, packing),
    ]


def unbiased_value(xx: MatrixMoments, yy: MatrixMoments, xy: MatrixMoments) -> np.ndarray:
    with np.errstate(all="ignore"):
        return (xx.mean - xy.mean) + (yy.mean - xy.mean)


def _mean_diagonal(rows: Rows, kernel: Kernel, packing: Packing) -> np.ndarray:
    own = (
        np.zeros(1) if kernel.uses_distances else (lengths_of(rows, packing.frame) / packing.frame.unit) ** 2
    )
    return with_sum(kernel_values(kernel.formula(), own).mean(axis=1))


def _side(rows: Rows, kernel: Kernel, within: MatrixMoments, witness: np.ndarray, others: int) -> SetVariance:
    return SetVariance(
        witness_variance=witness.var(axis=1, ddof=1),
        residual_variance=within.residual_variance,
        feature_variance=feature_variance(rows, kernel),
        rows=len(rows),
        pairs=len(rows) * (len(rows) - 1),
        per_own_partner=1 / max(len(rows) - 2, 1),
        per_other_partner=1 / others,
    )
