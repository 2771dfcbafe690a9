"""Rows that lie in a file as they would in memory."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.pages import disk_waits, map_file, will_need
from fastgm.data.reading import reading
from fastgm.data.rows import ArrayRows, Rows, block_dtype, check_samples
from fastgm.errors import InputError

# Smaller files are mapped for each use, since a process may hold only some 65,000 maps.
KEEP_MAP_BYTES = 1 << 18
# Hints for so many rows cost about as much as one wait for the disk.
HINTED_ROWS = 1024
ROWS_PER_PROBE, MOST_PROBES = 64, 8


@dataclass(frozen=True)
class FileLayout:
    """Where an array lies in a file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...] | None = None  # None is C order.

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def require_within(self, available: int, name: str) -> None:
        if min(self.shape, default=0) < 0 or self.offset + self.size > available:
            raise InputError(
                f"{name} is truncated or corrupt: its header claims shape {self.shape} of {self.dtype}, "
                f"but there are only {available:,} bytes"
            )

    def view(self, content: np.ndarray) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, content, self.offset, self.strides)

    def rows(self, start: int, stop: int) -> FileLayout:
        step = self.strides[0] if self.strides else self.size // self.shape[0]
        return replace(self, offset=self.offset + start * step, shape=(stop - start, *self.shape[1:]))


class PagedRows(ArrayRows):
    """A mapped array, whose pages may not be in memory."""

    _rows_to_hint = 0

    def take(self, indices: np.ndarray) -> np.ndarray:
        self.expect(indices)
        return super().take(indices)

    def expect(self, indices: np.ndarray) -> None:
        # Left alone, each fault waits for the disk and reads far around the row. Hints prevent
        # both, but on cached data cost ten times the copy, so they last only a while after a probe misses.
        if len(indices) < 2 or not self.array.flags.c_contiguous:
            return
        if self._rows_to_hint <= 0:
            if self._is_cached(indices):
                return
            self._rows_to_hint = HINTED_ROWS
        self._rows_to_hint -= len(indices)
        starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1)
        row_bytes = self.width * self.array.itemsize
        addresses = self.array.ctypes.data + indices[starts].astype(np.int64) * row_bytes
        will_need(addresses, np.diff(starts, append=len(indices)) * row_bytes)

    def _is_cached(self, indices: np.ndarray) -> bool:
        before, step = disk_waits(), max(len(indices) // MOST_PROBES, min(len(indices), ROWS_PER_PROBE))
        for row in indices[step // 2 :: step].tolist():
            self.array.item(row * self.width)
            if disk_waits() != before:
                return False
        return True


class MappedRows(Rows):
    """An array in a file, mapped when first used. It pickles as the path and layout."""

    _kept: PagedRows | None = None

    def __init__(self, name: str, path: Path, layout: FileLayout) -> None:
        check_samples(name, layout.shape, layout.dtype)
        super().__init__(name, layout.shape, block_dtype(layout.dtype))
        self.path = str(path.absolute())
        self.layout = layout

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._mapped().read(start, stop)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._mapped().take(indices)

    def take_into(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._mapped().take_into(indices, out)

    def expect(self, indices: np.ndarray) -> None:
        if self._kept is not None or self.layout.size >= KEEP_MAP_BYTES:
            self._mapped().expect(indices)

    def detach_range(self, start: int, stop: int) -> Rows:
        return self._narrowed(slice(start, stop), layout=self.layout.rows(start, stop))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_kept": None}

    def _mapped(self) -> PagedRows:
        if self._kept is not None:
            return self._kept
        with reading(self.name), Path(self.path).open("rb") as file:
            rows = PagedRows(self.name, self.layout.view(map_file(file, os.fstat(file.fileno()).st_size)))
        if self.layout.size >= KEEP_MAP_BYTES:
            self._kept = rows
        return rows


class MemmapRows(PagedRows):
    """The user's `np.memmap`, or a view of one. Other processes open its file themselves."""

    def __init__(self, name: str, array: np.memmap) -> None:
        super().__init__(name, np.asarray(array))
        self.in_file: MappedRows | None = None
        whole = array
        while isinstance(whole.base, np.memmap):
            whole = whole.base
        # Changes to a copy-on-write map are not in the file.
        if whole.filename and whole.mode != "c" and Path(whole.filename).is_file():
            offset = whole.offset + array.ctypes.data - whole.ctypes.data
            layout = FileLayout(offset, array.shape, array.dtype, array.strides)
            self.in_file = MappedRows(name, Path(whole.filename), layout)

    def detach_range(self, start: int, stop: int) -> Rows:
        return self._portable().detach_range(start, stop)

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return self._portable().detach_indices(indices)

    def _portable(self) -> Rows:
        return self.in_file or ArrayRows(self.name, self.array)
