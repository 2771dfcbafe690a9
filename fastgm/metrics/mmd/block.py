"""The block estimator: the mean of the unbiased estimates of disjoint blocks of rows."""

import functools
import math

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.small_blocks import EndToEnd, sweep_blocks
from fastgm.engine.shuffle import Fetched, Window, block_windows, plan_block_windows
from fastgm.engine.sums.two_sample import choose_packing, empty_sums, with_sum
from fastgm.errors import InputError, whole_number
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.linear import checked_values
from fastgm.metrics.mmd.result import MMD, mean_of_terms
from fastgm.metrics.mmd.running_mean import RunningMean, mean_over_tasks
from fastgm.tiles.exact import exact_pairs
from fastgm.tiles.frame import padded
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs

# Smaller blocks are done pair by pair, many at a time: that takes less than setting up their passes.
SMALLEST_SWEPT_BLOCK = 64
LISTED_PAIRS, SWEPT_ENTRIES = 2**17, 2**20


def block_mmd(x: Rows, y: Rows, kernel: Kernel, rng: np.random.Generator | None, size: int | None) -> MMD:
    rows = min(len(x), len(y))
    size = max(math.isqrt(rows), 2) if size is None else whole_number("block_size", size, at_least=2)
    if size > rows:
        raise InputError(f"block_size={size} exceeds the {rows} rows of {min(x, y, key=len).name}")
    sizes, run_length = plan_block_windows(rows, x.width, size, shuffled=rng is not None)
    terms = mean_over_tasks(
        functools.partial(block_terms, kernel, size, lengths=(len(x), len(y))),
        zip(*(block_windows(side, sizes, run_length, rng) for side in (x, y)), strict=True),
        label="block MMD",
        total=len(sizes),
        # The windows, and a sweep's share of them: copied, packed, and with its sums.
        task_bytes=(sizes[0] * x.width + SWEPT_ENTRIES) * (x.dtype.itemsize + y.dtype.itemsize)
        + 12 * SWEPT_ENTRIES,
    )
    settings = {"n_x": len(x), "n_y": len(y), "rows_used": sum(sizes), "shuffle": rng is not None}
    return mean_of_terms(terms, kernel, estimator="block", block_size=size, **settings)


def block_terms(
    kernel: Kernel, size: int, pair: tuple[Window, Window], *, lengths: tuple[int, int] = (0, 0)
) -> RunningMean:
    """A term for each block, or a single one if the windows are made of runs from sets of these lengths."""
    (x, x_order), (y, y_order) = ((Fetched(window.rows), window.layered_order()) for window in pair)
    estimates = _listed_estimates if size < SMALLEST_SWEPT_BLOCK else _swept_estimates
    with np.errstate(all="ignore"):
        terms = estimates(kernel, x, y, x_order.reshape(-1, size), y_order.reshape(-1, size))
        run_length = pair[0].run_length
        if run_length == 1:
            return RunningMean.of(terms)
        # A block lies inside one layer, but the layers share their runs: only windows are independent.
        term = terms.mean(axis=1, keepdims=True)
        for side, order, length in zip((x, y), (x_order, y_order), lengths, strict=True):
            term += _excess_within_runs(kernel, side, order, run_length) * (run_length - 1) / (length - 1)
        return RunningMean.of(term)


def _swept_estimates(
    kernel: Kernel, x: Fetched, y: Fetched, x_blocks: np.ndarray, y_blocks: np.ndarray
) -> np.ndarray:
    packing = choose_packing(x, y, kernel)
    spans = blocks(len(x_blocks), max(SWEPT_ENTRIES // (padded(x.width) * padded(x_blocks.shape[1])), 1))
    return np.hstack([_in_one_sweep(kernel, packing, x, y, x_blocks[span], y_blocks[span]) for span in spans])


def _in_one_sweep(
    kernel: Kernel, packing: Packing, x: Fetched, y: Fetched, x_blocks: np.ndarray, y_blocks: np.ndarray
) -> np.ndarray:
    layouts, (count, size) = (EndToEnd.of(x_blocks), EndToEnd.of(y_blocks)), x_blocks.shape
    sides = [Fetched(side.select(layout.indices)) for side, layout in zip((x, y), layouts, strict=True)]

    def means(lanes: Rows, rows: Rows) -> np.ndarray:
        sums, is_within = empty_sums(lanes, rows, kernel, packing), lanes is rows
        sweep_blocks(sums, lanes, rows, layouts, Pairs.UNORDERED if is_within else Pairs.ALL)
        totals = sums.lane_sums[:, layouts[0].places].reshape(-1, count, size).sum(axis=2)
        return with_sum(sums.offsets[:, None] + totals / (math.comb(size, 2) if is_within else size**2))

    xx, yy, xy = (means(sides[i], sides[j]) for i, j in ((0, 0), (1, 1), (0, 1)))
    return (xx - xy) + (yy - xy)


def _listed_values(
    kernel: Kernel, left: Fetched, right: Fetched, left_rows: np.ndarray, right_rows: np.ndarray
) -> np.ndarray:
    measured = exact_pairs(
        left.array, right.array, left_rows.ravel(), right_rows.ravel(), distances=kernel.uses_distances
    )
    return checked_values(kernel, measured.reshape(left_rows.shape), left, right)


def _listed_estimates(
    kernel: Kernel, x: Fetched, y: Fetched, x_blocks: np.ndarray, y_blocks: np.ndarray
) -> np.ndarray:
    count, size = x_blocks.shape
    within, across = np.triu_indices(size, 1), np.indices((size, size)).reshape(2, -1)
    estimates = []
    for span in blocks(count, LISTED_PAIRS // size**2):
        x_rows, y_rows = x_blocks[span], y_blocks[span]
        xx = _listed_values(kernel, x, x, x_rows[:, within[0]], x_rows[:, within[1]]).mean(axis=2)
        yy = _listed_values(kernel, y, y, y_rows[:, within[0]], y_rows[:, within[1]]).mean(axis=2)
        xy = _listed_values(kernel, x, y, x_rows[:, across[0]], y_rows[:, across[1]]).mean(axis=2)
        estimates.append((xx - xy) + (yy - xy))
    return np.concatenate(estimates, axis=1)


def _excess_within_runs(kernel: Kernel, rows: Fetched, order: np.ndarray, run_length: int) -> np.ndarray:
    """How much more alike two rows of a run are than others.

    Such pairs never meet in a layer, yet an unbiased estimate needs its share of them.
    """
    layer = order[: len(order) // run_length]
    steps = 1 + np.arange(len(layer)) % (run_length - 1)
    partners = layer - layer % run_length + (layer + steps) % run_length
    same, others = (
        _listed_values(kernel, rows, rows, layer, right) for right in (partners, np.roll(layer, 1))
    )
    return (same - others).mean(axis=1, keepdims=True)
