"""What the Fréchet distance needs of two fitted Gaussians, gathered a block of columns at a time."""

import math
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.tasks.products import matrix_product
from fastgm.metrics.blocks import row_blocks
from fastgm.metrics.moments.accumulator import MeanAndCovariance
from fastgm.tiles.centring import centred_block

# Few rows of many features are their own factor. Beyond this many values, no float64 copy is made whole.
MOST_HELD_VALUES, BLOCK_VALUES, FEWEST_COLUMNS = 2**23, 2**22, 1024


class Overlap(NamedTuple):
    """Of factors with F.T @ F = covariance. Each list has an entry for each set."""

    # The first mean minus the second.
    gap: np.ndarray
    # F1 @ F2.T, whose singular values sum to tr sqrt(S1 S2).
    cross: np.ndarray
    # For each row of F: its squared length, and its product with `gap`.
    squares: list[np.ndarray]
    along_gap: list[np.ndarray]

    @property
    def traces(self) -> float:
        return float(sum(each.sum() for each in self.squares))


def is_wide(count: int | None, width: int) -> bool:
    return count is not None and count <= width and count * width > MOST_HELD_VALUES


@np.errstate(over="ignore", invalid="ignore")
def overlap_of(sets: list[Rows | MeanAndCovariance], width: int) -> Overlap:
    """Sets that come as rows are wide."""
    counts = [len(each) if isinstance(each, Rows) else each.count for each in sets]
    ranks = [len(each if isinstance(each, Rows) else each.factor) for each in sets]
    wide = any(is_wide(count, width) for count in counts)
    squares, along_gap = ([np.zeros(rank) for rank in ranks] for _ in range(2))
    gap, cross = np.empty(width), None
    for span in blocks(width, max(BLOCK_VALUES // max(ranks), FEWEST_COLUMNS) if wide else width):
        origins, offsets, factors = zip(*(_columns(each, span) for each in sets), strict=True)
        gap[span] = (origins[0] - origins[1]) + (offsets[0] - offsets[1])
        product = matrix_product(factors[0], factors[1].T)
        cross = product if cross is None else cross + product
        for side in (0, 1):
            squares[side] += np.einsum("ij,ij->i", factors[side], factors[side])
            along_gap[side] += factors[side] @ gap[span]
        del factors
    assert cross is not None
    found = Overlap(gap, cross, squares, along_gap)
    if not math.isfinite(found.traces + gap @ gap):
        for rows in (each for each in sets if isinstance(each, Rows)):
            for block in row_blocks(rows):
                rows.read_float64(*block)  # Finds a bad row and raises.
    return found


def _columns(source: Rows | MeanAndCovariance, span: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some columns of the mean, in its two parts, and of the factor."""
    if isinstance(source, MeanAndCovariance):
        return source._origin[span], source._offset[span], source.factor[:, span]
    stored = np.empty((len(source), span.stop - span.start), source.dtype)
    for start, stop in row_blocks(source):
        stored[start:stop] = source.read(start, stop)[:, span]
    origin, offset, factor = centred_block(stored)
    factor /= np.sqrt(len(source) - 1)
    return origin, offset, factor
