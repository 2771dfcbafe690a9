"""Two sets about one centre, with the work on them that every kernel's quadratic shares."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.pairs.axes import kd_order, leading_coordinates
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.tasks.products import matrix_product
from fastgm.engine.tasks.runner import mapped, once, run_tasks, together
from fastgm.metrics.blocks import BLOCK_VALUES, block_rows, product_block_rows, row_blocks
from fastgm.metrics.moments.accumulator import moments_of
from fastgm.tiles.centring import centred_block
from fastgm.tiles.formats import FLOAT32
from fastgm.tiles.frame import Frame
from fastgm.tiles.packing import Packing

CENTRE_ROWS = 512
# A row is far beyond this multiple of the length that nine rows in ten stay under. At most this share is.
FAR_LENGTH, MOST_FAR_SHARE = 2.0, 0.02
# With fewer, row effects would absorb the residuals, on which the standard error rests.
FEWEST_FAR_ROWS = 16
PANEL_COLUMNS = 128
# A task reads its rows a block at a time, and does its arithmetic on single numbers for all of them at once.
BLOCKS_IN_A_PART, MOST_PART_ROWS = 8, 2**15
# Rows are put in order down to groups of about this many.
LEAF_ROWS = 8


@dataclass(frozen=True)
class CentredSet:
    """No quadratic fits far rows, and random blocks would miss their pairs, so they are kept apart."""

    whole: Rows
    frame: Frame
    far: np.ndarray
    # The other rows: where they are in the whole, and their lengths in the frame.
    rows: Rows
    indices: np.ndarray
    lengths: np.ndarray
    # Whether the far rows can be subtracted from the whole set's moments without losing digits.
    is_mild: bool

    @classmethod
    def of(cls, whole: Rows, frame: Frame) -> CentredSet:
        lengths = lengths_of(whole, frame)
        count = min(int((lengths > FAR_LENGTH).sum()), math.ceil(MOST_FAR_SHARE * len(whole)))
        if not count:
            return cls(whole, frame, np.arange(0), whole, np.arange(len(whole)), lengths, True)
        count = max(count, FEWEST_FAR_ROWS)
        indices, far = map(np.sort, np.split(np.argpartition(lengths, -count), [-count]))
        is_mild = np.square(lengths[far]).sum() < np.square(lengths[indices]).sum()
        return cls(whole, frame, far, whole.select(indices), indices, lengths[indices], bool(is_mild))

    def second_moment(self, decay: float) -> np.ndarray:
        """Σ w a aᵀ over the centred rows a that are not far, with w = exp(-decay |a|² / 2)."""
        if decay:
            total, roots = np.zeros((self.rows.width,) * 2), np.exp(-decay / 4 * self.lengths**2)
            size = product_block_rows(self.rows.width)
            run_tasks(
                functools.partial(_scatter, self.frame),
                self._parts(size, roots),
                lambda _, part: _add(total, part),
                label="MMD moments",
                total=-(-len(roots) // size),
                task_bytes=16 * (size + len(total)) * len(total),
            )
            return total
        rows = self.whole if self.is_mild else self.rows
        moments, (centre, unit) = moments_of(rows), self.frame
        factor = moments.factor * (unit * math.sqrt(len(rows) - 1))
        mean = (moments.mean - centre[: rows.width]) * unit
        total = matrix_product(factor.T, factor) + len(rows) * np.outer(mean, mean)
        for span in blocks(len(self.far) * self.is_mild, 8 * block_rows(rows.width)):
            far = centred(rows.select(self.far[span]), self.frame)
            total -= matrix_product(far.T, far)
        return total

    def close_order(self) -> np.ndarray:
        """An order of the rows in which alike ones are adjacent."""
        points = np.column_stack(
            [leading_coordinates(self.rows, self.frame), self.lengths.astype(np.float32)]
        )
        order = kd_order(points, (len(points) // LEAF_ROWS).bit_length() - 1)
        return order[order < len(points)]

    def each_part(self, function: Callable[..., Any], *columns: np.ndarray, label: str) -> list[Any]:
        """`function(frame, rows, their entries in each column)` of consecutive parts of the rows."""
        parts = list(
            self._parts(min(BLOCKS_IN_A_PART * block_rows(self.rows.width), MOST_PART_ROWS), *columns)
        )
        on_part = functools.partial(_on_part, function, self.frame)
        return mapped(on_part, parts, label=label, task_bytes=24 * BLOCK_VALUES)

    def _parts(self, size: int, *columns: np.ndarray) -> Iterator[tuple]:
        for span in blocks(len(self.rows), size):
            yield self.rows.section(span.start, span.stop), *(column[span] for column in columns)


# Σ w w' (a·b)² within x, within y and across; and each row's mean over its set minus the other.
SecondOrder = tuple[np.ndarray, list[np.ndarray]]


class CentredPair:
    def __init__(self, x: Rows, y: Rows) -> None:
        frame = _common_frame(x, y)
        self.sets: list[CentredSet] = together(
            *(functools.partial(CentredSet.of, side, frame) for side in (x, y))
        )
        # Kernels may ask at the same time.
        self.close_orders = once(functools.partial(together, *(side.close_order for side in self.sets)))
        self._second_orders: dict[float, Callable[[], SecondOrder]] = {}

    def second_order(self, decay: float) -> SecondOrder:
        return self._second_orders.setdefault(
            decay, once(functools.partial(_second_order, self.sets, decay))
        )()


def each_part(
    sets: list[CentredSet],
    functions: list[Callable[..., Any]],
    shifts: list[np.ndarray] | None = None,
    *,
    label: str,
) -> list[list[Any]]:
    """`CentredSet.each_part` of both sets at once. With `shifts`, it takes those and the lengths."""
    jobs = (
        functools.partial(
            side.each_part, functions[i], *((shifts[i], side.lengths) if shifts else ()), label=label
        )
        for i, side in enumerate(sets)
    )
    return together(*jobs)


def _second_order(sets: list[CentredSet], decay: float) -> SecondOrder:
    of_x, of_y = together(*(functools.partial(side.second_moment, decay) for side in sets))
    totals = (
        np.einsum("ij,ij", of_x, of_x),
        np.einsum("ij,ij", of_y, of_y),
        np.einsum("ij,ij", of_x, of_y),
    )
    gap = of_x / len(sets[0].whole) - of_y / len(sets[1].whole)
    # These only go into the standard error, for which float32 is plenty.
    forms = functools.partial(_quadratic_forms, (np.triu(gap) + np.triu(gap, 1)).astype(np.float32))
    at_x, at_y = (
        np.concatenate(found) * np.exp(-decay / 2 * side.lengths**2)
        for side, found in zip(sets, each_part(sets, [forms] * 2, label="MMD witness"), strict=True)
    )
    return np.array(totals), [at_x, -at_y]


def centred(rows: Rows, frame: Frame) -> np.ndarray:
    origin, offset, block = centred_block(rows.read(0, len(rows)))
    block += (origin - frame.centre[: rows.width]) + offset
    block *= frame.unit
    return block


def _on_part(function: Callable[..., Any], frame: Frame, part: tuple) -> Any:
    return function(frame, *part)


def _add(total: np.ndarray, part: np.ndarray) -> None:
    total += part


def _scatter(frame: Frame, part: tuple[Rows, np.ndarray]) -> np.ndarray:
    block = centred(part[0], frame)
    block *= part[1][:, None]
    return block.T @ block


def _quadratic_forms(upper: np.ndarray, frame: Frame, rows: Rows) -> np.ndarray:
    """aᵀ upper a for each centred row, skipping most of the zeros of the triangular matrix."""
    forms, panels = np.empty(len(rows)), list(blocks(len(upper), max(PANEL_COLUMNS, len(upper) // 8)))
    for start, stop in row_blocks(rows):
        block = Packing(FLOAT32, frame).rows(rows.section(start, stop)).values[: stop - start]
        products = np.empty_like(block)
        for panel in panels:
            np.matmul(block[:, : panel.stop], upper[: panel.stop, panel], out=products[:, panel])
        forms[start:stop] = np.einsum("ij,ij->i", products, block)
    return forms


def _common_frame(x: Rows, y: Rows) -> Frame:
    """About the mean of the typical rows, with a unit that nine rows in ten of each set stay within."""
    frame = choose_frame(x)
    samples = [side.select(sample_indices(len(side), CENTRE_ROWS)) for side in (x, y)]
    steps = []
    for few in samples:
        lengths = lengths_of(few, frame)
        typical = few.select(np.flatnonzero(lengths <= FAR_LENGTH * np.quantile(lengths, 0.9)))
        steps.append(centred(typical, frame).mean(axis=0) / frame.unit)
    frame.centre[: x.width] += np.mean(steps, axis=0)
    usual = max(float(np.quantile(lengths_of(few, frame), 0.9)) for few in samples)
    return Frame(frame.centre, frame.unit / (usual or 1.0))
