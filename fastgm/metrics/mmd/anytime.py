"""The anytime estimator: tiles of shuffled rows, until the error is small enough or time is up."""

import functools
import itertools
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
from fastgm.metrics.mmd.auto.estimate import Shortcut, fixed_work, pair_work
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
# Whatever the options, more pairs cannot help within this multiple of that error.
FINAL_MULTIPLE = 1.02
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
    run = _Run(x, y, kernel, rng, given, started)
    run.visit_tiles()
    if run.reason == "shortcut":
        summary = Shortcut(x, y, run.affordable_work()).summary(kernel, rng)
        if summary:
            share = run.pairs / run.all_pairs + summary.share_of_pairs
            return summary.result(
                x, y, kernel, "anytime", biased=False, **given, share_of_pairs=share, stopped_by="converged"
            )
        run.shortcut_work, run.reason = math.inf, "finished"
        run.visit_tiles()
    outcome: dict[str, Any] = given | {"share_of_pairs": run.pairs / run.all_pairs, "stopped_by": run.reason}
    return mmd_result(
        run.values, run.variances, kernel, estimator="anytime", n_x=len(x), n_y=len(y), **outcome
    )


class _Run:
    def __init__(
        self,
        x: Rows,
        y: Rows,
        kernel: Kernel,
        rng: np.random.Generator,
        given: dict[str, float],
        started: float,
    ) -> None:
        self.sides, self.given, self.size = (x, y), given, _part_size(x.width)
        self.deadline = started + given.get("time_budget", math.inf)
        self.parts = [random_parts(len(side), math.ceil(len(side) / self.size), rng) for side in (x, y)]
        packing = choose_packing(x, y, kernel, survey=False)
        reach = 2 * max(float(lengths_of(sample(side, TRIAL_ROWS), packing.frame).max()) for side in (x, y))
        self.visit = functools.partial(_visit, kernel, packing, reach)
        self.tally = Tally(list(map(len, self.parts)), [feature_variance(side, kernel) for side in (x, y)])
        self.all_pairs, self.shortcut_work = (
            math.comb(len(x) + len(y), 2),
            fixed_work(len(x), len(y), x.width),
        )
        self.values = self.variances = np.empty(0)
        self.merged = self.balanced_steps = self.pairs = 0
        self.reason, self.began = "finished", time.monotonic()

    def visit_tiles(self) -> None:
        x, y = self.sides
        planned = itertools.islice(schedule(*map(len, self.parts)), self.merged, None)
        run_tasks(
            self.visit,
            itertools.starmap(self._step, planned),
            self._merge,
            label="anytime MMD",
            total=math.comb(len(self.parts[0]) + len(self.parts[1]) + 1, 2),
            amount=lambda step: len(step.tiles),
            task_bytes=2**22 + 8 * self.size * x.width * max(x.dtype.itemsize, y.dtype.itemsize),
            uses_blas=False,
        )

    def affordable_work(self) -> float:
        """Half of what the time that is left allows, at the speed so far."""
        now = time.monotonic()
        return pair_work(*self.sides, self.pairs) * (self.deadline - now) / max(now - self.began, 1e-9) / 2

    def _step(self, tiles: list[PortionPair], balanced: bool) -> Step:
        used = dict.fromkeys(part for tile in tiles for part in tile)
        return Step(
            tiles, {p: picked(self.sides[p.side], self.parts[p.side][p.number]) for p in used}, balanced
        )

    def _merge(self, step: Step, found: list[MatrixMoments]) -> bool:
        self.merged += 1
        for tile, moments in zip(step.tiles, found, strict=True):
            self.tally.add(tile, moments)
        if step.balanced:
            self.values, self.variances = self.tally.estimate()
            self.balanced_steps, self.pairs = self.balanced_steps + 1, self.tally.pair_count
        if self.pairs == self.all_pairs:
            return True
        reason = self._reason_to_stop(step.balanced)
        self.reason = reason or ("time budget" if time.monotonic() >= self.deadline else "finished")
        return self.reason != "finished"

    def _reason_to_stop(self, balanced: bool) -> str | None:
        value, error = abs(self.values[-1]), math.sqrt(self.variances[-1])
        if not math.isfinite(value):
            return "tolerance"
        tolerances = [self.given[name] for name in ("rtol", "atol") if name in self.given]
        if self.balanced_steps < FEWEST_STEPS or (tolerances and not any(tolerances)):
            return None
        final = self.tally.final_error(*map(len, self.sides)) if balanced else 0
        rtol, atol = self.given.get("rtol", 0), self.given.get("atol", 0)
        if not self.given:
            rtol = DEFAULT_RTOL
            atol = max(DEFAULT_SHARE_OF_SPREAD * self.tally.kernel_spread, DEFAULT_MULTIPLE_OF_FINAL * final)
        if error <= max(rtol * value, atol) and (rtol * value or atol or not self.given):
            return "tolerance"
        if error <= FINAL_MULTIPLE * final and 2 * self.pairs < self.all_pairs:
            return "converged"
        # The error falls with the root of the pairs at best, and the value may yet turn out larger.
        goal = max(rtol * (value + 2 * error), atol, final)
        needed = pair_work(*self.sides, self.pairs * (error / goal) ** 2) if goal else 0
        return "shortcut" if self.shortcut_work < min(needed, self.affordable_work()) else None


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
