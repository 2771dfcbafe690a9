"""The kernel matrices of two samples, reduced to their moments, in a format accurate enough for an MMD.

All three matrices share one packing. Rounding then acts like a slightly different kernel, and its
errors cancel between them as the kernel's own values do: they are the same small share of the
standard error at any sample size.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows, concatenate
from fastgm.data.sampling import sample, sample_indices
from fastgm.data.work import Work
from fastgm.engine.pairs.passes import pair_matrix, run_pass
from fastgm.engine.pairs.pilot import formats_for
from fastgm.engine.pairs.survey import choose_frame, is_small, lengths_of
from fastgm.engine.tasks import settings
from fastgm.formulas import WIDE, kernel_values
from fastgm.kernels import Kernel
from fastgm.reductions.kernel_moments import KernelMoments
from fastgm.tiles.exact import exact_pairs
from fastgm.tiles.formats import FLOAT32, FLOAT64
from fastgm.tiles.packing import LONGEST, Packing
from fastgm.tiles.sweep import Pairs

TRIAL_ROWS = 64
OFFSET_PAIRS = 15
# The promise is 1% of a standard error; this leaves five standard deviations of room.
TOLERABLE_NOISE = 0.002
# And 1e-5 of the value.
TOLERABLE_BIAS = 3e-6
ADDITION_NOISE = 8e-7
# Within this many bandwidths of the centre, a format gets any one kernel value right to 1e-3.
INTEGER_SIGMAS, FLOAT32_SIGMAS = 30, 1e4


@dataclass(frozen=True)
class MatrixMoments:
    """A kernel matrix as mean + row effect + column effect + residual.

    The first axis is the bandwidth; where there are several, a last entry is for their sum.
    """

    mean: np.ndarray
    row_effects: np.ndarray
    column_effects: np.ndarray
    # NaN where there are too few rows to tell.
    residual_variance: np.ndarray


def with_sum(per_bandwidth: np.ndarray) -> np.ndarray:
    if len(per_bandwidth) == 1:
        return per_bandwidth
    return np.concatenate([per_bandwidth, per_bandwidth.sum(axis=0, keepdims=True)])


def moments_between(x: Rows, y: Rows, kernel: Kernel, packing: Packing) -> MatrixMoments:
    return between_from(_sums(x, y, kernel, packing, Pairs.ALL))


def between_from(totals: list[np.ndarray]) -> MatrixMoments:
    offsets, x_sums, y_sums, squares = totals
    n, m = x_sums.shape[1], y_sums.shape[1]
    mean = x_sums.sum(axis=1) / (n * m)
    rows, columns = x_sums / m - mean[:, None], y_sums / n - mean[:, None]
    with np.errstate(all="ignore"):
        residual = squares - n * m * mean**2 - m * (rows**2).sum(axis=1) - n * (columns**2).sum(axis=1)
        return MatrixMoments(offsets + mean, rows, columns, np.maximum(residual, 0) / ((n - 1) * (m - 1)))


class SelfSums(NamedTuple):
    mean: np.ndarray
    effects: np.ndarray
    variance: np.ndarray

    @property
    def moments(self) -> MatrixMoments:
        return MatrixMoments(self.mean, self.effects, self.effects, self.variance)


@dataclass(frozen=True)
class KernelSelfSums(Work[SelfSums]):
    """A set's own kernel matrix without its diagonal, centred as for a U-statistic."""

    kernel: Kernel
    packing: Packing
    # Version 0.1.0 lost digits of wide kernels in the fast formats, so its sums of those have another key.
    wide: bool
    name, version, result = "kernel moments", 1, SelfSums

    @classmethod
    def of(cls, rows: Rows, kernel: Kernel, packing: Packing) -> KernelSelfSums:
        return cls(kernel, packing, bool(rows.store) and packing.format != FLOAT64 and is_wide(rows, kernel))

    def compute(self, rows: Rows) -> SelfSums:
        return within_from(_sums(rows, rows, self.kernel, self.packing, Pairs.UNORDERED))

    def settings(self) -> list[str]:
        packing = self.packing
        format = packing.format.name + " exact when close" * packing.exact_when_close
        shared = ["from distances"] * (packing.distances != self.kernel.uses_distances)
        return [repr(self.kernel), format, packing.frame.digest(), *shared, *["wide"] * self.wide]


