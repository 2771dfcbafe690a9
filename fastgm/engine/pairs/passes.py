"""One pass of a reduction over the pairs of two sets of rows."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from threading import RLock
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.block_cache import BlockCache, PackedRows, kept_blocks
from fastgm.engine.pairs.plan import (
    FORMAT_COSTS,
    LEAST_TASK_WORK,
    ROW_BLOCK_BYTES,
    ROW_STEP,
    WANTED_TASKS,
    Plan,
    blocks,
    plan_pass,
    work,
)
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.checkpoint import leaves, run_resumable
from fastgm.engine.tasks.runner import TASKS_PER_THREAD, in_blocks, stop_flag
from fastgm.errors import InputError
from fastgm.reductions.base import AnyOrder, Reduction, findings, opened
from fastgm.reductions.matrix import Matrix
from fastgm.tiles.formats import SCREEN_FORMATS
from fastgm.tiles.packing import Packed, Packing
from fastgm.tiles.sweep import Pairs, sweep

# A pass with no more rows than this on either side is a pilot, not worth a cluster or a checkpoint.
MOST_PILOT_ROWS = 1024
# The sweep's own scratch.
WORKSPACE_BYTES = 2**22


@dataclass(frozen=True)
class Block:
    """Part of a set of rows, and where it lies in the whole."""

    rows: Rows
    span: slice

    @classmethod
    def of(cls, whole: Rows, span: slice) -> Block:
        return cls(whole.section(span.start, span.stop), span)


@dataclass(frozen=True)
class PairTask:
    lanes: Block
    rows: Block
    state: Any
    # Packed ahead of need, so that reading overlaps computing.
    upcoming: Block | None


@dataclass(frozen=True)
class Sweeper:
    """The workers' side of a pass."""

    packing: Packing
    pairs: Pairs
    lane_cache: BlockCache
    row_cache: BlockCache

    def __call__(self, task: PairTask) -> Any:
        check_format(self.packing)
        lanes = _packed(self.lane_cache, self.packing.lanes, task.lanes)
        rows = _packed(self.row_cache, self.packing.rows, task.rows)
        if task.upcoming:
            _packed(self.row_cache, self.packing.rows, task.upcoming)
        sweep(lanes, rows, state := opened(task.state), self.packing, self.pairs, stop_flag())
        return findings(state)


