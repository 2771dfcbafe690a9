"""Log sums in two sums: each lane's nearest rows exactly, and the others from the rounded tile.

The nearest rows hold nearly all of a narrow window's sum, so narrow and wide windows can share a pass.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgm.jit import implements
from fastgm.reductions.base import length
from fastgm.reductions.log_sums import LogSums, LogSumsState, add_term
from fastgm.reductions.screen import Screen, accept, dismiss, screen_for
from fastgm.simd.strips import load, store, where
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Tile, Workspace, finish, update

# For each lane, in each task.
FEWEST_EXACT = 3


class SplitSums(NamedTuple):
    exact: LogSumsState
    rounded: LogSumsState


class RefinedState(NamedTuple):
    # Its target is `SplitSums`.
    screen: Screen


class RefinedLogSums:
    """Every term is in just one of `exact` and `rounded`. At least `share` of a lane's terms are exact."""

    def __init__(
        self, packing: Packing, sigmas: np.ndarray, lanes: int, share: float, *, skip_copies: bool
    ) -> None:
        self.packing, self.share = packing, share
        self.skip_copies = skip_copies
        self.exact, self.rounded = (LogSums(packing, sigmas, lanes) for _ in range(2))

    def start(self, lanes: slice, rows: slice) -> RefinedState:
        sums = SplitSums(
            self.exact.empty(lanes, 1.0, np.dtype(np.float64)),
            self.rounded.empty(lanes, self.packing.unit, self.packing.format.tile_dtype),
        )
        nearest = np.full((length(lanes), max(math.ceil(self.share * length(rows)), FEWEST_EXACT)), np.inf)
        return RefinedState(
            screen_for(sums, self.packing, nearest, length(rows), skip_copies=self.skip_copies)
        )

    def merge(self, lanes: slice, rows: slice, state: RefinedState) -> None:
        self.exact.merge(lanes, rows, state.screen.target.exact)
        self.rounded.merge(lanes, rows, state.screen.target.rounded)


@implements(update, RefinedState)
def _update(state: RefinedState, space: Workspace, tile: Tile) -> None:
    real_lanes = space.masks[0]
    update(state.screen, space, tile)
    for strip in range(tile.height):
        listed = space.masks[strip]
        if listed:
            store(space.values, (strip, 0), where(~listed, load(space.values, (strip, 0)), math.inf))
    space.masks[0] = real_lanes
    update(state.screen.target.rounded, space, tile)


@implements(finish, RefinedState)
def _finish(state: RefinedState, space: Workspace) -> None:
    finish(state.screen, space)


@implements(accept, SplitSums)
def _accept(sums: SplitSums, screen: Screen, lane: int, row: int, squared: float) -> None:
    add_term(sums.exact, lane, squared)


@implements(dismiss, SplitSums)
def _dismiss(sums: SplitSums, lane: int, estimate: float) -> None:
    add_term(sums.rounded, lane, estimate * estimate)
