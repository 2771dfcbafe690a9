"""MAUVE, the sliced Wasserstein distance, and samples that arrive in batches."""

import numpy as np

import fastgm as gm

from .jobs import on, two, warmed_up


def batches():
    from fastgm.data.batches import BatchSpool  # noqa: F401 (a commit without it skips)

    x, y = two(50_000, 256)
    return lambda: gm.frechet_distance(x, iter(np.array_split(y, len(y) // 64)))


JOBS = {
    "mauve": on("mauve", 10_000, 384),
    "sliced_wasserstein": on("sliced_wasserstein", 10_000, 384),
    "sliced_wasserstein_unequal": on("sliced_wasserstein", 10_000, 64, 7000),
    "batches": batches,
}


class DistributionScores:
    params, param_names = (list(JOBS),), ("job",)
    number, warmup_time, rounds, repeat = 1, 0, 1, (5, 5, 30.0)

    def setup(self, job):
        self.call = warmed_up(JOBS[job])

    def time_call(self, job):
        self.call()

    def peakmem_call(self, job):
        self.call()