class _SelfMerging:
    """Starts, sweeps and merges a task on its worker, with a lock for the totals of each block."""

    def __init__(self, sweeper: Callable[[PairTask], Any], reduction: Any, plan: Plan) -> None:
        self.sweeper, self.reduction, self.plan = sweeper, reduction, plan
        self.lane_locks = self.row_locks = [RLock() for _ in range(0, plan.lanes, plan.lanes_per_task)]
        if plan.pairs == Pairs.ALL:
            self.row_locks = [RLock() for _ in range(0, plan.rows, plan.rows_per_task)]

    def __call__(self, task: PairTask) -> None:
        spans, plan = (task.lanes.span, task.rows.span), self.plan
        # Lanes never come after their rows, so all tasks take locks in one order.
        first = self.lane_locks[spans[0].start // plan.lanes_per_task]
        second = (
            self.row_locks[spans[1].start // plan.rows_per_task] if self.reduction.has_row_totals else first
        )
        with first, second:
            state = self.reduction.start(*spans)
        found = self.sweeper(PairTask(task.lanes, task.rows, state, task.upcoming))
        with first, second:
            self.reduction.merge(*spans, found)


def check_format(packing: Packing) -> None:
    if packing.format not in SCREEN_FORMATS:
        raise InputError(
            f"a Dask worker's processor lacks the client's {packing.format.name} instructions; "
            "run the client on the same kind of processor"
        )


def _packed(cache: BlockCache | None, pack: Callable[[Rows, int], Packed], block: Block) -> Packed:
    fresh = functools.partial(pack, block.rows, block.span.start)
    return cache.get((pack.__name__, block.span.start, block.span.stop), fresh) if cache else fresh()


def pack_ahead(rows: PackedRows) -> None:
    """Pack all the blocks now, on all threads, and not in the first pass that needs them."""
    _pack_rows(rows.cache, rows.packing, rows, rows.rows_per_block)


def _pack_rows(cache: BlockCache, packing: Packing, rows: Rows, size: int, task_bytes: int = 0) -> None:
    def pack(span: slice) -> None:
        _packed(cache, packing.rows, Block.of(rows, span))

    in_blocks(pack, len(rows), size, label=f"packing {rows.name}", task_bytes=task_bytes)


def run_pass(
    reduction: Reduction,
    lanes: Rows,
    rows: Rows,
    *,
    label: str,
    pairs: Pairs = Pairs.ALL,
    lane_bytes: int = 0,
    is_exact: bool = False,
    is_pilot: bool = False,
) -> None:
    """Fold the pairs into the reduction.

    lane_bytes: the size of the reduction's state for one lane, if that is large.
    is_exact: whether the result is the same however the pairs are cut into tasks.
    is_pilot: whether this is a small sample, which is not worth a cluster or a checkpoint.
    """
    packing = reduction.packing
    cost = work(len(lanes), len(rows), rows.width) * max(FORMAT_COSTS[packing.format.name], 1)
    if cost <= LEAST_TASK_WORK and lane_bytes * len(lanes) < 2**20:
        # Too short to be worth a thread.
        sweep_here(reduction, lanes, rows, pairs)
        return
    kept = kept_blocks(rows, packing)
    plan = plan_pass(len(lanes), len(rows), rows.width, packing.format, pairs, lane_bytes)
    if kept and kept.rows_per_block and pairs == Pairs.ALL:
        plan = replace(plan, rows_per_task=kept.rows_per_block)
    current = settings.current()
    if is_pilot or kept or max(len(lanes), len(rows)) <= MOST_PILOT_ROWS:
        current = replace(current, client=None, checkpoint=None)
    if current.client is not None and is_exact and lane_bytes and pairs == Pairs.ALL:
        plan = _for_travelling_heaps(plan, rows.width)
    with settings.using(current):
        _sweep_in_tasks(plan, reduction, lanes, rows, label, kept.cache if kept else None)


def sweep_here(reduction: Reduction, lanes: Rows, rows: Rows, pairs: Pairs) -> None:
    """A pass on this thread, with each side as one block unless it keeps blocks of its own."""
    packing = reduction.packing
    kept_lanes, kept = kept_blocks(lanes, packing), kept_blocks(rows, packing)
    all_lanes = Block(lanes, slice(0, len(lanes)))
    packed_lanes = _packed(kept_lanes.cache if kept_lanes else None, packing.lanes, all_lanes)
    for span in blocks(len(rows), (kept and kept.rows_per_block) or len(rows)):
        block = _packed(kept.cache if kept else None, packing.rows, Block.of(rows, span))
        state = opened(reduction.start(all_lanes.span, span))
        sweep(packed_lanes, block, state, packing, pairs, stop_flag())
        reduction.merge(all_lanes.span, span, findings(state))


def _for_travelling_heaps(plan: Plan, width: int) -> Plan:
    """Heaps go to a worker and back with each task, so should meet more rows on the way."""
    for _ in range(3):
        enough_tasks = plan.pair_count >= WANTED_TASKS * plan.lanes_per_task * plan.rows_per_task
        if (
            enough_tasks
            and plan.rows_per_task < plan.rows
            and 2 * plan.rows_per_task * width <= ROW_BLOCK_BYTES
        ):
            plan = replace(plan, rows_per_task=2 * plan.rows_per_task)
    return plan


def _sweep_in_tasks(
    plan: Plan, reduction: Reduction, lanes: Rows, rows: Rows, label: str, kept: BlockCache | None
) -> None:
    packing = reduction.packing
    row_block_bytes = 0 if kept else _block_bytes(plan.rows_per_task + ROW_STEP, rows, packing)
    state_bytes = sum(
        getattr(leaf, "nbytes", 0) for _, leaf in leaves(opened(reduction.start(*next(iter(plan)))))
    )
    task_bytes = WORKSPACE_BYTES + TASKS_PER_THREAD * state_bytes
    task_bytes += _block_bytes(plan.lanes_per_task, lanes, packing)
    # Lanes are copied once more as they are packed.
    task_bytes += plan.lanes_per_task * lanes.width * packing.format.dtype.itemsize
    # The caches have half the budget, unless one task needs more than the other half.
    current = settings.current()
    memory = current.memory_budget
    budget = max(min(memory // 2, memory - task_bytes - row_block_bytes), 0)
    lane_blocks = -(-len(lanes) // plan.lanes_per_task)
    # The row blocks that tasks in flight can span, and those to come. Lanes get what is left.
    wanted = 2 * math.ceil(TASKS_PER_THREAD * current.thread_count / lane_blocks) + 1
    kept_row_blocks = min(budget // row_block_bytes, wanted) if row_block_bytes and lane_blocks > 1 else 0
    row_budget = kept_row_blocks * row_block_bytes
    lane_budget = budget - row_budget if plan.rows_per_task < len(rows) else 0
    # Tasks in flight can reach beyond the rows that are kept.
    task_bytes += row_block_bytes // (lane_blocks if kept_row_blocks else 1)
    row_cache = kept or BlockCache(row_budget, in_turn=True)
    sweeper = Sweeper(packing, plan.pairs, BlockCache(lane_budget), row_cache)
    if len(rows) <= kept_row_blocks * plan.rows_per_task and current.is_plain:
        # All at once. Otherwise the first tasks would wait for them in turn.
        _pack_rows(sweeper.row_cache, packing, rows, plan.rows_per_task, row_block_bytes)
        kept_row_blocks = 0
    run_plan(
        sweeper,
        plan,
        reduction,
        lanes,
        rows,
        label=label,
        task_bytes=task_bytes,
        read_ahead=kept_row_blocks // 2,
    )


def run_plan(
    sweeper: Callable[[PairTask], Any],
    plan: Plan,
    reduction: Reduction,
    lanes: Rows,
    rows: Rows,
    *,
    read_ahead: int = 0,
    **options: Any,
) -> None:
    """Run the plan's tasks and merge them: in its order, unless the reduction is `AnyOrder`.

    The options are those of `run_resumable`.
    read_ahead: how many blocks before its turn a block of rows is packed.
    """
    start: Callable[..., Any] = reduction.start
    merge: Callable[..., Any] = reduction.merge
    if isinstance(reduction, AnyOrder) and settings.current().is_plain:
        sweeper = _SelfMerging(sweeper, reduction, plan)
        start, merge = _nothing, _nothing
    run_resumable(
        sweeper,
        functools.partial(_tasks, plan, start, lanes, rows, read_ahead=read_ahead),
        lambda task, state: merge(task.lanes.span, task.rows.span, state),
        totals=reduction,
        inputs=(plan, lanes, rows),
        total=plan.pair_count,
        amount=lambda task: plan.pairs_in(task.lanes.span, task.rows.span),
        **options,
    )


def _nothing(*_: Any) -> None:
    pass


def _block_bytes(count: int, rows: Rows, packing: Packing) -> int:
    """Packed, and as stored, which is a copy unless the rows lie in memory as they are needed."""
    return count * (rows.width * (packing.format.dtype.itemsize + rows.dtype.itemsize) + 24)


def _tasks(
    plan: Plan,
    start: Callable[[slice, slice], Any],
    lanes: Rows,
    rows: Rows,
    skipped: int,
    *,
    read_ahead: int,
) -> Iterator[PairTask]:
    # Tasks share their blocks as objects, so that each goes to a cluster once.
    @functools.cache
    def lane_block(first: int, stop: int) -> Block:
        return Block.of(lanes, slice(first, stop))

    @functools.lru_cache(read_ahead + 2)
    def row_block(first: int) -> Block:
        return Block.of(rows, slice(first, min(first + plan.rows_per_task, len(rows))))

    for row_span, visits in itertools.groupby(itertools.islice(plan, skipped, None), lambda spans: spans[1]):
        later = row_span.start + read_ahead * plan.rows_per_task
        for place, (lane_span, _) in enumerate(visits):
            # The first task may have its own rows to pack.
            upcoming = row_block(later) if read_ahead and place == 1 and later < len(rows) else None
            sides = lane_block(lane_span.start, lane_span.stop), row_block(row_span.start)
            yield PairTask(*sides, start(lane_span, row_span), upcoming)


def pair_matrix(packing: Packing, lanes: Rows, rows: Rows) -> np.ndarray:
    """Squared distances or dot products as [row, lane], in packed units. For bounded samples only."""
    matrix = Matrix(packing, len(lanes), len(rows))
    run_pass(matrix, lanes, rows, label="sampling", is_pilot=True)
    return matrix.values
