"""How long a run will take, and what is left of it under a time budget."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from fastgm.evaluation.models import Models
from fastgm.evaluation.real_side import RealSide
from fastgm.evaluation.timing import FIRST_TRIAL_ROWS, Workload, largest_size, measure, sizes_within
from fastgm.scores import Metric

# A forecast's trials take a second for each metric and this many multiply-adds, within limits.
WORK_PER_TRIAL_SECOND, SHORTEST_TRIALS, LONGEST_TRIALS = 2e13, 0.3, 10.0
# Shares of a time budget: the most for encoding and for trials; and of what those leave, for findings.
ENCODING_SHARE, TRIALS_SHARE, FINDINGS_SHARE = 0.7, 0.18, 0.15
# Their work is bounded, so a model's findings never need more than this.
FINDINGS_SECONDS = 15.0


class Allowance(NamedTuple):
    # The most rows of a set for each metric, or None for all of them.
    sizes: Sequence[int | None]
    seconds_for_findings: float | None


def workloads(side: RealSide, models: Models, metrics: Sequence[Metric]) -> list[Workload]:
    matched = [size for each in models.sizes if (size := side.matched_size(each))]
    matched = [*matched, *set(matched)] * (2 if side.holdout else 1)
    shape = side.real.width, len(side.real), models.sizes
    return [
        Workload(each, *shape, [] if each.uses_holdout else matched, side.is_prepared(each))
        for each in metrics
    ]


def encoding_seconds(side: RealSide, models: Models) -> float:
    return sum(models.encoding_seconds) + sum(each.encoding_seconds for each in side.sets)


def forecast_seconds(side: RealSide, models: Models, metrics: Sequence[Metric]) -> float:
    loads = workloads(side, models, metrics)
    allowed = min(
        max(sum(each.cost() for each in loads) / WORK_PER_TRIAL_SECOND, SHORTEST_TRIALS), LONGEST_TRIALS
    )
    # Trials must not wait for a long encoding.
    real, model, *held = (
        each if each.encoding_seconds < allowed else each.subset(FIRST_TRIAL_ROWS // 4, 0)
        for each in (side.real, models.first, *side.sets[1:])
    )
    speeds = [measure(load, real, model, held[0] if held else None, allowed) for load in loads]
    return encoding_seconds(side, models) + sum(speed.seconds() for speed in speeds)


def most_items(side: RealSide, models: Models, metrics: Sequence[Metric], deadline: float) -> int | None:
    """How many items of each set there is time to encode, or None for all."""
    sets = [*zip(models.encoding_seconds, models.sizes, strict=True)]
    sets += [(each.encoding_seconds, len(each)) for each in side.sets]
    largest = max((count for seconds, count in sets if seconds), default=0)
    size = largest_size(
        lambda size: sum(seconds * min(size / count, 1) for seconds, count in sets if seconds),
        ENCODING_SHARE * (deadline - time.monotonic()),
        max(32, *(2 * metric.fewest_rows for metric in metrics)),
        largest,
    )
    return size if size < largest else None


def allowance(side: RealSide, models: Models, metrics: Sequence[Metric], deadline: float) -> Allowance:
    for each in filter(None, [*side.sets, models.first]):
        _ = each.rows  # Encoded now, so that the trials time the metrics alone.
    deadline -= sum(models.encoding_seconds[1:])
    for_trials = TRIALS_SHARE * max(deadline - time.monotonic(), 0) / max(len(metrics), 3)
    loads = workloads(side, models, metrics)
    speeds = [measure(load, side.real, models.first, side.holdout, for_trials) for load in loads]
    left = max(deadline - time.monotonic(), 0)
    for_findings = min(FINDINGS_SHARE * left, FINDINGS_SECONDS * len(models.sizes))
    for_findings *= side.settings["findings"]
    return Allowance(sizes_within(speeds, left - for_findings), for_findings / len(models.sizes))
