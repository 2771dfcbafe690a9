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
from fastgm.engine.pairs.passes import run_pass
from fastgm.engine.shuffle import Fetched
from fastgm.engine.sums.two_sample import with_sum
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import run_tasks
from fastgm.metrics.mmd.auto.surrogate import Surrogate
from fastgm.reductions.kernel_moments import KernelMoments
from fastgm.reductions.remainder_moments import RemainderMoments
from fastgm.tiles.packing import Packing

# Smaller blocks take longer to fetch than to sweep. The error of fewer blocks is too far from normal.
BLOCK_ROWS, SHORTEST_SIDE, FEWEST_BLOCKS = 512, 32, 4
# Blocks up to this size are a task each. Larger ones are passes of their own.
MOST_TASK_ROWS, MOST_TASK_ENTRIES = 2**14, 2**23


@dataclass(frozen=True)
class Deck:
    """The rows of one set, their shifts, and the order in which they are cut into strata."""

    rows: Rows
    shifts: np.ndarray
    order: np.ndarray

    def dealt(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        strata = np.pad(self.order, (0, -len(self.order) % count), constant_values=-1).reshape(-1, count)
        return [hand[hand >= 0] for hand in rng.permuted(strata, axis=1, out=strata).T]


class Remainder(NamedTuple):
    """Estimated sums over the whole matrix, for each lane and each row, as [bandwidth, index]."""

    lane_sums: np.ndarray
    row_sums: np.ndarray
    # What one pair adds to the variance of a block's sum.
    pair_variance: np.ndarray


class _Block(NamedTuple):
    sides: list[Rows]
    shifts: list[np.ndarray]
    indices: list[np.ndarray]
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

    def tasks() -> Iterator[_Block]:
        for number in range(visited):
            indices = [each[number] for each in hands]
            sides = [
                deck.rows.select(at).section(0, len(at)) for deck, at in zip(decks, indices, strict=True)
            ]
            shifts = [deck.shifts[at] for deck, at in zip(decks, indices, strict=True)]
            yield _Block(sides, shifts, indices, lanes is rows)

    def merge(block: _Block, found: Remainder) -> None:
        for total, indices, part in zip(sums, block.indices, found[:2], strict=True):
            total[:, indices] = count * part
        variance[:] += found.pair_variance / visited

    visit, size = functools.partial(_visit, surrogate, packing), len(hands[0][0]) + len(hands[1][0])
    if _is_one_task(size, rows.rows.width) and not trial:
        entry_bytes = rows.rows.dtype.itemsize + 2 * packing.format.dtype.itemsize
        task_bytes = 2**22 + size * rows.rows.width * entry_bytes
        run_tasks(visit, tasks(), merge, label="MMD blocks", total=count, task_bytes=task_bytes)
    else:
        for block in tasks():
            merge(block, visit(block))
    # The sum of several bandwidths is taken to be as noisy as it can be.
    return Remainder(with_sum(sums[0]), with_sum(sums[1]), with_sum(np.sqrt(variance)) ** 2)


def _is_one_task(rows: int, width: int) -> bool:
    return rows <= MOST_TASK_ROWS and rows * width <= MOST_TASK_ENTRIES


@np.errstate(all="ignore")
def _visit(surrogate: Surrogate, packing: Packing, block: _Block) -> Remainder:
    lanes, rows = block.sides
    if _is_one_task(len(lanes) + len(rows), rows.width):
        lanes, rows = Fetched(lanes), Fetched(rows)
    # Each side has a row of each stratum in turn, so a row can meet itself only on the diagonal.
    own_lanes, common = np.full(len(rows), -1), min(len(lanes), len(rows))
    if block.within:
        same = np.flatnonzero(block.indices[0][:common] == block.indices[1][:common])
        own_lanes[same] = same
    sums = KernelMoments(packing, surrogate.kernel, surrogate.offsets, len(lanes), len(rows))
    with serial_blas():
        tables = surrogate.tables(block.shifts[0], block.shifts[1], packing)
    run_pass(RemainderMoments(sums, tables, own_lanes), lanes, rows, label="MMD block")
    return Remainder(sums.lane_sums, sums.row_sums, sums.squares[:-1] / (4 * sums.squares[-1]))
