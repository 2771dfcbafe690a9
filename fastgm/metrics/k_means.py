"""Cells of the sample space, by k-means."""

import numpy as np
from scipy.sparse import csr_array

from fastgm.data import ArrayRows, Rows
from fastgm.data.sampling import sample
from fastgm.engine.search import find_nearest

# Any partition gives a valid test, so a rough one from a bounded sample will do.
MOST_ROWS, MOST_ENTRIES, LEAST_ROWS_PER_CELL = 5000, 2**22, 10
MOST_STEPS = 10


def cell_centres(rows: Rows, count: int, rng: np.random.Generator) -> Rows:
    """k-means++ and Lloyd steps. There are fewer than `count` centres if there are fewer distinct rows."""
    few = sample(rows, max(min(MOST_ROWS, MOST_ENTRIES // rows.width), LEAST_ROWS_PER_CELL * count))
    points = few.read_float64(0, len(few))
    chosen, squared = [int(rng.integers(len(few)))], np.full(len(few), np.inf)
    while len(chosen) < count:
        squared = np.minimum(squared, np.square(points - points[chosen[-1]]).sum(axis=1))
        if not squared.any():
            break
        weights = squared / squared.max()
        chosen.append(int(rng.choice(len(few), p=weights / weights.sum())))
    return ArrayRows("the cells' centres", k_means(points, points[chosen], MOST_STEPS)[0])


def k_means(points: np.ndarray, centres: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd steps, which move `centres` in place. Returns them and each point's cell before the last move."""
    cells, order = np.full(len(points), -1), np.arange(len(points))
    for _ in range(steps):
        previous, cells = cells, cell_of(ArrayRows("points", points), ArrayRows("centres", centres))
        if np.array_equal(cells, previous):
            break
        members = csr_array((np.ones(len(points), points.dtype), (cells, order)), (len(centres), len(points)))
        sizes = members.sum(axis=1)[:, None]
        np.divide(members @ points, sizes, out=centres, where=sizes > 0)
    return centres, cells


def cell_of(rows: Rows, centres: Rows) -> np.ndarray:
    return find_nearest(rows, centres, 1).indices[:, 0]
