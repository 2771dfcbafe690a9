"""A smooth density estimate from samples: a Gaussian mixture, fitted by EM and sized by BIC.

A kernel density estimate would widen every mode, and its thin tails would dominate a reverse KL.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from fastgm.errors import InputError
from fastgm.metrics.k_means import spread_starts

SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
SEARCH_ROWS = 8192  # The size is chosen on this many rows; the chosen mixture is then fitted to all.
MOST_STEPS = 200
OUTLIER_NATS = 50
SMALLEST_GAIN = 2e-5  # Nats per row and step.


@dataclass(frozen=True)
class Mixture:
    """Component k has the density exp(log_heights[k] - |whitenings[k] (x - means[k])|² / 2)."""

    means: np.ndarray
    whitenings: np.ndarray
    log_heights: np.ndarray

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self.explain(points)[0]

    def explain(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's log-density, and every component's share of it."""
        columns = np.ascontiguousarray(points.T)
        logs = np.empty((len(self.means), len(points)))
        for index, (mean, whitening) in enumerate(zip(self.means, self.whitenings, strict=True)):
            whitened = whitening @ (columns - mean[:, None])
            logs[index] = self.log_heights[index] - np.einsum("ij,ij->j", whitened, whitened) / 2
        largest = logs.max(axis=0)
        shares = np.exp(logs - largest)
        totals = shares.sum(axis=0)
        return largest + np.log(totals), shares / totals


def estimate_density(points: np.ndarray, name: str, rng: np.random.Generator) -> Mixture:
    width = points.shape[1]
    search = points[rng.permutation(len(points))[: max(SEARCH_ROWS, 20 * width)]]
    spacing = _spacing(search, name)
    parameters_each = (width + 1) * (width + 2) / 2
    tried: list[tuple[float, Mixture]] = []
    for size in SIZES:
        if size * (width + 2) > len(search):
            break
        _, labels = spread_starts(search, size, rng)
        mixture, log_likelihood = _run_em(search, labels == np.arange(size)[:, None], spacing)
        penalty = len(mixture.means) * parameters_each * math.log(len(search)) / 2
        tried.append((penalty - log_likelihood * len(search), mixture))
        best = int(np.argmin([score for score, _ in tried]))
        if len(tried) - best > 3:
            break
    mixture = tried[best][1]
    log_densities, shares = mixture.explain(points)
    # An outlier that the search never saw has no component of its own, and would wreck another's.
    usual = log_densities > mixture.log_density(search).min() - OUTLIER_NATS
    return _run_em(points[usual], shares[:, usual], spacing)[0]


def _spacing(points: np.ndarray, name: str) -> float:
    """The typical distance from a row to its nearest distinct neighbour."""
    distinct = np.unique(points, axis=0)
    if 2 * len(distinct) < len(points):
        raise InputError(f"most rows of {name} are repeats, so it has no density; dequantize it first")
    if np.linalg.matrix_rank(distinct - distinct[0]) < points.shape[1]:
        raise InputError(
            f"{name} has constant or dependent columns, so it has no density; drop them, or fit by kl or mmd"
        )
    return float(np.median(KDTree(distinct).query(points[:256], k=2)[0][:, 1]))


def _run_em(points: np.ndarray, shares: np.ndarray, spacing: float) -> tuple[Mixture, float]:
    previous = -math.inf
    for _ in range(MOST_STEPS):
        mixture = _maximize(points, shares, spacing)
        log_densities, shares = mixture.explain(points)
        current = float(log_densities.mean())
        if abs(current - previous) < SMALLEST_GAIN:
            break
        previous = current
    return mixture, current


def _maximize(points: np.ndarray, shares: np.ndarray, spacing: float) -> Mixture:
    width = points.shape[1]
    counts = shares.sum(axis=1)
    kept = counts > 0.5
    counts, shares = counts[kept], shares[kept] / counts[kept, None]
    means, columns = shares @ points, np.ascontiguousarray(points.T)
    covariances = np.empty((len(means), width, width))
    for index, (mean, share) in enumerate(zip(means, shares, strict=True)):
        centred = columns - mean[:, None]
        covariances[index] = (centred * share) @ centred.T
    variances, axes = np.linalg.eigh(covariances)
    # A component may be much thinner than the rows' spacing only if many rows vouch for it.
    floors = np.maximum(spacing**2 / (width * counts**3), np.spacing(variances[:, -1]))
    variances = np.maximum(variances, floors[:, None])
    log_heights = np.log(counts / counts.sum()) - np.log(2 * math.pi * variances).sum(axis=1) / 2
    return Mixture(means, axes.mT / np.sqrt(variances)[:, :, None], log_heights)
