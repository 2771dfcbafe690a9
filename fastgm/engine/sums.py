"""Kernel sums for each query: weighted, and in log space."""

import math

import numpy as np

from fastgm.data import Rows
from fastgm.engine import settings
from fastgm.engine.passes import run_pass
from fastgm.engine.pilot import Pilot, formats_for
from fastgm.engine.rounding import Rounding, accurately
from fastgm.engine.survey import check_before_long_pass, choose_frame, is_small
from fastgm.kernels import Gaussian, InverseMultiquadric, Kernel, Laplace, Polynomial
from fastgm.reductions.log_sums import LogSums, ScreenedLogSums
from fastgm.reductions.refined_log_sums import RefinedLogSums
from fastgm.reductions.weighted_sums import WeightedSums
from fastgm.tiles.formats import FLOAT32, FLOAT64, SUM_FORMATS
from fastgm.tiles.packing import Packing

# The promise is 1e-4, of the terms' magnitudes or in nats. The rest is for exp and the additions.
TOLERANCE = 9e-5
# Below this, terms may have underflowed float32.
SMALLEST_MEAN_TERM = 1e-30
# Terms more than ln n + this below the largest add up to under e^-12 = 6e-6 of it.
NEGLIGIBLE_NATS = 12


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
                errors = (means * _relative_error(kernel, means, rounding)).sum(axis=0)
                allowed = TOLERANCE * means.sum(axis=0) - TOLERANCE * SMALLEST_MEAN_TERM * len(rows) / mass
                accurate = ((errors < allowed) | (mass == 0)).all(axis=0)
            return reduction.sums.sum(axis=0), accurate

    frame = choose_frame(data, centred=kernel.uses_distances)
    exact = Packing(FLOAT64, frame, kernel.uses_distances, kernel.has_kink)
    return largest * accurately(attempt, queries, data, exact, lambda: formats_for(exact, queries, data))


def _relative_error(kernel: Kernel, means: np.ndarray, rounding: Rounding) -> np.ndarray:
    """Of sums whose terms have these mean magnitudes, as [bandwidth, column, query].

    The distance at which the kernel equals that mean bounds the distance of the terms that matter.
    """
    unit = rounding.packing.unit
    scales = np.abs(kernel.formula(unit).scales)[:, None, None]
    if isinstance(kernel, Polynomial):
        return kernel.degree * scales * rounding.of_dot_product() / means ** (1 / kernel.degree)
    halvings = np.maximum(-np.log2(np.maximum(means, SMALLEST_MEAN_TERM)), 0)
    if isinstance(kernel, Gaussian):
        return math.log(2) * scales * rounding.of_squared_distance(halvings / scales)
    if isinstance(kernel, InverseMultiquadric):
        # Most sensitive at r = sigma, but the error at r = 0 is magnified twice as much.
        return (
            scales / 4 * (rounding.of_squared_distance(1 / scales) + rounding.of_squared_distance(0 * scales))
        )
    distance = np.maximum(halvings, 1) / scales if isinstance(kernel, Laplace) else means / scales
    moved = rounding.of_squared_distance(distance**2) / (2 * distance)
    return math.log(2) * scales * moved if isinstance(kernel, Laplace) else moved / distance


def log_sums(queries: Rows, data: Rows, sigmas: np.ndarray, *, skip_copies: bool = False) -> np.ndarray:
    """log Σ exp(-r² / 2 sigma²) as [bandwidth, query]. With `skip_copies`, over rows with r > 0.

    Narrow bandwidths, for which few terms matter, need only a screen. Wide ones need every term.
    """
    frame = choose_frame(data)
    any_narrow = False
    if settings.current().precision == "auto" and not is_small(len(queries), len(data), data.width):
        check_before_long_pass(queries, data, frame)
        pilot = Pilot.of(queries, data, frame)
        nearest = pilot.kth_smallest(1 / len(data))
        with np.errstate(over="ignore"):
            margins = 2 * sigmas**2 * (math.log(len(data)) + NEGLIGIBLE_NATS)
        shares = np.array([np.mean(pilot.squared <= nearest + margin) for margin in margins])
        # A pair computed by itself costs about as much as 12 in a dense tile, and much more if it is short.
        narrow = shares * (12 + 4000 / data.width) < 1
        if narrow.all():
            margin = float(margins.max())
            packing = pilot.coarsest_screen(nearest + margin)
            screened = ScreenedLogSums(packing, sigmas, len(queries), margin, skip_copies=skip_copies)
            run_pass(screened, queries, data, label="Parzen")
            return screened.values
        any_narrow = bool(narrow.any())

    def attempt(
        packing: Packing, lanes: Rows, picked: np.ndarray | None, rounding: Rounding | None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = data if picked is None else data.select(picked)
        if rounding and any_narrow:
            refined = RefinedLogSums(packing, sigmas, len(lanes), skip_copies=skip_copies)
            run_pass(refined, lanes, rows, label="Parzen")
            rounded = refined.rounded.values
            with np.errstate(invalid="ignore"):
                values = np.logaddexp(refined.exact.values, rounded)
        else:
            dense = LogSums(packing, sigmas, len(lanes), skip_copies=skip_copies)
            run_pass(dense, lanes, rows, label="Parzen")
            values = rounded = dense.values
        if not rounding:
            return values, np.ones(len(lanes), bool)
        return values, _error_in_nats(values, rounded, len(rows), sigmas, rounding).max(axis=0) < TOLERANCE

    # By themselves, integers cannot tell a copy from a near miss.
    formats = (FLOAT32, FLOAT64) if skip_copies and not any_narrow else SUM_FORMATS
    return accurately(attempt, queries, data, Packing(FLOAT64, frame), lambda: formats)


@np.errstate(all="ignore")
def _error_in_nats(
    values: np.ndarray, rounded: np.ndarray, terms: int, sigmas: np.ndarray, rounding: Rounding
) -> np.ndarray:
    """Of log sums, given the log of the part that came from rounded rows. NaN if there is no telling."""
    variances = 2 * (sigmas[:, None] * rounding.packing.unit) ** 2
    # By Jensen's inequality, those terms' weighted mean r² is at most this.
    squared = variances * np.maximum(math.log(terms) - rounded, 0)
    errors = rounding.of_squared_distance(squared) / variances
    return np.exp(rounded - values + errors) * -np.expm1(-errors)