def moments_within(x: Rows, kernel: Kernel, packing: Packing) -> MatrixMoments:
    return x.work(KernelSelfSums.of(x, kernel, packing)).moments


def within_from(totals: list[np.ndarray]) -> SelfSums:
    offsets, as_lane, as_row, squares = totals
    sums = as_lane + as_row
    n = sums.shape[1]
    mean = sums.sum(axis=1) / (n * (n - 1))
    effects = (sums - (n - 1) * mean[:, None]) / max(n - 2, 1)
    with np.errstate(all="ignore"):
        residual = 2 * squares - n * (n - 1) * mean**2 - 2 * (n - 2) * (effects**2).sum(axis=1)
    return SelfSums(offsets + mean, effects, np.maximum(residual, 0) / (n * (n - 3) if n > 3 else np.nan))


def _sums(lanes: Rows, rows: Rows, kernel: Kernel, packing: Packing, pairs: Pairs) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        reduction = empty_sums(lanes, rows, kernel, packing)
        run_pass(reduction, lanes, rows, label=f"{lanes.name} × {rows.name}", pairs=pairs)
        return totals_of(reduction)


def _few_values(lanes: Rows, rows: Rows, kernel: Kernel) -> np.ndarray:
    left, right = (side.take(sample_indices(len(side), OFFSET_PAIRS)) for side in (lanes, rows))
    picks = np.arange(OFFSET_PAIRS)
    few = exact_pairs(
        left, right, picks % len(left), (picks + 1) % len(right), distances=kernel.uses_distances
    )
    return kernel_values(kernel.formula(), few)


@np.errstate(all="ignore")
def is_wide(rows: Rows, kernel: Kernel) -> bool:
    """Whether, at any bandwidth, typical values differ little from the value at 0."""
    at_zero = kernel_values(kernel.formula(), np.zeros(1))
    changes = np.median(np.abs(_few_values(rows, rows, kernel) - at_zero), axis=1, keepdims=True)
    return bool((changes < WIDE * np.abs(at_zero)).any())


