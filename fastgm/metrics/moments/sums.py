"""Means and scatter matrices of blocks of rows, and how they combine."""

from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.tasks.runner import run_tasks
from fastgm.errors import InputError
from fastgm.tiles.centring import centred_block
from fastgm.tiles.scatter import DEPTH, add_scatter, lower_scatter

# In multiply-adds. Smaller blocks go to BLAS, which spares a small job the compiling.
LEAST_COMPILED_WORK = 2**27
# Square matrices are walked in bands of this many rows, which stay in the cache.
BAND = 128


class Sums(NamedTuple):
    row_count: int
    # The mean is origin + offset, kept apart so that a large origin costs no digits.
    origin: np.ndarray
    offset: np.ndarray
    # The sum of outer products of the centred rows. Only its lower triangle counts.
    scatter: np.ndarray


def with_blocks(sums: Sums | None, rows: Rows, spans: list[tuple[int, int]]) -> Sums:
    """`sums`, which stays as it is, and these blocks of rows."""
    total = [sums]
    # A scatter matrix, and a block's packed rows or, unless they lie in memory, its stored ones too.
    held = 0 if rows.in_place(np.arange(1)) else spans[0][1] * rows.dtype.itemsize
    run_tasks(
        lambda span: _sums_of(rows, *span),
        spans,
        lambda _, part: total.append(combined(total.pop(), part)),
        label="moments",
        total=len(spans),
        task_bytes=rows.width * (8 * rows.width + 16 * min(spans[0][1], DEPTH) + held),
    )
    assert total[0] is not None
    return total[0]


@np.errstate(over="ignore", invalid="ignore")
def _sums_of(rows: Rows, start: int, stop: int) -> Sums:
    block = rows.read(start, stop)
    if block.size * rows.width < LEAST_COMPILED_WORK:
        origin, offset, centred = centred_block(block)
        scatter = centred.T @ centred
    else:
        origin, offset, scatter = lower_scatter(block)
    if not np.isfinite(scatter.trace() + np.square(offset).sum() + np.square(origin).sum()):
        rows.read_float64(start, stop)  # Finds a bad row and raises; too slow to run on every block.
    return Sums(len(block), origin, offset, np.ascontiguousarray(scatter))


@np.errstate(over="ignore", invalid="ignore")
def combined(first: Sums | None, second: Sums) -> Sums:
    """The pairwise update of Chan, Golub and LeVeque. It writes into the second's scatter."""
    if first is None:
        return second
    count = first.row_count + second.row_count
    difference = (second.origin - first.origin) + (second.offset - first.offset)
    weighted = difference * np.sqrt(first.row_count * second.row_count / count)
    add_scatter(second.scatter, first.scatter, weighted)
    return Sums(count, first.origin, first.offset + difference * (second.row_count / count), second.scatter)


def covariance_of(sums: Sums, name: str) -> np.ndarray:
    if not np.isfinite(sums.scatter.diagonal()).all():
        raise InputError(f"the covariance of {name} overflows float64; rescale the data")
    covariance = sums.scatter / (sums.row_count - 1)
    for band in blocks(len(covariance), BAND):
        corner = covariance[band, band]
        corner[:] = np.tril(corner) + np.tril(corner, -1).T
        covariance[: band.start, band] = covariance[band, : band.start].T
    return covariance
