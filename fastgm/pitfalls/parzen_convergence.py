"""A Parzen estimate stays far below the true likelihood at any feasible size (the paper's Figure 3)."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import fastgm as gm
from fastgm.pitfalls.charts import lines
from fastgm.pitfalls.finding import Finding, Table
from fastgm.pitfalls.inputs import Dataset, textures
from fastgm.pitfalls.models import log_normal, normal_rows

PATCH_SIZE, PATCHES = 6, 50_000
TEST_ROWS, VALIDATION_ROWS, BLOCK_ROWS = 1000, 300, 100_000
# Ten times the samples want a slightly narrower kernel.
NARROWINGS = np.array([0.85, 0.9, 0.95])
ESTIMATE, TRUTH = "Parzen estimate", "true log-likelihood"


def run(data: Dataset | None, quick: bool, rng: np.random.Generator) -> Finding:
    data = data or textures(1200, rng)
    train_images, test_images = data.images(least_side=PATCH_SIZE)
    fitted = _patches(train_images, PATCHES, data.is_8_bit, rng)
    mean, covariance = gm.Moments(fitted).compute()
    if np.linalg.matrix_rank(covariance) < len(covariance):
        raise gm.InputError(f"the patches of {data.name} have dependent pixels, so no density fits them")
    variances, axes = np.linalg.eigh(covariance)
    stds = np.sqrt(variances).astype(np.float32)
    # Samples are cheapest along the Gaussian's own axes, and a rotation changes no distance or density.
    test = (_patches(test_images, TEST_ROWS, data.is_8_bit, rng) - mean) @ axes
    validation = (fitted[:VALIDATION_ROWS] - mean) @ axes
    truth = float(log_normal(test, stds.astype(np.float64)).mean())

    table: Table = {}
    sigma = math.nan
    for count in (10**power for power in range(1, 5 if quick else 8)):
        if count <= BLOCK_ROWS:
            estimate = gm.parzen(normal_rows(count, stds, rng), test, validation=validation)
            sigma, per_sample = estimate.sigma, estimate.per_sample
        else:
            blocks = (normal_rows(BLOCK_ROWS, stds, rng) for _ in range(count // BLOCK_ROWS))
            sigma, per_sample = _streamed(blocks, test, validation, (sigma * NARROWINGS).tolist())
        value, stderr = float(per_sample.mean()), float(per_sample.std(ddof=1)) / math.sqrt(len(test))
        table[str(count)] = {ESTIMATE: value, "standard error": stderr, "sigma": sigma, TRUTH: truth}
    return Finding(
        title="Parzen estimates converge too slowly",
        tables={"nats, by number of samples": table},
        advice="Use the model's own likelihood, or a bound on it, and never a Parzen estimate in its place.",
        settings={"dimensions": len(stds)},
        _draw=functools.partial(
            lines,
            table,
            [ESTIMATE],
            level=TRUTH,
            xscale="log",
            xlabel="samples",
            ylabel="log-likelihood, nats",
        ),
    )


def _streamed(
    blocks: Iterable[np.ndarray], test: np.ndarray, validation: np.ndarray, sigmas: list[float]
) -> tuple[float, np.ndarray]:
    """The sigma that does best on `validation`, and the log-likelihoods of `test` there."""
    accumulator: Any = gm.ParzenAccumulator(np.concatenate([test, validation]), sigma=sigmas)
    for block in blocks:
        accumulator.update(block)
    best = max(accumulator.compute(), key=lambda estimate: estimate.per_sample[len(test) :].mean())
    return best.sigma, best.per_sample[: len(test)]


def _patches(images: np.ndarray, count: int, dequantize: bool, rng: np.random.Generator) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(images, (PATCH_SIZE, PATCH_SIZE), axis=(1, 2))
    patches = windows[tuple(rng.integers(size, size=count) for size in windows.shape[:3])].reshape(count, -1)
    return gm.dequantize(patches, rng=rng) if dequantize else patches
