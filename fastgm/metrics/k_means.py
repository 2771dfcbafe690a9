"""Cells of the sample space, by k-means."""

import numpy as np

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
    few = ArrayRows(rows.name, points)
    chosen, squared = [int(rng.integers(len(few)))], np.full(len(few), np.inf)
    while len(chosen) < count:
        squared = np.minimum(squared, np.square(points - points[chosen[-1]]).sum(axis=1))
        if not squared.any():
            break
        weights = squared / squared.max()
        chosen.append(int(rng.choice(len(few), p=weights / weights.sum())))
    centres, cells = points[chosen], np.full(len(few), -1)
    for _ in range(MOST_STEPS):
        previous, cells = cells, cell_of(few, ArrayRows("the cells' centres", centres))
        if np.array_equal(cells, previous):
            break
        for cell in np.unique(cells):
            centres[cell] = points[cells == cell].mean(axis=0)
    return ArrayRows("the cells' centres", centres)


def cell_of(rows: Rows, centres: Rows) -> np.ndarray:
    return find_nearest(rows, centres, 1).indices[:, 0]
