"""One pass of a reduction over the pairs of two sets of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.engine import settings
from fastgm.engine.block_cache import BlockCache
from fastgm.engine.plan import LEAST_TASK_WORK, ROW_STEP, Plan, plan_pass, work
from fastgm.engine.runner import run_tasks, stop_flag
from fastgm.reductions.base import Reduction
from fastgm.reductions.matrix import Matrix
from fastgm.tiles.packing import Packed, Packing
from fastgm.tiles.sweep import Pairs, sweep


@dataclass(frozen=True)
class Block:
    """Part of a set of rows, and where it lies in the whole."""

    rows: Rows
    span: slice

    @classmethod
    def of(cls, whole: Rows, span: slice) -> "Block":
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
        lanes = self.lane_cache.get(
            (task.lanes.span.start, task.lanes.span.stop),
            lambda: self.packing.lanes(task.lanes.rows, task.lanes.span.start),
        )
        if task.upcoming:
            self._packed_rows(task.upcoming)
        sweep(lanes, self._packed_rows(task.rows), task.state, self.packing, self.pairs, stop_flag())
        return task.state

    def _packed_rows(self, block: Block) -> Packed:
        return self.row_cache.get(block.span.start, lambda: self.packing.rows(block.rows, block.span.start))


def run_pass(
    reduction: Reduction,
    lanes: Rows,
    rows: Rows,
    *,
    label: str,
    pairs: Pairs = Pairs.ALL,
    lane_bytes: int = 0,
) -> None:
    packing = reduction.packing
    if work(len(lanes), len(rows), rows.width) <= LEAST_TASK_WORK and lane_bytes * len(lanes) < 2**20:
        # Too short to be worth a thread.
        whole = slice(0, len(lanes)), slice(0, len(rows))
        state = reduction.start(*whole)
        sweep(packing.lanes(lanes), packing.rows(rows), state, packing, pairs, stop_flag())
        reduction.merge(*whole, state)
        return
    plan = plan_pass(len(lanes), len(rows), rows.width, packing.format, pairs, lane_bytes)
    entry_bytes = packing.format.dtype.itemsize + rows.dtype.itemsize
    row_block_bytes = (plan.rows_per_task + ROW_STEP) * (rows.width * entry_bytes + 20)
    lane_block_bytes = plan.lanes_per_task * (rows.width * entry_bytes + lane_bytes)
    # The row blocks in use and the next one are kept; lanes, which come round again, get what is left.
    shares_rows = plan.lanes_per_task < len(lanes)
    budget = settings.current().memory_budget // 2
    row_budget = min(2 * row_block_bytes, budget) if shares_rows else 0
    lane_budget = budget - row_budget if plan.rows_per_task < len(rows) else 0
    run_tasks(
        Sweeper(packing, pairs, BlockCache(lane_budget), BlockCache(row_budget)),
        _tasks(plan, reduction, lanes, rows, read_ahead=row_budget == 2 * row_block_bytes),
        lambda task, state: reduction.merge(task.lanes.span, task.rows.span, state),
        label=label,
        total=plan.pair_count,
        amount=lambda task: plan.pairs_in(task.lanes.span, task.rows.span),
        task_bytes=2**22 + lane_block_bytes + (0 if shares_rows else row_block_bytes),
    )


def _tasks(
    plan: Plan, reduction: Reduction, lanes: Rows, rows: Rows, *, read_ahead: bool
) -> Iterator[PairTask]:
    for lane_span, row_span in plan:
        upcoming = None
        if read_ahead and lane_span.start == plan.lanes_per_task and row_span.stop < len(rows):
            upcoming = Block.of(
                rows, slice(row_span.stop, min(row_span.stop + plan.rows_per_task, len(rows)))
            )
        state = reduction.start(lane_span, row_span)
        yield PairTask(Block.of(lanes, lane_span), Block.of(rows, row_span), state, upcoming)


def pair_matrix(packing: Packing, lanes: Rows, rows: Rows) -> np.ndarray:
    """Squared distances or dot products as [row, lane], in packed units. For bounded samples only."""
    matrix = Matrix(packing, len(lanes), len(rows))
    run_pass(matrix, lanes, rows, label="sampling")
    return matrix.values
