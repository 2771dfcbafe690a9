"""The sum of outer products of a block's centred rows, on the micro-kernels.

Here the micro-kernel's lanes and rows are both features, and its inner loop runs over the block's rows.
Unlike BLAS, it needs no centred copy of the block, and its speed does not depend on how BLAS was built.
"""

from typing import NamedTuple

import numpy as np

from fastgm.jit import compiled, inner
from fastgm.simd.microkernels import microkernel
from fastgm.simd.processor import GROUP, WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored, prefetch
from fastgm.simd.strips import add_to, like, load, store
from fastgm.tiles.centring import add_offsets
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import aligned_empty

# Rows in one round of products, so that a panel of WIDTH features stays in L2. With a power of two, the
# features would all fall in one set of the cache.
DEPTH = 264


class Operand(NamedTuple):
    values: np.ndarray


def lower_scatter(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first row, the mean from there, and the scatter about the mean, right in its lower triangle."""
    width, wide, dtype = block.shape[1], padded(block.shape[1]), np.dtype(np.float64)
    origin, offset = np.zeros((2, wide))
    origin[:width] = block[0]
    lanes, rows = (aligned_empty((wide + GROUP) * DEPTH, dtype).reshape(-1, DEPTH) for _ in range(2))
    rows[width:] = 0
    tile, scatter = aligned_empty(GROUP * WIDTH, dtype).reshape(GROUP, WIDTH), np.zeros((wide + GROUP, wide))
    _scatter(as_stored(block), origin, offset, Operand(lanes), Operand(rows), tile, scatter)
    return origin[:width], offset[:width], scatter[:width, :width]


@compiled
def add_scatter(scatter: np.ndarray, other: np.ndarray, vector: np.ndarray) -> None:
    """Add another matrix and a vector's outer product, in the lower triangle."""
    for row in range(len(vector)):
        for column in range(row + 1):
            scatter[row, column] += other[row, column] + vector[row] * vector[column]


@inner
def _pack(
    block: Stored, first: int, origin: np.ndarray, offset: np.ndarray, lanes: Operand, rows: Operand
) -> None:
    """Rows from `first` on, centred and padded with zeros: in panels of WIDTH features, and transposed."""
    # A panel takes the room of WIDTH rows of `lanes.values`, so its index runs on past the first of them.
    panels = lanes.values
    for column in range(0, block.width, WIDTH):
        for step in range(DEPTH):
            values = like(origin, 0.0)
            if first + step < len(block.bytes):
                values = (
                    load_stored(block, first + step, column) - load(origin, column) - load(offset, column)
                )
            store(panels, (column, step * WIDTH), values)
        panel = panels[column]
        # A cache line of each feature at a time.
        for line in range(0, DEPTH, 8):
            for feature in range(WIDTH):
                transposed = rows.values[column + feature]
                for step in range(line, line + 8):
                    transposed[step] = panel[step * WIDTH + feature]


@compiled
def _scatter(
    block: Stored,
    origin: np.ndarray,
    offset: np.ndarray,
    lanes: Operand,
    rows: Operand,
    tile: np.ndarray,
    scatter: np.ndarray,
) -> None:
    add_offsets(block, origin, offset)
    for first in range(0, len(block.bytes), DEPTH):
        _pack(block, first, origin, offset, lanes, rows)
        for column in range(0, block.width, WIDTH):
            for feature in range(column, block.width, GROUP):
                for strip in range(GROUP):
                    for lane in range(0, WIDTH, 8):
                        prefetch(scatter, (feature + strip, column + lane))
                microkernel(lanes, rows, column, feature, tile, 0, False)
                for strip in range(GROUP):
                    add_to(scatter, (feature + strip, column), load(tile, (strip, 0)))
