"""The unbiased MMD² of one pooled set of rows under many labellings, computing each kernel value once.

A block of kernel values is packed like any other rows and swept against the labellings. All the
sums come from the same rounded block, so the results are those of one slightly different kernel.
Random labels average its errors out. The observed ones may not, so they meet the unrounded block.
"""

import functools
from dataclasses import dataclass

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.engine.pairs.passes import Block
from fastgm.engine.pairs.plan import TASKS_FOR_A_SERVER, blocks
from fastgm.engine.tasks.checkpoint import run_resumable
from fastgm.engine.tasks.runner import stop_flag
from fastgm.engine.tasks.settings import require_memory
from fastgm.formulas import Formula
from fastgm.reductions.label_sums import KernelBlockState, LabelSumsState, draw_labels
from fastgm.tiles.formats import FLOAT64, Format
from fastgm.tiles.frame import Frame, padded
from fastgm.tiles.packing import LONGEST, SHORTEST, Packed, Packing
from fastgm.tiles.sweep import Pairs, sweep

# A kernel block stays in the cache, and a task has enough of them to repay packing the labels.
BLOCK_COLUMNS, BLOCK_ROWS, FEWEST_TASK_BLOCKS, MOST_TASK_BLOCKS = 1024, 384, 5, 16
MOST_PACKED_ENTRIES = 2**22
DRAWN_ENTRIES = 2**17
# Bounds on the rounding error: of fast formats, as a share of the null's spread; of float64, of the values.
FAST_ROUNDING, FLOAT64_ROUNDING = 3e-3, 5e-14


@dataclass(frozen=True)
class Method:
    """How kernel values are computed, what is taken off them, and the format in which they meet labels."""

    packing: Packing
    formula: Formula
    offsets: np.ndarray
    format: Format


@dataclass(frozen=True)
class _Task:
    columns: Block
    rows: Block
    column_bits: np.ndarray
    row_bits: np.ndarray


