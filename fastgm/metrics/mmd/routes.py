"""The quickest route to the full pass's value for each of several kernels, and the work that they share."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.survey import is_small
from fastgm.engine.sums.shared_tiles import shared_matrices, shared_packing, shared_within
from fastgm.engine.sums.two_sample import choose_packing, moments_within
from fastgm.engine.tasks.runner import one_pool, together
from fastgm.errors import generator
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.auto.estimate import Shortcut
from fastgm.metrics.mmd.quadratic import Summary, full_summary
from fastgm.metrics.mmd.result import MMD
from fastgm.metrics.moments.accumulator import moments_of

ESTIMATORS = ("unbiased", "auto", "biased")


def estimates(
    x: Rows, y: Rows, kernels: Sequence[Kernel], estimator: str, rng: Any, *, biased: bool
) -> list[MMD]:
    found: dict[Kernel, Summary | None] = dict.fromkeys(kernels)
    with nullcontext() if is_small(len(x), len(y), x.width) else one_pool():
        if estimator == "auto" and kernels:
            shortcut = Shortcut(x, y)
            jobs = [functools.partial(shortcut.summary, kernel, generator(rng)) for kernel in found]
            # Kernels that draw from one generator take turns.
            work = 0 if isinstance(rng, np.random.Generator) else shortcut.spare
            found = dict(zip(found, together(*jobs, work=work), strict=True))
        pair = _sharing([kernel for kernel, summary in found.items() if summary is None])
        if pair and (packing := shared_packing(x, y, pair)):
            found.update(zip(pair, map(Summary.of, shared_matrices(x, y, pair, packing)), strict=True))
        results = {}
        for kernel, summary in found.items():
            summary = summary or full_summary(x, y, kernel)
            share = {"share_of_pairs": summary.share_of_pairs} if estimator == "auto" else {}
            results[kernel] = summary.result(x, y, kernel, estimator, biased=biased, **share)
    return [results[kernel] for kernel in kernels]


def prepare(x: Rows, kernels: Sequence[Kernel], estimator: str) -> None:
    """For a model of as many rows, from the same distribution."""
    # The same rows in another order, so that samples of the two sets differ. Only routes are chosen on it.
    alike = x.select(np.roll(np.arange(len(x)), len(x) // 3 + 1))
    if estimator == "auto":
        shortcut = Shortcut(x, alike)
        fits = {kernel: shortcut.fit(kernel) for kernel in kernels}
        if any(fit and not fit.surrogate.decay for fit in fits.values()):
            moments_of(x)
        kernels = [kernel for kernel, fit in fits.items() if not fit]
    if (pair := _sharing(kernels)) and (packing := shared_packing(x, alike, pair)):
        shared_within(x, pair, packing)
    # The polynomial by itself has a packing of its own.
    for kernel in kernels:
        moments_within(x, kernel, choose_packing(x, alike, kernel))


def _sharing(kernels: Sequence[Kernel]) -> list[Kernel]:
    """A kernel of distances and one of dot products, which can use the same tiles; or none."""
    pair = [next((k for k in kernels if k.uses_distances == wanted), None) for wanted in (True, False)]
    return [kernel for kernel in pair if kernel] if all(pair) else []
