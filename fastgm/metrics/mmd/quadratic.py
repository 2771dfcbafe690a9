"""The estimators that use every pair, and the result that follows from the three kernel matrices."""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.survey import choose_frame, is_small, lengths_of
from fastgm.engine.sums.two_sample import (
    MatrixMoments,
    choose_packing,
    moments_between,
    moments_within,
    with_sum,
)
from fastgm.engine.tasks.runner import together
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.bandwidth import refuse_too_narrow
from fastgm.metrics.mmd.result import MMD, mmd_result
from fastgm.metrics.mmd.variance import SetVariance, feature_variance, influence, mmd_variance
from fastgm.tiles.packing import Packing


class Summary(NamedTuple):
    """All that an MMD² needs of the matrices within x, within y and across. Each item is by bandwidth."""

    means: Any
    # For each row of x and of y, its effect within its own set minus its effect across.
    witnesses: list[np.ndarray]
    residual_variances: Any
    # Where not every pair was visited.
    sampling_variance: Any = 0.0
    share_of_pairs: float = 1.0

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, matrices: list[MatrixMoments]) -> Summary:
        xx, yy, xy = matrices
        witnesses = [xx.row_effects - xy.row_effects, yy.row_effects - xy.column_effects]
        return cls([each.mean for each in matrices], witnesses, [each.residual_variance for each in matrices])

    @property
    def values(self) -> np.ndarray:
        xx, yy, xy = self.means
        return (xx - xy) + (yy - xy)

    def variances(self, x: Rows, y: Rows, kernel: Kernel) -> np.ndarray:
        return self._variances(self._sets(x, y, kernel))

    @np.errstate(all="ignore")
    def result(
        self, x: Rows, y: Rows, kernel: Kernel, estimator: str, *, biased: bool = False, **settings: Any
    ) -> MMD:
        values, sets = self.values, self._sets(x, y, kernel)
        refuse_too_narrow(values[-1], kernel, x, y)
        for rows, within in zip((x, y), self.means, strict=False) if biased else ():
            values += (_mean_diagonal(rows, kernel) - within) / len(rows)
        if biased and kernel.is_positive_definite:
            # It is a squared norm, but rounding can leave it just below zero.
            values = np.maximum(values, 0)
        influences = influence(self.witnesses, sets[1], self.residual_variances[2], self.sampling_variance)
        settings = {"estimator": estimator, "n_x": len(x), "n_y": len(y), **settings}
        return mmd_result(values, self._variances(sets), kernel, influences, **settings)

    def _variances(self, sets: list[SetVariance]) -> np.ndarray:
        pairs = sets[0].rows * sets[1].rows
        return mmd_variance(self.values, sets, self.residual_variances[2], pairs) + self.sampling_variance

    def _sets(self, x: Rows, y: Rows, kernel: Kernel) -> list[SetVariance]:
        return [
            SetVariance(
                witness_variance=self.witnesses[side].var(axis=1, ddof=1),
                residual_variance=self.residual_variances[side],
                feature_variance=feature_variance(rows, kernel),
                rows=len(rows),
                pairs=len(rows) * (len(rows) - 1),
                per_own_partner=1 / max(len(rows) - 2, 1),
                per_other_partner=1 / len(other),
            )
            for side, (rows, other) in enumerate([(x, y), (y, x)])
        ]


def full_summary(x: Rows, y: Rows, kernel: Kernel) -> Summary:
    return Summary.of(three_matrices(x, y, kernel, choose_packing(x, y, kernel)))


def three_matrices(x: Rows, y: Rows, kernel: Kernel, packing: Packing) -> list[MatrixMoments]:
    """Within x, within y, and between them."""
    jobs = [functools.partial(moments_within, side, kernel, packing) for side in (x, y)]
    jobs.append(functools.partial(moments_between, x, y, kernel, packing))
    return [job() for job in jobs] if is_small(len(x) // 16, len(y), x.width) else together(*jobs)


def unbiased_value(xx: MatrixMoments, yy: MatrixMoments, xy: MatrixMoments) -> np.ndarray:
    with np.errstate(all="ignore"):
        return (xx.mean - xy.mean) + (yy.mean - xy.mean)


def _mean_diagonal(rows: Rows, kernel: Kernel) -> np.ndarray:
    own = np.zeros(1)
    if not kernel.uses_distances:
        frame = choose_frame(rows, centred=False)
        own = (lengths_of(rows, frame) / frame.unit) ** 2
    return with_sum(kernel_values(kernel.formula(), own).mean(axis=1))
