"""Rows in random order, reading the data about once and in long runs.

A window is a random set of short runs of rows. Inside it the first rows of all the runs come first,
in random order, then the second rows in another, and so on. Rows that end up side by side therefore
come from different, independently drawn runs, which is what an estimator needs of sorted data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastgm.data import Rows

MOST_WINDOW_ROWS, MOST_WINDOW_ENTRIES = 2**15, 2**23
# Rows of a run are alike, which adds a share of run length / runs in a window to the variance.
RUNS_PER_RUN_LENGTH = 32


@dataclass(frozen=True)
class Window:
    rows: Rows
    run_length: int
    # None keeps the given order.
    seed: int | None

    def fetch(self) -> tuple[np.ndarray, np.ndarray]:
        """The block as it lies in the data, and the order in which to use its rows."""
        count = len(self.rows)
        order = np.arange(count)
        if self.seed is not None:
            grid = np.arange(count + -count % self.run_length).reshape(-1, self.run_length).T.copy()
            order = np.random.default_rng(self.seed).permuted(grid, axis=1, out=grid).ravel()
            order = order[order < count]
        return self.rows.read(0, count), order


def window_size(width: int) -> int:
    return max(min(MOST_WINDOW_ROWS, MOST_WINDOW_ENTRIES // width) // 2 * 2, 16)


def windows(rows: Rows, used: int, rng: np.random.Generator | None) -> Iterator[Window]:
    """`used` of the rows, an even number, in windows of even sizes that depend on shapes alone."""
    size = window_size(rows.width)
    run_length = max(math.isqrt(size // RUNS_PER_RUN_LENGTH) // 2 * 2, 1) if used > size else 1
    run_count = used // run_length
    edges = np.linspace(0, run_count, math.ceil(used / size) + 1).astype(np.int64) // 2 * 2 * run_length
    edges[-1] = used
    spans = zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True)
    if rng is None:
        yield from (Window(rows.section(start, stop), 1, None) for start, stop in spans)
        return
    if used < len(rows):
        kept = np.ones(len(rows), bool)
        kept[rng.choice(len(rows), len(rows) - used, replace=False, shuffle=False)] = False
        rows = rows.select(np.flatnonzero(kept))
    runs = rng.permutation(run_count)
    for start, stop in spans:
        firsts = np.sort(runs[start // run_length : stop // run_length]) * run_length
        indices = (firsts[:, None] + np.arange(run_length)).ravel()
        if stop == used:
            indices = np.concatenate([indices, np.arange(run_count * run_length, used)])
        yield Window(rows.select(indices).section(0, len(indices)), run_length, int(rng.integers(2**63)))
