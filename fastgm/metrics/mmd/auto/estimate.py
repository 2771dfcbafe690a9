"""The quickest route to the full pass's value: the surrogate, far rows exactly, and blocks for the rest."""

import copy
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import run_pass
from fastgm.engine.pairs.plan import PAIR_OVERHEAD
from fastgm.engine.shuffle import Fetched, picked, random_parts
from fastgm.engine.sums.two_sample import (
    MatrixMoments,
    between_from,
    choose_packing,
    moments_between,
    moments_within,
    totals_of,
    with_sum,
    within_from,
)
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import run_tasks
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.auto.centred import FEWEST_FAR_ROWS, CentredPair
from fastgm.metrics.mmd.auto.surrogate import Surrogate, fit_surrogate, shifts_of, surrogate_sums
from fastgm.metrics.mmd.quadratic import Summary, three_matrices
from fastgm.reductions.kernel_moments import KernelMoments, rounded_offsets
from fastgm.reductions.remainder_moments import RemainderMoments
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs

# The distance from the full pass in standard errors, root mean square: aimed at, and accepted.
AIM, LIMIT = 0.055, 0.07
# In multiply-adds of the sweep. Below the first, the full pass takes a fraction of a second.
SMALLEST_WORK, SETUP_WORK = 1e11, 3e10
# Of the full pass's work: what this route may take, and what it may stake on the sets being clearly unlike.
MOST_SHARE, STAKE = 0.6, 0.05
# Of the pairs, on embeddings from one distribution. For forecasts.
USUAL_SHARE = 0.015
# Of the kernel's variance. A surrogate that leaves more does not pay even for unlike sets.
MOST_LEFT_OVER = 0.1
FEWEST_ROWS, MOST_FEATURES = 4 * FEWEST_FAR_ROWS, 4096
# Smaller blocks take longer to fetch than to sweep. The error of fewer blocks is too far from normal.
BLOCK_ROWS, SHORTEST_BLOCK_SIDE, FEWEST_BLOCKS = 512, 32, 4
# Blocks up to this size are a task each. Larger ones are passes of their own.
MOST_TASK_ROWS, MOST_TASK_ENTRIES = 2**13, 2**23
RESIDUAL_ROWS = 2048
# The sets of the lanes and of the rows, in each of the three matrices.
MATRICES = (0, 0), (1, 1), (0, 1)


def pair_work(x: Rows, y: Rows, pairs: float | None = None) -> float:
    """Of this many pairs; by default, of the full pass."""
    return (math.comb(len(x) + len(y), 2) if pairs is None else pairs) * (x.width + PAIR_OVERHEAD)


def fixed_work(n: int, m: int, width: int) -> float:
    """Of all but the larger blocks. Infinite where this route is closed."""
    count = n + m
    if (
        min(n, m) < FEWEST_ROWS
        or width > MOST_FEATURES
        or count**2 / 2 * (width + PAIR_OVERHEAD) < SMALLEST_WORK
    ):
        return math.inf
    return SETUP_WORK + 20 * width**3 + count * (4 * width**2 + 4 * BLOCK_ROWS * (width + PAIR_OVERHEAD))


class Fit(NamedTuple):
    surrogate: Surrogate
    shifts: list[np.ndarray]
    left_over: np.ndarray


