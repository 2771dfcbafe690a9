"""A block's rows divided by their lengths, in float64. NumPy takes three times as long."""

import math

import numpy as np

from fastgm.data import Rows
from fastgm.jit import compiled
from fastgm.simd.processor import WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored
from fastgm.simd.strips import store
from fastgm.tiles.exact import dot_product, prefetch_row

# Reading can copy, and a whole block's copy would stand beside its divided rows.
ENTRIES_AT_ONCE = 2**21


def divided_by_lengths(block: Rows, shortest: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and their lengths. Rows shorter than `shortest` are not divided."""
    count, step = len(block), max(ENTRIES_AT_ONCE // block.width, 1)
    # Rows are written in whole strips, so the last one spills over.
    divided, lengths = (
        np.empty(count * block.width + WIDTH)[:-WIDTH].reshape(count, block.width),
        np.empty(count),
    )
    for start in range(0, count, step):
        stop = min(start + step, count)
        _divide(as_stored(block.read(start, stop)), shortest, divided[start:stop], lengths[start:stop])
    return divided, lengths


@compiled
def _divide(block: Stored, shortest: float, divided: np.ndarray, lengths: np.ndarray) -> None:
    for row in range(len(lengths)):
        prefetch_row(block, row + 4)
        lengths[row] = length = math.sqrt(dot_product(block, row, block, row))
        divisor = 1.0 if length < shortest else length
        for column in range(0, block.width, WIDTH):
            store(divided, (row, column), load_stored(block, row, column) / divisor)
