"""The auto estimator and test, users' kernels, and drift detection."""

import functools

import numpy as np

import fastgm as gm

from .functions import _Jobs
from .jobs import rows, scaled, two


def auto(function):
    def prepare():
        import fastgm.metrics.mmd.drift  # noqa: F401 (a commit without it skips)

        return functools.partial(getattr(gm, function), *two(60_000, 256), estimator="auto")

    return prepare


def radial():
    kernel = gm.RadialKernel(lambda squared: (1 + np.sqrt(squared) / 11) * np.exp(-np.sqrt(squared) / 11))
    return functools.partial(gm.mmd2, *two(15_000, 64), kernel=kernel)


def drift():
    import fastgm.metrics.mmd.drift  # noqa: F401

    reference = gm.Reference(np.random.default_rng(0).normal(size=(1000 + scaled(4000), 32)), metrics="mmd")
    windows = np.array_split(found := rows(5000, 32, seed=1), max(len(found) // 50, 1))
    return lambda: [gm.mmd_test(reference, window) for window in windows]


JOBS = {
    "mmd2": auto("mmd2"),
    "kid": auto("kid"),
    "mmd_test": auto("mmd_test"),
    "radial": radial,
    "drift": drift,
}


class KernelDistances(_Jobs):
    jobs, params = JOBS, (list(JOBS),)
