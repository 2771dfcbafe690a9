"""A plain array's columns on one scale, where a few would otherwise make up every distance."""

import numpy as np

from fastgm.data import Rows
from fastgm.data.rows import DerivedRows
from fastgm.data.sample_sets import SampleSet
from fastgm.data.sampling import sample_indices

# Wider arrays are embeddings or pixels, whose columns are meant to weigh as they do.
MOST_COLUMNS, SAMPLED_ROWS = 64, 1000
# Columns have units of their own if the largest spread is this many times the median one.
UNEQUAL = 10


class ScaledRows(DerivedRows):
    def __init__(self, parent: Rows, units: np.ndarray) -> None:
        super().__init__(parent, len(parent))
        self.units, self.dtype = units, np.dtype(np.float64)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._scaled(self.parent.read(start, stop))

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._scaled(self.parent.take(indices))

    def locate(self, row: int) -> str:
        return self.parent.locate(row)

    def detach_range(self, start: int, stop: int) -> Rows:
        return ScaledRows(self.parent.detach_range(start, stop), self.units)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return ScaledRows(self.parent.detach_indices(indices), self.units)

    @np.errstate(over="ignore")
    def _scaled(self, block: np.ndarray) -> np.ndarray:
        return (block / self.units).clip(-1e100, 1e100)


def units_of(real: Rows) -> np.ndarray | None:
    """Each column's standard deviation, if they are so unequal that they should be divided out."""
    if real.width > MOST_COLUMNS:
        return None
    spreads = real.take(sample_indices(len(real), SAMPLED_ROWS)).std(axis=0, dtype=np.float64)
    varied = np.sort(spreads[spreads > 0])
    if not len(varied) or not varied[-1] > UNEQUAL * varied[(len(varied) - 1) // 2]:
        return None
    return np.where(spreads > 0, spreads, varied[-1])


def in_units(rows: Rows, units: np.ndarray) -> SampleSet:
    """The units follow from the real set, so its work in them can be kept with it."""
    return SampleSet(ScaledRows(rows, units), rows.store and rows.store.section("findings: scaled@1"))
