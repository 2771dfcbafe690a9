"""From shapes to ordered tasks. Threads and memory play no part, so they cannot change a result."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from fastgm.simd.processor import INSTRUCTIONS
from fastgm.tiles.formats import Format
from fastgm.tiles.sweep import Pairs

# Work is counted in multiply-adds. Each takes about this long, relative to one in int16.
FORMAT_COSTS = {"int8": 0.6, "int16": 1.0, "float32": 3.0, "float64": 6.0}
# A pair costs this many more than its width, for its reduction.
PAIR_OVERHEAD = 48
# Packing a row costs about as much as pairing it with this many.
PACKING_OVERHEAD = 128
# A short pass has at most this many tasks, and none under a few milliseconds.
WANTED_TASKS, LEAST_TASK_WORK = 24, 1e9
# A longer one has more, of some 25 ms each, which is a hundred times what they hold the GIL for.
# Narrower registers do less in that time.
USUAL_TASK_WORK = 7e9 * INSTRUCTIONS.register_bits / 512
# At this count tasks grow again, as far as their blocks allow. Most servers' core counts divide it.
TASKS_FOR_A_SERVER = 384
# In a pass of more than four times this many tasks, the last are cut in three, so that threads end together.
LAST_TASKS = 16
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
        last: deque[tuple[slice, slice]] = deque()
        is_long = False
        for number, task in enumerate(self._whole_tasks()):
            last.append(task)
            is_long = number >= 4 * LAST_TASKS
            if len(last) > LAST_TASKS:
                yield last.popleft()
        size = LANE_STEP * math.ceil(self.lanes_per_task / (3 if is_long else 1) / LANE_STEP)
        for lanes, rows in last:
            for start in range(lanes.start, lanes.stop, size):
                yield slice(start, min(start + size, lanes.stop)), rows

    def _whole_tasks(self) -> Iterator[tuple[slice, slice]]:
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
    cost = FORMAT_COSTS[format.name]
    # The shortest pass that is worth threads makes two tasks. Short screens cost more than their products.
    least, usual = LEAST_TASK_WORK / 2 / max(cost, 1), USUAL_TASK_WORK / cost
    # The count and the length of its tasks both grow as the root of a short pass's work. The count is even.
    count = 2 * min(max(round(math.sqrt(total / least / 2)), 1), WANTED_TASKS // 2)
    wanted = min(max(total / count, least), max(total / TASKS_FOR_A_SERVER, usual))
    side = math.isqrt(int(wanted) // (width + PAIR_OVERHEAD))
    if pairs == Pairs.UNORDERED:
        side = _even(rows, min(lane_block, side), LANE_STEP)
        return Plan(lanes, rows, side, side, pairs)
    if format.dtype.itemsize > 1 and wanted >= usual and lanes >= side:
        # Many threads all wait for the first block of rows to be packed. Bytes pack fast enough.
        row_block = min(row_block, max(2 * side, 2 * ROW_STEP))
    # Long blocks of rows suit a screen, whose reach shortens as it goes. So lanes are cut first.
    fewest_lanes = min(lane_block, 4 * LANE_STEP)
    while work(fewest_lanes, row_block, width) > wanted and row_block > 2 * ROW_STEP:
        row_block //= 2
    row_block = _even(rows, row_block, ROW_STEP)
    lane_blocks = max(math.ceil(total / wanted) // math.ceil(rows / row_block), 1)
    lane_block = min(max(math.ceil(lanes / lane_blocks), fewest_lanes), lane_block)
    return Plan(lanes, rows, _even(lanes, lane_block, LANE_STEP), row_block, pairs)


def _even(count: int, most: int, step: int) -> int:
    """A block size near `most` that leaves no small remainder."""
    return step * math.ceil(count / math.ceil(count / most) / step)
