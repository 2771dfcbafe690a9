"""A permutation test of whether two samples come from one distribution."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, concatenate
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.engine.pairs.survey import is_small
from fastgm.engine.shuffle import Fetched, picked, random_parts
from fastgm.engine.sums.two_sample import choose_packing
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import together
from fastgm.errors import generator, one_of, whole_number
from fastgm.formulas import kernel_values
from fastgm.kernels import Gaussian, Kernel
from fastgm.metrics.mmd.bandwidth import ManyBandwidths, MedianDistance, refuse_too_narrow, resolve_kernel
from fastgm.metrics.mmd.drift import is_window, window_mmd
from fastgm.metrics.mmd.estimate import only_for, two_samples
from fastgm.metrics.mmd.relabel import Method, relabelled_mmd
from fastgm.metrics.mmd.result import require_finite
from fastgm.metrics.mmd.running_mean import RunningMean, mean_over_tasks
from fastgm.reductions.kernel_moments import rounded_offsets
from fastgm.results import Estimate
from fastgm.tiles.formats import FLOAT64, SUM_FORMATS
from fastgm.tiles.packing import Packing

# Below this, drawing the labels takes longer than using them.
SMALLEST_DEFAULT_BLOCK = 256
# Up to this many blocks, each is a pass of several tasks. More are a task each.
MOST_BLOCKS_AS_JOBS = 8
# For "auto": the most pooled rows that are one block; and above that, the pairs in all the blocks.
AUTO_FULL_ROWS, AUTO_PAIRS, AUTO_PAIRS_PER_ROW = 5000, 2.5e7, 500
# Power follows the pairs, which are quickest in large blocks. So a large set gives a share of its rows.
AUTO_ROW_SHARE, AUTO_FEWEST_ROWS, AUTO_MOST_ROWS = 0.25, 20_000, 2**18
# Beyond this multiple of the smaller set, more rows of the larger add little power.
AUTO_MOST_RATIO = 4
OFFSET_ROWS = 32
# The share of the null's spread that a fast format may leave in doubt.
TOLERABLE_ROUNDING = 0.05
# And the share of permutations whose rank it may leave in doubt.
TOLERABLE_DOUBT = 0.015


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MMDTest(Estimate):
    """The result of `mmd_test`.

    Attributes
    ----------
    pvalue : float
        (1 + permutations that score as high) / (1 + their number).
    statistic, value : float
        MMD² for a given kernel, otherwise the fused score of all bandwidths.
    null_distribution : ndarray
        The statistic under each permutation.
    per_sigma, per_sigma_null : ndarray
        Each bandwidth's MMD², and its null distribution as [bandwidth, permutation].

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mmd_test(range(20), range(30, 50), n_resamples=99).null_distribution.shape
    (99,)
    """

    pvalue: float
    null_distribution: np.ndarray
    per_sigma: np.ndarray
    per_sigma_null: np.ndarray

    @property
    def statistic(self) -> float:
        return self.value

    @property
    def kernel(self) -> Kernel:
        return self.settings["kernel"]

    def to_dict(self) -> dict[str, Any]:
        return {"statistic": self.statistic} | super().to_dict()

    def __repr__(self) -> str:
        return f"p = {self.pvalue:.4g} for {super().__repr__()}"


def mmd_test(
    x: Samples,
    y: Samples,
    *,
    kernel: Kernel | None = None,
    n_resamples: int = 999,
    rng: int | np.random.Generator | None = 0,
    estimator: str = "unbiased",
    block_size: int | None = None,
) -> MMDTest:
    """Tests for equal distributions: p = (1 + permutations that score as high) / (1 + n_resamples).

    Parameters
    ----------
    x, y : samples
        The two sets. If one is a `Reference` with 20 times the other's rows or more, as in drift detection,
        the bandwidths come from it alone, and its share of the permutations is computed once.
    kernel : Kernel, optional
        The statistic is its unbiased MMD², and a median is that of the pooled rows. By default the
        statistic is log mean exp of the standardised MMD² of Gaussians of many bandwidths.
    n_resamples : int
        The number of permutations.
    rng : int, Generator or None
        Seeds them.
    estimator : {"unbiased", "auto", "block"}
        "block" deals the rows into blocks, permutes inside each and averages their MMD². "auto" uses every
        pair of up to 5,000 rows, and blocks above that, in a bounded time. The level is exact for all three.
    block_size : int, optional
        For "block", about how many rows of each set a block has; by default the square root of their
        number, and at least 256.

    Returns
    -------
    MMDTest
        With `.pvalue`, `.statistic` and `.null_distribution`.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.mmd_test(range(20), range(30, 50), n_resamples=99).pvalue
    0.01
    """
    one_of("estimator", estimator, ("unbiased", "auto", "block"))
    only_for("block", estimator, block_size=block_size)
    resamples, random = whole_number("n_resamples", n_resamples), generator(rng)
    x, y = two_samples(x=x, y=y)
    recorded: dict[str, Any] = {
        "estimator": estimator,
        "n_x": len(x),
        "n_y": len(y),
        "n_resamples": resamples,
    }
    if estimator == "auto":
        x, y = _rows_for_auto(x, y, random)
        recorded["rows_used"] = len(x) + len(y)
    pooled, fused = concatenate([x, y], f"{x.name} and {y.name}"), kernel is None
    window, reference = sorted((x, y), key=len)
    is_drift = estimator == "unbiased" and is_window(window, reference, resamples)
    # A reference of equal rows has no bandwidth to give.
    is_drift = is_drift and bool(reference.work(MedianDistance()).value)
    source = reference if is_drift else pooled
    kernel = (
        Gaussian(source.work(ManyBandwidths()).sigmas.tolist()) if fused else resolve_kernel(kernel, source)
    )

    count, drawn = 1, resamples
    if estimator == "block":
        default = max(math.isqrt(len(pooled) // 2), SMALLEST_DEFAULT_BLOCK)
        size = default if block_size is None else whole_number("block_size", block_size, at_least=2)
        count = recorded["blocks"] = max(min(len(pooled) // (2 * size), len(x) // 2, len(y) // 2), 1)
    elif estimator == "auto" and len(pooled) > AUTO_FULL_ROWS:
        pairs = max(AUTO_PAIRS, AUTO_PAIRS_PER_ROW * len(pooled))
        count = recorded["blocks"] = max(round(len(pooled) ** 2 / 2 / pairs), 2)
        drawn = min(resamples, 63 if count >= 4 else 255)

    def resample(method: Method | None) -> tuple[np.ndarray, np.ndarray]:
        if method is None:
            return window_mmd(reference, window, kernel, resamples, random)
        if "blocks" in recorded:
            return _within_blocks(x, y, count, drawn, resamples, random, method)
        return relabelled_mmd(pooled, len(x), resamples, random, method)

    # Every method meets the same permutations, so that the precision does not move the p-value.
    state = random.bit_generator.state
    for method in [None] if is_drift else _methods(x, y, pooled, kernel, resamples):
        random.bit_generator.state = state
        values, rounding = resample(method)
        with np.errstate(all="ignore"):
            combine = _fusion(values, rounding) if fused else lambda each: each.sum(axis=0)
            statistics = combine(values)
            # A permutation that might tie with the observed labelling counts as one that does.
            as_high, surely_higher = (
                np.count_nonzero(combine(values + sign * rounding[:, None])[1:] >= statistics[0])
                for sign in (1, -1)
            )
            is_fine = (rounding < TOLERABLE_ROUNDING * values.std(axis=1)).all()
        if is_fine and as_high - surely_higher <= 1 + TOLERABLE_DOUBT * resamples:
            break
    require_finite(values, kernel)
    refuse_too_narrow(np.abs(values).max(), kernel, x, y)
    return MMDTest(
        name="fused MMD score" if fused else "MMD²",
        value=float(statistics[0]),
        pvalue=(1 + int(as_high)) / (1 + resamples),
        null_distribution=statistics[1:],
        per_sigma=values[:, 0],
        per_sigma_null=values[:, 1:],
        settings={"kernel": kernel, **recorded},
    )


def _rows_for_auto(x: Rows, y: Rows, rng: np.random.Generator) -> list[Rows]:
    smaller = min(len(x), len(y))
    most = min(max(AUTO_MOST_RATIO * smaller, AUTO_FULL_ROWS - smaller), AUTO_MOST_ROWS)
    most = min(most, max(int(AUTO_ROW_SHARE * smaller), AUTO_FEWEST_ROWS))
    return [
        rows if len(rows) <= most else picked(rows, rng.choice(len(rows), most, replace=False))
        for rows in (x, y)
    ]


def _methods(x: Rows, y: Rows, pooled: Rows, kernel: Kernel, resamples: int) -> list[Method]:
    """A fast one if the input is large enough to gain from it, and then one in float64."""
    packing = choose_packing(x, y, kernel)
    exact, few = Packing(FLOAT64, packing.frame, packing.distances), sample(pooled, OFFSET_ROWS)
    measured = pair_matrix(exact, few, few)[np.triu_indices(len(few), 1)]
    with np.errstate(all="ignore"):
        offsets = np.median(kernel_values(kernel.formula(), measured), axis=1)
    methods = [Method(exact, kernel.formula(), offsets, FLOAT64)]
    if settings.current().precision == "auto" and not is_small(len(pooled), len(pooled) // 2, resamples):
        methods.insert(
            0,
            Method(packing, kernel.formula(packing.unit), rounded_offsets(offsets, packing), SUM_FORMATS[0]),
        )
    return methods


def _fusion(values: np.ndarray, rounding: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    # The observed labelling enters the spread like any other, which keeps the level exact.
    spread = values.std(axis=1)
    spread = np.where(spread > rounding, spread, np.inf)[:, None]
    return lambda each: np.logaddexp.reduce(each / spread, axis=0) - math.log(len(each))


def _within_blocks(
    x: Rows, y: Rows, count: int, drawn: int, resamples: int, rng: np.random.Generator, method: Method
) -> tuple[np.ndarray, np.ndarray]:
    """Each block has `drawn` permutations. If there are more resamples, each picks one from each block."""
    parts = zip(random_parts(len(x), count, rng), random_parts(len(y), count, rng), strict=True)
    visit = functools.partial(_one_block, method, drawn, resamples)
    tasks = ((picked(x, x_rows), picked(y, y_rows), int(rng.integers(2**63))) for x_rows, y_rows in parts)
    if count <= MOST_BLOCKS_AS_JOBS:
        jobs = (functools.partial(visit, task) for task in tasks)
        found = sum(together(*jobs, work=len(x) * len(y) * resamples / count), RunningMean()).mean
    else:
        task_bytes = 2**25 + 16 * (len(x) + len(y)) // count * x.width
        found = mean_over_tasks(
            visit, tasks, label="permutation test", total=count, task_bytes=task_bytes
        ).mean
    # The blocks' rounding errors are independent, and average out as their values do.
    return found[:, 1:], found[:, 0] / (1 if method.format == FLOAT64 else math.sqrt(count))


def _one_block(method: Method, drawn: int, resamples: int, task: tuple[Rows, Rows, int]) -> RunningMean:
    x, y, seed = task
    pooled = Fetched(concatenate([x, y], x.name))
    rng = np.random.default_rng(seed)
    values, rounding = relabelled_mmd(pooled, len(x), drawn, rng, method)
    if drawn < resamples:
        # The observed labelling is picked like any other, which keeps the level exact.
        values = values[:, np.append(0, rng.integers(drawn + 1, size=resamples))]
    return RunningMean.of(np.column_stack([rounding, values])[..., None])