def empty_sums(lanes: Rows, rows: Rows, kernel: Kernel, packing: Packing) -> KernelMoments:
    offsets = np.sort(_few_values(lanes, rows, kernel))[:, OFFSET_PAIRS // 2]
    return KernelMoments(packing, kernel, offsets, len(lanes), len(rows))


def totals_of(reduction: KernelMoments) -> list[np.ndarray]:
    sums = [with_sum(part) for part in (reduction.offsets, reduction.lane_sums, reduction.row_sums)]
    return [*sums, reduction.squares[: len(sums[0])]]


def choose_packing(x: Rows, y: Rows, kernel: Kernel, *, survey: bool = True) -> Packing:
    """The fastest format that a float64 sample of the three matrices shows to be accurate enough.

    `survey` reads every row first, to refuse bad ones at once and to put the farthest in the sample.
    """
    frame = choose_frame(x, centred=kernel.uses_distances)
    exact = Packing(FLOAT64, frame, kernel.uses_distances)
    pooled = len(x) + len(y)
    too_few_to_judge = min(len(x), len(y)) < 8
    if (
        settings.current().precision == "float64"
        or too_few_to_judge
        or is_small(pooled, pooled // 2, x.width)
        or (not kernel.stays_precise_when_wide and is_wide(x, kernel))
    ):
        return exact
    ordinary = [sample(side, TRIAL_ROWS) for side in (x, y)]
    farthest = []
    for side in (x, y) if survey else ():
        lengths = lengths_of(side, frame)
        if lengths.max() >= LONGEST:
            return exact
        farthest.append(side.select(farthest_of(lengths)))
    pilot = concatenate([*ordinary, *farthest], "the sample")
    truth = kernel_matrices(pilot, kernel, exact)
    # Two far rows may be near each other, and no sample is sure to hold both.
    reach = float(lengths_of(pilot, frame).max()) / frame.unit
    if not (scale := kernel.finest_scale(2 * reach)):
        return exact
    sigmas_out = reach / scale
    careful = replace(exact, exact_when_close=kernel.has_kink or sigmas_out > INTEGER_SIGMAS)
    for format in formats_for(careful, *ordinary)[:-1]:
        if format == FLOAT32 and sigmas_out > FLOAT32_SIGMAS:
            break
        packing = replace(careful, format=format)
        with np.errstate(all="ignore"):
            errors = kernel_matrices(pilot, kernel, packing) - truth
            if is_accurate(truth, errors, *map(len, ordinary)):
                return packing
    return exact


def farthest_of(lengths: np.ndarray) -> np.ndarray:
    """Neighbours in the order of length, at growing ranks: a small, tight, distant cluster gives two."""
    count = min(len(lengths), max(len(lengths) // 16, 2))
    order = np.argpartition(lengths, -count)[-count:]
    order = order[np.argsort(-lengths[order])]
    ranks = np.unique(np.geomspace(1, count, 16).astype(int)) - 1
    return np.sort(order[np.union1d(ranks, np.minimum(ranks + 1, count - 1))])


def kernel_matrices(rows: Rows, kernel: Kernel, packing: Packing) -> np.ndarray:
    values = kernel_values(kernel.formula(packing.unit), pair_matrix(packing, rows, rows))
    return with_sum(values.astype(np.float64))


def is_accurate(truth: np.ndarray, errors: np.ndarray, n: int, m: int) -> bool:
    """The pilot's first n rows are typical of x and its next m of y."""
    x, y, typical = slice(n), slice(n, n + m), slice(n + m)
    value, bias, spread, noise = 0.0, 0.0, 0.0, 0.0
    for rows, columns, weight in ((x, x, 1), (y, y, 1), (x, y, -2)):
        mean, variance = mean_and_residual(truth[:, rows, columns], rows == columns)
        mean_error, error_variance = mean_and_residual(errors[:, rows, columns], rows == columns)
        share = 2 * abs(weight) / errors[0, rows, columns].size
        value, bias = value + weight * mean, bias + weight * mean_error
        spread, noise = spread + share * variance, noise + share * error_variance
    # The pilot's own MMD is off by this much through noise alone, which a full pass averages away.
    effects = errors[:, typical, x].mean(axis=2) - errors[:, typical, y].mean(axis=2)
    chance = np.sqrt(noise + 4 * effects[:, x].var(axis=1) / n + 4 * effects[:, y].var(axis=1) / m)
    unbiased = np.abs(bias) <= np.maximum(4 * chance, TOLERABLE_BIAS * np.abs(value))
    pooled_spread, pooled_noise = (mean_and_residual(matrices, True)[1] for matrices in (truth, errors))
    # Adding up a tile's column in float32 rounds too, which matters if a few rows have huge values.
    pooled_noise += ADDITION_NOISE**2 * truth.var(axis=(1, 2))
    quiet = (noise <= TOLERABLE_NOISE**2 * spread) & (pooled_noise <= TOLERABLE_NOISE**2 * pooled_spread)
    # The standard error needs the values' squares, in float32.
    in_range = (pooled_spread > 1e-30) & (np.abs(truth).max() < 1e17)
    return bool((unbiased & quiet & in_range).all())


def mean_and_residual(matrices: np.ndarray, skip_diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
    if skip_diagonal:
        size = matrices.shape[1]
        own = np.arange(size)
        matrices = matrices.copy()
        matrices[:, own, own] = 0
        sums = matrices.sum(axis=2)
        mean = sums.mean(axis=1) / (size - 1)
        # What the row and column effects predict, so that the diagonal adds no residual.
        matrices[:, own, own] = (2 * sums - size * mean[:, None]) / (size - 2)
    else:
        mean = matrices.mean(axis=(1, 2))
    centred = matrices - matrices.mean(axis=1, keepdims=True)
    return mean, centred.var(axis=2).mean(axis=1)