class Shortcut:
    """For one pair of sets and any number of kernels, in no more than the `affordable` work for each."""

    def __init__(self, x: Rows, y: Rows, affordable: float = math.inf) -> None:
        self.x, self.y, self.fixed = x, y, fixed_work(len(x), len(y), x.width)
        self.spare = min(affordable, MOST_SHARE * pair_work(x, y)) - self.fixed
        self.pair = None
        if self.spare > 0:
            with np.errstate(all="ignore"):
                self.pair = CentredPair(x, y)
            # Far rows may well need float64, which takes four times as long.
            self.far_pairs = sum(len(side.far) for side in self.pair.sets) * (len(x) + len(y))
            self.spare -= 4 * pair_work(x, y, self.far_pairs)

    @np.errstate(all="ignore")
    def fit(self, kernel: Kernel) -> Fit | None:
        """None where the full pass is likely to be as quick."""
        if self.pair is None or self.spare <= 0:
            return None
        shifts = [shifts_of(side, kernel) for side in self.pair.sets]
        if (fitted := fit_surrogate(self.pair, kernel, shifts)) is None:
            return None
        surrogate, left_over, spread = fitted
        share, full = np.max(left_over / spread), pair_work(self.x, self.y)
        if_equal = full * share / (share + 2 * AIM**2)
        worth_a_try = share < MOST_LEFT_OVER and self.fixed < STAKE * full
        return Fit(surrogate, shifts, left_over) if if_equal < self.spare or worth_a_try else None

    @np.errstate(all="ignore")
    def summary(self, kernel: Kernel, rng: np.random.Generator) -> Summary | None:
        """Within `LIMIT` of the full pass's. None where that would take too many pairs."""
        if (fit := self.fit(kernel)) is None:
            return None
        assert self.pair is not None
        ordinary = [side.rows for side in self.pair.sets]
        packing = choose_packing(ordinary[0], ordinary[1], kernel)
        # The sweep takes off the rounded offsets, so the surrogate makes up the difference.
        offsets, cubics = rounded_offsets(fit.surrogate.offsets, packing), fit.surrogate.cubics.copy()
        cubics[:, 0, 0, 0] += fit.surrogate.offsets - offsets
        surrogate = replace(fit.surrogate, offsets=offsets, cubics=cubics)
        known, worst = self._known_part(surrogate, fit.shifts, packing)

        guess = copy.deepcopy(known)
        for matrix, (i, j) in enumerate(MATRICES):
            guess.add_constant(
                matrix, self.pair.sets[i].indices, self.pair.sets[j].indices, with_sum(offsets)
            )
        error, left_over = np.sqrt(guess.summary().variances(self.x, self.y, kernel)), 4 * fit.left_over
        wanted, visited = 0.0, self.far_pairs
        while True:
            # Each set's own matrix gets this many pairs, and the one across twice as many.
            wanted = np.max([*left_over / (AIM * error) ** 2, *2 * worst / (AIM * error), 1.5 * wanted])
            if not np.isfinite(wanted):
                return None
            counts = [_block_count(len(ordinary[i]), len(ordinary[j]), i == j, wanted) for i, j in MATRICES]
            totals = [_pair_count(len(ordinary[i]), len(ordinary[j]), i == j) for i, j in MATRICES]
            pairs = np.divide(totals, counts)
            if pair_work(self.x, self.y, pairs.sum()) > self.spare + self.fixed:
                return None
            # Fresh blocks, so that their number does not depend on their own values.
            found = copy.deepcopy(known)
            residuals = [
                self._add_blocks(found, matrix, count, surrogate, fit.shifts, packing, rng)
                for matrix, count in enumerate(counts)
            ]
            visited += pairs.sum()
            # A pair that no block held, such as a copy, may be worse than all that were seen.
            noise = sum(
                weight**2 * (1 - 1 / count) * (residual / seen + (worst / seen) ** 2)
                for weight, count, residual, seen in zip((1, 1, 2), counts, residuals, pairs, strict=True)
            )
            summary = found.summary()
            error = np.sqrt(summary.variances(self.x, self.y, kernel))
            if (noise <= (LIMIT * error) ** 2).all():
                share = visited / math.comb(len(self.x) + len(self.y), 2)
                return summary._replace(sampling_variance=noise, share_of_pairs=float(share))
            left_over = residuals[0] + residuals[1] + 2 * residuals[2]

    def _known_part(
        self, surrogate: Surrogate, shifts: list[np.ndarray], packing: Packing
    ) -> tuple["_Sums", np.ndarray]:
        """All but the remainder among ordinary rows; and the largest that it can be for one pair."""
        assert self.pair is not None
        sets, kernel = self.pair.sets, surrogate.kernel
        totals, witnesses, worst = surrogate_sums(surrogate, self.pair, shifts)
        sums = _Sums(totals, np.zeros_like(totals), [np.zeros((len(worst), len(s.whole))) for s in sets])
        for side, witness, found in zip(sets, sums.witnesses, witnesses, strict=True):
            witness[:, side.indices] = found
        few = [Fetched(sample(side.rows, RESIDUAL_ROWS, seed)) for seed, side in enumerate(sets, 3)]
        for matrix, moments in enumerate(three_matrices(few[0], few[1], kernel, packing)):
            i, j = MATRICES[matrix]
            sums.residuals[matrix] = moments.residual_variance * len(sets[i].rows) * len(sets[j].rows)
        if self.far_pairs:
            self._add_far_rows(sums, kernel)
        return sums, worst

    def _add_far_rows(self, sums: "_Sums", kernel: Kernel) -> None:
        assert self.pair is not None
        sets, packing = self.pair.sets, choose_packing(self.x, self.y, kernel)
        for matrix, (i, j) in enumerate(MATRICES):
            left, right = sets[i], sets[j]
            strata = [(left.far, right.far), (left.far, right.indices), (left.indices, right.far)]
            for lanes, rows in strata[: 2 if i == j else 3]:
                if not len(lanes) or not len(rows):
                    continue
                first, second = left.whole.select(lanes), right.whole.select(rows)
                if i == j and lanes is rows:
                    moments = moments_within(first, kernel, packing)
                else:
                    moments = moments_between(first, second, kernel, packing)
                pairs = sums.add(matrix, lanes, rows, moments)
                sums.residuals[matrix] += pairs * moments.residual_variance

    def _add_blocks(
        self,
        sums: "_Sums",
        matrix: int,
        count: int,
        surrogate: Surrogate,
        shifts: list[np.ndarray],
        packing: Packing,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Deal the rows into `count` blocks, which stand for the matrix. Returns their residual variance.

        Every row has the same weight, so its own effect leaves no noise.
        """
        assert self.pair is not None
        i, j = MATRICES[matrix]
        sets = self.pair.sets
        parts = {side: random_parts(len(sets[side].rows), count, rng) for side in dict.fromkeys((i, j))}
        residual = np.zeros_like(sums.totals[0])

        def tasks() -> Iterator[_Block]:
            for number in range(count):
                chosen = {side: np.sort(each[number]) for side, each in parts.items()}
                yield [
                    (picked(sets[s].rows, at), shifts[s][at], sets[s].indices[at]) for s, at in chosen.items()
                ]

        def merge(block: _Block, moments: MatrixMoments) -> None:
            sums.add(matrix, block[0][2], block[-1][2], moments, (len(sets[i].rows), len(sets[j].rows)))
            # The sum of several bandwidths is taken to be as noisy as it can be.
            residual[:] += with_sum(np.sqrt(moments.residual_variance[: len(surrogate.offsets)])) ** 2 / count

        visit = functools.partial(_remainder, surrogate, packing)
        rows = sum(len(each[0]) for each in parts.values())
        if rows <= 2 * MOST_TASK_ROWS and rows * self.x.width <= MOST_TASK_ENTRIES:
            task_bytes = 2**22 + rows * self.x.width * (
                self.x.dtype.itemsize + 2 * packing.format.dtype.itemsize
            )
            run_tasks(visit, tasks(), merge, label="MMD blocks", total=count, task_bytes=task_bytes)
        else:
            for block in tasks():
                merge(block, visit(block))
        return residual


# For the lanes and, if they differ, the rows: the samples, their shifts, and their places in the whole set.
_Block = list[tuple[Rows, np.ndarray, np.ndarray]]


@np.errstate(all="ignore")
def _remainder(surrogate: Surrogate, packing: Packing, block: _Block) -> MatrixMoments:
    fits = sum(len(rows) * rows.width for rows, _, _ in block) <= MOST_TASK_ENTRIES
    sides = [Fetched(rows) if fits else rows for rows, _, _ in block]
    sums = KernelMoments(packing, surrogate.kernel, surrogate.offsets, len(sides[0]), len(sides[-1]))
    with serial_blas():
        reduction = RemainderMoments(sums, surrogate.tables(block[0][1], block[-1][1], packing))
    within = len(block) == 1
    run_pass(
        reduction, sides[0], sides[-1], label="MMD block", pairs=Pairs.UNORDERED if within else Pairs.ALL
    )
    return within_from(totals_of(sums)).moments if within else between_from(totals_of(sums))


def _pair_count(lanes: int, rows: int, within: bool) -> int:
    return math.comb(lanes, 2) if within else lanes * rows


def _block_count(lanes: int, rows: int, within: bool, wanted: float) -> int:
    most = min(math.isqrt(lanes * rows) // BLOCK_ROWS, min(lanes, rows) // SHORTEST_BLOCK_SIDE)
    count = int(min(lanes * rows / 2 / wanted, most))
    return count if count >= FEWEST_BLOCKS else 1


@dataclass
class _Sums:
    """Of the three matrices over ordered pairs, as [matrix, bandwidth]; and the `Summary.witnesses`."""

    totals: np.ndarray
    residuals: np.ndarray
    witnesses: list[np.ndarray]

    def add(
        self,
        matrix: int,
        lanes: np.ndarray,
        rows: np.ndarray,
        moments: MatrixMoments,
        sizes: tuple[int, int] | None = None,
    ) -> int:
        """Add part of a matrix, which stands for a part of these sizes. Returns its ordered pairs."""
        i, j = MATRICES[matrix]
        n, m = (self.witnesses[side].shape[1] for side in (i, j))
        is_diagonal = i == j and lanes is rows
        lane_partners, row_partners = (
            size - is_diagonal for size in (sizes or (len(lanes), len(rows)))[::-1]
        )
        mean = moments.mean[:, None]
        lane_weight, row_weight = (1 / (n - 2),) * 2 if i == j else (-1 / m, -1 / n)
        self.witnesses[i][:, lanes] += lane_weight * (
            lane_partners * mean + (lane_partners - is_diagonal) * moments.row_effects
        )
        if not is_diagonal:
            self.witnesses[j][:, rows] += row_weight * row_partners * (mean + moments.column_effects)
        pairs = len(lanes) * lane_partners * (2 if i == j and not is_diagonal else 1)
        self.totals[matrix] += pairs * moments.mean
        return pairs

    def add_constant(self, matrix: int, lanes: np.ndarray, rows: np.ndarray, value: np.ndarray) -> None:
        self.add(matrix, lanes, rows, MatrixMoments(value, *np.zeros((3, 1))))

    def summary(self) -> Summary:
        n, m = (witness.shape[1] for witness in self.witnesses)
        pairs = np.array([[n * (n - 1)], [m * (m - 1)], [n * m]], float)
        return Summary(self.totals / pairs, self.witnesses, self.residuals / pairs)
