"""The mean of independent terms that arrive in batches, with its standard error."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.engine.tasks.runner import run_tasks


@dataclass(frozen=True)
class RunningMean:
    count: int = 0
    mean: Any = 0.0
    squared_deviations: Any = 0.0

    @classmethod
    def of(cls, terms: np.ndarray) -> RunningMean:
        """The terms lie along the last axis."""
        with np.errstate(all="ignore"):
            return cls(terms.shape[-1], terms.mean(axis=-1), terms.var(axis=-1) * terms.shape[-1])

    def __add__(self, other: RunningMean) -> RunningMean:
        if not self.count or not other.count:
            return self if self.count else other
        count = self.count + other.count
        with np.errstate(all="ignore"):
            gap = other.mean - self.mean
            between = gap**2 * (self.count * other.count / count)
            deviations = self.squared_deviations + other.squared_deviations + between
            return RunningMean(count, self.mean + gap * (other.count / count), deviations)

    @property
    def variance(self) -> np.ndarray:
        """Of the mean. NaN for a single term."""
        return np.asarray(self.squared_deviations / (self.count * (self.count - 1) or np.nan))


def mean_over_tasks(
    function: Callable[[Any], RunningMean], tasks: Iterable[Any], **options: Any
) -> RunningMean:
    """The terms of all the tasks together. The options are those of `run_tasks`."""
    terms = RunningMean()

    def merge(_: object, found: RunningMean) -> None:
        nonlocal terms
        terms += found

    run_tasks(function, tasks, merge, **options)
    return terms
