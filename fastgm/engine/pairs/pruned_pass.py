"""A screen's pass over blocks that are projected and ordered."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.block_cache import BlockCache
from fastgm.engine.pairs.passes import WORKSPACE_BYTES, Block, PairTask, check_format, run_pass, run_plan
from fastgm.engine.pairs.plan import Plan, blocks
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import TASKS_PER_THREAD, mapped, stop_flag
from fastgm.reductions.base import Reduction, findings, opened
from fastgm.reductions.pruned_sweep import pruned_sweep
from fastgm.tiles.projection import LEAF, Projected, Projection
from fastgm.tiles.sweep import Pairs

# Larger blocks order their rows better, but fall out of the processor's cache, and were no quicker.
BLOCK_ROWS = 64 * LEAF
# But they repay a cluster's workers, which each prepare most blocks, and spare many threads the GIL.
# Beyond MANY_THREADS, a task's pairs grow in proportion to the threads.
LARGE_BLOCK_ROWS, MANY_THREADS = 192 * LEAF, 16
# Where the plan must follow from shapes alone: the bytes of a block, and the blocks of a group.
FIXED_BLOCK_BYTES, FIXED_GROUP = 2**24, 6
STATE_BYTES = 2**23
# A round is one task for each thread. Blocks above BLOCK_ROWS shrink until there are the usual rounds.
# Smaller ones shrink until there are the fewest, but not below FEWEST_SHARED_ROWS.
FEWEST_ROUNDS, USUAL_ROUNDS, FEWEST_SHARED_ROWS = 2, 4, 32 * LEAF


@dataclass(frozen=True)
class GroupedPlan(Plan):
    """A group of lane blocks meets all the rows before the next group starts.

    Preparing a block costs as much as a small task, so the blocks that come round again must fit the cache.
    """

    blocks_per_group: int

    def __iter__(self) -> Iterator[tuple[slice, slice]]:
        lane_blocks = list(blocks(self.lanes, self.lanes_per_task))
        unordered = self.pairs == Pairs.UNORDERED
        if unordered:
            yield from ((block, block) for block in reversed(lane_blocks))
        for group in blocks(len(lane_blocks), self.blocks_per_group):
            for rows in blocks(self.rows, self.rows_per_task):
                yield from (
                    (lanes, rows) for lanes in lane_blocks[group] if not unordered or lanes.start < rows.start
                )


@dataclass(frozen=True)
class PrunedSweeper:
    """The workers' side of a pruned pass."""

    projection: Projection
    pairs: Pairs
    # Its budget is a number of blocks.
    cache: BlockCache

    def __call__(self, task: PairTask) -> Any:
        check_format(self.projection.packing)
        side = "rows" if self.pairs == Pairs.ALL else "lanes"
        lanes = self._prepared("lanes", task.lanes)
        rows = (
            lanes if (side, task.rows.span) == ("lanes", task.lanes.span) else self._prepared(side, task.rows)
        )
        if task.upcoming:
            self._prepared(side, task.upcoming)
        pruned_sweep(
            lanes, rows, state := opened(task.state), self.projection.packing, self.pairs, stop_flag()
        )
        return findings(state)

    def prepare_all(self, plan: Plan, lanes: Rows, rows: Rows, task_bytes: int) -> bool:
        """At once, if all the blocks fit. Otherwise the first tasks would wait for them in turn."""
        wanted = [("lanes", Block.of(lanes, span)) for span in blocks(len(lanes), plan.lanes_per_task)]
        if self.pairs == Pairs.ALL:
            wanted += [("rows", Block.of(rows, span)) for span in blocks(len(rows), plan.rows_per_task)]
        if fits := len(wanted) <= self.cache.budget:
            mapped(lambda each: self._prepared(*each), wanted, label="projecting", task_bytes=task_bytes)
        return fits

    def _prepared(self, side: str, block: Block) -> Projected:
        start = block.span.start
        return self.cache.get((side, start), lambda: self.projection.prepare(block.rows, start), lambda _: 1)


