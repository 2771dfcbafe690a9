"""`mmd2`, the front door to the estimators."""

import numpy as np

from fastgm.data import Samples, matching_rows
from fastgm.errors import one_of
from fastgm.kernels import Kernel
from fastgm.metrics.bandwidth import resolve_kernel
from fastgm.metrics.mmd.linear import linear_mmd
from fastgm.metrics.mmd.quadratic import quadratic_mmd
from fastgm.metrics.mmd.result import MMD

ESTIMATORS = ("unbiased", "biased", "linear")


def mmd2(
    x: Samples,
    y: Samples,
    *,
    kernel: Kernel | None = None,
    estimator: str = "unbiased",
    rng: int | np.random.Generator | None = 0,
    shuffle: bool = True,
) -> MMD:
    """The squared maximum mean discrepancy, E k(x, x') + E k(y, y') - 2 E k(x, y), with its standard error.

    kernel: by default a Gaussian whose sigma is the median distance within `x`.
    estimator: "unbiased" and "biased" use every pair; "linear" uses each row once.
    shuffle: False takes the rows in the given order, which is only right if that order is random.
    """
    one_of("estimator", estimator, ESTIMATORS)
    x, y = matching_rows(x=x, y=y)
    for rows in (x, y):
        rows.require(2, "MMD")
    kernel = resolve_kernel(kernel, x, y)
    if estimator == "linear":
        return linear_mmd(x, y, kernel, np.random.default_rng(rng) if shuffle else None)
    return quadratic_mmd(x, y, kernel, biased=estimator == "biased")
