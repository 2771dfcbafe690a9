"""Keeps every tile. Only for samples and blocks of bounded size."""

from typing import NamedTuple

import numpy as np

from fastgm.jit import implements
from fastgm.reductions.base import length
from fastgm.simd.strips import load, store
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Tile, Workspace, update


class MatrixState(NamedTuple):
    values: np.ndarray


class Matrix:
    """`values[row, lane]`, in packed units."""

    def __init__(self, packing: Packing, lanes: int, rows: int) -> None:
        self.packing = packing
        self.values = np.empty((rows, lanes), packing.format.tile_dtype)

    def start(self, lanes: slice, rows: slice) -> MatrixState:
        return MatrixState(np.empty((length(rows), padded(length(lanes))), self.values.dtype))

    def merge(self, lanes: slice, rows: slice, state: MatrixState) -> None:
        self.values[rows, lanes] = state.values[:, : length(lanes)]


@implements(update, MatrixState)
def _update(state: MatrixState, space: Workspace, tile: Tile) -> None:
    for strip in range(tile.height):
        store(state.values, (tile.row + strip, tile.lane), load(space.values, (strip, 0)))
