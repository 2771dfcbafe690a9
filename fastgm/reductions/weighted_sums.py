"""K @ weights, and the same sum of the terms' magnitudes, against which its accuracy is judged."""

from typing import NamedTuple

import numpy as np

from fastgm.formulas import Formula, evaluate
from fastgm.jit import implements, nonnegative
from fastgm.kernels import Kernel
from fastgm.reductions.base import length
from fastgm.simd.strips import add_to, like, load, magnitude, store
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Tile, Workspace, update


class WeightedSumsState(NamedTuple):
    formula: Formula
    weights: np.ndarray
    sums: np.ndarray
    magnitudes: np.ndarray


class WeightedSums:
    """`weights` is [column, row]; `sums` and `magnitudes` are [bandwidth, column, lane]."""

    def __init__(self, packing: Packing, kernel: Kernel, weights: np.ndarray, lanes: int) -> None:
        self.packing = packing
        self.formula = kernel.formula(packing.unit)
        self.weights = weights
        self.sums, self.magnitudes = np.zeros((2, len(self.formula.scales), len(weights), lanes))

    def start(self, lanes: slice, rows: slice) -> WeightedSumsState:
        weights = np.array(self.weights[:, rows], self.packing.format.tile_dtype, order="C")
        sums, magnitudes = np.zeros((2, *self.sums.shape[:2], padded(length(lanes))))
        return WeightedSumsState(self.formula, weights, sums, magnitudes)

    def merge(self, lanes: slice, rows: slice, state: WeightedSumsState) -> None:
        self.sums[..., lanes] += state.sums[..., : length(lanes)]
        self.magnitudes[..., lanes] += state.magnitudes[..., : length(lanes)]


@implements(update, WeightedSumsState)
def _update(state: WeightedSumsState, space: Workspace, tile: Tile) -> None:
    for bandwidth in range(len(state.sums)):
        scale = state.formula.scales[bandwidth]
        for column in range(len(state.weights)):
            sums = magnitudes = like(space.values, 0.0)
            for strip in range(tile.height):
                if column == 0:
                    values = evaluate(state.formula, scale, load(space.values, (strip, 0)))
                    store(space.spare, (strip, 0), values)
                else:
                    values = load(space.spare, (strip, 0))
                terms = values * state.weights[column, nonnegative(tile.row + strip)]
                sums += terms
                magnitudes += magnitude(terms)
            add_to(state.sums, (bandwidth, column, tile.lane), sums)
            add_to(state.magnitudes, (bandwidth, column, tile.lane), magnitudes)
