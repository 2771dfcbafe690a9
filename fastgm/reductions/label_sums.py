"""What a permutation test needs: blocks of kernel values, and their sums under many labellings.

A label is a bit. Row i's labels are `bits[i]`, 64 labellings to a word.
"""

from typing import NamedTuple

import numpy as np

from fastgm.formulas import Formula, evaluate_minus
from fastgm.jit import compiled, implements, nonnegative
from fastgm.simd.strips import add_to, like, load, store, where
from fastgm.tiles.sweep import Tile, Workspace, update


class KernelBlockState(NamedTuple):
    """Keeps kernel values minus `offsets` as [bandwidth, row, lane], with 0 for pairs that do not count."""

    formula: Formula
    offsets: np.ndarray
    values: np.ndarray
    squares: np.ndarray
    # The rows' labels, of which the first labelling is the observed one.
    bits: np.ndarray
    # Each lane's sum over all the rows, and over those observed to be ones, as [sum, bandwidth, lane].
    observed: np.ndarray


@implements(update, KernelBlockState)
def _keep_block(state: KernelBlockState, space: Workspace, tile: Tile) -> None:
    for bandwidth in range(len(state.offsets)):
        scale, offset = state.formula.scales[bandwidth], state.offsets[bandwidth]
        squares = sums = of_ones = like(space.values, 0.0)
        for strip in range(tile.height):
            values = evaluate_minus(state.formula, scale, load(space.values, (strip, 0)), offset)
            if tile.ragged:
                values = where(space.masks[strip], values, 0.0)
            store(state.values, (bandwidth, tile.row + strip, tile.lane), values)
            squares += values * values
            sums += values
            of_ones += where(-(state.bits[tile.row + strip, 0] & 1), values, 0.0)
        add_to(state.observed, (0, bandwidth, tile.lane), sums)
        add_to(state.observed, (1, bandwidth, tile.lane), of_ones)
        add_to(state.squares, (bandwidth, 0), squares)


class LabelSumsState(NamedTuple):
    """For dot products of a kernel block's rows with labellings (the lanes) of its columns.

    The blocks of the bandwidths lie one below the other, each `height` rows apart.
    """

    height: int
    bits: np.ndarray
    row_sums: np.ndarray
    # For each bandwidth and labelling, Σ K_ij a_i a_j and Σ K_ij (a_i + a_j).
    both: np.ndarray
    either: np.ndarray


@implements(update, LabelSumsState)
def _add_label_sums(state: LabelSumsState, space: Workspace, tile: Tile) -> None:
    both = either = like(space.values, 0.0)
    bandwidth = nonnegative(tile.row // state.height)
    for strip in range(tile.height):
        labels = state.bits[nonnegative(tile.row - bandwidth * state.height + strip), tile.lane // 64] >> (
            tile.lane % 64
        )
        products = load(space.values, (strip, 0))
        both += where(labels, products, 0.0)
        either += where(labels, products + state.row_sums[tile.row + strip], products)
    add_to(state.both, (bandwidth, tile.lane), both)
    add_to(state.either, (bandwidth, tile.lane), either)


@compiled
def draw_labels(uniform: np.ndarray, rows_left: int, ones_left: np.ndarray, labels: np.ndarray) -> None:
    """The next rows of uniformly random labellings, as [row, labelling], by selection sampling."""
    for row in range(len(labels)):
        for labelling in range(len(ones_left)):
            chosen = uniform[row, labelling] * (rows_left - row) < ones_left[labelling]
            labels[row, labelling] = chosen
            ones_left[labelling] -= chosen
