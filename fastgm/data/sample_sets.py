"""Rows that keep the results of work done on them alone."""

import numpy as np

from fastgm.data.rows import DerivedRows, Rows
from fastgm.data.work import Store


class SampleSet(DerivedRows):
    """All of `parent`, with a store for its work. Sections and selections are plain rows again."""

    store: Store

    def __init__(self, parent: Rows, store: Store | None = None) -> None:
        super().__init__(parent, len(parent))
        self.store = store or Store()

    @classmethod
    def of(cls, rows: Rows) -> SampleSet:
        return rows if isinstance(rows, SampleSet) else cls(rows)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.parent.read(start, stop)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.parent.take(indices)

    def take_into(self, indices: np.ndarray, out: np.ndarray) -> None:
        self.parent.take_into(indices, out)

    def expect(self, indices: np.ndarray) -> None:
        self.parent.expect(indices)

    def locate(self, row: int) -> str:
        return self.parent.locate(row)

    def section(self, start: int, stop: int) -> Rows:
        return self.parent.section(start, stop)

    def select(self, indices: np.ndarray) -> Rows:
        return self.parent.select(indices)

    def detach_range(self, start: int, stop: int) -> Rows:
        return self.parent.detach_range(start, stop)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return self.parent.detach_indices(indices)
