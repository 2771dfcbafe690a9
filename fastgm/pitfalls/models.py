"""Pieces of the simple models that the experiments score."""

import math

import numpy as np

from fastgm.data import ArrayRows
from fastgm.metrics.k_means import k_means


def log_normal(deviations: np.ndarray, stds: np.ndarray) -> np.ndarray:
    return -np.square(deviations / stds).sum(axis=1) / 2 - np.log(stds * math.sqrt(2 * math.pi)).sum()


def centroids_of(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """After four Lloyd steps from random rows."""
    return k_means(ArrayRows("data", rows), rows[rng.choice(len(rows), count, replace=False)], 4)[0]
