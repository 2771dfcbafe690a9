"""Arrays that live elsewhere and hand out slices: HDF5 datasets, Zarr and Dask arrays, and their like."""

from collections.abc import Generator
from functools import partial
from typing import Any

import numpy as np

from fastgm.data.readers.decoded import DecodedRows, Decoder, rows_per_block
from fastgm.data.rows import ArrayRows, Rows, block_dtype, check_samples


def slices(array: Any, spans: list[tuple[int, int]]) -> Generator[np.ndarray]:
    # Whole chunks at a time, so that none is decoded twice.
    chunk = _chunk_rows(array)
    step = max(1, rows_per_block(array.shape) // chunk) * chunk
    for start, stop in spans:
        for first in range(start - start % chunk, stop, step):
            yield np.asarray(array[max(first, start) : min(first + step, stop)])


def sliced_rows(name: str, array: Any, decode: Decoder | None = None) -> Rows:
    """`decode` stands in for an array that will be closed, or that does not pickle."""
    shape = tuple(map(int, array.shape or ()))
    dtype = (
        array.dtype if isinstance(getattr(array, "dtype", None), np.dtype) else np.asarray(array[:1]).dtype
    )
    return DecodedRows(name, shape, dtype, decode or partial(slices, array), _chunk_rows(array))


def _chunk_rows(array: Any) -> int:
    chunks = getattr(array, "chunks", None)
    return chunks[0] if chunks and isinstance(chunks[0], int) else 1


class DaskRows(Rows):
    """A Dask array. It is never spilled, since that would gather it in one process."""

    def __init__(self, name: str, array: Any) -> None:
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        check_samples(name, array.shape, array.dtype)
        super().__init__(name, tuple(map(int, array.shape)), block_dtype(array.dtype))
        self.array = array

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._computed(self.array[start:stop])

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._computed(self.array[indices])

    def detach_range(self, start: int, stop: int) -> Rows:
        return self._narrowed(slice(start, stop), array=self._culled(self.array[start:stop]))

    def detach_indices(self, indices: np.ndarray) -> Rows:
        return self._narrowed(indices, array=self._culled(self.array[indices]))

    def _computed(self, part: Any) -> np.ndarray:
        return ArrayRows(self.name, np.asarray(part)).read(0, len(part))

    @staticmethod
    def _culled(part: Any) -> Any:
        """Without the tasks, and so the data, of the other chunks."""
        graph = part.__dask_optimize__(part.__dask_graph__(), part.__dask_keys__())
        rebuild, arguments = part.__dask_postpersist__()
        return rebuild(graph, *arguments)