def run_screen(
    reduction: Reduction,
    projection: Projection | None,
    lanes: Rows,
    rows: Rows,
    *,
    label: str,
    pairs: Pairs = Pairs.ALL,
    lane_bytes: int = 0,
    is_exact: bool = False,
) -> None:
    """`run_pass` for a reduction whose state is a `Screen`, pruned if there is a projection."""
    if projection is None:
        run_pass(reduction, lanes, rows, label=label, pairs=pairs, lane_bytes=lane_bytes, is_exact=is_exact)
        return
    current, (width, axis_count) = settings.current(), projection.axes.shape
    budget = current.memory_budget // 2
    whole, heads = (each.format.dtype.itemsize for each in (projection.packing, projection.head_packing))
    packed_bytes = width * whole + 2 * axis_count * heads + 80
    stored_bytes = width * max(lanes.dtype.itemsize, rows.dtype.itemsize)
    size, threads = BLOCK_ROWS, current.thread_count
    if is_exact and current.client is not None:
        size = LARGE_BLOCK_ROWS
    elif is_exact and current.is_plain:
        size = min(int(size * math.sqrt(max(threads / MANY_THREADS, 1))), LARGE_BLOCK_ROWS)
    are_views = current.client is None and is_viewed(lanes, size) and is_viewed(rows, size)
    row_bytes = packed_bytes + stored_bytes * (not are_views)
    # A sum's bits, and a checkpoint's count of tasks, depend on the plan.
    is_free = is_exact and current.checkpoint is None
    size = min(
        size, budget // (6 * row_bytes) if is_free else FIXED_BLOCK_BYTES // (packed_bytes + stored_bytes)
    )
    size = max(min(size, STATE_BYTES // max(lane_bytes, 1)), LEAF)
    if is_free and current.client is None:
        size = _for_whole_rounds(size, len(lanes), len(rows), pairs, threads)
    cached = budget // (size * row_bytes)
    group, ahead = _group_and_read_ahead(cached, threads)
    if not current.is_plain:
        group, ahead = FIXED_GROUP if current.checkpoint else max(cached - 3, 1), 0
    plan = GroupedPlan(len(lanes), len(rows), _even(len(lanes), size), _even(len(rows), size), pairs, group)
    task_bytes = WORKSPACE_BYTES + size * 2 * TASKS_PER_THREAD * max(lane_bytes, 96)
    # A block that is being prepared has its packed rows twice, and its heads in float32.
    preparing = size * (packed_bytes + 8 * axis_count)
    sweeper = PrunedSweeper(projection, pairs, BlockCache(cached))
    if current.is_plain and sweeper.prepare_all(plan, lanes, rows, WORKSPACE_BYTES + preparing):
        ahead = 0
    elif ahead:
        # Few of many tasks prepare a block at any one time.
        task_bytes += int(preparing * min(2 * group / threads, 1))
    else:
        task_bytes += preparing + size * row_bytes * (2 if cached < 4 else 1)
    options: dict[str, Any] = {"task_bytes": task_bytes, "read_ahead": ahead, "uses_blas": True}
    run_plan(sweeper, plan, reduction, lanes, rows, label=label, **options)


def _group_and_read_ahead(cached: int, threads: int) -> tuple[int, int]:
    """The most lane blocks that leave the cache room for the blocks of rows in use, and as many to come."""
    for group in range(cached - 3, 1, -1):
        if group + 2 * (ahead := -(-threads // group)) < cached:
            return group, ahead
    return max(cached - 3, 1), 0


def _for_whole_rounds(size: int, lanes: int, rows: int, pairs: Pairs, threads: int) -> int:
    """The smallest block that needs no more rounds of tasks than `size` does, so that the last is full."""

    def task_count(size: int) -> int:
        across, down = -(-lanes // size), -(-rows // size)
        return across * (across + 1) // 2 if pairs == Pairs.UNORDERED else across * down

    while size > BLOCK_ROWS and task_count(size) < USUAL_ROUNDS * threads:
        size -= LEAF
    most = threads * max(-(-task_count(size) // threads), FEWEST_ROUNDS)
    while size - LEAF >= FEWEST_SHARED_ROWS and task_count(size - LEAF) <= most:
        size -= LEAF
    return size


def _even(count: int, most: int) -> int:
    return LEAF * math.ceil(count / math.ceil(count / most) / LEAF)


def is_viewed(rows: Rows, size: int) -> bool:
    """Whether a typical block is a view of the user's array or of a mapped file, and so takes no memory."""
    block = rows.section(len(rows) // 2, min(len(rows) // 2 + size, len(rows)))
    root = values = block.read(0, len(block))
    while isinstance(root.base, np.ndarray):
        root = root.base
    is_input = not root.flags.owndata or block.in_place(np.arange(1)) is not None
    return is_input and np.may_share_memory(values, block.read(0, 1))
