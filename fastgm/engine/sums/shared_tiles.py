"""The three matrices of a kernel of distances and of a polynomial, for the price of one kernel's."""

import numpy as np

from fastgm.data import Rows, concatenate
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import pair_matrix, run_pass
from fastgm.engine.pairs.survey import lengths_of
from fastgm.engine.sums.two_sample import (
    TRIAL_ROWS,
    KernelSelfSums,
    MatrixMoments,
    between_from,
    choose_packing,
    empty_sums,
    farthest_of,
    is_accurate,
    kernel_matrices,
    totals_of,
    within_from,
)
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.reductions.shared_moments import SharedMoments
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.frame import Frame
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs


def shared_matrices(x: Rows, y: Rows, kernel: Kernel, polynomial: Kernel) -> list[list[MatrixMoments]] | None:
    """Within x, within y and between them, for each kernel. None where sharing would cost accuracy."""
    packing = choose_packing(x, y, kernel)
    if packing.format == FLOAT64 or not _serves(polynomial, x, y, packing):
        return None

    def sums(lanes: Rows, rows: Rows, pairs: Pairs) -> list[list[np.ndarray]]:
        with np.errstate(all="ignore"):
            first, second = (empty_sums(lanes, rows, each, packing) for each in (kernel, polynomial))
            reduction = SharedMoments(first, second, halves[id(lanes)], halves[id(rows)])
            run_pass(reduction, lanes, rows, label=f"{lanes.name} × {rows.name}", pairs=pairs)
            return [totals_of(first), totals_of(second)]

    def within(rows: Rows) -> list[MatrixMoments]:
        works = [KernelSelfSums.of(rows, each, packing) for each in (kernel, polynomial)]
        if stored := rows.stored(works[1]):
            return [rows.work(works[0]).moments, stored.moments]
        found = map(within_from, sums(rows, rows, Pairs.UNORDERED))
        return [rows.keep(*pair).moments for pair in zip(works, found, strict=True)]

    halves = {id(side): _halves(side, packing) for side in (x, y)}
    matrices = within(x), within(y), map(between_from, sums(x, y, Pairs.ALL))
    return [list(of_kernel) for of_kernel in zip(*matrices, strict=True)]


@np.errstate(over="ignore")
def _halves(rows: Rows, packing: Packing) -> np.ndarray:
    lengths = lengths_of(rows, Frame(np.zeros_like(packing.frame.centre), packing.unit))
    return (lengths**2 / 2).astype(packing.format.tile_dtype)


@np.errstate(all="ignore")
def _serves(polynomial: Kernel, x: Rows, y: Rows, packing: Packing) -> bool:
    """Whether dot products taken from these distances pass the test that a packing of their own would."""
    ordinary = [sample(side, TRIAL_ROWS) for side in (x, y)]
    farthest = [side.select(farthest_of(lengths_of(side, packing.frame))) for side in (x, y)]
    pilot = concatenate([*ordinary, *farthest], "the sample")
    origin = Frame(np.zeros_like(packing.frame.centre), packing.unit)
    truth = kernel_matrices(pilot, polynomial, Packing(FLOAT64, origin, distances=False))
    halves = _halves(pilot, packing)
    products = halves[:, None] + halves - pair_matrix(packing, pilot, pilot).astype(halves.dtype) / 2
    errors = kernel_values(polynomial.formula(packing.unit), products) - truth
    return is_accurate(truth, errors, *map(len, ordinary))
