"""Features as `Rows` that still know their items."""

import tempfile

import numpy as np

from fastgm.data import ArrayRows, Rows
from fastgm.data.readers.decoded import rows_per_block
from fastgm.engine.tasks import settings
from fastgm.features.base import Items, Recipe


class EncodedRows(ArrayRows):
    """Other processes get the numbers alone."""

    def __init__(self, items: Items, features: np.ndarray, recipe: Recipe) -> None:
        super().__init__(items.name, features)
        self.items, self.recipe = items, recipe

    def locate(self, row: int) -> str:
        return self.items.locate(row)

    def detach_range(self, start: int, stop: int) -> Rows:
        return ArrayRows(self.name, self.array).detach_range(start, stop)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return ArrayRows(self.name, self.array).detach_indices(indices)

    def __reduce__(self) -> tuple:
        return ArrayRows, (self.name, self.array)


def empty_features(count: int, width: int, dtype: type = np.float32) -> np.ndarray:
    """In memory if that fits the budget, and else in a temporary file that goes with the array."""
    if count * width * np.dtype(dtype).itemsize <= settings.current().memory_budget:
        return np.empty((count, width), dtype)
    with tempfile.TemporaryFile() as file:
        # Written out, since a full disk under a sparse map kills the process.
        zeros: np.ndarray = np.zeros((rows_per_block((count, width)), width), dtype)
        for start in range(0, count, len(zeros)):
            file.write(zeros[: count - start].data)
        file.flush()
        return np.asarray(np.memmap(file, dtype, "r+", shape=(count, width)))
