"""The moments of a kernel of distances and of a kernel of dot products, from the same tiles."""

from typing import NamedTuple

import numpy as np

from fastgm.jit import implements
from fastgm.reductions.base import length
from fastgm.reductions.kernel_moments import KernelMoments, KernelMomentsState
from fastgm.simd.strips import load, store
from fastgm.tiles.frame import padded
from fastgm.tiles.sweep import Tile, Workspace, update


class SharedMomentsState(NamedTuple):
    of_distances: KernelMomentsState
    of_products: KernelMomentsState
    lane_halves: np.ndarray
    row_halves: np.ndarray


class SharedMoments:
    """x·y = |x|² / 2 + |y|² / 2 - |x - y|² / 2. The halves are in packed units and the tiles' dtype."""

    def __init__(
        self,
        of_distances: KernelMoments,
        of_products: KernelMoments,
        lane_halves: np.ndarray,
        row_halves: np.ndarray,
    ) -> None:
        self.packing = of_distances.packing
        self.parts = of_distances, of_products
        self.lane_halves, self.row_halves = lane_halves, row_halves

    def start(self, lanes: slice, rows: slice) -> SharedMomentsState:
        lane_halves = np.pad(self.lane_halves[lanes], (0, padded(length(lanes)) - length(lanes)))
        of_distances, of_products = (part.start(lanes, rows) for part in self.parts)
        return SharedMomentsState(of_distances, of_products, lane_halves, self.row_halves[rows].copy())

    def merge(self, lanes: slice, rows: slice, state: SharedMomentsState) -> None:
        for part, found in zip(self.parts, state[:2], strict=True):
            part.merge(lanes, rows, found)


@implements(update, SharedMomentsState)
def _update(state: SharedMomentsState, space: Workspace, tile: Tile) -> None:
    update(state.of_distances, space, tile)
    lane_halves = load(state.lane_halves, tile.lane)
    for strip in range(tile.height):
        halves = lane_halves + state.row_halves[tile.row + strip]
        store(space.values, (strip, 0), halves - load(space.values, (strip, 0)) * 0.5)
    update(state.of_products, space, tile)
