"""The directions in which a set varies most, from a sample, and an order in which close rows are adjacent."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample, sample_indices
from fastgm.data.work import Work
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.products import matrix_product
from fastgm.engine.tasks.runner import in_blocks, mapped
from fastgm.tiles.formats import FLOAT32
from fastgm.tiles.frame import Frame
from fastgm.tiles.kd_order import split_at_medians
from fastgm.tiles.packing import Packing
from fastgm.tiles.projection import ORDERING_AXES, project

MOST_AXES, FEWEST_FOR_A_SUBSPACE, LARGEST_SUBSPACE = 384, 820, 512
MOST_SAMPLED_ROWS, MOST_SAMPLED_ENTRIES, ROWS_IN_A_PART = 6144, 2**23, 640
# A few rounds of subspace iteration on this many rows give axes that are good enough to order rows by.
ROUGH_ROWS, ROUGH_ROUNDS = 512, 4
ENTRIES_PER_TASK, POINTS_PER_TASK = 2**22, 2**15


class Axes(NamedTuple):
    # float32, as [feature, axis], with the most variance first.
    vectors: np.ndarray


class PrincipalAxes(Work[Axes]):
    name, version, result = "principal axes", 1, Axes

    @serial_blas()
    def compute(self, rows: Rows) -> Axes:
        picked = sample_indices(len(rows), min(MOST_SAMPLED_ROWS, MOST_SAMPLED_ENTRIES // rows.width))
        count, frame, basis = -(-len(picked) // ROWS_IN_A_PART), choose_frame(rows), None
        samples = [rows.select(picked[first::count]) for first in range(count)]
        parts = mapped(lambda few: _points_of(few, frame), samples, label="finding axes")
        if rows.width >= FEWEST_FOR_A_SUBSPACE:
            # One step of subspace iteration, from some of the rows, leaves a smaller eigenproblem.
            start = parts[0][sample_indices(len(parts[0]), min(rows.width // 2, LARGEST_SUBSPACE))]
            basis = np.linalg.qr(_summed(lambda part: part.T @ (part @ start.T), parts))[0]

        def scatter(part: np.ndarray) -> np.ndarray:
            part = part if basis is None else part @ basis
            return part.T @ part

        vectors = np.linalg.eigh(_summed(scatter, parts))[1][:, ::-1][:, :MOST_AXES]
        return Axes(np.ascontiguousarray(vectors if basis is None else matrix_product(basis, vectors)))


def leading_coordinates(rows: Rows, frame: Frame) -> np.ndarray:
    """Of every row, on about the leading principal axes: float32, in the frame's unit."""
    with serial_blas():
        few = _points_of(sample(rows, ROUGH_ROWS), frame)
        axes = few[:ORDERING_AXES].T
        for _ in range(ROUGH_ROUNDS):
            axes = np.linalg.qr(few.T @ (few @ axes))[0]
    points = np.empty((len(rows), axes.shape[1]), np.float32)

    def fill(span: slice) -> None:
        points[span] = project(rows.section(span.start, span.stop), frame, axes)[0]

    in_blocks(fill, len(rows), max(ENTRIES_PER_TASK // rows.width, 1), label=f"ordering {rows.name}")
    return points


def kd_order(points: np.ndarray, levels: int) -> np.ndarray:
    """The leaves of a balanced k-d tree, as [leaf, place]. Numbers beyond the last point are padding."""
    order, level = np.arange(len(points) + -len(points) % 2**levels), 0
    while level < levels:
        # One level at a time while the nodes are large, and then whole subtrees.
        size = len(order) >> level
        step = 1 if size > POINTS_PER_TASK else levels - level

        def split(span: slice, step: int = step) -> None:
            order[span] = split_at_medians(points, order[span], step)

        in_blocks(split, len(order), size, label="ordering rows")
        level += step
    return order.reshape(2**levels, -1)


def _summed(function: Callable[[np.ndarray], np.ndarray], parts: list[np.ndarray]) -> np.ndarray:
    return functools.reduce(np.add, mapped(function, parts, label="finding axes"))


def _points_of(rows: Rows, frame: Frame) -> np.ndarray:
    packed = Packing(FLOAT32, frame).rows(rows)
    points = packed.values[: packed.size]
    # Long rows are shortened, so that outliers do not claim the axes.
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))
    points /= np.maximum(lengths, max(np.median(lengths), 1e-15))[:, None]
    points -= points.mean(axis=0)
    return points
