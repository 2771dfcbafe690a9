"""Cells of the sample space, by k-means."""

import numpy as np
from scipy.sparse import csc_array

from fastgm.data import ArrayRows, Rows
from fastgm.data.sampling import sample
from fastgm.engine.search import find_nearest
from fastgm.metrics.blocks import block_rows, row_blocks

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
    centres, _ = k_means(ArrayRows(rows.name, points), points[chosen], MOST_STEPS)
    return ArrayRows("the cells' centres", centres)


def random_starts(rows: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
    """`count` different rows, or all that there are. Copies would leave cells empty."""
    chosen: dict[bytes, None] = {}
    order = rng.permutation(len(rows))
    for start, stop in row_blocks(rows, max(count, 256)):
        chosen |= dict.fromkeys(row.tobytes() for row in rows.take(order[start:stop]))
        if len(chosen) >= count:
            break
    starts = np.frombuffer(b"".join(list(chosen)[:count]), rows.dtype).reshape(-1, rows.width)
    return starts.astype(np.result_type(rows.dtype, np.float32))


def k_means(
    rows: Rows, centres: np.ndarray, steps: int, *, settled_share: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Lloyd steps, until at most `settled_share` of the rows change cell. `centres` move in place.

    Returns them, and the cells from which they last moved or in which they settled.
    """
    cells = np.full(len(rows), -1)
    for _ in range(steps):
        previous, cells = cells, cell_of(rows, ArrayRows("the cells' centres", centres))
        if np.mean(cells != previous) <= settled_share:
            break
        sums = np.zeros_like(centres)
        for start, stop in row_blocks(rows, max(block_rows(rows.width), len(centres))):
            ones, columns = np.ones(stop - start, centres.dtype), np.arange(stop - start + 1)
            members = csc_array((ones, cells[start:stop], columns), (len(centres), stop - start))
            sums += members @ rows.read(start, stop).astype(centres.dtype, copy=False)
        sizes = np.bincount(cells, minlength=len(centres))[:, None]
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return centres, cells


def cell_of(rows: Rows, centres: Rows) -> np.ndarray:
    return find_nearest(rows, centres, 1).indices[:, 0]
