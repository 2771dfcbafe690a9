"""Decides from a sample whether a screen should run on principal axes, and on how many."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.pairs.axes import PrincipalAxes
from fastgm.engine.pairs.pilot import Pilot
from fastgm.engine.pairs.plan import PAIR_OVERHEAD
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import together
from fastgm.tiles.packing import Packing
from fastgm.tiles.projection import REACH_GROWTH, SPLIT, Projection, project
from fastgm.tiles.sweep import Pairs

# Smaller passes would end before the axes were found.
FEWEST_PAIRS, LEAST_WORK, FEWEST_ROWS, FEWEST_FEATURES = 4e8, 2e11, 2000, 64
# Wider rows leave too small a sample for the axes, and too large a rounding error in the projection.
MOST_FEATURES = 2**13
AXIS_COUNTS = (16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384)
TRIAL_LANES, TRIAL_ROWS = 192, 2048
# Costs, in a tile's multiply-adds. A pair of heads costs HEAD_OVERHEAD beyond its axes. Finishing a pair by
# itself, and preparing a row, cost a fixed amount and an amount for each feature.
HEAD_OVERHEAD = 20
# Beside coarse bytes, heads are int16.
INT16_AXIS = 1.5
FINISHING, FINISHING_PER_FEATURE = 3000, 5
PREPARING, PREPARING_PER_FEATURE = 100_000, 200
# The estimate is rough, so it must be under this share of the cost of a plain pass.
MOST_COST = 0.8

# From sampled lanes and rows, by index, to each pair's squared reach as [row, lane], or each lane's.
ReachOf = Callable[[np.ndarray, np.ndarray], np.ndarray | float]


def is_long(lanes: Rows, rows: Rows, pairs: Pairs = Pairs.ALL) -> bool:
    """Whether a pass has a shape that could repay projecting and ordering its rows."""
    count, width = len(lanes) * len(rows) / (2 if pairs == Pairs.UNORDERED else 1), rows.width
    has_work = count >= FEWEST_PAIRS and count * (width + PAIR_OVERHEAD) >= LEAST_WORK
    return (
        has_work and min(len(lanes), len(rows)) >= FEWEST_ROWS and FEWEST_FEATURES <= width <= MOST_FEATURES
    )


def could_prune(packing: Packing, lanes: Rows, rows: Rows, pairs: Pairs, pilot: Pilot) -> bool:
    """Whether it is worth finding the axes."""
    if not (packing.format.largest and is_long(lanes, rows, pairs)):
        return False
    # With equal variance in every direction, squared distances have a relative spread of sqrt(1.5 / width).
    low, middle, high = np.sort(pilot.squared.T).T[
        [len(pilot.squared) * percent // 100 for percent in (16, 50, 84)]
    ]
    return bool(np.mean((high - low) / 2 > middle * math.sqrt(2.5 / rows.width)) >= 0.5)


def choose_projection(
    packing: Packing,
    lanes: Rows,
    rows: Rows,
    pairs: Pairs,
    pilot: Pilot,
    reach_of: ReachOf,
    *,
    axes_of: Rows | None = None,
) -> Projection | None:
    """The projection that makes a screen cheapest, or None if a plain pass is about as quick.

    It is on the axes of `rows`, or of `axes_of`. A set with a store keeps them for its other passes.
    """
    if not could_prune(packing, lanes, rows, pairs, pilot):
        return None
    with serial_blas(), settings.using(replace(settings.current(), client=None, checkpoint=None)):
        return _cheapest(packing, lanes, rows, pairs, reach_of, axes_of or rows)


@np.errstate(over="ignore", invalid="ignore")
def _cheapest(
    packing: Packing, lanes: Rows, rows: Rows, pairs: Pairs, reach_of: ReachOf, axes_of: Rows
) -> Projection | None:
    width, sides = rows.width, 2 if pairs == Pairs.UNORDERED else 1
    picked = sample_indices(len(lanes), TRIAL_LANES, seed=2), sample_indices(len(rows), TRIAL_ROWS, seed=3)
    (axes,), reach = together(lambda: axes_of.work(PrincipalAxes()), lambda: reach_of(*picked))
    limits = np.float32(reach * packing.unit * packing.unit * REACH_GROWTH)
    lane_heads, row_heads = (
        project(side.select(own), packing.frame, axes)[0]
        for side, own in zip((lanes, rows), picked, strict=True)
    )
    rows_per_pair = (len(lanes) + len(rows)) / (len(lanes) * len(rows))
    squared, used, costs = np.zeros((len(row_heads), len(lane_heads)), np.float32), 0, {}
    for count in (count for count in AXIS_COUNTS if count < min(MOST_COST * width, axes.shape[1] + 1)):
        left, right, used = row_heads[:, used:count], lane_heads[:, used:count], count
        squared += (
            left @ (-2 * right.T) + np.square(left).sum(axis=1, keepdims=True) + np.square(right).sum(axis=1)
        )
        heads = Projection(packing, axes[:, :count]).head_packing.rows(
            ArrayRows("heads", lane_heads[:, :count])
        )
        allowance = 4 * (1 + 1 / SPLIT) * np.median(heads.errors[: heads.size]) ** 2
        # One visit to an unordered pair serves the reaches of both its rows.
        survivors = sides * np.count_nonzero(squared <= limits + allowance) / squared.size
        of_heads = count * (INT16_AXIS if packing.format.is_coarse else 1) + HEAD_OVERHEAD
        costs[count] = of_heads + survivors * (FINISHING + FINISHING_PER_FEATURE * width)
        costs[count] += rows_per_pair * (PREPARING + (PREPARING_PER_FEATURE + 4 * count) * width)
        if of_heads > min(costs.values()):
            break
    best = min(costs, key=costs.__getitem__)
    if costs[best] > MOST_COST * (width + PAIR_OVERHEAD):
        return None
    axes = axes[:, :best].astype(np.float64)
    # No vector is lengthened by more than this, by Gershgorin's theorem.
    stretch = math.sqrt(np.abs(axes.T @ axes).sum(axis=1).max())
    return Projection(packing, np.ascontiguousarray(axes / (stretch * (1 + 1e-5)), np.float32))
