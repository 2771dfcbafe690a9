"""Rows that are packed once, for many passes."""

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.engine.pairs.plan import MOST_LANES, blocks, plan_pass
from fastgm.engine.tasks.runner import run_tasks
from fastgm.tiles.packing import Packed, Packing
from fastgm.tiles.sweep import Pairs


class PackedRows(ArrayRows):
    """`blocks` holds the packed blocks by first row. They refer to the array, which must never change."""

    def __init__(self, rows: ArrayRows, packing: Packing) -> None:
        super().__init__(rows.name, rows.array)
        self.columns = rows.columns
        self.packing = packing
        # The blocks that would suit very many lanes, whatever the number that come.
        plan = plan_pass(2**10 * MOST_LANES, len(rows), rows.width, packing.format, Pairs.ALL)
        self.rows_per_block = plan.rows_per_task
        self.blocks: dict[int, Packed] = {}
        run_tasks(
            lambda span: packing.rows(rows.section(span.start, span.stop), span.start),
            blocks(len(rows), self.rows_per_block),
            lambda span, packed: self.blocks.__setitem__(span.start, packed),
            label=f"packing {rows.name}",
            total=-(-len(rows) // self.rows_per_block),
        )


def copied(rows: Rows) -> ArrayRows:
    """The rows in an array of their own, filled a block at a time."""
    array = np.empty((len(rows), rows.width), rows.dtype)
    for span in blocks(len(rows), max(2**20 // rows.width, 1)):
        array[span] = rows.read(span.start, span.stop)
    copy = ArrayRows(rows.name, array.reshape(rows.shape))
    copy.columns = rows.columns
    return copy
