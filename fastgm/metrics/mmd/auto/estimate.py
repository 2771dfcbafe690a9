"""The quickest route to the full pass's value: the surrogate, far rows exactly, and blocks for the rest."""

import copy
import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.plan import PAIR_OVERHEAD
from fastgm.engine.shuffle import Fetched
from fastgm.engine.sums.two_sample import (
    MatrixMoments,
    choose_packing,
    moments_between,
    moments_within,
    with_sum,
)
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import together
from fastgm.errors import generator
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.auto.blocks import BLOCK_ROWS, Deck, Remainder, block_count, sum_remainder
from fastgm.metrics.mmd.auto.centred import FEWEST_FAR_ROWS, CentredPair
from fastgm.metrics.mmd.auto.surrogate import Surrogate, fitted_surrogates, shifts_of, surrogate_sums
from fastgm.metrics.mmd.quadratic import Summary, three_matrices
from fastgm.reductions.kernel_moments import rounded_offsets
from fastgm.tiles.packing import Packing

# The distance from the full pass in standard errors, root mean square: aimed at, and accepted.
AIM, LIMIT = 0.065, 0.08
# In multiply-adds of the sweep. Below the first, the full pass takes a fraction of a second.
SMALLEST_WORK, SETUP_WORK = 1e11, 3e10
# Of the full pass's work: what this route may take, and what it may stake on the sets being clearly unlike.
MOST_SHARE, STAKE = 0.6, 0.05
# Of the pairs, on embeddings from one distribution. For forecasts.
USUAL_SHARE = 0.015
# Of the kernel's variance. A surrogate that leaves more does not pay even for unlike sets.
MOST_LEFT_OVER = 0.1
FEWEST_ROWS, MOST_FEATURES = 4 * FEWEST_FAR_ROWS, 4096
# What strata of alike rows are expected to divide the variance by, at least and at most.
LEAST_GAIN, MOST_GAIN, TRIALS = 3, 16, 2
# For a Gaussian, the best is one over sigma squared, in the unit of `CentredPair`.
DECAYS = 0.0, 0.4, 0.7, 1.1, 1.6, 2.4
RESIDUAL_ROWS = 2048
# The sets of the lanes and of the rows, in each of the three matrices.
MATRICES = (0, 0), (1, 1), (0, 1)
WEIGHTS = 1, 1, 2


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
        if self.spare > 0:
            with np.errstate(all="ignore"):
                self.pair = CentredPair(x, y)
            # Far rows may well need float64, which takes four times as long.
            self.far_pairs = sum(len(side.far) for side in self.pair.sets) * (len(x) + len(y))
            self.spare -= 4 * pair_work(x, y, self.far_pairs)

    @serial_blas()
    @np.errstate(all="ignore")
    def fit(self, kernel: Kernel) -> Fit | None:
        """None where the full pass is likely to be as quick."""
        if self.spare <= 0:
            return None
        shifts = [shifts_of(side, kernel) for side in self.pair.sets]
        full, fits = pair_work(self.x, self.y), []
        # Weighted moments are this kernel's own, whereas plain ones are stored and shared.
        own_moments = 4 * (len(self.x) + len(self.y)) * self.x.width**2
        for fitted in fitted_surrogates(
            self.pair, kernel, shifts, DECAYS[: None if kernel.uses_distances else 1]
        ):
            if fitted is None:
                return None
            share = np.max(fitted[1] / fitted[2])
            if_equal = full * share / (share + 2 * LEAST_GAIN * AIM**2) + bool(fitted[0].decay) * own_moments
            fits.append((if_equal, share, fitted))
            if fits[0][0] < 2 * own_moments:
                break
        if_equal, share, (surrogate, left_over, _) = min(fits, key=lambda fit: fit[0])
        worth_a_try = share < MOST_LEFT_OVER and self.fixed < STAKE * full
        return Fit(surrogate, shifts, left_over) if if_equal < self.spare or worth_a_try else None

    @np.errstate(all="ignore")
    def summary(self, kernel: Kernel, rng: np.random.Generator) -> Summary | None:
        """Within `LIMIT` of the full pass's. None where that would take too many pairs."""
        if (fit := self.fit(kernel)) is None:
            return None
        ordinary = [side.rows for side in self.pair.sets]
        packing = choose_packing(ordinary[0], ordinary[1], kernel)
        # The sweep takes off the rounded offsets, so the surrogate makes up the difference.
        offsets, cubics = rounded_offsets(fit.surrogate.offsets, packing), fit.surrogate.cubics.copy()
        cubics[:, 0, 0, 0] += fit.surrogate.offsets - offsets
        surrogate = replace(fit.surrogate, offsets=offsets, cubics=cubics)
        known, worst = self._known_part(surrogate, fit.shifts, packing)

        sizes = [(len(ordinary[i]), len(ordinary[j])) for i, j in MATRICES]
        error = np.sqrt(known.summary().variances(self.x, self.y, kernel))

        def counts_for(pair_variances: list[np.ndarray]) -> list[int]:
            # Each set's own matrix gets this many pairs, and the one across twice as many.
            needs = [np.dot(WEIGHTS, pair_variances) / (AIM * error) ** 2, 4 * worst / (AIM * error)]
            wanted = np.nan_to_num(np.max(needs), nan=np.inf)
            return [block_count(*size, weight * wanted) for size, weight in zip(sizes, WEIGHTS, strict=True)]

        def remainders(counts: list[int], trial: bool) -> list[Remainder]:
            jobs = zip(MATRICES, counts, rng.integers(2**63, size=3), strict=True)
            summed = functools.partial(sum_remainder, surrogate, packing, trial=trial)
            return together(
                *(
                    functools.partial(summed, decks[i], decks[j], count, generator(seed))
                    for (i, j), count, seed in jobs
                )
            )

        counts, orders = counts_for([fit.left_over] * 3), [np.arange(len(rows)) for rows in ordinary]
        # Ordering the rows costs about as much as the smallest blocks do.
        is_ordered = counts != counts_for([fit.left_over / 2] * 3) or counts == [1, 1, 1]
        decks = list(
            map(Deck, ordinary, fit.shifts, self.pair.close_orders() if is_ordered else orders, strict=True)
        )
        if is_ordered:
            counts = counts_for([fit.left_over / MOST_GAIN] * 3)
            # Larger blocks have finer strata, so the first trial asks for more than is needed.
            for _ in range(TRIALS):
                if self._can_afford(sizes, counts):
                    counts = counts_for([each.pair_variance for each in remainders(counts, trial=True)])
        visited = float(self.far_pairs)
        # Each try has fresh blocks, so that their number does not depend on their own values.
        while self._can_afford(sizes, counts):
            found, sums, noise = remainders(counts, trial=False), copy.deepcopy(known), 0.0 * error
            for matrix, (each, count) in enumerate(zip(found, counts, strict=True)):
                sums.add(matrix, *self._indices(matrix), each.lane_sums, each.row_sums)
                pairs = math.prod(sizes[matrix]) / count
                visited += pairs
                if count > 1:
                    # A pair that no block held, such as a copy, may be worse than all that were seen.
                    variance = each.pair_variance * count / (count - 1) + worst**2 / pairs
                    noise += WEIGHTS[matrix] ** 2 * variance / pairs
            summary = sums.summary()
            error = np.sqrt(summary.variances(self.x, self.y, kernel))
            if (noise <= (LIMIT * error) ** 2).all():
                share = visited / math.comb(len(self.x) + len(self.y), 2)
                return summary._replace(sampling_variance=noise, share_of_pairs=float(share))
            if counts == [1, 1, 1]:
                break
            needed = counts_for([each.pair_variance for each in found])
            counts = [min(new, max(old * 3 // 4, 1)) for new, old in zip(needed, counts, strict=True)]
        return None

    def _can_afford(self, sizes: list[tuple[int, int]], counts: list[int]) -> bool:
        pairs = sum(math.prod(size) / count for size, count in zip(sizes, counts, strict=True))
        return pair_work(self.x, self.y, pairs) <= self.spare + self.fixed

    def _indices(self, matrix: int) -> tuple[np.ndarray, np.ndarray]:
        i, j = MATRICES[matrix]
        return self.pair.sets[i].indices, self.pair.sets[j].indices

    def _known_part(
        self, surrogate: Surrogate, shifts: list[np.ndarray], packing: Packing
    ) -> tuple[_Sums, np.ndarray]:
        """All but the remainder among ordinary rows; and the largest that it can be for one pair."""
        sets, kernel = self.pair.sets, surrogate.kernel
        totals, witnesses, worst = surrogate_sums(surrogate, self.pair, shifts)
        sums = _Sums(totals, np.zeros_like(totals), [np.zeros((len(worst), len(s.whole))) for s in sets])
        for side, witness, found in zip(sets, sums.witnesses, witnesses, strict=True):
            witness[:, side.indices] = found
        few = [Fetched(sample(side.rows, RESIDUAL_ROWS, seed)) for seed, side in enumerate(sets, 3)]
        for matrix, moments in enumerate(three_matrices(few[0], few[1], kernel, packing)):
            offsets = MatrixMoments(
                with_sum(surrogate.offsets), np.zeros(1), np.zeros(1), moments.residual_variance
            )
            sums.add_moments(matrix, *self._indices(matrix), offsets)
        if self.far_pairs:
            self._add_far_rows(sums, kernel)
        return sums, worst

    def _add_far_rows(self, sums: _Sums, kernel: Kernel) -> None:
        sets, packing = self.pair.sets, choose_packing(self.x, self.y, kernel)
        strata, jobs = [], list[Any]()
        for matrix, (i, j) in enumerate(MATRICES):
            left, right = sets[i], sets[j]
            kinds = [(left.far, right.far), (left.far, right.indices), (left.indices, right.far)]
            for lanes, rows in kinds[: 2 if i == j else 3]:
                if len(lanes) and len(rows):
                    sides = left.whole.select(lanes), right.whole.select(rows)
                    strata.append((matrix, lanes, rows))
                    jobs.append(
                        functools.partial(moments_within, sides[0], kernel, packing)
                        if i == j and lanes is rows
                        else functools.partial(moments_between, *sides, kernel, packing)
                    )
        for stratum, moments in zip(strata, together(*jobs), strict=True):
            sums.add_moments(*stratum, moments)


@dataclass
class _Sums:
    """Of the three matrices over ordered pairs, as [matrix, bandwidth]; and the `Summary.witnesses`."""

    totals: np.ndarray
    residuals: np.ndarray
    witnesses: list[np.ndarray]

    def add(
        self, matrix: int, lanes: np.ndarray, rows: np.ndarray, lane_sums: np.ndarray, row_sums: np.ndarray
    ) -> None:
        """Add part of a matrix. Off the diagonal of a set's own, it stands for its mirror image too."""
        i, j = MATRICES[matrix]
        n, m = (self.witnesses[side].shape[1] for side in (i, j))
        share = 0.5 if lanes is rows else 1.0
        lane_weight, row_weight = (share / (n - 2),) * 2 if i == j else (-1 / m, -1 / n)
        self.witnesses[i][:, lanes] += lane_weight * lane_sums
        self.witnesses[j][:, rows] += row_weight * row_sums
        self.totals[matrix] += (2 * share if i == j else 1) * lane_sums.sum(axis=1)

    def add_moments(self, matrix: int, lanes: np.ndarray, rows: np.ndarray, moments: MatrixMoments) -> None:
        own = int(lanes is rows)
        sums = [
            (partners - own) * moments.mean[:, None] + (partners - 2 * own) * effects + np.zeros(count)
            for count, partners, effects in [
                (len(lanes), len(rows), moments.row_effects),
                (len(rows), len(lanes), moments.column_effects),
            ]
        ]
        self.add(matrix, lanes, rows, *sums)
        mirrored = 2 if matrix < 2 and not own else 1
        self.residuals[matrix] += mirrored * len(lanes) * (len(rows) - own) * moments.residual_variance

    def summary(self) -> Summary:
        n, m = (witness.shape[1] for witness in self.witnesses)
        pairs = np.array([[n * (n - 1)], [m * (m - 1)], [n * m]], float)
        return Summary(self.totals / pairs, self.witnesses, self.residuals / pairs)
