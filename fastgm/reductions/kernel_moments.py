"""A kernel matrix's row sums, column sums and sum of squares: all that an MMD and its error need."""

from typing import NamedTuple

import numpy as np

from fastgm.formulas import Formula, evaluate_minus
from fastgm.jit import implements, inlined
from fastgm.kernels import Kernel
from fastgm.reductions.base import length
from fastgm.simd.strips import add_to, add_totals, like, load, store, where
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import HEIGHT, Tile, Workspace, update


class KernelMomentsState(NamedTuple):
    formula: Formula
    offsets: np.ndarray
    lane_sums: np.ndarray
    row_sums: np.ndarray
    squares: np.ndarray


def rounded_offsets(offsets: np.ndarray, packing: Packing) -> np.ndarray:
    """Numbers that the tiles' dtype holds exactly, and subtracts from 1 exactly if they are near it."""
    return offsets.astype(packing.format.tile_dtype).astype(np.float64)


class KernelMoments:
    """Sums of kernel values minus `offsets`. The first axis of every array is the bandwidth.

    With a typical value as the offset, rounding is relative to the kernel's spread and not its size.
    `squares` has one more entry, for the sum of the kernels where there are several.
    """

    def __init__(self, packing: Packing, kernel: Kernel, offsets: np.ndarray, lanes: int, rows: int) -> None:
        self.packing = packing
        self.formula = kernel.formula(packing.unit)
        self.offsets = rounded_offsets(offsets, packing)
        self.lane_sums = np.zeros((len(offsets), lanes))
        self.row_sums = np.zeros((len(offsets), rows))
        self.squares = np.zeros(len(offsets) + 1)

    def start(self, lanes: slice, rows: slice) -> KernelMomentsState:
        count = len(self.offsets)
        shapes = (count, padded(length(lanes))), (count, length(rows) + HEIGHT), (count + 1, padded(1))
        return KernelMomentsState(self.formula, self.offsets, *map(np.zeros, shapes))

    def merge(self, lanes: slice, rows: slice, state: KernelMomentsState) -> None:
        self.lane_sums[:, lanes] += state.lane_sums[:, : length(lanes)]
        self.row_sums[:, rows] += state.row_sums[:, : length(rows)]
        self.squares += state.squares.sum(axis=1)


@implements(update, KernelMomentsState)
def _update(state: KernelMomentsState, space: Workspace, tile: Tile) -> None:
    count = len(state.offsets)
    for bandwidth in range(count):
        scale, offset = state.formula.scales[bandwidth], state.offsets[bandwidth]
        sums = squares = like(space.values, 0.0)
        for strip in range(tile.height):
            values = evaluate_minus(state.formula, scale, load(space.values, (strip, 0)), offset)
            if tile.ragged:
                values = where(space.masks[strip], values, 0.0)
            sums += values
            squares += values * values
            store(space.spare, (strip, 0), values)
        add_to(state.lane_sums, (bandwidth, tile.lane), sums)
        add_to(state.squares, (bandwidth, 0), squares)
        add_totals(state.row_sums, (bandwidth, tile.row), space.spare, tile.height)
        if count > 1:
            _add_to_summed_kernel(state, space, tile, bandwidth)


@inlined
def _add_to_summed_kernel(state: KernelMomentsState, space: Workspace, tile: Tile, bandwidth: int) -> None:
    squares = like(space.values, 0.0)
    for strip in range(tile.height):
        values = load(space.spare, (strip, 0))
        if bandwidth > 0:
            values += load(space.spare, (HEIGHT + strip, 0))
        store(space.spare, (HEIGHT + strip, 0), values)
        squares += values * values
    if bandwidth == len(state.offsets) - 1:
        add_to(state.squares, (bandwidth + 1, 0), squares)
