"""How long a metric takes at any size, from trials on random rows, and the sizes that fit a time budget."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from fastgm.compiler.events import compile_events
from fastgm.engine.tasks import settings
from fastgm.scores import Metric
from fastgm.scores.sets import ScoredSet

FIRST_TRIAL_ROWS = 256
# A trial that takes this many times the last has probably compiled something, and is repeated.
SUSPICIOUS_GROWTH = 5
# Fixed costs fade, and large searches skip more, so time may grow more slowly than cost, by up to this power.
FADING_POWER = 0.1
# Reading all of a set in order costs no more than fetching this share of its rows at random.
DENSE_SHARE = 0.25


@dataclass(frozen=True)
class Workload:
    """One metric's part of a run."""

    metric: Metric
    width: int
    real: int
    models: Sequence[int]
    # The sizes of the sides of each comparison with real data.
    matched: Sequence[int]
    # Whether the work on the whole real set is stored already.
    prepared: bool

    @property
    def largest(self) -> int:
        return max(0 if self.metric.uses_holdout else self.real, *self.models)

    def cost(self, size: float = math.inf) -> float:
        """With at most `size` rows of each set."""
        n = self.real if self.metric.uses_holdout else int(min(self.real, size))
        costs = [self.metric.cost(n, int(min(m, size)), self.width) for m in self.models]
        sides = [int(min(side, size)) for side in self.matched]
        own = 0 if self.prepared and n == self.real else costs[0].real
        beside = sum(sum(self.metric.cost(side, side, self.width)) for side in sides)
        return own + sum(cost.per_model for cost in costs) + beside


@dataclass(frozen=True)
class Speed:
    """The last trial of a workload."""

    workload: Workload
    size: int
    seconds_per_cost: float
    # Of fetching that many random rows of one set.
    fetching_seconds: float
    # The power of the size by which time grew faster than the metric's stated cost. Often negative.
    excess_growth: float

    def seconds(self, size: float = math.inf) -> float:
        load = self.workload
        growth = max(min(size, load.largest) / self.size, 1)
        computing = self.seconds_per_cost * load.cost(size) * growth ** max(self.excess_growth, -FADING_POWER)
        fetched = min(size, DENSE_SHARE * load.largest) / self.size * (1 + len(load.models))
        return computing + self.fetching_seconds * fetched


def measure(
    workload: Workload, real: ScoredSet, model: ScoredSet, holdout: ScoredSet | None, seconds: float
) -> Speed:
    """Trials on twice as many rows each time, for about `seconds` in all."""
    metric = workload.metric
    alone = dataclasses.replace(workload, models=[len(model)], matched=[], prepared=False)
    draws = iter(range(2**32))

    def trial(size: int) -> tuple[float, float]:
        """The seconds to compute and to fetch, with fresh rows and stores as the run will have."""
        start, draw = time.perf_counter(), next(draws)
        first = real if metric.uses_holdout else real.gathered(size, draw, 4).afresh()
        second, fetched = model.gathered(size, draw, 6).afresh(), time.perf_counter()
        metric.fitted(first, holdout and holdout.subset(size, draw, 5)).compute(first, second)
        return time.perf_counter() - fetched, fetched - start

    # With a checkpoint, a trial would time the reading of an earlier one.
    quiet = dataclasses.replace(settings.current(), progress=False, announce=None, checkpoint=None)
    size, previous, excesses = max(FIRST_TRIAL_ROWS, 4 * metric.fewest_rows), 0.0, [0.0]
    with settings.using(quiet):
        while True:
            compiled = compile_events()
            taken, fetching = trial(size)
            if compile_events() != compiled or taken > max(SUSPICIOUS_GROWTH * previous, seconds / 4):
                taken, fetching = min((taken, fetching), trial(size))
            cost = max(alone.cost(size), 1)
            if previous:
                stated = math.log2(cost / max(alone.cost(size // 2), 1))
                excesses.append(min(math.log2(taken / previous), 2) - stated)
            if 4 * (taken + fetching) > seconds or size >= alone.largest:
                # Over two doublings, since one slow trial would be magnified.
                return Speed(workload, size, taken / cost, fetching / 2, fmean(excesses[-2:]))
            size, previous = 2 * size, taken


def sizes_within(speeds: Sequence[Speed], seconds: float) -> list[int | None]:
    """The most rows of a set for each metric, or None for all. What a quick one leaves goes to the others."""
    sizes: list[int | None] = [None] * len(speeds)
    order = sorted(range(len(speeds)), key=lambda place: speeds[place].seconds())
    for done, place in enumerate(order):
        speed, share = speeds[place], seconds / (len(order) - done)
        if speed.seconds() > share:
            fewest = max(FIRST_TRIAL_ROWS, 4 * speed.workload.metric.fewest_rows)
            size = largest_size(speed.seconds, share, fewest, speed.workload.largest)
            # Picking nearly all the rows saves no time.
            sizes[place] = size if size < 0.9 * speed.workload.largest else None
        seconds -= speed.seconds(sizes[place] or math.inf)
    return sizes


def largest_size(seconds_at: Callable[[int], float], seconds: float, fewest: int, most: int) -> int:
    """To two digits, and never below `fewest`."""
    size = most
    while size > fewest and seconds_at(size) > seconds:
        size = int(float(f"{0.94 * size:.2g}"))
    return max(size, fewest)
