"""The data-copying test of Meehan, Chaudhuri and Dasgupta (2020)."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows
from fastgm.engine.search import find_nearest
from fastgm.metrics.k_means import cell_of
from fastgm.results import Result

# With this many generated rows or fewer, a cell's Z is too far from normal.
TOO_FEW_ROWS = 20


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Cell(Result):
    """`z` is None for a cell that is left out."""

    n_train: int
    n_holdout: int
    n_generated: int
    z: float | None


class Placed(NamedTuple):
    """Each row's cell, and its squared distance to the nearest training row of that cell."""

    cells: np.ndarray
    squared: np.ndarray


def mann_whitney_z(generated: np.ndarray, holdout: np.ndarray) -> float:
    """Negative where the generated distances are the smaller. Ties count half and lower the variance."""
    m, n = len(generated), len(holdout)
    ordered = np.sort(holdout)
    below, not_above = (
        np.searchsorted(ordered, generated, "left"),
        np.searchsorted(ordered, generated, "right"),
    )
    wins = float((below + not_above).sum()) / 2
    tied = np.unique(np.concatenate([generated, holdout]), return_counts=True)[1].astype(np.float64)
    if len(tied) == 1:
        return 0.0
    variance = m * n / 12 * (m + n + 1 - float((tied**3 - tied).sum()) / ((m + n) * (m + n - 1)))
    return (wins - m * n / 2) / math.sqrt(variance)


def place(
    rows: Rows, nearest: np.ndarray, squared: np.ndarray, train: Rows, train_cells: np.ndarray, centres: Rows
) -> Placed:
    """Only rows whose `nearest` training row lies in another cell are searched again."""
    cells, squared = cell_of(rows, centres), squared.copy()
    astray = cells != train_cells[nearest]
    for cell in np.intersect1d(cells[astray], train_cells):
        again, members = np.flatnonzero(astray & (cells == cell)), np.flatnonzero(train_cells == cell)
        squared[again] = find_nearest(rows.select(again), train.select(members), 1).values[:, 0]
    return Placed(cells, squared)


def by_cell(generated: Placed, holdout: Placed, train_cells: np.ndarray) -> tuple[float | None, list[Cell]]:
    """C_T, the mean of the cells' Z weighted by their holdout rows, and the cells."""
    cells, total, weight = [], 0.0, 0
    for cell, n_train in zip(*np.unique(train_cells, return_counts=True), strict=True):
        ours, theirs = (side.squared[side.cells == cell] for side in (generated, holdout))
        z = None
        if len(ours) > TOO_FEW_ROWS and len(theirs):
            z = mann_whitney_z(ours, theirs)
            total, weight = total + z * len(theirs), weight + len(theirs)
        cells.append(Cell(n_train=int(n_train), n_holdout=len(theirs), n_generated=len(ours), z=z))
    return total / weight if weight else None, cells
