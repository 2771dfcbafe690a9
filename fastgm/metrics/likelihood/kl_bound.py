"""A lower bound on KL that holds in any dimension, where the neighbour estimate can err either way."""

import math

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from fastgm.data import ArrayRows, Rows
from fastgm.engine.search import find_nearest
from fastgm.engine.tasks.blas import serial_blas
from fastgm.metrics.blocks import row_blocks
from fastgm.metrics.likelihood.searches import Searches

NEIGHBORS = 5
# A bound is lowered by this many of its standard errors.
MARGIN = 2


@serial_blas()
def kl_lower_bound(p: Rows, q: Rows, searches: Searches) -> float:
    """Donsker and Varadhan's KL(P, Q) >= E_P f - log E_Q exp f, which holds for every function f.

    Here f is the best linear function of a row's distances to each set's mean and nearest rows.
    """
    k = min(NEIGHBORS, len(p) - 1, len(q) - 1)
    means = [_mean(rows) for rows in (p, q)]
    features = np.vstack([_distances((p, q), side, means, k, searches) for side in (0, 1)])
    features -= features.mean(axis=0)
    features /= np.maximum(np.abs(features).max(axis=0), np.finfo(float).tiny)
    # Whitened, since the distances to the two sets are nearly collinear.
    directions, spreads, _ = np.linalg.svd(features, full_matrices=False)
    features = directions[:, spreads >= 1e-9 * spreads[0]] * math.sqrt(len(features))
    n, m = len(p), len(q)
    # All of P counts as one more row of Q. Sets that do not overlap then give log(m + 1), not infinity.
    log_weights = np.repeat([-math.log(n * (m + 1)), -math.log(m + 1)], [n, m])
    at_p = features[:n].mean(axis=0)

    def loss(slopes: np.ndarray) -> tuple[float, np.ndarray]:
        tilted = features @ slopes + log_weights
        return logsumexp(tilted) - at_p @ slopes, softmax(tilted) @ features - at_p

    best = minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B")
    critic = features @ best.x
    variance = critic[:n].var() / n + softmax(critic + log_weights)[n:].var() * m
    return max(-float(best.fun) - MARGIN * math.sqrt(variance), 0.0)


def _mean(rows: Rows) -> Rows:
    total = sum(rows.read_float64(*block).sum(axis=0, keepdims=True) for block in row_blocks(rows))
    return ArrayRows(f"the mean of {rows.name}", np.divide(total, len(rows)))


def _distances(
    sets: tuple[Rows, Rows], side: int, means: list[Rows], k: int, searches: Searches
) -> np.ndarray:
    """A column for each set's mean and for its nearest rows. A row is left out of its own set."""
    rows, columns = sets[side], []
    for place, (other, mean) in enumerate(zip(sets, means, strict=True)):
        own = place == side
        nearest, _ = searches.nearest(rows, None if own else other, k)
        scale = (len(rows) / (len(rows) - 1)) ** 2 if own else 1
        columns += [np.log(nearest).mean(axis=1), scale * find_nearest(rows, mean, 1).values[:, 0]]
    return np.column_stack(columns)
