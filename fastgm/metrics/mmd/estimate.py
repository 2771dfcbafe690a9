"""`mmd2`, the front door to the estimators."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.engine.sums.two_sample import choose_packing, moments_within
from fastgm.errors import InputError, generator, one_of
from fastgm.kernels import Kernel, Polynomial
from fastgm.metrics.mmd.anytime import anytime_mmd
from fastgm.metrics.mmd.bandwidth import refuse_too_narrow, resolve_kernel
from fastgm.metrics.mmd.block import block_mmd
from fastgm.metrics.mmd.linear import linear_mmd
from fastgm.metrics.mmd.order import refuse_ordered, sampled_runs
from fastgm.metrics.mmd.quadratic import mmd_and_kid, quadratic_mmd
from fastgm.metrics.mmd.result import MMD

ESTIMATORS = ("unbiased", "auto", "biased", "linear", "block", "anytime")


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
    if estimator in ("unbiased", "biased", "auto"):
        return quadratic_mmd(x, y, kernel, biased=estimator == "biased")
    if estimator == "anytime":
        found = anytime_mmd(x, y, kernel, generator(rng), started=started, **stopping)
    elif estimator == "block":
        found = block_mmd(x, y, kernel, generator(rng) if shuffle else None, block_size)
    else:
        found = linear_mmd(x, y, kernel, generator(rng) if shuffle else None)
    refuse_too_narrow(found.value, kernel, x, y)
    for side in () if shuffle else (x, y):
        runs = sampled_runs(side, found.settings["rows_used"])
        refuse_ordered(runs, side.name, "leave shuffle on")
    return found


def mmd_estimates(x: Rows, y: Rows, kernels: Sequence[Kernel], **options: Any) -> list[MMD]:
    """`mmd2` of each resolved kernel, with the work shared between them where it can be."""
    shared = {}
    if len(kernels) > 1 and _visits_every_pair(options):
        pair = [next((k for k in kernels if k.uses_distances), None), resolve_kernel(Polynomial(), x)]
        if pair[0] and pair[1] in kernels:
            shared = dict(zip(pair, mmd_and_kid(x, y, pair[0]) or (), strict=False))
    return [shared.get(kernel) or mmd2(x, y, kernel=kernel, **options) for kernel in kernels]


def prepare_mmd(x: Rows, kernels: Sequence[Kernel], **options: Any) -> None:
    """Store the work on x alone that `mmd_estimates` and `mmd2` would do with these options."""
    for kernel in kernels:
        kernel = resolve_kernel(kernel, x)
        if _visits_every_pair(options):
            moments_within(x, kernel, choose_packing(x, x, kernel))


def _visits_every_pair(options: dict[str, Any]) -> bool:
    return options.get("estimator", "unbiased") in ("unbiased", "auto")


def two_samples(**samples: Samples) -> list[Rows]:
    sides = list(matching_rows(**samples))
    for rows in sides:
        rows.require(2, "MMD")
    return sides


def only_for(owner: str, estimator: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and estimator != owner:
            raise InputError(f"{name} applies to the {owner} estimator, not the {estimator} one")
