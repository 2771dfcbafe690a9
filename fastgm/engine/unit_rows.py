"""Rows scaled to length 1, on demand. Half their squared distance is the cosine distance."""

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.data.rows import DerivedRows
from fastgm.errors import InputError
from fastgm.tiles.frame import LONGEST_ROW
from fastgm.tiles.normalising import divided_by_lengths

# The squares of shorter rows underflow, so those are scaled up first.
SHORTEST_LENGTH = 2.0**-400


class UnitRows(DerivedRows):
    def __init__(self, parent: Rows) -> None:
        super().__init__(parent, len(parent))
        self.dtype = np.dtype(np.float64)

    def read(self, start: int, stop: int) -> np.ndarray:
        return _normalised(self.parent.section(start, stop))

    def take(self, indices: np.ndarray) -> np.ndarray:
        return _normalised(self.parent.select(indices))

    def locate(self, row: int) -> str:
        return self.parent.locate(row)

    def detach_range(self, start: int, stop: int) -> Rows:
        return UnitRows(self.parent.detach_range(start, stop))

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return UnitRows(self.parent.detach_indices(indices))


def _normalised(rows: Rows) -> np.ndarray:
    unit, lengths = divided_by_lengths(rows, SHORTEST_LENGTH)
    if not (is_good := lengths < LONGEST_ROW).all():
        rows.refuse(int(is_good.argmin()))
    short = lengths < SHORTEST_LENGTH
    if short.any():
        if not (nonzero := unit.any(axis=1)).all():
            raise InputError(
                f"{rows.locate(int(nonzero.argmin()))} is zero, so it has no direction for a cosine"
            )
        unit[short] = _normalised(ArrayRows(rows.name, unit[short] / SHORTEST_LENGTH))
    return unit
