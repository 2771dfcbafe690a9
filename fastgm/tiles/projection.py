"""A block's rows on a few principal axes. Distances there are lower bounds that cost few multiply-adds."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.simd.processor import WIDTH
from fastgm.tiles.formats import FLOAT32, INT16
from fastgm.tiles.frame import Frame, padded
from fastgm.tiles.kd_order import split_at_medians
from fastgm.tiles.packing import Packed, Packing, aligned_empty

# Consecutive rows that are visited together. Whole micro-kernels and whole panels on every processor.
LEAF = 192
# Rows are ordered by this many leading coordinates.
ORDERING_AXES = 16
# (reach + a + b)² <= (1 + SPLIT) reach² + 2 (1 + 1 / SPLIT) (a² + b²), which lets each row's offset absorb
# its own rounding error. It is tightest where the two errors are this share of the reach.
SPLIT = 1 / 64
# On a squared reach; the rest covers float32 arithmetic.
REACH_GROWTH = (1 + SPLIT) * (1 + 1e-4)
ENTRIES_AT_ONCE = 2**19


class Projected(NamedTuple):
    """A block ready for a pruned sweep, on either side of it. A *head* is a row's projection."""

    # What a screen needs, by the rows' own numbers. Its `values` are those of `whole`.
    numbered: Packed
    # The row at each place of the order in which close rows are adjacent. What follows is in that order.
    order: np.ndarray
    # All the features, row-major.
    whole: Packed
    # A tile of these is at most REACH_GROWTH times the true squared distance.
    lane_heads: Packed
    row_heads: Packed
    # The means of the leading coordinates, for each WIDTH rows and each LEAF rows.
    panel_centres: np.ndarray
    leaf_centres: np.ndarray


@dataclass(frozen=True)
class Projection:
    """`axes` is float32, as [feature, axis]. It must lengthen no vector; nothing else affects a result."""

    packing: Packing
    axes: np.ndarray

    @property
    def head_packing(self) -> Packing:
        # A head's first coordinates dwarf the rest, which coarse bytes would round to nothing.
        format = INT16 if self.packing.format.is_coarse else self.packing.format
        return Packing(format, Frame(np.zeros(padded(self.axes.shape[1])), 1.0))

    def prepare(self, block: Rows, start: int) -> Projected:
        whole = self.packing.rows(block, start)
        stored = ArrayRows(block.name, whole.stored.bytes.view(block.dtype))
        heads, errors = project(stored, self.packing.frame, self.axes)
        leading = np.ascontiguousarray(heads[:, :ORDERING_AXES])
        levels = ((len(block) - 1) // LEAF).bit_length()
        order = split_at_medians(leading, np.arange(LEAF << levels), levels + 2)
        order = order[order < len(block)]
        ordered, leading = ArrayRows("heads", heads.take(order, axis=0)), leading.take(order, axis=0)
        sides = self.head_packing.lanes(ordered), self.head_packing.rows(ordered)
        with np.errstate(over="ignore"):
            allowances = 2.01 * (1 + 1 / SPLIT) * (errors[order] + sides[1].errors[: len(block)]) ** 2
            for side in sides:
                side.offsets[: len(block)] -= allowances
        # The float32 heads are not needed again.
        lane_heads, row_heads = (side._replace(stored=whole.stored) for side in sides)
        placed, centres = _reordered(whole, order), (_means(leading, WIDTH), _means(leading, LEAF))
        return Projected(whole._replace(values=placed.values), order, placed, lane_heads, row_heads, *centres)


def project(block: Rows, frame: Frame, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows' heads in the frame's unit, and how far rounding can have moved each."""
    width, axis_count = axes.shape
    heads, errors = np.empty((len(block), axis_count), np.float32), np.empty(len(block))
    centring, size = Packing(FLOAT32, frame), max(ENTRIES_AT_ONCE // width, 256)
    for start in range(0, len(block), size):
        part = centring.rows(block.section(start, min(start + size, len(block))))
        np.matmul(part.values[: part.size], axes, out=heads[start : start + size])
        errors[start : start + size] = part.errors[: part.size]
    # A float32 row is off by 2**-23 of its length, and a product with it by under `width` times that.
    return heads, errors * (1 + width * math.sqrt(axis_count))


def _reordered(packed: Packed, order: np.ndarray) -> Packed:
    order = np.append(order, np.arange(packed.size, len(packed.values)))
    values = aligned_empty(packed.values.size, packed.values.dtype).reshape(packed.values.shape)
    packed.values.take(order, axis=0, out=values, mode="clip")
    per_row = {name: getattr(packed, name)[order] for name in ("scales", "offsets", "corrections", "errors")}
    return packed._replace(values=values, **per_row)


def _means(points: np.ndarray, size: int) -> np.ndarray:
    whole = len(points) - len(points) % size
    means = np.full(size, 1 / size, np.float32) @ points[:whole].reshape(-1, size, points.shape[1])
    return means if whole == len(points) else np.vstack([means, points[whole:].mean(axis=0)])
