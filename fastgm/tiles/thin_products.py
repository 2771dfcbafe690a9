"""Products of a block's centred rows with a few vectors, in float64 and without a centred copy."""

import numpy as np

from fastgm.jit import compiled
from fastgm.simd.processor import WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored
from fastgm.simd.strips import add_to, like, load, total
from fastgm.tiles.frame import Frame


def weighted_row_sums(block: np.ndarray, frame: Frame, weights: np.ndarray) -> np.ndarray:
    """`weights.T @ centred`, in the frame's unit."""
    sums = np.zeros((weights.shape[1], len(frame.centre)))
    _add_rows(as_stored(block), frame, np.ascontiguousarray(weights), sums)
    return sums[:, : block.shape[1]]


def row_products(block: np.ndarray, frame: Frame, vectors: np.ndarray) -> np.ndarray:
    """`centred @ vectors.T`, in the frame's unit."""
    padded, products = np.zeros((len(vectors), len(frame.centre))), np.empty((len(block), len(vectors)))
    padded[:, : block.shape[1]] = vectors
    _multiply_rows(as_stored(block), frame, padded, products)
    return products


@compiled
def _add_rows(block: Stored, frame: Frame, weights: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(weights)):
        for column in range(0, block.width, WIDTH):
            values = (load_stored(block, row, column) - load(frame.centre, column)) * frame.unit
            for vector in range(len(sums)):
                add_to(sums, (vector, column), values * weights[row, vector])


@compiled
def _multiply_rows(block: Stored, frame: Frame, vectors: np.ndarray, products: np.ndarray) -> None:
    for row in range(len(products)):
        for vector in range(len(vectors)):
            terms = like(vectors, 0.0)
            for column in range(0, block.width, WIDTH):
                values = (load_stored(block, row, column) - load(frame.centre, column)) * frame.unit
                terms += values * load(vectors, (vector, column))
            products[row, vector] = total(terms)
