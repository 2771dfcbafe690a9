"""The realism score: the largest radius / distance over the real rows' balls."""

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.search import find_nearest

GROUPS, LEAST_GROUP_ROWS = 8, 256
FIRST_K, K_GROWTH = 4, 4
MOST_NEIGHBORS_HELD = 2**21


def realism_scores(real: Rows, squared_radii: np.ndarray, generated: Rows) -> np.ndarray:
    """Exact. Beyond the k-th neighbour no ball scores more than the largest radius over that distance.

    That bound is only tight among balls of like size, so they are searched in groups, by radius.
    """
    radii = np.sqrt(squared_radii)
    best = np.zeros(len(generated))
    group_count = min(max(len(real) // LEAST_GROUP_ROWS, 1), GROUPS)
    for group in map(np.sort, np.array_split(np.argsort(-radii, kind="stable"), group_count)):
        centres, unsettled, k = real.select(group), np.arange(len(generated)), FIRST_K
        while len(unsettled):
            k = min(k, len(group))
            bounds = np.empty(len(unsettled))
            for span in blocks(len(unsettled), max(MOST_NEIGHBORS_HELD // k, 1)):
                rows = unsettled[span]
                squared, nearest = find_nearest(generated.select(rows), centres, k)
                distances = np.sqrt(squared)
                best[rows] = np.maximum(best[rows], _ratio(radii[group[nearest]], distances).max(axis=1))
                bounds[span] = _ratio(radii[group].max(), distances[:, -1])
            unsettled = unsettled[(bounds > best[unsettled]) & (k < len(group))]
            k *= K_GROWTH
    return best


@np.errstate(over="ignore")
def _ratio(radii: np.ndarray, distances: np.ndarray) -> np.ndarray:
    return np.divide(radii, distances, out=np.full(distances.shape, np.inf), where=distances > 0)
