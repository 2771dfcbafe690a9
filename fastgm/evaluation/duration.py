"""How long a run will take: its work, at the speed of a trial on a sample of its own rows."""

import dataclasses
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from fastgm.data import Rows
from fastgm.engine import settings
from fastgm.engine.progress import _duration
from fastgm.engine.survey import sample
from fastgm.evaluation.families import FAMILIES, Options, work_of

# In multiply-adds. Less work than this takes seconds, and is not worth a trial.
LONG_WORK = 4e12
TRIAL_WORK, WARM_UP_WORK = 4e10, 1e9
MOST_TRIAL_ENTRIES = 2**24


def seconds_for(
    works: Mapping[str, float], real: Rows, generated: Rows, options: Options, models: int
) -> float:
    """`works` is each family's work on all the `models`."""
    total = 0.0
    # With a checkpoint, a trial would time the reading of an earlier one.
    with settings.using(
        dataclasses.replace(settings.current(), progress=False, announce=None, checkpoint=None)
    ):
        for family, work in works.items():
            if work:
                _speed(family, real, generated, options, WARM_UP_WORK)  # May compile.
                seconds = work / _speed(family, real, generated, options, TRIAL_WORK)
                budget = (
                    options.mmd_options.get("time_budget") if "estimator" in FAMILIES[family].uses else None
                )
                total += min(seconds, budget * models) if budget else seconds
    return total


def _speed(family: str, real: Rows, generated: Rows, options: Options, wanted: float) -> float:
    def work_at(size: int) -> float:
        return sum(work_of(family, options, min(size, len(real)), min(size, len(generated)), real.width))

    size = max(64, 2 * options.k)
    while work_at(size) < wanted and size < min(len(real), MOST_TRIAL_ENTRIES // real.width):
        size = math.ceil(1.25 * size)
    start = time.perf_counter()
    FAMILIES[family].compute(sample(real, size), sample(generated, size, seed=1), options)
    return work_at(size) / (time.perf_counter() - start)


def forecast_text(seconds: float) -> str:
    return f"this will take about {_duration(max(seconds, 2))}"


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
