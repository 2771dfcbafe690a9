"""A block in float64 about its own mean. NumPy takes longer over this than BLAS does over the products."""

import numpy as np

from fastgm.jit import compiled, inner
from fastgm.simd.processor import WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored
from fastgm.simd.strips import add_to, load, store
from fastgm.tiles.frame import padded


def centred_block(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first row, the mean from there, and the centred block. Constant columns become exactly 0."""
    width = block.shape[1]
    origin, offset = np.zeros((2, padded(width)))
    origin[:width] = block[0]
    # Rows are written in whole strips, so the last one spills over.
    centred = np.empty(block.size + WIDTH)[: block.size].reshape(block.shape)
    _centre(as_stored(block), origin, offset, centred)
    return origin[:width], offset[:width], centred


@inner
def add_offsets(block: Stored, origin: np.ndarray, offset: np.ndarray) -> None:
    """Turn the zeros in `offset` into the block's mean, measured from `origin`."""
    for row in range(len(block.bytes)):
        for column in range(0, block.width, WIDTH):
            add_to(offset, column, load_stored(block, row, column) - load(origin, column))
    for column in range(block.width):
        offset[column] /= len(block.bytes)


@compiled
def _centre(block: Stored, origin: np.ndarray, offset: np.ndarray, centred: np.ndarray) -> None:
    add_offsets(block, origin, offset)
    for row in range(len(centred)):
        for column in range(0, block.width, WIDTH):
            values = load_stored(block, row, column) - load(origin, column)
            store(centred, (row, column), values - load(offset, column))
