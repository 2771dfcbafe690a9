"""Sums for each query, in the fastest format that is accurate enough for that query.

Rounding errors are modelled as noise, five standard deviations wide. The model is checked on a
float64 sample of the actual data and widened where the data is worse. Queries whose result it
cannot vouch for are done again in the next finer format.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample, sample_indices
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.engine.pairs.pilot import PILOT_LANES, PILOT_ROWS
from fastgm.engine.pairs.survey import is_small, lengths_of
from fastgm.engine.tasks import settings
from fastgm.simd.microkernels import FLOAT_CHUNK
from fastgm.tiles.expanded import ExpandedPacking
from fastgm.tiles.formats import FLOAT32, FLOAT64, INT16, Format
from fastgm.tiles.frame import Frame
from fastgm.tiles.packing import LONGEST, Packing

# The promise is 1e-4, of the terms' magnitudes or in nats. The rest is for exp and the additions.
TOLERANCE = 9e-5
# Five standard deviations of a coordinate's rounding error, over the row's length.
INT16_NOISE, FLOAT32_NOISE = 4e-5, 1.5e-7
# A format is worth a pass if it would settle this share of the queries.
WORTHWHILE_SHARE = 0.6
# For this few, a pass is mostly packing the rows, and a second one would cost more than int16 saved.
FEW_QUERIES = 256
MEAN_SAMPLE = 128
# Narrower rows, or fewer multiply-adds, would not repay the trial of one more kind of tile.
LEAST_EXPANDED_WIDTH, LEAST_EXPANDED_WORK = 48, 2e9


@dataclass(frozen=True)
class Rounding:
    """How far the tile entries of some queries can be off. All is in the frame's unit."""

    packing: Packing
    lengths: np.ndarray
    longest_row: float
    inflation: float = 1.0

    def of_squared_distance(self, squared: np.ndarray) -> np.ndarray:
        distance, width = np.sqrt(squared), len(self.packing.frame.centre)
        both = np.hypot(self.lengths, np.minimum(self.lengths + distance, self.longest_row))
        if self.packing.format == INT16:
            error = 2 * INT16_NOISE * distance * both + (4e-7 + 1e-10 * width) * both**2
        elif isinstance(self.packing, ExpandedPacking):
            both = np.hypot(both, 2 * self.packing.shift)
            error = 2 * FLOAT32_NOISE * distance * both + self.packing.cancellation * both**2
        else:
            error = 2 * FLOAT32_NOISE * distance * both + _summation_noise(width) * squared
        return self.inflation * error

    def of_dot_product(self) -> np.ndarray:
        is_integer, width = self.packing.format == INT16, len(self.packing.frame.centre)
        noise = math.sqrt(2) * INT16_NOISE if is_integer else _summation_noise(width)
        return self.inflation * noise * self.lengths * self.longest_row


def _summation_noise(width: int) -> float:
    """For the worst case, in which the terms are equal."""
    return 2e-7 + 2.2e-8 * (FLOAT_CHUNK + width / FLOAT_CHUNK)


# Computes the results (last axis: the query) for queries against the rows with the given indices
# (None for all), and says which queries are accurate. Without a `Rounding` all are.
Attempt = Callable[[Packing, Rows, np.ndarray | None, Rounding | None], tuple[np.ndarray, np.ndarray]]


def accurately(
    attempt: Attempt,
    queries: Rows,
    rows: Rows,
    exact: Packing,
    formats: Callable[[], tuple[Format, ...]],
    *,
    may_expand: bool,
) -> np.ndarray:
    """`exact` is the float64 packing; the others differ from it in their format.

    `may_expand` is whether a float32 tile may lose the digits of close pairs, as integer tiles do.
    """
    if settings.current().precision == "float64" or is_small(len(queries), len(rows), rows.width):
        return attempt(exact, queries, None, None)[0]
    frame = _about_mean(rows, exact.frame) if exact.distances else exact.frame
    exact = replace(exact, frame=frame)
    lengths, longest_row = lengths_of(queries, frame), float(lengths_of(rows, frame).max())
    results = np.empty(0)
    pending = np.arange(len(queries))
    for packing in _packings(exact, formats(), lengths, rows, may_expand):
        rounding = None
        if packing.format != FLOAT64:
            if is_small(len(pending), len(rows), rows.width):
                continue
            inflation = _rehearse(
                attempt, queries.select(pending), rows, Rounding(packing, lengths[pending], longest_row)
            )
            if inflation is None:
                continue
            rounding = Rounding(packing, lengths[pending], longest_row, inflation)
        found, accurate = attempt(
            packing, queries.select(pending) if results.size else queries, None, rounding
        )
        if results.size:
            results[..., pending] = found
        else:
            results = found
        pending = pending[~(accurate & (lengths[pending] < LONGEST))]
        if not len(pending):
            break
    return results


def _about_mean(rows: Rows, frame: Frame) -> Frame:
    """Errors grow with the rows' lengths, which for skewed features are shorter from the mean."""
    few, centre = sample(rows, MEAN_SAMPLE), frame.centre.copy()
    lengths = lengths_of(few, frame)
    # Without the outliers, which would take it away from all the other rows.
    usual = few.take(np.flatnonzero(lengths <= 2 * np.median(lengths)))
    centre[: rows.width] += (usual - centre[: rows.width]).mean(axis=0)
    return Frame(centre, frame.unit)


def _packings(
    exact: Packing, formats: tuple[Format, ...], lengths: np.ndarray, rows: Rows, may_expand: bool
) -> Iterator[Packing]:
    """Quickest first. `lengths` are those of the queries."""
    is_long = (
        rows.width >= LEAST_EXPANDED_WIDTH and len(lengths) * len(rows) * rows.width >= LEAST_EXPANDED_WORK
    )
    for format in formats:
        if format == FLOAT32 and may_expand and is_long:
            yield ExpandedPacking.about(exact.frame, rows.width, float(np.median(lengths)))
        yield replace(exact, format=format)


def _rehearse(attempt: Attempt, queries: Rows, rows: Rows, rounding: Rounding) -> float | None:
    """Try a format on a sample. Returns the factor to widen the model by, or None if it is no use."""
    if rounding.longest_row >= LONGEST:
        return None
    packing, least_share = rounding.packing, WORTHWHILE_SHARE
    if packing.format == INT16 and len(queries) <= FEW_QUERIES:
        least_share = 1.0
    picked, picked_rows = (
        sample_indices(len(queries), PILOT_LANES, seed=1),
        sample_indices(len(rows), PILOT_ROWS),
    )
    queries, few_rows = queries.select(picked), sample(rows, PILOT_ROWS // 4)
    model = Rounding(packing, rounding.lengths[picked], rounding.longest_row)
    with np.errstate(all="ignore"):
        truth = pair_matrix(Packing(FLOAT64, packing.frame, packing.distances), queries, few_rows)
        truth = truth * packing.unit * packing.unit
        allowed = model.of_squared_distance(truth) if packing.distances else model.of_dot_product()
        excess = np.abs(pair_matrix(packing, queries, few_rows) - truth) / (allowed + 1e-30)
    inflation = max(float(np.nanmax(excess)), 1.0)
    widened = Rounding(packing, model.lengths, model.longest_row, inflation)
    return inflation if attempt(packing, queries, picked_rows, widened)[1].mean() >= least_share else None
