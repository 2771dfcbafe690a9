"""A reduction to compare with. Not in a script: code cached for a class of `__main__` loads on every call."""

from typing import NamedTuple

import numpy as np

from fastgm.formulas import Formula, evaluate
from fastgm.jit import implements
from fastgm.simd.processor import WIDTH
from fastgm.simd.strips import add_to, like, load
from fastgm.tiles import sweep


class TotalState(NamedTuple):
    formula: Formula
    sums: np.ndarray


class Total:
    """The least that an MMD without a standard error would need."""

    def __init__(self, packer, kernel):
        self.packing, self.formula = packer, kernel.formula(packer.unit)

    def start(self, lanes, rows):
        return TotalState(self.formula, np.zeros(WIDTH))

    def merge(self, lanes, rows, state):
        pass


@implements(sweep.update, TotalState)
def add_up(state, space, tile):
    sums, scale = like(space.values, 0.0), state.formula.scales[0]
    for strip in range(tile.height):
        sums += evaluate(state.formula, scale, load(space.values, (strip, 0)))
    add_to(state.sums, 0, sums)
