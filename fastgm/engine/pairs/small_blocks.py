"""Many small blocks in one sweep. By itself, each would spend longer in Python than on its pairs."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.passes import run_pass
from fastgm.engine.tasks.runner import stop_flag
from fastgm.reductions.base import Reduction, findings, opened
from fastgm.tiles.frame import padded
from fastgm.tiles.sweep import Pairs, sweep


class EndToEnd(NamedTuple):
    """The row numbers of several blocks, each but the last padded to whole strips with repeats."""

    indices: np.ndarray
    # Each block's start and stop in those.
    spans: np.ndarray

    @classmethod
    def of(cls, blocks: Sequence[np.ndarray] | np.ndarray) -> Self:
        sizes = np.array([len(block) for block in blocks], np.int64)
        starts = np.arange(len(blocks)) * padded(int(sizes.max()))
        indices = np.full(starts[-1] + sizes[-1], blocks[0][0], np.int64)
        for start, block in zip(starts, blocks, strict=True):
            indices[start : start + len(block)] = block
        return cls(indices, np.column_stack([starts, starts + sizes]))

    @property
    def places(self) -> np.ndarray:
        """Those that are not padding."""
        return np.concatenate([np.arange(*span) for span in self.spans.tolist()])


def sweep_blocks(
    reduction: Reduction, lanes: Rows, rows: Rows, layouts: Sequence[EndToEnd], pairs: Pairs = Pairs.ALL
) -> None:
    """Sum the pairs of each block of `lanes` with the matching block of `rows`."""
    if len(layouts[0].spans) == 1:
        run_pass(reduction, lanes, rows, label="a block", pairs=pairs)
        return
    packing, spans = reduction.packing, (slice(0, len(lanes)), slice(0, len(rows)))
    state, parts = opened(reduction.start(*spans)), np.hstack([each.spans for each in layouts])
    sweep(packing.lanes(lanes), packing.rows(rows), state, packing, pairs, stop_flag(), parts)
    reduction.merge(*spans, findings(state))
