"""The anytime estimator: tiles of shuffled rows, until the error is small enough or time is up."""

import functools
import math
import numbers
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, concatenate
from fastgm.data.sampling import sample
from fastgm.engine.pairs.block_cache import PackedRows
from fastgm.engine.pairs.plan import LANE_STEP, LEAST_TASK_WORK, work
from fastgm.engine.pairs.survey import lengths_of
from fastgm.engine.shuffle import Fetched, picked, random_parts
from fastgm.engine.sums.two_sample import (
    TRIAL_ROWS,
    MatrixMoments,
    choose_packing,
    moments_between,
    moments_within,
)
from fastgm.engine.tasks.runner import run_tasks
from fastgm.errors import InputError
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.result import MMD, mmd_result
from fastgm.metrics.mmd.tally import Portion, PortionPair, Tally
from fastgm.metrics.mmd.variance import feature_variance
from fastgm.tiles.packing import Packing

# Fetching and packing a row costs about as much as pairing it with several hundred.
FEWEST_PART_ROWS, MOST_PART_ROWS = 512, 2048
MOST_PART_ENTRIES = 2**23
# With no options: this share of the value or, for a value near 0, of the kernel's own spread.
DEFAULT_RTOL, DEFAULT_SHARE_OF_SPREAD = 0.05, 2e-4
# Or this multiple of the error that all the pairs would leave, which is little gain for far more time.
DEFAULT_MULTIPLE_OF_FINAL = 1.2
# One tile may miss a rare kind of row altogether, and then understate the error.
FEWEST_STEPS = 4


@dataclass(frozen=True)
class Step:
    tiles: list[PortionPair]
    rows: dict[Portion, Rows]
    # Whether each row now weighs the same within its set as across, which cancels its own effect.
    balanced: bool


def anytime_mmd(
    x: Rows,
    y: Rows,
    kernel: Kernel,
    rng: np.random.Generator,
    *,
    started: float,
    rtol: float | None = None,
    atol: float | None = None,
    time_budget: float | None = None,
) -> MMD:
    options = {"rtol": rtol, "atol": atol, "time_budget": time_budget}
    given = {name: _not_negative(name, value) for name, value in options.items() if value is not None}
    size = _part_size(x.width)
    parts = [random_parts(len(side), math.ceil(len(side) / size), rng) for side in (x, y)]
    packing = choose_packing(x, y, kernel, survey=False)
    reach = 2 * max(float(lengths_of(sample(side, TRIAL_ROWS), packing.frame).max()) for side in (x, y))
    tally = Tally([len(side) for side in parts], [feature_variance(side, kernel) for side in (x, y)])
    all_pairs = math.comb(len(x) + len(y), 2)
    estimates, steps, pairs, reason = (np.empty(0), np.empty(0)), 0, 0, "finished"

    def merge(step: Step, found: list[MatrixMoments]) -> bool:
        nonlocal estimates, steps, pairs, reason
        for tile, moments in zip(step.tiles, found, strict=True):
            tally.add(tile, moments)
        if step.balanced:
            estimates, steps, pairs = tally.estimate(), steps + 1, tally.pair_count
        if pairs == all_pairs:
            return True
        value, error = estimates[0][-1], math.sqrt(estimates[1][-1])
        if given:
            wanted = max(given.get("rtol", 0) * abs(value), given.get("atol", 0))
        else:
            wanted = max(
                DEFAULT_RTOL * abs(value),
                DEFAULT_SHARE_OF_SPREAD * tally.kernel_spread,
                DEFAULT_MULTIPLE_OF_FINAL * tally.final_error(len(x), len(y)) if step.balanced else 0,
            )
        if not math.isfinite(value) or (steps >= FEWEST_STEPS and error <= wanted and (wanted or not given)):
            reason = "tolerance"
        elif time.monotonic() - started >= given.get("time_budget", math.inf):
            reason = "time budget"
        return reason != "finished"

    def step_of(tiles: list[PortionPair], balanced: bool) -> Step:
        used = dict.fromkeys(part for tile in tiles for part in tile)
        return Step(tiles, {p: picked((x, y)[p.side], parts[p.side][p.number]) for p in used}, balanced)

    run_tasks(
        functools.partial(_visit, kernel, packing, reach),
        (step_of(*planned) for planned in schedule(*map(len, parts))),
        merge,
        label="anytime MMD",
        total=math.comb(len(parts[0]) + len(parts[1]) + 1, 2),
        amount=lambda step: len(step.tiles),
        task_bytes=2**22 + 8 * size * x.width * max(x.dtype.itemsize, y.dtype.itemsize),
    )
    values, variances = estimates
    outcome: dict[str, Any] = given | {"share_of_pairs": pairs / all_pairs, "stopped_by": reason}
    return mmd_result(values, variances, kernel, estimator="anytime", n_x=len(x), n_y=len(y), **outcome)


def _part_size(width: int) -> int:
    """Small enough, where possible, for a tile to be one sweep, so that its rows are packed once."""
    size = MOST_PART_ROWS
    while size > FEWEST_PART_ROWS and work(size, size, width) > LEAST_TASK_WORK:
        size -= LANE_STEP
    return max(min(size, MOST_PART_ENTRIES // width), 16)


def schedule(x_parts: int, y_parts: int) -> Iterator[tuple[list[PortionPair], bool]]:
    """Every pair of parts once, in steps, and whether the tiles so far are balanced.

    New rows help most, so the diagonals come first. The surplus of the larger set comes last,
    since by then the smaller one limits the accuracy.
    """
    common = min(x_parts, y_parts)
    for shift in range(common // 2 + 1):
        for first in range(shift if 2 * shift == common else common):
            second = (first + shift) % common
            x1, x2, y1, y2 = (Portion(side, number) for side in (0, 1) for number in (first, second))
            yield [(x1, x2), (y1, y2), (x1, y2), *([(x2, y1)] if shift else [])], True
    larger = int(y_parts > x_parts)
    for number in range(common, max(x_parts, y_parts)):
        new = Portion(larger, number)
        for other in range(number + 1):
            across = [(new, Portion(1 - larger, other))] if other < common else []
            yield [(new, Portion(larger, other)), *across], other == number


def _visit(kernel: Kernel, packing: Packing, reach: float, step: Step) -> list[MatrixMoments]:
    rows = {part: Fetched(source) for part, source in step.rows.items()}
    if max(lengths_of(part, packing.frame).max() for part in rows.values()) > reach:
        # The packing was chosen on a sample that had no row as far out as this.
        held = list(rows.values())
        packing = choose_packing(held[0], concatenate(held[1:] or held, held[-1].name), kernel)
    kept = {part: PackedRows(held, packing) for part, held in rows.items()}
    return [
        moments_within(kept[left], kernel, packing)
        if left == right
        else moments_between(kept[left], kept[right], kernel, packing)
        for left, right in step.tiles
    ]


def _not_negative(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number of at least 0, not {value!r}")
    return float(value)
