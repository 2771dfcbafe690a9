"""Rows in random order, reading the data about once and in long runs.

A window is a random set of short runs of rows, in an order that puts rows of different runs side by
side. The runs are drawn independently, which is what sorted data calls for.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.data.readers.decoded import rows_per_block, spill
from fastgm.data.reading import reading
from fastgm.engine.pairs.plan import blocks
from fastgm.tiles.exact import STRETCH

MOST_WINDOW_ROWS, MOST_WINDOW_ENTRIES = 2**15, 2**23
# For blocks: data above this size is read in runs of a few pages, in enough windows to show their spread.
MOST_SHUFFLED_ENTRIES, RUN_ENTRIES, FEWEST_LAYERED_WINDOWS, MOST_LAYERED_ENTRIES = 2**28, 2**13, 48, 2**24


@dataclass(frozen=True)
class Window:
    rows: Rows
    run_length: int
    # None keeps the given order.
    seed: int | None

    def layered_order(self) -> np.ndarray:
        """For blocks: one row of every run in random order, then another row of every run, and so on."""
        if self.seed is None:
            return np.arange(len(self.rows))
        rng = np.random.default_rng(self.seed)
        layers = self._rotated_runs(np.arange(len(self.rows) // self.run_length), rng).T.copy()
        return rng.permuted(layers, axis=1, out=layers).ravel()

    def _rotated_runs(self, runs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each run's rows, from a random one round. Classes that take turns would otherwise stay in step."""
        if self.run_length == 1:
            return runs[:, None]
        places = _rotations(self.run_length).take(rng.integers(self.run_length, size=len(runs)), axis=0)
        return np.add(places, self.run_length * runs[:, None], out=places)

    def paired_order(self) -> np.ndarray:
        """For pairs: row p of the i-th run of one random half meets row p of run i + p of the other.

        No two runs meet twice, so the pairs vary no more than those of a true shuffle.
        """
        count, length = len(self.rows), self.run_length
        if self.seed is None or length == 1:
            return self.layered_order()
        rng, half = np.random.default_rng(self.seed), count // length // 2
        runs = self._rotated_runs(rng.permutation(count // length)[: 2 * half], rng)
        order = np.empty(count, np.int64)
        pairs = runs.take(_pairing(half, length), out=order[: runs.size], mode="clip")
        if pairs.size < count:
            # The rows of an odd or short run take the places of random others.
            left_over = np.setdiff1d(np.arange(count), pairs, assume_unique=True)
            swapped = rng.choice(pairs.size, len(left_over), replace=False)
            order[pairs.size :], order[swapped] = order[swapped], left_over
        return order


@functools.lru_cache(maxsize=4)
def _rotations(length: int) -> np.ndarray:
    return (np.arange(length)[:, None] + np.arange(length)) % length


@functools.lru_cache(maxsize=4)
def _pairing(half: int, length: int) -> np.ndarray:
    runs, places = np.arange(half)[:, None], np.arange(length).reshape(-1, 1, STRETCH)
    return np.stack(
        [runs * length + places, (half + (runs + places) % half) * length + places], axis=3
    ).ravel()


def window_size(width: int) -> int:
    return max(min(MOST_WINDOW_ROWS, MOST_WINDOW_ENTRIES // width) // 2 * 2, 16)


def windows(rows: Rows, used: int, rng: np.random.Generator | None) -> Iterator[Window]:
    """`used` of the rows, an even number, in windows of even sizes that depend on shapes alone."""
    size = window_size(rows.width)
    # Half a window must have a run for each row of a run. And rows of one run never meet, which on sorted
    # data is a bias of about run length / √n standard errors.
    run_length = min(math.isqrt(size // 5), math.isqrt(used) // 10) // STRETCH * STRETCH or 1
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
    """Scattered rows, read once for several passes. Errors still name the user's own rows.

    `in_file` keeps them in a temporary file, so that the page cache decides how much stays in memory.
    """

    def __init__(self, source: Rows, *, in_file: bool = False) -> None:
        if in_file:
            spans = blocks(len(source), rows_per_block(source.shape))
            with reading(f"rows of {source.name} to TMPDIR", verb="copy"):
                values = spill((source.read(span.start, span.stop) for span in spans), source.dtype)
        else:
            values = source.read(0, len(source))
        super().__init__(source.name, values.reshape(len(source), source.width))
        self.source, self.shape, self.columns = source, source.shape, source.columns

    def locate(self, row: int) -> str:
        return self.source.locate(row)

    def detach_range(self, start: int, stop: int) -> Rows:
        return self.source.detach_range(start, stop)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return self.source.detach_indices(indices)
