"""How long a run will take: its work, at the speed of a trial on a sample of its own rows."""

import dataclasses
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.progress import in_words
from fastgm.evaluation.families import FAMILIES, Options, work_of

# In multiply-adds. Less work than this takes seconds, and is not worth a trial.
LONG_WORK = 4e12
# A trial is this share of the work, within limits.
TRIAL_SHARE, LEAST_TRIAL_WORK, MOST_TRIAL_WORK = 0.02, 2e10, 1e12
MOST_TRIAL_ENTRIES = 2**25
# Noise in two timings must not make the pairs look free.
LEAST_PAIR_SHARE = 0.2


def seconds_for(works: Mapping[str, float], real: Rows, models: Sequence[Rows], options: Options) -> float:
    """`works` is each family's work on all the models."""
    total = 0.0
    # With a checkpoint, a trial would time the reading of an earlier one.
    quiet = dataclasses.replace(settings.current(), progress=False, announce=None, checkpoint=None)
    with settings.using(quiet):
        for family, work in works.items():
            seconds = _extrapolated(family, work, real, models, options) if work else 0
            budget = options.mmd_options.get("time_budget") if "estimator" in FAMILIES[family].uses else None
            total += min(seconds, budget * len(models)) if budget else seconds
    return total


def _extrapolated(family: str, work: float, real: Rows, models: Sequence[Rows], options: Options) -> float:
    """Trials at two sizes separate the time for pairs from that for rows, which fades in a large search."""
    generated = max(models, key=len)

    def work_at(size: int) -> float:
        return sum(work_of(family, options, min(size, len(real)), min(size, len(generated)), real.width))

    def seconds_at(size: int) -> float:
        start = time.perf_counter()
        FAMILIES[family].compute(sample(real, size), sample(generated, size, seed=1), options)
        return time.perf_counter() - start

    size = max(128, 4 * options.k)
    wanted = min(max(TRIAL_SHARE * work, LEAST_TRIAL_WORK), MOST_TRIAL_WORK)
    while work_at(size) < wanted and size < min(len(real), MOST_TRIAL_ENTRIES // real.width):
        size = math.ceil(1.25 * size)
    seconds_at(size // 2)  # May compile.
    half, whole = seconds_at(size // 2), seconds_at(size)
    pair_share = min(max(2 - 4 * half / whole, LEAST_PAIR_SHARE), 1)
    by_work = work / work_at(size)
    by_rows = sum(map(len, [real, *models])) / (min(size, len(real)) + min(size, len(generated)))
    return whole * (pair_share * by_work + (1 - pair_share) * min(by_rows, by_work))


def forecast_text(seconds: float) -> str:
    return f"this will take about {in_words(max(seconds, 2))}"


@contextmanager
def forecast(work: float, seconds: Callable[[], float]) -> Iterator[None]:
    """Say how long a long run will take, if the settings ask for that. Its passes then need not."""
    current = settings.current()
    if work < LONG_WORK or not (current.progress or current.announce):
        yield
        return
    print(f"fastgm: {forecast_text(seconds())}", file=sys.stderr, flush=True)
    with settings.using(dataclasses.replace(current, announce=None)):
        yield
