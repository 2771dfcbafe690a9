"""Weighted kernel sums for each query."""

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.passes import run_pass
from fastgm.engine.pairs.pilot import formats_for
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.sums.rounding import TOLERANCE, Rounding, accurately
from fastgm.kernels import SMALLEST_MEAN_TERM, Kernel
from fastgm.reductions.weighted_sums import WeightedSums
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.packing import Packing


def weighted_sums(queries: Rows, data: Rows, kernel: Kernel, weights: np.ndarray) -> np.ndarray:
    """K @ weights.T as [column, query], where `weights` is [column, row] and the kernel is resolved."""
    # At most 1, so that float32 holds them.
    largest = np.abs(weights).max(axis=1, keepdims=True)
    weights = weights / np.where(largest > 0, largest, 1)

    def attempt(
        packing: Packing, lanes: Rows, picked: np.ndarray | None, rounding: Rounding | None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, used = (data, weights) if picked is None else (data.select(picked), weights[:, picked])
        reduction = WeightedSums(packing, kernel, used, len(lanes))
        with np.errstate(all="ignore"):
            run_pass(reduction, lanes, rows, label="kernel sums", lane_bytes=16 * reduction.sums[..., 0].size)
            accurate = np.ones(len(lanes), bool)
            if rounding:
                mass = np.abs(used).sum(axis=1, keepdims=True)
                means = reduction.magnitudes / mass
                bound = kernel.relative_error(means, rounding)
                errors = np.inf if bound is None else (means * bound).sum(axis=0)
                allowed = TOLERANCE * means.sum(axis=0) - TOLERANCE * SMALLEST_MEAN_TERM * len(rows) / mass
                accurate = ((errors < allowed) | (mass == 0)).all(axis=0)
            return reduction.sums.sum(axis=0), accurate

    frame = choose_frame(data, centred=kernel.uses_distances)
    exact = Packing(FLOAT64, frame, kernel.uses_distances, kernel.has_kink)
    return largest * accurately(
        attempt,
        queries,
        data,
        exact,
        lambda: formats_for(exact, queries, data),
        may_expand=kernel.uses_distances and not kernel.has_kink,
    )
