"""As `kernel_moments`, for what is left of a kernel once a quadratic in the dot product is taken off."""

from typing import NamedTuple

import numpy as np

from fastgm.formulas import evaluate_minus
from fastgm.jit import implements, inlined, nonnegative
from fastgm.reductions.base import length
from fastgm.reductions.kernel_moments import KernelMoments, KernelMomentsState
from fastgm.simd.processor import WIDTH
from fastgm.simd.strips import Strip, add_to, add_totals, like, load, store, where
from fastgm.tiles.frame import padded
from fastgm.tiles.sweep import Tile, Workspace, update

ALL_BUT_LAST_LANE = 2 ** (WIDTH - 1) - 1


class QuadraticTables(NamedTuple):
    """A + B t + C t², where t = slope × the tile's entry + the lane's shift + the row's shift.

    A and B are cubics in the lane's position, and C is a multiple of its weight, with coefficients of their
    own for each row.
    """

    slope: float
    # The shifts, the positions and the weights.
    lanes: np.ndarray
    row_shifts: np.ndarray
    # [bandwidth, row, coefficient]: A's and B's, lowest power first, and then C's.
    coefficients: np.ndarray


class RemainderState(NamedTuple):
    sums: KernelMomentsState
    tables: QuadraticTables
    own_lanes: np.ndarray


class RemainderMoments:
    """Fills `sums`, leaving out each row's pair with its lane in `own_lanes` (negative for none).

    Its `squares` are of differences across two adjacent rows and two adjacent lanes, which row effects and
    all that is smooth drop out of. Their last entry counts those differences.
    """

    def __init__(self, sums: KernelMoments, tables: QuadraticTables, own_lanes: np.ndarray) -> None:
        self.packing, self.sums, self.tables, self.own_lanes = sums.packing, sums, tables, own_lanes

    def start(self, lanes: slice, rows: slice) -> RemainderState:
        tables, dtype = self.tables, self.packing.format.tile_dtype
        of_lanes = np.zeros((3, padded(length(lanes))), dtype)
        of_lanes[:, : length(lanes)] = tables.lanes[:, lanes]
        shifts, coefficients = (
            tables.row_shifts[rows].astype(dtype),
            tables.coefficients[:, rows].astype(dtype, order="C"),
        )
        tables = tables._replace(lanes=of_lanes, row_shifts=shifts, coefficients=coefficients)
        return RemainderState(self.sums.start(lanes, rows), tables, self.own_lanes[rows] - lanes.start)

    def merge(self, lanes: slice, rows: slice, state: RemainderState) -> None:
        self.sums.merge(lanes, rows, state.sums)


@inlined
def _cubic(coefficients: np.ndarray, bandwidth: int, row: int, first: int, position: Strip) -> Strip:
    value = position * coefficients[bandwidth, row, first + 3] + coefficients[bandwidth, row, first + 2]
    return (value * position + coefficients[bandwidth, row, first + 1]) * position + coefficients[
        bandwidth, row, first
    ]


@implements(update, RemainderState)
def _update(state: RemainderState, space: Workspace, tile: Tile) -> None:
    totals, tables = state.sums, state.tables
    shifts, positions = load(tables.lanes, (0, tile.lane)), load(tables.lanes, (1, tile.lane))
    weights = load(tables.lanes, (2, tile.lane))
    has_next = (space.masks[0] >> 1) & ALL_BUT_LAST_LANE
    add_to(
        totals.squares, (len(totals.offsets), 0), where(has_next, like(space.values, tile.height - 1), 0.0)
    )
    for bandwidth in range(len(totals.offsets)):
        scale, offset = totals.formula.scales[bandwidth], totals.offsets[bandwidth]
        sums = squares = like(space.values, 0.0)
        for strip in range(tile.height):
            row, pairs = nonnegative(tile.row + strip), load(space.values, (strip, 0))
            products = pairs * tables.slope + (shifts + tables.row_shifts[row])
            curvatures = weights * tables.coefficients[bandwidth, row, 8]
            slopes = products * curvatures + _cubic(tables.coefficients, bandwidth, row, 4, positions)
            quadratic = slopes * products + _cubic(tables.coefficients, bandwidth, row, 0, positions)
            values = evaluate_minus(totals.formula, scale, pairs, offset) - quadratic
            own_lane = state.own_lanes[row] - tile.lane
            if 0 <= own_lane < WIDTH:
                values = where(~(1 << own_lane), values, 0.0)
            if tile.ragged:
                values = where(space.masks[strip], values, 0.0)
            sums += values
            store(space.spare, (strip, 0), values)
        above = load(space.spare, (0, 0)) - load(space.spare, (0, 1))
        for strip in range(1, tile.height):
            step = load(space.spare, (strip, 0)) - load(space.spare, (strip, 1))
            squares += (step - above) * (step - above)
            above = step
        add_to(totals.lane_sums, (bandwidth, tile.lane), sums)
        add_to(totals.squares, (bandwidth, 0), where(has_next, squares, 0.0))
        add_totals(totals.row_sums, (bandwidth, tile.row), space.spare, tile.height)
