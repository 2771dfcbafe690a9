"""The Fréchet distance's standard error and bias, from what leaving out each row would do to it.

Let s be the singular values of F1 @ F2.T, and v a centred row of one set, times the other's factor, along
the singular vectors. Leaving the row out changes tr sqrt(S1 S2) by the integral over w > 0 of
log(1 - x) / pi, where x = sum v² / (s² + w²) / n. So one decomposition serves every row.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample, sample_indices
from fastgm.engine.pairs.survey import lengths_of
from fastgm.engine.tasks.products import matrix_product
from fastgm.engine.tasks.runner import in_blocks, together
from fastgm.metrics.blocks import block_rows
from fastgm.metrics.moments.accumulator import MeanAndCovariance
from fastgm.metrics.moments.overlap import Overlap
from fastgm.metrics.moments.spectrum import SMALLEST_VALUE, Spectrum
from fastgm.results import Influence
from fastgm.tiles.frame import Frame, padded

FEWEST_ROWS = 3
# About one row in sixteen is measured, within these limits.
FEWEST_SAMPLED, SAMPLED_SHARE, MOST_SAMPLED = 4096, 16, 65_536
# They are chosen by their lengths, from among this many at most.
MOST_CANDIDATES = 2**21
PAIRED_ROWS = 160
# The integral's nodes, as a share of the largest singular value, evenly spaced in their logarithm.
NODE_STEP = 0.8
NODES = np.exp(np.arange(3, math.log(SMALLEST_VALUE), -NODE_STEP))
# The debiased value is withheld where the bias that may be left exceeds this many standard errors.
MOST_LEFTOVER = 2


class Jackknife(NamedTuple):
    plain: Influence
    bias: float
    # None where the rows are too few to remove the bias.
    debiased: Influence | None
    # Wider than the influence's, by the bias that may be left.
    debiased_stderr: float


class _Effects(NamedTuple):
    """Of one set, in units of the traces. The arrays are for the measured rows."""

    indices: np.ndarray
    # How many rows each stands for.
    counts: np.ndarray
    influence: np.ndarray
    own_bias: np.ndarray
    # What the bias owes to the choice of measured rows.
    sampling_noise: np.ndarray
    bias: float
    leftover: float
    pair_spread: float


def jackknife(
    sets: list[Rows], fits: list[Rows | MeanAndCovariance], overlap: Overlap, spectrum: Spectrum
) -> Jackknife:
    """`fits` are what `overlap` was made from."""
    sizes, unit = np.array([len(rows) for rows in sets]), overlap.traces
    if not unit:
        exact = Influence(np.zeros(sizes[0]), np.zeros(sizes[1]), 0.0)
        return Jackknife(exact, 0.0, exact, 0.0)
    jobs = (functools.partial(_effects, sets[side], side, fits, overlap, spectrum) for side in (0, 1))
    effects = together(*jobs, work=min(sizes.sum(), MOST_SAMPLED) * 4.0 * overlap.cross.size)
    # The jackknife counts the variance due to pairs of rows twice, once for each row.
    spreads = np.maximum([each.pair_spread for each in effects], _gaussian_spread(spectrum.values)) / sizes
    twice_counted = 2 * spreads * spreads.sum()

    def influence(debiased: bool) -> Influence:
        arrays = np.zeros(sizes[0]), np.zeros(sizes[1])
        for array, each, excess in zip(arrays, effects, twice_counted, strict=True):
            terms = each.influence - debiased * each.own_bias
            terms = (terms - np.average(terms, weights=each.counts)) * np.sqrt(each.counts)
            if variance := float(terms @ terms):
                terms *= math.sqrt(max(1 - excess / variance, 0.5))
            array[each.indices] = unit * (terms + debiased * each.sampling_noise)
        return Influence(*arrays, float(arrays[1] @ arrays[1]))

    debiased, leftover = influence(True), unit * sum(each.leftover for each in effects)
    supported = sizes.min() > sets[0].width + 1 and leftover <= MOST_LEFTOVER * debiased.stderr
    bias = unit * sum(each.bias for each in effects)
    return Jackknife(
        influence(False), bias, debiased if supported else None, math.hypot(debiased.stderr, leftover)
    )


def _gaussian_spread(values: np.ndarray) -> float:
    """`_pair_spread` for Gaussian rows. The measured one falls below it where the rows are few."""
    weights = 1 / np.add.outer(*[(1 / values).astype(np.float32)] * 2)
    return math.sqrt((float(np.square(weights).sum(dtype=float)) + 2.25 * float(values @ values)) / 2)


def _effects(
    rows: Rows, side: int, fits: list[Rows | MeanAndCovariance], overlap: Overlap, spectrum: Spectrum
) -> _Effects:
    n, unit, values = len(rows), overlap.traces, spectrum.values
    trace, root = float(overlap.squares[side].sum()) / unit, float(values.sum())
    # Leaving a row out makes the covariance growth * (S - share * a a'), for the centred row a.
    growth, share = (n - 1) / (n - 2), n / (n - 1) ** 2
    nodes = NODES * values.max(initial=0)
    weights = share * np.column_stack([1 / np.add.outer(values**2, nodes**2), 0.5 / values])
    steps = 2 * math.sqrt(growth) * NODE_STEP / math.pi * nodes
    if n <= rows.width:
        # The factor's rows are the set's own.
        indices, counts, squares = np.arange(n), np.ones(n), (n - 1) * overlap.squares[side] / unit
        along_gap = math.sqrt(n - 1) * overlap.along_gap[side] / unit
        sums, pair_spread = (n - 1) * np.square(spectrum.vectors[side] * values) @ weights, 0.0
        integrals = _integrals(sums, steps)
    else:
        fit, other = fits[side], fits[1 - side]
        assert isinstance(fit, MeanAndCovariance) and isinstance(other, MeanAndCovariance)
        scale = 1 / math.sqrt(unit)
        axes = matrix_product((scale * other.factor).astype(np.float32).T, spectrum.vectors[1 - side])
        project, (indices, counts) = _Projector(rows, fit, scale, axes), _chosen_rows(rows, fit.mean)
        found, pair_spread = together(
            lambda: _measured(project, indices, scale * overlap.gap, weights.astype(np.float32), steps),
            lambda: _pair_spread(project, values, nodes),
            work=len(indices) * axes.size / 16,
        )
        squares, along_gap, integrals = found[0], found[1], found[2:]

    linear, remainder, beyond, x = *integrals[:3], integrals[3:]
    own_bias = squares / (n - 1) ** 2 + remainder
    influence = 2 * (1 - 2 * side) * along_gap / (n - 1) + growth * share * squares
    influence -= 2 * math.sqrt(growth) * linear + own_bias

    mean_remainder, noise = float(remainder.mean()), np.zeros(len(indices))
    if len(indices) < n:
        # A regression on two terms whose means over all rows are known takes out most of the noise.
        terms = np.column_stack([noise + 1, squares - trace * (n - 1) / n, (n - 1) * linear - root / 2])
        spreads = np.sqrt(counts * (counts - 1))
        slopes = np.linalg.lstsq(terms * spreads[:, None], remainder * spreads, rcond=1e-5)[0]
        residuals = remainder - terms @ slopes
        mean_remainder = float(slopes[0] + counts @ residuals / n)
        # Alternate signs keep it uncorrelated with the influence, to which it is added.
        noise = residuals * spreads * np.resize([1, -1], len(noise))
    # 1 - sqrt(growth) (1 - 1 / (2 (n - 1))), without the cancellation.
    rescaling = -math.expm1(math.log1p(1 / (4 * (n - 1) * (n - 2))) / 2)
    bias = trace / n + (n - 1) * (mean_remainder + 2 * root * rescaling)
    # The jackknife is accurate while all rows weigh alike. In simulations with heavy tails, the bias that
    # it left was 0.5 to 1.3 times what unequal x add to the integral beyond its second order.
    shares = counts / counts.sum()
    leftover = (n - 1) * float(shares @ beyond - _beyond_second_order(x @ shares) @ steps)
    return _Effects(indices, counts, influence, own_bias, noise, bias, leftover, pair_spread)


def _chosen_rows(rows: Rows, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows to measure, and how many each stands for. Far rows weigh the most, so are the likeliest."""
    wanted = min(max(len(rows) // SAMPLED_SHARE, FEWEST_SAMPLED), MOST_SAMPLED)
    if len(rows) <= 1.5 * wanted:
        return np.arange(len(rows)), np.ones(len(rows))
    centre = np.zeros(padded(rows.width))
    centre[: rows.width] = mean
    squares = lengths_of(sample(rows, MOST_CANDIDATES), Frame(centre, 1.0)) ** 2
    sizes = np.square(squares / (squares.mean() or 1))
    chances = np.minimum((1 + sizes / (sizes.mean() or 1)) * wanted / (2 * len(sizes)), 1)
    chosen = np.random.default_rng(0).random(len(chances)) < chances
    return sample_indices(len(rows), MOST_CANDIDATES)[chosen], len(rows) / len(chances) / chances[chosen]


def _integrals(sums: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """A column for each row: the integral's first order, its rest, that beyond the second, and each x."""
    x = np.minimum(sums[:, :-1].astype(np.float64), 1 - 1e-7)
    beyond = _beyond_second_order(x) @ steps
    return np.vstack([sums[:, -1], beyond + x * x @ steps / 2, beyond, x.T])


def _beyond_second_order(x: np.ndarray) -> np.ndarray:
    return -np.log1p(-x) - x - x * x / 2


class _Projector(NamedTuple):
    """From some of a set's rows to their centred values and their v, in units of the traces."""

    rows: Rows
    fit: MeanAndCovariance
    scale: float
    axes: np.ndarray

    def __call__(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centred = self.rows.take(indices) - self.fit._origin
        centred -= self.fit._offset
        centred *= self.scale
        return centred, centred.astype(np.float32) @ self.axes


def _measured(
    project: _Projector, indices: np.ndarray, gap: np.ndarray, weights: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """A column for each row: its squared length, its product with `gap`, and its `_integrals`."""

    def measure(span: slice) -> np.ndarray:
        centred, v = project(indices[span])
        integrals = _integrals(np.square(v, out=v) @ weights, steps)
        return np.vstack([np.einsum("ij,ij->i", centred, centred), centred @ gap, integrals])

    width = project.rows.width
    size = max(block_rows(width) // 2, 512)
    options: dict[str, Any] = {
        "label": "Fréchet errors",
        "task_bytes": 24 * width * min(size, len(indices)),
        "most_in_a_row": 2,
    }
    return np.hstack(in_blocks(measure, len(indices), size, **options))


def _pair_spread(project: _Projector, values: np.ndarray, nodes: np.ndarray) -> float:
    """The spread, over pairs of rows, of their joint term in the distance's second-order expansion."""
    centred, v = project(sample_indices(len(project.rows), PAIRED_ROWS))
    terms = centred @ centred.T
    # Nodes far below every singular value add next to nothing.
    for node in nodes[2::2][nodes[2::2] > values.min(initial=np.inf) / 30]:
        scaled = v / np.hypot(values, node).astype(np.float32)
        terms += np.float32(2 * NODE_STEP / math.pi * node) * np.square(scaled @ scaled.T)
    # Centred in both directions, without the diagonal.
    count = len(terms)
    np.fill_diagonal(terms, 0)
    sums = terms.sum(axis=0)
    spread = (
        np.square(terms).sum() - 2 * sums @ sums / (count - 2) + sums.sum() ** 2 / ((count - 1) * (count - 2))
    )
    return math.sqrt(max(spread, 0) / (count * (count - 1)))
