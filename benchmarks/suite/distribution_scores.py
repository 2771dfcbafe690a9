"""MAUVE, the sliced Wasserstein distance, and samples that arrive in batches."""

import numpy as np

import fastgm as gm

from .functions import _Jobs
from .jobs import on, two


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


class DistributionScores(_Jobs):
    jobs, params = JOBS, (list(JOBS),)
