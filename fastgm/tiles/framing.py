"""A block about a frame's centre, in its unit, for BLAS. NumPy would take longer over this than BLAS does."""

import numpy as np

from fastgm.jit import compiled
from fastgm.simd.processor import WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored
from fastgm.simd.strips import load, store
from fastgm.tiles.frame import Frame


def framed_block(block: np.ndarray, frame: Frame, dtype: type) -> np.ndarray:
    """(block - centre) * unit, computed in float64 and rounded once to `dtype`."""
    # Rows are written in whole strips, so the last one spills over.
    framed: np.ndarray = np.empty(block.size + WIDTH, dtype)[: block.size].reshape(block.shape)
    _frame_rows(as_stored(block), frame, framed)
    return framed


@compiled
def _frame_rows(block: Stored, frame: Frame, framed: np.ndarray) -> None:
    for row in range(len(framed)):
        for column in range(0, block.width, WIDTH):
            values = load_stored(block, row, column) - load(frame.centre, column)
            store(framed, (row, column), values * frame.unit)
