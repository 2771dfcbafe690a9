"""What accumulators share: a buffer for rows that arrive in batches."""

from dataclasses import dataclass

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.data.matching import matched

# Smaller blocks are joined as they come, since each costs as much as a few rows do.
SMALL_BLOCK_BYTES = 2**16


def layout_of(rows: Rows, name: str) -> Rows:
    """No rows: only a name, and the sample shape and column names of `rows`."""
    layout = ArrayRows(name, np.empty((0, *rows.shape[1:])))
    layout.columns = rows.columns
    return layout


@dataclass(frozen=True)
class RowBuffer:
    """Rows that wait to be used. Methods return a new buffer, so a refused batch changes nothing."""

    layout: Rows
    blocks: tuple[np.ndarray, ...] = ()
    count: int = 0

    def matched(self, batch: Rows) -> Rows:
        """The batch with its columns in the buffer's order. Refuses one with other features."""
        return matched([self.layout, batch])[1]

    def plus(self, block: np.ndarray) -> "RowBuffer":
        """With a copy of the block, since a training loop reuses its arrays."""
        kept = len(self.blocks) - bool(
            self.blocks and self.blocks[-1].nbytes + block.nbytes < SMALL_BLOCK_BYTES
        )
        last = np.concatenate([*self.blocks[kept:], block])
        return RowBuffer(self.layout, (*self.blocks[:kept], last), self.count + len(block))

    def joined(self) -> np.ndarray:
        return np.concatenate(self.blocks or [np.empty((0, self.layout.width), np.uint8)])

    def rows(self) -> Rows:
        return ArrayRows(self.layout.name, self.joined())
