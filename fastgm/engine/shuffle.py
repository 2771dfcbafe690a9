"""Rows in random order, reading the data about once and in long runs.

A window is a random set of short runs of rows. Inside it the first rows of all the runs come first,
in random order, then the second rows in another, and so on: its layers. Rows that end up side by side
therefore come from different, independently drawn runs, which is what sorted data calls for.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.engine.plan import blocks

MOST_WINDOW_ROWS, MOST_WINDOW_ENTRIES = 2**15, 2**23
# Rows of a run are alike, which adds a share of run length / runs in a window to the variance.
RUNS_PER_RUN_LENGTH = 32
# For blocks: data above this size is read in runs of a few pages, in enough windows to show their spread.
MOST_SHUFFLED_ENTRIES, RUN_ENTRIES, FEWEST_LAYERED_WINDOWS, MOST_LAYERED_ENTRIES = 2**28, 2**13, 48, 2**25


@dataclass(frozen=True)
class Window:
    rows: Rows
    run_length: int
    # None keeps the given order.
    seed: int | None

    def fetch(self) -> tuple["Fetched", np.ndarray]:
        """The block as it lies in the data, and the order in which to use its rows."""
        count = len(self.rows)
        order = np.arange(count)
        if self.seed is not None:
            grid = np.arange(count + -count % self.run_length).reshape(-1, self.run_length).T.copy()
            order = np.random.default_rng(self.seed).permuted(grid, axis=1, out=grid).ravel()
            order = order[order < count]
        return Fetched(self.rows), order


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


def random_parts(count: int, parts: int, rng: np.random.Generator) -> list[np.ndarray]:
    """All the indices below `count`, dealt at random into parts whose sizes differ by one at most."""
    order = np.arange(count, dtype=np.int32 if count < 2**31 else np.int64)
    rng.shuffle(order)
    return np.array_split(order, parts)


def picked(rows: Rows, indices: np.ndarray) -> Rows:
    """Some rows in the order in which they are stored, in a form that pickles small."""
    return rows.select(np.sort(indices).astype(np.int64)).section(0, len(indices))


def plan_block_windows(rows: int, width: int, block_size: int, *, shuffled: bool) -> tuple[list[int], int]:
    """The sizes of windows of whole blocks, and the length of their runs.

    That is 1, a true shuffle, unless the data may be too large for the page cache. With longer runs
    the windows are equal, and every layer is a whole number of blocks.
    """
    count, per_window = rows // block_size, max(window_size(width) // block_size, 1)
    most = min(count // FEWEST_LAYERED_WINDOWS, MOST_LAYERED_ENTRIES // (block_size * width))
    run_length = min(math.ceil(RUN_ENTRIES / width), most)
    if not shuffled or rows * width <= MOST_SHUFFLED_ENTRIES or run_length < 2:
        return [(span.stop - span.start) * block_size for span in blocks(count, per_window)], 1
    per_window = max(min(per_window, most) // run_length, 1) * run_length
    return [per_window * block_size] * (count // per_window), run_length


def block_windows(
    rows: Rows, sizes: list[int], run_length: int, rng: np.random.Generator | None
) -> Iterator[Window]:
    """Windows of the given sizes, each of runs drawn uniformly from the whole of the data."""
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    if rng is None:
        yield from (Window(rows.section(start, stop), 1, None) for start, stop in spans)
        return
    (runs,) = random_parts(len(rows) // run_length, 1, rng)
    for start, stop in spans:
        firsts = runs[start // run_length : stop // run_length].astype(np.int64) * run_length
        indices = (firsts[:, None] + np.arange(run_length)).ravel()
        yield Window(picked(rows, indices), run_length, int(rng.integers(2**63)))


class Fetched(ArrayRows):
    """Scattered rows, read once for several passes. Errors still name the user's own rows."""

    def __init__(self, source: Rows) -> None:
        super().__init__(source.name, source.read(0, len(source)))
        self.source = source

    def locate(self, row: int) -> str:
        return self.source.locate(row)
