"""`mmd2`, the front door to the estimators."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, matching_rows
from fastgm.errors import InputError, generator, one_of
from fastgm.kernels import Kernel
from fastgm.metrics.mmd import routes
from fastgm.metrics.mmd.anytime import anytime_mmd
from fastgm.metrics.mmd.bandwidth import refuse_too_narrow, resolve_kernel
from fastgm.metrics.mmd.block import block_mmd
from fastgm.metrics.mmd.linear import linear_mmd
from fastgm.metrics.mmd.order import refuse_ordered, sampled_runs
from fastgm.metrics.mmd.result import MMD

ESTIMATORS = (*routes.ESTIMATORS, "linear", "block", "anytime")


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
    """The squared maximum mean discrepancy, E k(x, x') + E k(y, y') - 2 E k(x, y).

    Parameters
    ----------
    x, y : samples
        The reference and the set to compare with it: arrays, files, folders of shards or a `Reference`.
    kernel : Kernel, optional
        By default a Gaussian whose sigma is the median distance within `x`.
    estimator : {"unbiased", "auto", "biased", "linear", "block", "anytime"}
        "unbiased" and "biased" visit every pair. "auto" gives the unbiased value to a tenth of its standard
        error, by the quickest route. "linear" uses each row once, and "block" the pairs inside disjoint
        blocks. "anytime" uses more and more pairs, until they are enough or cannot help.
    rng : int, Generator or None
        Seeds the estimators that sample pairs.
    shuffle : bool
        False makes "linear" and "block" keep the given order. Rows that are visibly in order are refused.
    block_size : int, optional
        Rows of each set in a block; by default the square root of the smaller set's size.
    rtol, atol, time_budget : float, optional
        "anytime" stops once the standard error is at most `rtol` times the value or `atol`, or after
        `time_budget` seconds. With none of them it stops at 5% of the value, at 2e-4 of the kernel's
        spread (for a value near 0), or within 20% of the full pass's error.

    Returns
    -------
    MMD
        With `.value`, `.stderr` and `.kernel`. An unbiased value can be negative.

    Examples
    --------
    >>> import numpy as np
    >>> import fastgm as gm
    >>> x, y = np.random.default_rng(0).normal(size=(2, 500, 4))
    >>> found = gm.mmd2(x, y + 1, estimator="auto")
    >>> round(found.value, 1), found.stderr < 0.03
    (0.3, True)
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
    if estimator in routes.ESTIMATORS:
        return routes.estimates(x, y, [kernel], estimator, rng, biased=estimator == "biased")[0]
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
    estimator = options.get("estimator", "unbiased")
    if estimator not in routes.ESTIMATORS or options.keys() - {"estimator", "rng"}:
        return [mmd2(x, y, kernel=kernel, **options) for kernel in kernels]
    x, y = two_samples(x=x, y=y)
    return routes.estimates(x, y, kernels, estimator, options.get("rng", 0), biased=estimator == "biased")


def prepare_mmd(x: Rows, kernels: Sequence[Kernel], **options: Any) -> None:
    """Store the work on x alone that `mmd_estimates` would do with these options."""
    kernels = [resolve_kernel(kernel, x) for kernel in kernels]
    if (estimator := options.get("estimator", "unbiased")) in routes.ESTIMATORS:
        routes.prepare(x, kernels, estimator)


def two_samples(**samples: Samples) -> list[Rows]:
    sides = list(matching_rows(**samples))
    for rows in sides:
        rows.require(2, "MMD")
    return sides


def only_for(owner: str, estimator: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and estimator != owner:
            raise InputError(f"{name} applies to the {owner} estimator, not the {estimator} one")
