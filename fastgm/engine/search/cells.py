"""A first reach for each query, from the rows that share its cell of a k-d tree on the leading axes.

A task that starts with no reach takes several times as long, and on many cores most tasks start before
any has finished. The k-th nearest row of a cell is seldom much farther than that of the whole set.
"""

from collections.abc import Callable

import numpy as np

from fastgm.data import Rows, concatenate
from fastgm.engine.pairs.axes import kd_order, leading_coordinates
from fastgm.engine.pairs.pruned_pass import is_viewed
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import mapped
from fastgm.tiles.frame import Frame

# Cells have at least this many rows to search. Beyond USUAL_CELLS of them, they grow up to the most.
FEWEST_CELL_ROWS, USUAL_CELLS, MOST_CELL_ROWS = 700, 64, 4096
FEWEST_CELLS = 16
# Of the two sets' sizes. Every row is read for the cells, but only the queries gain; and among far fewer
# rows than queries, a pass has little else to do than to find first reaches.
MOST_RATIO = 6
# The coordinates, the order, and their copies.
BYTES_FOR_A_ROW = 120


def suits_cells(queries: Rows, data: Rows | None) -> bool:
    """Cells take rows from all over a set, which is quick only if it is in memory or mapped."""
    sets, current = [queries] if data is None else [queries, data], settings.current()
    return (
        len(sets[-1]) >= FEWEST_CELLS * FEWEST_CELL_ROWS
        and max(map(len, sets)) <= MOST_RATIO * min(map(len, sets))
        and BYTES_FOR_A_ROW * sum(map(len, sets)) <= current.memory_budget
        # A checkpoint must be resumed with any budget, so with the same first reaches.
        and current.is_plain
        and all(is_viewed(rows, FEWEST_CELL_ROWS) for rows in sets)
    )


def reach_in_cells(
    queries: Rows,
    data: Rows | None,
    k: int,
    frame: Frame,
    kth_nearest: Callable[[Rows, Rows | None], np.ndarray],
) -> np.ndarray:
    """For each query, `kth_nearest` of its cell's queries and rows; infinite if those are too few."""
    pooled = queries if data is None else concatenate([queries, data], queries.name)
    searched = len(queries if data is None else data)
    count = max(min(searched // FEWEST_CELL_ROWS, USUAL_CELLS), 2 * searched // MOST_CELL_ROWS)
    row_bytes = pooled.width * (2 * pooled.dtype.itemsize + 4) + 64 * k
    # One cell takes a quarter of the budget at most. The count is then rounded down to a power of two.
    count = max(count, min(8 * len(pooled) * row_bytes // settings.current().memory_budget, searched))
    cells = kd_order(leading_coordinates(pooled, frame), count.bit_length() - 1)
    reach = np.full(len(queries), np.inf)

    def search(cell: np.ndarray) -> None:
        own, others, _ = np.split(cell := np.sort(cell), cell.searchsorted([len(queries), len(pooled)]))
        if len(own) and len(own if data is None else others) > k:
            reach[own] = kth_nearest(queries.select(own), data and data.select(others - len(queries)))

    task_bytes = 2**22 + cells.shape[1] * row_bytes
    mapped(search, list(cells), label="nearby rows", task_bytes=task_bytes)
    return reach
