"""Rows on demand: the one type through which every metric sees its samples."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from fastgm.errors import InputError

# What `read` and `take` may return; compiled code reads exactly these.
BLOCK_DTYPES = tuple(np.dtype(name) for name in ("uint8", "float16", "float32", "float64"))


def block_dtype(stored: np.dtype) -> np.dtype:
    """The narrowest block dtype that holds the stored values."""
    return next((dtype for dtype in BLOCK_DTYPES if np.can_cast(stored, dtype)), BLOCK_DTYPES[-1])


class Rows(ABC):
    """Samples that are fetched a block at a time, from any thread.

    Blocks are two-dimensional, C-contiguous and of `dtype`. They may be views of the user's
    array, so nobody writes to them. Their values are unchecked: whoever meets one that is not
    finite calls `refuse`.
    """

    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.name = name
        self.shape = shape
        self.dtype = dtype

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows `start` to `stop`, which lie within the data."""

    @abstractmethod
    def take(self, indices: np.ndarray) -> np.ndarray:
        """The given rows in the given order. Ascending runs are the quickest."""

    def locate(self, row: int) -> str:
        """Where the user can find a row."""
        return f"row {row} of {self.name}"

    def select(self, indices: np.ndarray) -> "Rows":
        """Some of the rows, still on demand."""
        return SelectedRows(self, indices)

    def require(self, count: int, purpose: str) -> None:
        if len(self) < count:
            raise InputError(f"{purpose} needs at least {count} rows, but {self.name} has {len(self)}")

    def refuse(self, row: int) -> NoReturn:
        """Raise the error for a row whose squared length is not finite."""
        values = self.read(row, row + 1)[0]
        if np.isnan(values).any():
            cause = f"NaN in column {np.isnan(values).argmax()}"
        elif np.isinf(values).any():
            cause = f"infinity in column {np.isinf(values).argmax()}"
        else:
            cause = "values so large that squared distances overflow float64; rescale the data"
        raise InputError(f"{self.locate(row)} has {cause}")

    def read_float64(self, start: int, stop: int) -> np.ndarray:
        """A checked float64 copy of a block, for code that computes with NumPy."""
        block = self.read(start, stop).astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            usable = np.isfinite(np.einsum("ij,ij->i", block, block))
        if not usable.all():
            self.refuse(start + int(usable.argmin()))
        return block


class ArrayRows(Rows):
    """A NumPy array or memory map, of any layout."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        super().__init__(name, array.shape, block_dtype(array.dtype))
        self.array = array

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._as_block(self.array[start:stop])

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._as_block(self.array[indices])

    def _as_block(self, part: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(part, self.dtype).reshape(len(part), self.width)


class SelectedRows(Rows):
    def __init__(self, parent: Rows, indices: np.ndarray) -> None:
        super().__init__(parent.name, (len(indices), *parent.shape[1:]), parent.dtype)
        self.parent = parent
        self.indices = indices

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.parent.take(self.indices[start:stop])

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self.parent.take(self.indices[indices])

    def locate(self, row: int) -> str:
        return self.parent.locate(int(self.indices[row]))


class ConcatenatedRows(Rows):
    def __init__(self, name: str, parts: Sequence[Rows]) -> None:
        self.parts = list(parts)
        self.starts = np.cumsum([0, *map(len, parts)])
        dtype = np.result_type(*{part.dtype for part in parts})
        super().__init__(name, (int(self.starts[-1]), *parts[0].shape[1:]), dtype)

    def read(self, start: int, stop: int) -> np.ndarray:
        first = self._part_of(start)
        if start < stop <= self.starts[first + 1]:
            offset = int(self.starts[first])
            return self.parts[first].read(start - offset, stop - offset).astype(self.dtype, copy=False)
        return self.take(np.arange(start, stop))

    def take(self, indices: np.ndarray) -> np.ndarray:
        block = np.empty((len(indices), self.width), self.dtype)
        owners = self._part_of(indices)
        for owner in np.unique(owners):
            positions = np.flatnonzero(owners == owner)
            block[positions] = self.parts[owner].take(indices[positions] - self.starts[owner])
        return block

    def locate(self, row: int) -> str:
        owner = self._part_of(row)
        return self.parts[owner].locate(row - int(self.starts[owner]))

    def _part_of(self, rows: int | np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, rows, side="right") - 1


def concatenate(parts: Sequence[Rows], name: str) -> Rows:
    """Rows of equal width, one set after another."""
    return ConcatenatedRows(name, parts)