def relabelled_mmd(
    pooled: Rows, n: int, resamples: int, rng: np.random.Generator, method: Method
) -> tuple[np.ndarray, np.ndarray]:
    """Values as [bandwidth, labelling], and how far apart rounding can put two that are equal.

    In labelling 0 the first `n` rows are one set. The rest are random.
    """
    count = len(pooled)
    # The ones mark the smaller set, whose own sum would otherwise be a difference of large ones.
    ones, zeros = sorted((n, count - n))
    bits = _labellings((np.arange(count) < n) == (n == ones), resamples, rng)
    width = max(min(BLOCK_COLUMNS, MOST_PACKED_ENTRIES // max(pooled.width, resamples)) // 64 * 64, 64)
    height = min(BLOCK_ROWS, width)
    per_task = min(
        max(count**2 // (2 * width * height * TASKS_FOR_A_SERVER), FEWEST_TASK_BLOCKS), MOST_TASK_BLOCKS
    )
    spans = [
        (columns, slice(start, min(start + height * per_task, count)))
        for columns in blocks(count, width)
        for start in range(columns.start, count, height * per_task)
    ]
    sums = np.zeros((4, len(method.offsets), bits.shape[1] * 64))

    def merge(_: _Task, found: np.ndarray) -> None:
        np.add(sums, found, out=sums)

    with np.errstate(all="ignore"):
        run_resumable(
            functools.partial(_label_sums, method, height),
            lambda done: (
                _Task(Block.of(pooled, j), Block.of(pooled, i), bits[j], bits[i]) for j, i in spans[done:]
            ),
            merge,
            totals=sums,
            inputs=(method, pooled, bits, width),
            label="permutation test",
            total=len(spans),
            task_bytes=8
            * min(width, count)
            * (3 * (pooled.width + resamples) + height * len(method.offsets)),
        )
        within_ones, either, total, squares = sums[..., : resamples + 1]
        across, within_zeros = either - 2 * within_ones, total - either + within_ones
        values = 2 * (
            within_ones / (ones * (ones - 1)) + within_zeros / (zeros * (zeros - 1)) - across / (ones * zeros)
        )
        size = np.sqrt(squares[:, 0] / (count * (count - 1) / 2))
        rounding = FLOAT64_ROUNDING * (size + np.abs(method.offsets))
        if method.format != FLOAT64:
            # Packing turns rows of kernel values into zeros if they are very short or very long.
            rounding += FAST_ROUNDING * size * (1 / ones + 1 / zeros) + 4 * SHORTEST
            rounding[np.sqrt(squares[:, 0]) >= LONGEST] = np.inf
    return values, rounding


def _labellings(observed: np.ndarray, resamples: int, rng: np.random.Generator) -> np.ndarray:
    count, room = len(observed), padded(resamples + 1)
    require_memory(room * (count // 8 + 2048), "the permutations", "lower n_resamples")
    bits = np.empty((count, room // 8), np.uint8)
    ones_left = np.full(resamples + 1, float(observed.sum()))
    for span in blocks(count, max(DRAWN_ENTRIES // room, 1)):
        labels = np.zeros((span.stop - span.start, room), np.uint8)
        draw_labels(rng.random((len(labels), resamples + 1)), count - span.start, ones_left, labels)
        labels[:, 0] = observed[span]
        bits[span] = np.packbits(labels, axis=1, bitorder="little")
    return bits.view("<i8")


@np.errstate(all="ignore")
def _label_sums(method: Method, height: int, task: _Task) -> np.ndarray:
    """Σ K a_i a_j, Σ K (a_i + a_j), Σ K and Σ K² over pairs i > j, as [sum, bandwidth, labelling]."""
    packing, width = method.packing, padded(len(task.columns.rows))
    product = Packing(method.format, Frame(np.zeros(width), 1.0), distances=False)
    columns = packing.lanes(task.columns.rows, task.columns.span.start)
    labels = np.unpackbits(task.column_bits.view(np.uint8), axis=1, bitorder="little")
    labels = np.pad(labels, ((0, width - len(labels)), (0, 0)))
    labellings = product.lanes(ArrayRows("labels", labels.T))
    sums = np.zeros((4, len(method.offsets), labels.shape[1]))
    both, either, total, squares = sums
    shape = len(method.offsets), min(height, len(task.rows.rows)), width
    # Sweeps skip the pairs above the diagonal, which only moves right from one block to the next.
    values, observed = np.zeros(shape, packing.format.tile_dtype), np.zeros((2, shape[0], width))
    stacked, lane_squares = (
        ArrayRows("the kernel matrix", values.reshape(-1, width)),
        np.zeros((shape[0], 64)),
    )
    parts = np.array([[0, labellings.size, first, 0] for first in range(0, len(stacked), shape[1])], np.int64)
    for span in blocks(len(task.rows.rows), height):
        start = task.rows.span.start + span.start
        rows = packing.rows(task.rows.rows.section(span.start, span.stop), start)
        block = KernelBlockState(
            method.formula, method.offsets, values, lane_squares, task.row_bits[span], observed
        )
        sweep(columns, rows, block, packing, Pairs.UNORDERED, stop_flag())
        if not np.isfinite(lane_squares).all():
            return sums + np.nan
        packed, parts[:, 3] = product.rows(stacked, start), parts[:, 2] + rows.size
        state = LabelSumsState(shape[1], task.row_bits[span], _row_sums(packed), both, either)
        sweep(labellings, packed, state, product, Pairs.ALL, stop_flag(), parts)
        total += state.row_sums[: len(stacked)].reshape(shape[:2])[:, : rows.size].sum(axis=1, keepdims=True)
    squares += lane_squares.sum(axis=1, keepdims=True)
    (all_with_ones, ones_with_ones), (of_all, of_ones) = (
        (observed * labels[:, 0]).sum(axis=2),
        observed.sum(axis=2),
    )
    sums[:3, :, 0] = ones_with_ones, all_with_ones + of_ones, of_all
    return sums


def _row_sums(packed: Packed) -> np.ndarray:
    if packed.values.dtype.kind == "f":
        return packed.values.sum(axis=1, dtype=np.float64)
    return packed.values.sum(axis=1, dtype=np.int32) * packed.scales.astype(np.float64)
