"""Rows that must be decoded, and the temporary copy that saves decoding them again and again."""

import math
import shutil
import tempfile
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import IO, Any

import numpy as np

from fastgm.data.readers.mapped import PagedRows
from fastgm.data.readers.pages import map_file
from fastgm.data.reading import reading
from fastgm.data.rows import ArrayRows, Rows, block_dtype, check_samples
from fastgm.errors import InputError

BLOCK_VALUES = 1 << 21

# Yields the rows of each ascending (start, stop) span, in blocks of a bounded size. It pickles.
type Decoder = Callable[[list[tuple[int, int]]], Generator[np.ndarray]]


def rows_per_block(shape: tuple[int, ...]) -> int:
    return max(1, BLOCK_VALUES // math.prod(shape[1:]))


def spill(blocks: Generator[np.ndarray], dtype: np.dtype) -> np.ndarray:
    """The blocks' values, flat, in a temporary file that has no name and goes with the array."""
    with tempfile.TemporaryFile() as file, closing(blocks):
        for block in blocks:
            file.write(np.ascontiguousarray(block, dtype).data)
        return mapped_values(file, dtype)


def mapped_values(file: IO[bytes], dtype: np.dtype) -> np.ndarray:
    """What has been written to the file, which may then be closed."""
    file.flush()
    return map_file(file, file.tell()).view(dtype) if file.tell() else np.empty(0, dtype)


class DecodedRows(Rows):
    """Rows in a compressed, chunked or text format.

    With `chunk_rows`, a request decodes only the chunks that it touches, until that has cost more
    than decoding everything; then all rows are spilled. Without, the first request spills them.
    """

    spilled: ArrayRows | None = None

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, decode: Decoder, chunk_rows: int | None
    ) -> None:
        check_samples(name, shape, dtype)
        super().__init__(name, shape, block_dtype(dtype))
        self.decode = decode
        self.chunk_rows = chunk_rows
        self._decoded_rows = 0
        self._lock = threading.Lock()

    def read(self, start: int, stop: int) -> np.ndarray:
        if self.spilled is not None:
            return self.spilled.read(start, stop)
        return self.take(np.arange(start, stop))

    def take(self, indices: np.ndarray) -> np.ndarray:
        if not len(indices):
            return np.empty((0, self.width), self.dtype)
        if self.spilled is None and self.chunk_rows:
            wanted, positions = np.unique(indices + self._first, return_inverse=True)
            chunks = wanted // self.chunk_rows
            self._decoded_rows += min(len(np.unique(chunks)) * self.chunk_rows, len(self))
            # The margin lets one pass in order finish, though its blocks straddle chunks.
            if self._decoded_rows <= 1.5 * len(self):
                runs = np.split(wanted, np.flatnonzero(np.diff(chunks) > 1) + 1)
                return self._gather(runs)[positions]
        return self._spill().take(indices)

    def detach_range(self, start: int, stop: int) -> Rows:
        return self._narrowed(slice(start, stop))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "spilled": None, "_decoded_rows": 0, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def _first(self) -> int:
        return 0 if self.origin is None else int(self.origin[0])

    def _gather(self, runs: list[np.ndarray]) -> np.ndarray:
        spans = [(int(run[0]), int(run[-1]) + 1) for run in runs]
        offsets = np.cumsum([0, *(stop - start for start, stop in spans)])
        # The wanted rows' positions in the stream of all spans.
        wanted = np.concatenate([run - run[0] + offsets[index] for index, run in enumerate(runs)])
        pieces, seen = [], 0
        with reading(self.name), closing(self.decode(spans)) as blocks:
            for block in blocks:
                first, last = np.searchsorted(wanted, [seen, seen + len(block)])
                pieces.append(block[wanted[first:last] - seen].astype(self.dtype, copy=False))
                seen += len(block)
            return np.concatenate(pieces).reshape(len(wanted), self.width)

    def _spill(self) -> ArrayRows:
        with self._lock, reading(self.name):
            if self.spilled is None:
                size, folder = len(self) * self.width * self.dtype.itemsize, tempfile.gettempdir()
                if size > shutil.disk_usage(folder).free:
                    raise InputError(
                        f"{self.name} decodes to {size:,} bytes, more than is free in {folder}; "
                        "point TMPDIR at a larger disk, or save the rows as .npy"
                    )
                values = spill(self.decode([(self._first, self._first + len(self))]), self.dtype)
                self.spilled = PagedRows(self.name, values.reshape(self.shape))
            return self.spilled
