"""Pieces of the simple models that the experiments score."""

import math

import numpy as np

from fastgm.data import ArrayRows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.tasks.runner import run_tasks
from fastgm.metrics.k_means import k_means

DRAWN_PER_TASK = 2**18


def log_normal(deviations: np.ndarray, stds: np.ndarray) -> np.ndarray:
    return -np.square(deviations / stds).sum(axis=1) / 2 - np.log(stds * math.sqrt(2 * math.pi)).sum()


def normal_rows(count: int, stds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Float32 draws by Box and Muller's method, which NumPy vectorises: a third of `rng.normal`'s time."""
    halves = np.empty((2, (count + 1) // 2, len(stds)), np.float32)

    def draw(task: tuple[slice, np.random.Generator]) -> None:
        span, own = task
        shares, turns = own.random(halves[:, span].shape, np.float32)
        radii, angles = np.sqrt(-2 * np.log(1 - shares)) * stds, 2 * math.pi * turns
        np.multiply(radii, np.cos(angles), out=halves[0, span])
        np.multiply(radii, np.sin(angles), out=halves[1, span])

    spans = list(blocks(halves.shape[1], max(DRAWN_PER_TASK // len(stds), 1)))
    tasks = zip(spans, rng.spawn(len(spans)), strict=True)
    run_tasks(draw, tasks, lambda *_: None, label="drawing", total=len(spans))
    return halves.reshape(-1, len(stds))[:count]


def centroids_of(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """After four Lloyd steps from random rows."""
    return k_means(ArrayRows("data", rows), rows[rng.choice(len(rows), count, replace=False)], 4)[0]
