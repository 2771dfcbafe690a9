"""A quadratic that stands in for a kernel, and its sums over all pairs in time linear in the rows.

With a and b the centred rows, every kernel is a function of t = a·b and of one number for each row, its
shift: t = slope × (squared distance, or dot product) + shift + shift'. The surrogate is
A(u, u') + B(u, u') t + c w w' t², where u is the shift on a standard scale, A and B are cubic in each u,
and w = exp(-decay × shift). It is fitted by least squares: a poor fit costs time, but cannot bias the
estimate. With no decay it needs only the plain moments, which the Fréchet distance shares.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgm.data import Rows, concatenate
from fastgm.data.sampling import sample_indices
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.engine.pairs.survey import lengths_of
from fastgm.engine.sums.two_sample import mean_and_residual, with_sum
from fastgm.engine.tasks.blas import serial_blas
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.metrics.blocks import row_blocks
from fastgm.metrics.mmd.auto.centred import CentredPair, CentredSet, each_part
from fastgm.reductions.remainder_moments import QuadraticTables
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.frame import Frame
from fastgm.tiles.packing import Packing
from fastgm.tiles.thin_products import row_products, weighted_row_sums

FITTED_ROWS = 192
# The rows with the most extreme shifts join the fit, lightly, so that it never has to extrapolate.
EXTREME_ROWS, EXTREME_WEIGHT = 4, 0.1
# The powers of t, u and u' in each term of A and B.
TERMS = np.array([*itertools.product(range(2), range(4), range(4))]).T


@dataclass(frozen=True)
class Surrogate:
    """Of the kernel minus `offsets`. The first axis of each array is the bandwidth."""

    kernel: Kernel
    unit: float
    decay: float
    mean_shift: float
    shift_scale: float
    offsets: np.ndarray
    # A and B, as [bandwidth, power of t, power of u, power of u'].
    cubics: np.ndarray
    curvatures: np.ndarray

    def powers(self, shifts: np.ndarray, count: int = 4) -> np.ndarray:
        # Not `np.vander`, which holds the GIL.
        powers, positions = np.ones((count, len(shifts))), (shifts - self.mean_shift) / self.shift_scale
        for power in range(1, count):
            np.multiply(powers[power - 1], positions, out=powers[power])
        return powers.T

    def weights(self, shifts: np.ndarray) -> np.ndarray:
        return np.exp(-self.decay * shifts)

    def slope(self, packed_unit: float = 1.0) -> float:
        return (-0.5 if self.kernel.uses_distances else 1.0) * (self.unit / packed_unit) ** 2

    def tables(self, lane_shifts: np.ndarray, row_shifts: np.ndarray, packing: Packing) -> QuadraticTables:
        lanes = np.stack([lane_shifts, self.powers(lane_shifts, 2)[:, 1], self.weights(lane_shifts)])
        cubics = self.powers(row_shifts) @ np.concatenate(self.cubics.swapaxes(0, 1), axis=2)
        coefficients = np.dstack([cubics, np.outer(self.curvatures, self.weights(row_shifts))])
        return QuadraticTables(self.slope(packing.unit), lanes, row_shifts, coefficients)

    def at_copies(self, shifts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Its value for each row paired with itself."""
        powers, products = self.powers(shifts), lengths**2
        constant, linear = np.einsum("betp,tp->ebt", powers @ self.cubics, powers)
        return constant + products * (
            linear + self.curvatures[:, None] * self.weights(shifts) ** 2 * products
        )


def shifts_of(side: CentredSet, kernel: Kernel) -> np.ndarray:
    if kernel.uses_distances:
        return side.lengths**2 / 2
    uncentred = lengths_of(side.rows, Frame(np.zeros_like(side.frame.centre), side.frame.unit))
    return (side.lengths**2 - uncentred**2) / 2


