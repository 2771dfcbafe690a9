"""Pieces of the simple models that the experiments score."""

import math

import numpy as np
from scipy.sparse import csr_array

import fastgm as gm


def log_normal(deviations: np.ndarray, stds: np.ndarray) -> np.ndarray:
    return -np.square(deviations / stds).sum(axis=1) / 2 - np.log(stds * math.sqrt(2 * math.pi)).sum()


def k_means(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Centroids after four Lloyd steps from random rows."""
    centroids = rows[rng.choice(len(rows), count, replace=False)]
    for _ in range(4):
        cells = gm.nearest_neighbors(rows, centroids).indices[:, 0]
        members = csr_array(
            (np.ones(len(rows), rows.dtype), (cells, np.arange(len(rows)))), (count, len(rows))
        )
        sizes = members.sum(axis=1)[:, None]
        np.divide(members @ rows, sizes, out=centroids, where=sizes > 0)
    return centroids
