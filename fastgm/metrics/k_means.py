"""Cells of the sample space, by k-means."""

import numpy as np
from scipy.sparse import csc_array

from fastgm.data import ArrayRows, Rows
from fastgm.data.sampling import sample
from fastgm.engine.search import find_nearest
from fastgm.engine.tasks.runner import run_tasks
from fastgm.metrics.blocks import row_blocks

# Any partition gives a valid test, so a rough one from a bounded sample will do.
MOST_ROWS, MOST_ENTRIES, LEAST_ROWS_PER_CELL = 5000, 2**22, 10
MOST_STEPS = 10
SUMMED_ENTRIES = 2**19


def cell_centres(rows: Rows, count: int, rng: np.random.Generator) -> Rows:
    """k-means++ and Lloyd steps. There are fewer than `count` centres if there are fewer distinct rows."""
    few = sample(rows, max(min(MOST_ROWS, MOST_ENTRIES // rows.width), LEAST_ROWS_PER_CELL * count))
    points = few.read_float64(0, len(few))
    chosen, _ = spread_starts(points, count, rng)
    centres, _ = k_means(ArrayRows(rows.name, points), points[chosen], MOST_STEPS)
    return ArrayRows("the cells' centres", centres)


def spread_starts(points: np.ndarray, count: int, rng: np.random.Generator) -> tuple[list[int], np.ndarray]:
    """Up to `count` rows by k-means++, which finds small, distant clusters too; and each row's nearest."""
    chosen, cells, nearest = (
        [int(rng.integers(len(points)))],
        np.zeros(len(points), int),
        np.full(len(points), np.inf),
    )
    while True:
        gaps = points - points[chosen[-1]]
        squared = np.square(gaps, out=gaps).sum(axis=1)
        cells[squared < nearest] = len(chosen) - 1
        nearest = np.minimum(nearest, squared)
        if len(chosen) >= count or not nearest.any():
            return chosen, cells
        weights = nearest / nearest.max()
        chosen.append(int(rng.choice(len(points), p=weights / weights.sum())))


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
        _move_to_means(rows, cells, centres)
    return centres, cells


def _move_to_means(rows: Rows, cells: np.ndarray, centres: np.ndarray) -> None:
    """Rows are taken in the order of their cells, so that a task's sums touch few centres."""
    bits = len(rows).bit_length()
    keys = np.sort(cells.astype(np.int64) << bits | np.arange(len(rows)))
    sizes = np.bincount(cells, minlength=len(centres))
    centres[sizes > 0] = 0

    def shares(block: tuple[int, int]) -> tuple[int, np.ndarray]:
        owners, members = np.divmod(keys[slice(*block)], 1 << bits)
        ones, columns = np.ones(len(owners), centres.dtype), np.arange(len(owners) + 1)
        adding = csc_array((ones, owners - owners[0], columns), (owners[-1] - owners[0] + 1, len(owners)))
        sums = adding @ rows.take(members).astype(centres.dtype, copy=False)
        sums /= np.maximum(sizes[owners[0] : owners[-1] + 1, None], 1).astype(centres.dtype)
        return owners[0], sums

    def merge(_: tuple[int, int], found: tuple[int, np.ndarray]) -> None:
        centres[found[0] : found[0] + len(found[1])] += found[1]

    blocks = row_blocks(rows, max(SUMMED_ENTRIES // rows.width, 1))
    run_tasks(shares, blocks, merge, label="k-means", total=len(blocks), uses_blas=False)


def cell_of(rows: Rows, centres: Rows) -> np.ndarray:
    return find_nearest(rows, centres, 1).indices[:, 0]
