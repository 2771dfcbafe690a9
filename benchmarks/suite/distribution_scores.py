"""MAUVE, the sliced Wasserstein distance, KL of wide rows, a drift monitor, and batches."""

import numpy as np

import fastgm as gm

from .functions import _Jobs
from .jobs import on, two


def batches():
    from fastgm.data.batches import BatchSpool  # noqa: F401 (a commit without it skips)

    x, y = two(50_000, 256)
    return lambda: gm.frechet_distance(x, iter(np.array_split(y, len(y) // 64)))


def drift():
    from fastgm.metrics.mmd.drift import is_window  # noqa: F401 (a commit without it skips)

    x, y = two(20_000, 128)
    reference = gm.Reference(x, metrics="mmd", baseline=False, findings=False)
    return lambda: gm.mmd_test(reference, y[: len(x) // 100])


JOBS = {
    "mauve": on("mauve", 10_000, 384),
    "sliced_wasserstein": on("sliced_wasserstein", 10_000, 384),
    "sliced_wasserstein_unequal": on("sliced_wasserstein", 10_000, 64, 7000),
    "mauve_wide": on("mauve", 3000, 1280),
    "kl_bound": on("kl_divergence", 20_000, 50),
    "drift": drift,
    "batches": batches,
}


class DistributionScores(_Jobs):
    jobs, params = JOBS, (list(JOBS),)
