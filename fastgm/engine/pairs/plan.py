"""From shapes to ordered tasks. Threads and memory play no part, so they cannot change a result."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from fastgm.tiles.formats import Format
from fastgm.tiles.sweep import Pairs

# Work is counted in multiply-adds. A pair costs this many more than its width, for its reduction.
PAIR_OVERHEAD = 48
# Packing a row costs about as much as pairing it with this many.
PACKING_OVERHEAD = 128
# Short enough to balance and report. Each task holds the GIL for about a millisecond, so a pass that
# has enough of them for a large server makes them as long as its blocks allow.
LEAST_TASK_WORK, USUAL_TASK_WORK = 1e9, 3e10
WANTED_TASKS, TASKS_FOR_A_SERVER = 24, 64
ROW_BLOCK_BYTES, LANE_BLOCK_BYTES = 2**24, 2**23
MOST_ROWS, MOST_LANES = 2**15, 2**14
# Whole tiles on every processor.
ROW_STEP, LANE_STEP = 48, 64


@dataclass(frozen=True)
class Plan:
    lanes: int
    rows: int
    lanes_per_task: int
    rows_per_task: int
    pairs: Pairs

    def __iter__(self) -> Iterator[tuple[slice, slice]]:
        """One block of rows meets all the lanes before the next is read, so the rows are read once."""
        if self.pairs == Pairs.UNORDERED:
            # The diagonal first, which gives a screen a reach for every row.
            yield from ((block, block) for block in blocks(self.rows, self.rows_per_task))
        for rows in blocks(self.rows, self.rows_per_task):
            lane_count = rows.start if self.pairs == Pairs.UNORDERED else self.lanes
            for lanes in blocks(lane_count, self.lanes_per_task):
                yield lanes, rows

    @property
    def pair_count(self) -> int:
        return self.pairs_in(slice(0, self.lanes), slice(0, self.rows))

    def pairs_in(self, lanes: slice, rows: slice) -> int:
        def before(lane: int, row: int) -> int:
            if self.pairs != Pairs.UNORDERED:
                return lane * row
            lane = min(lane, row)
            return lane * (lane - 1) // 2 + lane * (row - lane)

        inside = before(lanes.stop, rows.stop) + before(lanes.start, rows.start)
        return inside - before(lanes.start, rows.stop) - before(lanes.stop, rows.start)


def blocks(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def work(lanes: int, rows: int, width: int) -> float:
    return float(lanes + PACKING_OVERHEAD) * (rows + PACKING_OVERHEAD) * (width + PAIR_OVERHEAD)


def plan_pass(lanes: int, rows: int, width: int, format: Format, pairs: Pairs, lane_bytes: int = 0) -> Plan:
    """`lane_bytes` is the size of the reduction's state for one lane, where that is large."""
    # The stored rows may be held beside the packed ones, hence at least two bytes an entry.
    row_bytes = width * max(format.dtype.itemsize, 2)
    lane_block = min(lanes, MOST_LANES, max(LANE_BLOCK_BYTES // max(row_bytes, lane_bytes), LANE_STEP))
    row_block = min(rows, MOST_ROWS, max(ROW_BLOCK_BYTES // row_bytes, 2 * ROW_STEP))
    total = work(lanes, rows, width) / (2 if pairs == Pairs.UNORDERED else 1)
    wanted = min(max(total / WANTED_TASKS, LEAST_TASK_WORK), max(total / TASKS_FOR_A_SERVER, USUAL_TASK_WORK))
    if pairs == Pairs.UNORDERED:
        side = _even(rows, min(lane_block, math.isqrt(int(wanted) // (width + PAIR_OVERHEAD))), LANE_STEP)
        return Plan(lanes, rows, side, side, pairs)
    while work(lane_block, row_block, width) > wanted:
        # Long blocks of rows suit a screen, whose reach shortens as it goes.
        if lane_block > 4 * LANE_STEP:
            lane_block //= 2
        elif row_block > 2 * ROW_STEP:
            row_block //= 2
        else:
            break
    return Plan(lanes, rows, _even(lanes, lane_block, LANE_STEP), _even(rows, row_block, ROW_STEP), pairs)


def _even(count: int, most: int, step: int) -> int:
    """A block size near `most` that leaves no small remainder."""
    return step * math.ceil(count / math.ceil(count / most) / step)
