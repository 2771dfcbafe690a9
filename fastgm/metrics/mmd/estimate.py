"""`mmd2`, the front door to the estimators."""

import time
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.errors import InputError, generator, one_of
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.anytime import anytime_mmd
from fastgm.metrics.mmd.bandwidth import resolve_kernel
from fastgm.metrics.mmd.block import block_mmd
from fastgm.metrics.mmd.linear import linear_mmd
from fastgm.metrics.mmd.quadratic import quadratic_mmd
from fastgm.metrics.mmd.result import MMD

ESTIMATORS = ("unbiased", "biased", "linear", "block", "anytime")


def mmd2(
    x: Samples,
    y: Samples,
    *,
    kernel: Kernel | None = None,
    estimator: str = "unbiased",
    rng: int | np.random.Generator | None = 0,
    shuffle: bool = True,
    block_size: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    time_budget: float | None = None,
) -> MMD:
    """The squared maximum mean discrepancy, E k(x, x') + E k(y, y') - 2 E k(x, y), with its standard error.

    kernel: by default a Gaussian whose sigma is the median distance within `x`.
    estimator: "unbiased" and "biased" use every pair; "linear" uses each row once; "block" uses the
        pairs inside disjoint blocks; "anytime" uses more and more pairs, and at last all of them.
    shuffle: False makes "linear" and "block" take the rows in the given order, which must be random.
    block_size: rows of each set in a block; by default the square root of the smaller set's size.
    rtol, atol, time_budget: "anytime" stops once the standard error is at most `rtol` times the value
        or `atol`, or after `time_budget` seconds. With none of them it stops at 5% of the value,
        at 2e-4 of the kernel's spread (for a value near 0), or within 20% of the full pass's error.
    """
    started = time.monotonic()
    one_of("estimator", estimator, ESTIMATORS)
    stopping = {"rtol": rtol, "atol": atol, "time_budget": time_budget}
    only_for("anytime", estimator, **stopping)
    only_for("block", estimator, block_size=block_size)
    if estimator == "anytime" and not shuffle:
        raise InputError("the anytime estimator always shuffles")
    x, y = two_samples(x=x, y=y)
    kernel = resolve_kernel(kernel, x, y)
    if estimator == "anytime":
        return anytime_mmd(x, y, kernel, generator(rng), started=started, **stopping)
    if estimator == "block":
        return block_mmd(x, y, kernel, generator(rng) if shuffle else None, block_size)
    if estimator == "linear":
        return linear_mmd(x, y, kernel, generator(rng) if shuffle else None)
    return quadratic_mmd(x, y, kernel, biased=estimator == "biased")


def two_samples(**samples: Samples) -> list[Rows]:
    sides = list(matching_rows(**samples))
    for rows in sides:
        rows.require(2, "MMD")
    return sides


def only_for(owner: str, estimator: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and estimator != owner:
            raise InputError(f"{name} applies to the {owner} estimator, not the {estimator} one")
