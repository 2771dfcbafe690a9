"""The remainder of a kernel, summed over random blocks that stand for a whole matrix.

With K blocks, the rows are cut into strata of K consecutive ones in some order, and each stratum deals one
row to each block. Any pair then shares a block with probability 1 / K, and every row has as many partners,
so its own effect leaves no noise. If a stratum's rows are alike, nor does the smooth part of the remainder.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.small_blocks import EndToEnd, sweep_blocks
from fastgm.engine.shuffle import Fetched
from fastgm.engine.sums.two_sample import with_sum
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import run_tasks, together
from fastgm.metrics.mmd.auto.surrogate import Surrogate
from fastgm.reductions.kernel_moments import KernelMoments
from fastgm.reductions.remainder_moments import RemainderMoments
from fastgm.tiles.packing import Packing

# Smaller blocks take longer to fetch than to sweep. The error of fewer blocks is too far from normal.
BLOCK_ROWS, SHORTEST_SIDE, FEWEST_BLOCKS = 512, 32, 4
# Blocks up to this size are swept by one task. Larger ones are passes of their own.
MOST_TASK_ROWS, MOST_TASK_ENTRIES = 2**14, 2**23
# Small blocks share a task, up to this size.
SHARED_ROWS, SHARED_ENTRIES = 2**13, 2**22


@dataclass(frozen=True)
class Deck:
    """The rows of one set, their shifts, and the order in which they are cut into strata."""

    rows: Rows
    shifts: np.ndarray
    order: np.ndarray

    def dealt(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        strata = np.pad(self.order, (0, -len(self.order) % count), constant_values=-1).reshape(-1, count)
        hands = rng.permuted(strata, axis=1, out=strata).T
        # Only the last stratum can be short.
        return [
            hand if is_full else hand[:-1] for hand, is_full in zip(hands, hands[:, -1] >= 0, strict=True)
        ]


class Remainder(NamedTuple):
    """Estimated sums over the whole matrix, for each lane and each row, as [bandwidth, index]."""

    lane_sums: np.ndarray
    row_sums: np.ndarray
    # What one pair adds to the variance of a block's sum.
    pair_variance: np.ndarray


class _Blocks(NamedTuple):
    """Of the lanes and of the rows."""

    sides: list[Rows]
    shifts: list[np.ndarray]
    layouts: list[EndToEnd]
    within: bool


def block_count(lanes: int, rows: int, wanted_pairs: float) -> int:
    most = min(math.isqrt(lanes * rows) // BLOCK_ROWS, min(lanes, rows) // SHORTEST_SIDE)
    count = int(min(lanes * rows / max(wanted_pairs, 1), most))
    return count if count >= FEWEST_BLOCKS else 1


def sum_remainder(
    surrogate: Surrogate,
    packing: Packing,
    lanes: Deck,
    rows: Deck,
    count: int,
    rng: np.random.Generator,
    *,
    trial: bool = False,
) -> Remainder:
    """Over `count` blocks, or as a `trial` over one. A set's own matrix leaves out each row with itself."""
    decks, visited, bandwidths = (lanes, rows), 1 if trial else count, len(surrogate.offsets)
    hands = [deck.dealt(count, rng) for deck in decks]
    sums, variance = [np.zeros((bandwidths, len(deck.rows))) for deck in decks], np.zeros(bandwidths)

    size, width = len(hands[0][0]) + len(hands[1][0]), rows.rows.width
    shared = max(min(SHARED_ROWS, SHARED_ENTRIES // width) // size, 1) if _is_one_task(size, width) else 1

    def tasks() -> Iterator[_Blocks]:
        for span in blocks(visited, shared):
            layouts = [EndToEnd.of(each[span]) for each in hands]
            dealt = [(deck, layout.indices) for deck, layout in zip(decks, layouts, strict=True)]
            sides = [deck.rows.select(at).section(0, len(at)) for deck, at in dealt]
            yield _Blocks(sides, [deck.shifts[at] for deck, at in dealt], layouts, lanes is rows)

    def merge(task: _Blocks, found: Remainder) -> None:
        for total, layout, part in zip(sums, task.layouts, found[:2], strict=True):
            places = layout.places
            total[:, layout.indices[places]] = count * part[:, places]
        variance[:] += found.pair_variance * len(task.layouts[0].spans) / visited

    visit = functools.partial(_visit, surrogate, packing)
    if _is_one_task(size, width) and not trial:
        entry_bytes = rows.rows.dtype.itemsize + 2 * packing.format.dtype.itemsize
        task_bytes = 2**22 + shared * size * width * entry_bytes
        run_tasks(visit, tasks(), merge, label="MMD blocks", total=-(-count // shared), task_bytes=task_bytes)
    else:
        every = list(tasks())
        for task, found in zip(
            every, together(*(functools.partial(visit, task) for task in every)), strict=True
        ):
            merge(task, found)
    # The sum of several bandwidths is taken to be as noisy as it can be.
    return Remainder(with_sum(sums[0]), with_sum(sums[1]), with_sum(np.sqrt(variance)) ** 2)


def _is_one_task(rows: int, width: int) -> bool:
    return rows <= MOST_TASK_ROWS and rows * width <= MOST_TASK_ENTRIES


@np.errstate(all="ignore")
def _visit(surrogate: Surrogate, packing: Packing, task: _Blocks) -> Remainder:
    (lanes, rows), (of_lanes, of_rows) = task.sides, task.layouts
    own_lanes = np.full(len(rows), -1)
    if task.within:
        # Each side has a row of each stratum in turn, so a row can meet itself only on a block's diagonal.
        places = of_rows.places
        numbers = np.repeat(np.arange(len(of_rows.spans)), np.diff(of_rows.spans)[:, 0])
        facing = places + (of_lanes.spans[:, 0] - of_rows.spans[:, 0])[numbers]
        same = of_lanes.indices.take(facing, mode="clip") == of_rows.indices[places]
        own_lanes[places[same]] = facing[same]
    sums = KernelMoments(packing, surrogate.kernel, surrogate.offsets, len(lanes), len(rows))
    with serial_blas():
        tables = surrogate.tables(task.shifts[0], task.shifts[1], packing)
    if _is_one_task(len(lanes) + len(rows), rows.width):
        lanes, rows = Fetched(lanes), Fetched(rows)
    sweep_blocks(RemainderMoments(sums, tables, own_lanes), lanes, rows, task.layouts)
    return Remainder(sums.lane_sums, sums.row_sums, sums.squares[:-1] / (4 * sums.squares[-1]))