def fitted_surrogates(
    pair: CentredPair, kernel: Kernel, shifts: list[np.ndarray], decays: Sequence[float]
) -> Iterator[tuple[Surrogate, np.ndarray, np.ndarray] | None]:
    """For each decay, with the variance of what it leaves and the kernel's residual variance.

    None if values overflow. BLAS must have one thread.
    """
    typical = [sample_indices(len(each), FITTED_ROWS, seed) for seed, each in enumerate(shifts, 3)]
    extreme = [
        np.concatenate([np.argpartition(sign * each, EXTREME_ROWS)[:EXTREME_ROWS] for sign in (1, -1)])
        for each in shifts
    ]
    chosen = [*typical, *map(np.setdiff1d, extreme, typical, strict=True)]
    picks = list(zip(2 * pair.sets, 2 * shifts, chosen, strict=True))
    rows: Rows = concatenate([side.rows.select(indices) for side, _, indices in picks], "the sample")
    own = np.concatenate([each[indices] for _, each, indices in picks])
    frame, usual = pair.sets[0].frame, slice(sum(map(len, typical)))
    weights = np.where(np.arange(len(own)) < usual.stop, 1, EXTREME_WEIGHT)

    measured = pair_matrix(Packing(FLOAT64, frame, kernel.uses_distances), rows, rows)
    values = kernel_values(kernel.formula(), measured)
    offsets = np.median(values[:, 0], axis=1)
    values -= offsets[:, None, None]
    blank = Surrogate(
        kernel, frame.unit, 0.0, own.mean(), own.std() or 1.0, offsets, np.empty(0), np.empty(0)
    )
    products, powers = measured * blank.slope() + own + own[:, None], blank.powers(own, 7)

    # The normal equations need only sums of t^e u^p u'^q over the pairs of distinct rows.
    weighted = np.outer(weights, weights) * (1 - np.eye(len(own)))
    by_power = np.array(list(itertools.accumulate([products] * 2, np.multiply, initial=weighted)))
    plain_gram = (powers.T @ by_power @ powers)[tuple(TERMS[:, :, None] + TERMS[:, None])]
    spread = mean_and_residual(with_sum(values[:, usual, usual]), True)[1]

    def overlaps_with(matrices: np.ndarray) -> np.ndarray:
        return (powers.T @ (by_power[:2] * matrices[:, None]) @ powers)[:, *TERMS]

    plain_targets = overlaps_with(values)
    for decay in decays:
        blank = replace(blank, decay=decay)
        squares = np.outer(*[blank.weights(own)] * 2) * products**2
        column, weighed = overlaps_with(squares[None]), weighted * squares
        gram = np.block([[plain_gram, column.T], [column, np.vdot(weighed, squares)]])
        targets = np.column_stack([plain_targets, np.tensordot(values, weighed)])
        if not (np.isfinite(gram).all() and np.isfinite(targets).all()):
            yield None
            continue
        scales = np.where(gram.diagonal() > 0, np.sqrt(gram.diagonal()), 1)
        solved = (
            np.linalg.lstsq(gram / scales / scales[:, None], (targets / scales).T, rcond=1e-10)[0].T / scales
        )
        cubics, curvatures = solved[:, :-1].reshape(-1, 2, 4, 4), solved[:, -1].copy()
        surrogate = replace(blank, cubics=(cubics + cubics.swapaxes(2, 3)) / 2, curvatures=curvatures)
        constant, linear = (powers[:, :4] @ surrogate.cubics @ powers[:, :4].T).swapaxes(0, 1)
        left = values - constant - products * linear - curvatures[:, None, None] * squares
        yield surrogate, mean_and_residual(with_sum(left[:, usual, usual]), True)[1], spread


@serial_blas()
def surrogate_sums(
    surrogate: Surrogate, pair: CentredPair, shifts: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
    """Over the rows that are not far, its part in the sums of the three matrices and in the witnesses.

    Also the largest remainder of a row and its copy, which stands for that of any pair.
    """
    found = each_part(pair.sets, [functools.partial(_part_sums, surrogate)] * 2, shifts, label="MMD moments")
    counts, linear, diagonals = (
        [np.sum([block[item] for block in side], axis=0) for side in found] for item in range(3)
    )
    worst = np.max([block[3] for side in found for block in side], axis=0)
    squares, forms = pair.second_order(surrogate.decay)
    sums = np.array(
        [
            np.einsum(
                "bepq,epq->b", surrogate.cubics, [np.outer(counts[i], counts[j]), linear[i] @ linear[j].T]
            )
            + surrogate.curvatures * total
            - (i == j) * diagonals[i]
            for (i, j), total in zip([(0, 0), (1, 1), (0, 1)], squares, strict=True)
        ]
    )
    functions: list[Any] = []
    for i, side in enumerate(pair.sets):
        own_weight, other_weight = 1 / (len(side.whole) - 2), 1 / len(pair.sets[1 - i].whole)
        gaps = (each[i] * own_weight - each[1 - i] * other_weight for each in (counts, linear))
        functions.append(functools.partial(_part_witness, surrogate, own_weight, *gaps))
    witnesses = [
        with_sum(np.hstack(parts) + surrogate.curvatures[:, None] * own)
        for parts, own in zip(
            each_part(pair.sets, functions, shifts, label="MMD witness"), forms, strict=True
        )
    ]
    return with_sum(sums.T).T, witnesses, with_sum(worst)


def _part_sums(
    surrogate: Surrogate, frame: Frame, rows: Rows, shifts: np.ndarray, lengths: np.ndarray
) -> tuple:
    powers, copies = surrogate.powers(shifts), surrogate.at_copies(shifts, lengths)
    measured = (lengths**2 - 2 * shifts) / surrogate.slope()
    left = kernel_values(surrogate.kernel.formula(), measured) - surrogate.offsets[:, None] - copies
    linear = sum(
        weighted_row_sums(rows.read(*ends), frame, powers[slice(*ends)]) for ends in row_blocks(rows)
    )
    return powers.sum(axis=0), linear, copies.sum(axis=1), np.abs(left).max(axis=1)


def _part_witness(
    surrogate: Surrogate,
    own_weight: float,
    count_gap: np.ndarray,
    linear_gap: np.ndarray,
    frame: Frame,
    rows: Rows,
    shifts: np.ndarray,
    lengths: np.ndarray,
) -> np.ndarray:
    constant, linear = (surrogate.powers(shifts) @ surrogate.cubics).swapaxes(0, 1)
    products = np.vstack([row_products(rows.read(*ends), frame, linear_gap) for ends in row_blocks(rows)])
    witness = constant @ count_gap + np.einsum("btq,tq->bt", linear, products)
    return witness - own_weight * surrogate.at_copies(shifts, lengths)
