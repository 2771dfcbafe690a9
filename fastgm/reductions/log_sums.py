"""log Σ exp(-r² / 2 sigma²) for each lane and bandwidth.

Sums are kept relative to the nearest row's term, so they are finite however far the lane is.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgm.jit import implements, inlined
from fastgm.kernels import Gaussian
from fastgm.reductions.base import length
from fastgm.reductions.screen import Screen, accept, narrow, screen_for
from fastgm.simd.exponential import exp2
from fastgm.simd.strips import at_most, like, load, minimum, store, where
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Tile, Workspace, update

# A task's terms that are this much smaller than another add nothing to it in float64.
VANISHING_HALVINGS = 70


class LogSumsState(NamedTuple):
    # A term is 2 ** (scale * squared distance).
    scales: np.ndarray
    nearest: np.ndarray
    sums: np.ndarray
    skip_copies: bool


class LogSums:
    """Adds up every term, in the tile's precision. `values` is [bandwidth, lane]."""

    def __init__(
        self, packing: Packing, sigmas: np.ndarray, lanes: int, *, skip_copies: bool = False
    ) -> None:
        self.packing = packing
        self.sigmas = sigmas
        self.skip_copies = skip_copies
        self.values = np.full((len(sigmas), lanes), -np.inf)

    def start(self, lanes: slice, rows: slice) -> LogSumsState | Screen:
        return self.empty(lanes, self.packing.unit, self.packing.format.tile_dtype)

    def merge(self, lanes: slice, rows: slice, state: LogSumsState) -> None:
        count = length(lanes)
        with np.errstate(all="ignore"):
            exponents = np.outer(state.scales * math.log(2), state.nearest[:count])
            found = np.log(state.sums[:, :count]) + exponents
            self.values[:, lanes] = np.logaddexp(self.values[:, lanes], found)

    def empty(self, lanes: slice, unit: float, dtype: np.dtype) -> LogSumsState:
        scales = Gaussian(self.sigmas.tolist()).formula(unit).scales
        size = padded(length(lanes))
        # Not infinity, which would meet itself in a subtraction.
        nearest = np.full(size, np.finfo(dtype).max, np.float64)
        return LogSumsState(scales, nearest, np.zeros((len(scales), size)), self.skip_copies)


class ScreenedLogSums(LogSums):
    """Adds up, exactly, only the terms within `margin` of the nearest squared distance."""

    def __init__(
        self, packing: Packing, sigmas: np.ndarray, lanes: int, margin: float, *, skip_copies: bool = False
    ) -> None:
        super().__init__(packing, sigmas, lanes, skip_copies=skip_copies)
        self.margin = margin

    def start(self, lanes: slice, rows: slice) -> Screen:
        # Not seeded with other tasks' findings: the terms kept would then depend on the threads' timing.
        nearest = np.full((length(lanes), 1), np.inf)
        state = self.empty(lanes, 1.0, np.dtype(np.float64))
        return screen_for(
            state, self.packing, nearest, length(rows), margin=self.margin, skip_copies=self.skip_copies
        )


@implements(update, LogSumsState)
def _update(state: LogSumsState, space: Workspace, tile: Tile) -> None:
    before = load(state.nearest, tile.lane)
    nearest = like(space.values, before)
    for strip in range(tile.height):
        squared = load(space.values, (strip, 0))
        if state.skip_copies:
            squared = where(~at_most(squared, 0.0), squared, math.inf)
            store(space.values, (strip, 0), squared)
        nearest = minimum(squared, nearest)
    store(state.nearest, tile.lane, nearest)
    moved = ~at_most(before, nearest) & space.masks[0]
    for bandwidth in range(len(state.scales)):
        scale = state.scales[bandwidth]
        terms = like(space.values, 0.0)
        for strip in range(tile.height):
            terms += exp2((load(space.values, (strip, 0)) - nearest) * scale)
        sums = load(state.sums, (bandwidth, tile.lane))
        if moved:
            sums *= exp2((before - nearest) * scale)
        store(state.sums, (bandwidth, tile.lane), sums + terms)


@inlined
def add_term(state: LogSumsState, lane: int, squared: float) -> None:
    gap = squared - state.nearest[lane]
    for bandwidth in range(len(state.scales)):
        halvings = -abs(gap) * state.scales[bandwidth]
        ratio = math.exp(-halvings * math.log(2)) if halvings < VANISHING_HALVINGS else 0.0
        before = state.sums[bandwidth, lane]
        state.sums[bandwidth, lane] = before * ratio + 1 if gap < 0 else before + ratio
    state.nearest[lane] = min(state.nearest[lane], squared)


@implements(accept, LogSumsState)
def _accept(state: LogSumsState, screen: Screen, lane: int, row: int, squared: float) -> None:
    if squared < state.nearest[lane]:
        narrow(screen, screen.lanes, lane, squared)
    add_term(state, lane, squared)
