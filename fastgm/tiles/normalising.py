"""A block's rows divided by their lengths, in float64. NumPy takes three times as long."""

import math

import numpy as np

from fastgm.jit import compiled
from fastgm.simd.processor import WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored
from fastgm.simd.strips import store
from fastgm.tiles.exact import dot_product, prefetch_row


def divided_by_lengths(block: np.ndarray, shortest: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and their lengths. Rows shorter than `shortest` are not divided."""
    # Rows are written in whole strips, so the last one spills over.
    divided, lengths = np.empty(block.size + WIDTH)[: block.size].reshape(block.shape), np.empty(len(block))
    _divide(as_stored(block), shortest, divided, lengths)
    return divided, lengths


@compiled
def _divide(block: Stored, shortest: float, divided: np.ndarray, lengths: np.ndarray) -> None:
    for row in range(len(lengths)):
        prefetch_row(block, row + 4)
        lengths[row] = length = math.sqrt(dot_product(block, row, block, row))
        divisor = 1.0 if length < shortest else length
        for column in range(0, block.width, WIDTH):
            store(divided, (row, column), load_stored(block, row, column) / divisor)
