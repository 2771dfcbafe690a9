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

PATCH_SIZE, PATCHES = 6, 50_000
TEST_ROWS, VALIDATION_ROWS, BLOCK_ROWS = 500, 100, 100_000
# Ten times the samples want a slightly narrower kernel.
NARROWINGS = np.array([0.85, 0.9, 0.95])
ESTIMATE, TRUTH = "Parzen estimate", "true log-likelihood"


def run(data: Dataset | None, quick: bool, rng: np.random.Generator) -> Finding:
    stds = _principal_stds(data or textures(1200, rng), rng)

    def draw(count: int) -> np.ndarray:
        # Along the Gaussian's own axes: a rotation changes neither distances nor densities.
        rows = rng.standard_normal((count, len(stds)), np.float32)
        return np.multiply(rows, stds, out=rows)

    test, validation = draw(TEST_ROWS), draw(VALIDATION_ROWS)
    truth = -float(np.log(stds.astype(float) * math.sqrt(2 * math.pi * math.e)).sum())
    table: Table = {}
    estimate: Any = None
    for count in (10**power for power in range(1, 5 if quick else 8)):
        if count <= BLOCK_ROWS:
            estimate = gm.parzen(draw(count), test, validation=validation)
        else:
            blocks = (draw(BLOCK_ROWS) for _ in range(count // BLOCK_ROWS))
            estimate = streamed(blocks, test, validation, (estimate.sigma * NARROWINGS).tolist())
        table[str(count)] = {
            ESTIMATE: estimate.value,
            "standard error": estimate.stderr,
            "sigma": estimate.sigma,
            TRUTH: truth,
        }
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


def streamed(
    blocks: Iterable[np.ndarray], test: np.ndarray, validation: np.ndarray, sigmas: list[float]
) -> Any:
    """The estimate on `test` at the sigma that does best on `validation`."""
    on_test, on_validation = (gm.ParzenAccumulator(rows, sigma=sigmas) for rows in (test, validation))
    for block in blocks:
        on_test.update(block)
        on_validation.update(block)
    return on_test.compute()[int(np.argmax([estimate.value for estimate in on_validation.compute()]))]


def _principal_stds(data: Dataset, rng: np.random.Generator) -> np.ndarray:
    """Of the Gaussian fitted to random patches."""
    images = data.training_images(least_side=PATCH_SIZE)
    windows = np.lib.stride_tricks.sliding_window_view(images, (PATCH_SIZE, PATCH_SIZE), axis=(1, 2))
    patches = windows[tuple(rng.integers(size, size=PATCHES) for size in windows.shape[:3])]
    _, covariance = gm.Moments(gm.dequantize(patches, rng=rng) if data.is_8_bit else patches).compute()
    if np.linalg.matrix_rank(covariance) < len(covariance):
        raise gm.InputError(f"the patches of {data.name} have dependent pixels, so no density fits them")
    return np.sqrt(np.linalg.eigvalsh(covariance)).astype(np.float32)
