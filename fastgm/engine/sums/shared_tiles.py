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
    is_wide,
    kernel_matrices,
    totals_of,
    within_from,
)
from fastgm.engine.tasks.runner import together
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.reductions.shared_moments import SharedMoments
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.frame import Frame
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs


def shared_packing(x: Rows, y: Rows, kernels: list[Kernel]) -> Packing | None:
    """The first kernel's own, if it serves the second, a polynomial, too."""
    packing = choose_packing(x, y, kernels[0])
    is_precise = kernels[1].stays_precise_when_wide or not is_wide(x, kernels[1])
    return (
        packing if packing.format != FLOAT64 and is_precise and _serves(kernels[1], x, y, packing) else None
    )


def shared_matrices(x: Rows, y: Rows, kernels: list[Kernel], packing: Packing) -> list[list[MatrixMoments]]:
    """Within x, within y and between them, for each kernel."""
    matrices = together(
        lambda: shared_within(x, kernels, packing),
        lambda: shared_within(y, kernels, packing),
        lambda: list(map(between_from, _sums(x, y, kernels, packing, Pairs.ALL))),
    )
    return [list(of_kernel) for of_kernel in zip(*matrices, strict=True)]


def shared_within(rows: Rows, kernels: list[Kernel], packing: Packing) -> list[MatrixMoments]:
    works = [KernelSelfSums.of(rows, each, packing) for each in kernels]
    if stored := rows.stored(works[1]):
        return [rows.work(works[0]).moments, stored.moments]
    found = map(within_from, _sums(rows, rows, kernels, packing, Pairs.UNORDERED))
    return [rows.keep(*pair).moments for pair in zip(works, found, strict=True)]


@np.errstate(all="ignore")
def _sums(
    lanes: Rows, rows: Rows, kernels: list[Kernel], packing: Packing, pairs: Pairs
) -> list[list[np.ndarray]]:
    first, second = (empty_sums(lanes, rows, each, packing) for each in kernels)
    halves = _halves(lanes, packing)
    reduction = SharedMoments(first, second, halves, halves if rows is lanes else _halves(rows, packing))
    run_pass(reduction, lanes, rows, label=f"{lanes.name} × {rows.name}", pairs=pairs)
    return [totals_of(first), totals_of(second)]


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
