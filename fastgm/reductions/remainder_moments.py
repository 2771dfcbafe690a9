"""As `kernel_moments`, for what is left of a kernel once a quadratic in the dot product is taken off."""

from typing import NamedTuple

import numpy as np

from fastgm.formulas import evaluate_minus
from fastgm.jit import implements, inlined, nonnegative
from fastgm.reductions.base import length
from fastgm.reductions.kernel_moments import KernelMoments, KernelMomentsState
from fastgm.simd.strips import Strip, add_to, add_totals, like, load, store, where
from fastgm.tiles.frame import padded
from fastgm.tiles.sweep import Tile, Workspace, update


class QuadraticTables(NamedTuple):
    """A + B t + curvature t², where t = slope × the tile's entry + the lane's shift + the row's shift.

    A and B are cubics in the lane's position, with coefficients of their own for each row.
    """

    slope: float
    curvatures: np.ndarray
    # The shifts, and the positions.
    lanes: np.ndarray
    row_shifts: np.ndarray
    # [bandwidth, row, coefficient]: A's and then B's, lowest power first.
    cubics: np.ndarray


class RemainderState(NamedTuple):
    sums: KernelMomentsState
    tables: QuadraticTables


class RemainderMoments:
    """Fills `sums`, apart from the squares of the sum of several bandwidths."""

    def __init__(self, sums: KernelMoments, tables: QuadraticTables) -> None:
        self.packing, self.sums, self.tables = sums.packing, sums, tables

    def start(self, lanes: slice, rows: slice) -> RemainderState:
        tables, dtype = self.tables, self.packing.format.tile_dtype
        of_lanes = np.zeros((2, padded(length(lanes))), dtype)
        of_lanes[:, : length(lanes)] = tables.lanes[:, lanes]
        shifts, cubics = (
            tables.row_shifts[rows].astype(dtype),
            tables.cubics[:, rows].astype(dtype, order="C"),
        )
        tables = tables._replace(lanes=of_lanes, row_shifts=shifts, cubics=cubics)
        return RemainderState(self.sums.start(lanes, rows), tables)

    def merge(self, lanes: slice, rows: slice, state: RemainderState) -> None:
        self.sums.merge(lanes, rows, state.sums)


@inlined
def _cubic(cubics: np.ndarray, bandwidth: int, row: int, first: int, position: Strip) -> Strip:
    value = position * cubics[bandwidth, row, first + 3] + cubics[bandwidth, row, first + 2]
    return (value * position + cubics[bandwidth, row, first + 1]) * position + cubics[bandwidth, row, first]


@implements(update, RemainderState)
def _update(state: RemainderState, space: Workspace, tile: Tile) -> None:
    totals, tables = state.sums, state.tables
    shifts, positions = load(tables.lanes, (0, tile.lane)), load(tables.lanes, (1, tile.lane))
    for bandwidth in range(len(totals.offsets)):
        scale, offset = totals.formula.scales[bandwidth], totals.offsets[bandwidth]
        sums = squares = like(space.values, 0.0)
        for strip in range(tile.height):
            row, pairs = nonnegative(tile.row + strip), load(space.values, (strip, 0))
            products = pairs * tables.slope + (shifts + tables.row_shifts[row])
            slopes = products * tables.curvatures[bandwidth] + _cubic(
                tables.cubics, bandwidth, row, 4, positions
            )
            quadratic = slopes * products + _cubic(tables.cubics, bandwidth, row, 0, positions)
            values = evaluate_minus(totals.formula, scale, pairs, offset) - quadratic
            if tile.ragged:
                values = where(space.masks[strip], values, 0.0)
            sums += values
            squares += values * values
            store(space.spare, (strip, 0), values)
        add_to(totals.lane_sums, (bandwidth, tile.lane), sums)
        add_to(totals.squares, (bandwidth, 0), squares)
        add_totals(totals.row_sums, (bandwidth, tile.row), space.spare, tile.height)
