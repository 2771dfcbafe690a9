"""Gaussian kernel sums for each query, in log space."""

import math

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import run_pass
from fastgm.engine.pairs.pilot import Pilot
from fastgm.engine.pairs.pruned_pass import BLOCK_ROWS, run_screen
from fastgm.engine.pairs.survey import check_before_long_pass, choose_frame, is_small
from fastgm.engine.search import find_nearest
from fastgm.engine.search.pruning import choose_projection
from fastgm.engine.sums.rounding import TOLERANCE, Rounding, accurately
from fastgm.engine.tasks import settings
from fastgm.reductions.log_sums import LogSums, ScreenedLogSums
from fastgm.reductions.refined_log_sums import RefinedLogSums
from fastgm.tiles.expanded import ExpandedPacking
from fastgm.tiles.formats import FLOAT32, FLOAT64, SUM_FORMATS
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs

# Terms more than ln n + this below the largest add up to under e^-12 = 6e-6 of it.
NEGLIGIBLE_NATS = 12
# Where rows lie over this many bandwidths apart, even float32 is too coarse for the largest terms.
STEEP = 8
# A query then has this many terms computed exactly, for each so many rows.
EXACT_TERMS, EXACT_TERMS_IN = 24, 10_000
# Expanded float32 needs fewer: this many where a window begins to be steep, and no more than that.
FEW_EXACT_TERMS = 5, 15


def log_sums(queries: Rows, data: Rows, sigmas: np.ndarray, *, skip_copies: bool = False) -> np.ndarray:
    """log Σ exp(-r² / 2 sigma²) as [bandwidth, query]. With `skip_copies`, over rows with r > 0.

    Narrow bandwidths, for which few terms matter, need only a screen. Wide ones need every term.
    """
    frame = choose_frame(data)
    is_refined, steepness = False, 0.0
    if settings.current().precision == "auto" and not is_small(len(queries), len(data), data.width):
        check_before_long_pass(queries, data, frame)
        pilot = Pilot.of(queries, data, frame)
        nearest = pilot.kth_smallest(1 / len(data))
        with np.errstate(over="ignore"):
            margins = 2 * sigmas**2 * (math.log(len(data)) + NEGLIGIBLE_NATS)
        shares = np.array([np.mean(pilot.squared <= nearest + margin) for margin in margins])
        # A pair computed by itself costs about as much as 15 in a dense tile, and much more if it is short.
        narrow = shares * (15 + 4000 / data.width) < 1
        if narrow.all():
            return _screened(queries, data, sigmas, pilot, float(margins.max()), skip_copies)
        with np.errstate(over="ignore"):
            steepness = float(np.median(pilot.squared) / (STEEP * sigmas.min()) ** 2)
        is_refined = bool(narrow.any()) or steepness > 1

    def attempt(
        packing: Packing, lanes: Rows, picked: np.ndarray | None, rounding: Rounding | None
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = data if picked is None else data.select(picked)
        if rounding and is_refined:
            few = min(FEW_EXACT_TERMS[0] * steepness, FEW_EXACT_TERMS[1])
            terms = few if isinstance(packing, ExpandedPacking) else EXACT_TERMS
            refined = RefinedLogSums(
                packing, sigmas, len(lanes), terms / min(len(data), EXACT_TERMS_IN), skip_copies=skip_copies
            )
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
    formats = (FLOAT32, FLOAT64) if skip_copies and not is_refined else SUM_FORMATS
    return accurately(
        attempt, queries, data, Packing(FLOAT64, frame), lambda: formats, may_expand=not skip_copies
    )


def _screened(
    queries: Rows, data: Rows, sigmas: np.ndarray, pilot: Pilot, margin: float, skip_copies: bool
) -> np.ndarray:
    """Of the terms whose squared distance is within `margin` of the nearest."""

    def reach_of(lanes: np.ndarray, _: np.ndarray) -> np.ndarray:
        # Each task knows only of the nearest row in its own block.
        block = sample(data, BLOCK_ROWS // 2)
        return find_nearest(queries.select(lanes), block, 1, skip_copies=skip_copies).values[:, 0] + margin

    packing = pilot.coarsest_screen(pilot.kth_smallest(1 / len(data)) + margin)
    projection = choose_projection(packing, queries, data, Pairs.ALL, pilot, reach_of)
    sums = ScreenedLogSums(packing, sigmas, len(queries), margin, skip_copies=skip_copies)
    run_screen(sums, projection, queries, data, label="Parzen")
    return sums.values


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
