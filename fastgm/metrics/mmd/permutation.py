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
from fastgm.errors import generator, one_of, whole_number
from fastgm.formulas import kernel_values
from fastgm.kernels import Gaussian, Kernel
from fastgm.metrics.mmd.bandwidth import positive_squared_distances, refuse_too_narrow, resolve_kernel
from fastgm.metrics.mmd.estimate import only_for, two_samples
from fastgm.metrics.mmd.relabel import Method, relabelled_mmd
from fastgm.metrics.mmd.result import require_finite
from fastgm.metrics.mmd.running_mean import RunningMean, mean_over_tasks
from fastgm.reductions.kernel_moments import rounded_offsets
from fastgm.results import Estimate
from fastgm.tiles.formats import FLOAT64, SUM_FORMATS
from fastgm.tiles.packing import Packing

MOST_BANDWIDTHS = 10
# Below this, drawing the labels takes longer than using them.
SMALLEST_DEFAULT_BLOCK = 256
OFFSET_ROWS = 32
# The share of the null's spread that a fast format may leave in doubt.
TOLERABLE_ROUNDING = 0.05
# And the share of permutations whose rank it may leave in doubt.
TOLERABLE_DOUBT = 0.015


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MMDTest(Estimate):
    """`value` is the statistic: MMD² for a given kernel, otherwise the fused score of all bandwidths."""

    pvalue: float
    null_distribution: np.ndarray
    # Each bandwidth's MMD², and its null distribution as [bandwidth, permutation].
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

    kernel: the statistic is its unbiased MMD², and a median is that of the pooled rows. By default
        the statistic is log mean exp of the standardised MMD² of Gaussians of many bandwidths.
    estimator: "block" deals the rows into blocks, permutes inside each and averages their MMD².
        Its level is just as exact, and it suits millions of rows.
    block_size: about how many rows of each set a block has; by default the square root of their
        number, and at least 256.
    """
    one_of("estimator", estimator, ("unbiased", "block"))
    only_for("block", estimator, block_size=block_size)
    resamples, random = whole_number("n_resamples", n_resamples), generator(rng)
    x, y = two_samples(x=x, y=y)
    pooled = concatenate([x, y], f"{x.name} and {y.name}")
    fused = kernel is None
    kernel = Gaussian(_bandwidths(pooled)) if fused else resolve_kernel(kernel, pooled)
    recorded: dict[str, Any] = {
        "estimator": estimator,
        "n_x": len(x),
        "n_y": len(y),
        "n_resamples": resamples,
    }
    resample: Callable[[Method], tuple[np.ndarray, np.ndarray]]
    if estimator == "block":
        default = max(math.isqrt(len(pooled) // 2), SMALLEST_DEFAULT_BLOCK)
        size = default if block_size is None else whole_number("block_size", block_size, at_least=2)
        count = max(min(len(pooled) // (2 * size), len(x) // 2, len(y) // 2), 1)
        recorded["blocks"] = count
        resample = functools.partial(_within_blocks, x, y, count, resamples, random)
    else:
        resample = functools.partial(relabelled_mmd, pooled, len(x), resamples, random)
    # Every method meets the same permutations, so that the precision does not move the p-value.
    state = random.bit_generator.state
    for method in _methods(x, y, pooled, kernel, resamples):
        random.bit_generator.state = state
        values, rounding = resample(method)
        with np.errstate(all="ignore"):
            combine = _fusion(values, rounding) if fused else functools.partial(np.sum, axis=0)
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


def _bandwidths(pooled: Rows) -> list[float]:
    """Doublings from well inside the distance between near neighbours up to twice the median distance."""
    squared = positive_squared_distances(pooled)
    if not len(squared):
        return [1.0]
    near, median = np.sqrt(np.quantile(squared, [0.002, 0.5]))
    narrowest, widest = near / 3, 2 * median
    count = min(round(math.log2(widest) - math.log2(narrowest)) + 1, MOST_BANDWIDTHS)
    return np.geomspace(narrowest, widest, count).tolist()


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
    x: Rows, y: Rows, count: int, resamples: int, rng: np.random.Generator, method: Method
) -> tuple[np.ndarray, np.ndarray]:
    parts = zip(random_parts(len(x), count, rng), random_parts(len(y), count, rng), strict=True)
    found = mean_over_tasks(
        functools.partial(_one_block, method, resamples),
        ((picked(x, x_rows), picked(y, y_rows), int(rng.integers(2**63))) for x_rows, y_rows in parts),
        label="permutation test",
        total=count,
        task_bytes=2**25 + 16 * (len(x) + len(y)) // count * x.width,
    ).mean
    # The blocks' rounding errors are independent, and average out as their values do.
    return found[:, 1:], found[:, 0] / (1 if method.format == FLOAT64 else math.sqrt(count))


def _one_block(method: Method, resamples: int, task: tuple[Rows, Rows, int]) -> RunningMean:
    x, y, seed = task
    pooled = Fetched(concatenate([x, y], x.name))
    values, rounding = relabelled_mmd(pooled, len(x), resamples, np.random.default_rng(seed), method)
    return RunningMean.of(np.column_stack([rounding, values])[..., None])
