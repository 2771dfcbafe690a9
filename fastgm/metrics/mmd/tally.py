"""An MMD² and its variance from any number of tiles of the three kernel matrices."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastgm.engine.sums.two_sample import MatrixMoments
from fastgm.metrics.mmd.variance import SetVariance, mmd_variance

ACROSS = 2


class Portion(NamedTuple):
    """Some rows of x (side 0) or of y (side 1)."""

    side: int
    number: int


PortionPair = tuple[Portion, Portion]


@dataclass
class _Matrix:
    """Means over the tiles of one matrix."""

    pairs: int = 0
    mean: Any = 0.0
    residual_variance: Any = 0.0

    def add(self, pairs: int, moments: MatrixMoments) -> None:
        self.pairs += pairs
        self.mean += (moments.mean - self.mean) * (pairs / self.pairs)
        self.residual_variance += (moments.residual_variance - self.residual_variance) * (pairs / self.pairs)


class Tally:
    def __init__(self, part_counts: list[int], feature_variances: list[np.ndarray]) -> None:
        self._feature_variances = feature_variances
        # Within x, within y, and across.
        self._matrices = [_Matrix(), _Matrix(), _Matrix()]
        # For each part, within its set and across: its rows' summed effects, and their partners.
        self._effects: dict[Portion, np.ndarray] = {}
        self._partners = [np.zeros((2, count)) for count in part_counts]
        self._sizes = [np.zeros(count) for count in part_counts]
        self._witness_variances = [np.zeros((len(feature_variances[0]), count)) for count in part_counts]
        self._changed: set[Portion] = set()
        self._values = np.empty(0)
        self._sides: list[SetVariance] = []

    @property
    def pair_count(self) -> int:
        return sum(matrix.pairs for matrix in self._matrices)

    @property
    def kernel_spread(self) -> float:
        return float(np.sqrt(max(matrix.residual_variance[-1] for matrix in self._matrices)))

    @np.errstate(all="ignore")
    def add(self, tile: PortionPair, moments: MatrixMoments) -> None:
        left, right = tile
        across = int(left.side != right.side)
        n, m = moments.row_effects.shape[1], moments.column_effects.shape[1]
        self._matrices[ACROSS if across else left.side].add(
            n * (n - 1) // 2 if left == right else n * m, moments
        )
        met = [(left, moments.row_effects, m), (right, moments.column_effects, n)]
        for part, effects, partners in [(left, moments.row_effects, n - 1)] if left == right else met:
            if part not in self._effects:
                self._effects[part] = np.zeros((2, *effects.shape))
                self._sizes[part.side][part.number] = effects.shape[1]
            self._effects[part][across] += effects * partners
            self._partners[part.side][across, part.number] += partners
            self._changed.add(part)

    @np.errstate(all="ignore")
    def estimate(self) -> tuple[np.ndarray, np.ndarray]:
        """The values and their variances."""
        while self._changed:
            part = self._changed.pop()
            own, other = self._effects[part] / self._partners[part.side][:, part.number, None, None]
            self._witness_variances[part.side][:, part.number] = (own - other).var(axis=1, ddof=1)
        xx, yy, xy = self._matrices
        self._values, self._sides = (xx.mean - xy.mean) + (yy.mean - xy.mean), [self._side(0), self._side(1)]
        return self._values, mmd_variance(self._values, self._sides, xy.residual_variance, xy.pairs)

    @np.errstate(all="ignore")
    def final_error(self, n: int, m: int) -> float:
        """What the last estimate's standard error would fall to with all the pairs of n and m rows."""
        sides = [
            replace(side, rows=size, pairs=size * (size - 1))
            for side, size in zip(self._sides, (n, m), strict=True)
        ]
        variances = mmd_variance(self._values, sides, self._matrices[ACROSS].residual_variance, n * m)
        return float(np.sqrt(variances[-1]))

    def _side(self, side: int) -> SetVariance:
        # Parts are first met in order.
        seen = slice(np.count_nonzero(self._sizes[side]))
        sizes, (own, other) = self._sizes[side][seen], self._partners[side][:, seen]
        shares = sizes / sizes.sum()
        return SetVariance(
            witness_variance=(self._witness_variances[side][:, seen] * shares).sum(axis=1),
            residual_variance=self._matrices[side].residual_variance,
            feature_variance=self._feature_variances[side],
            rows=(sizes * other).sum() ** 2 / (sizes * other**2).sum(),
            pairs=2 * self._matrices[side].pairs,
            per_own_partner=(shares / own).sum(),
            per_other_partner=(shares / other).sum(),
        )
