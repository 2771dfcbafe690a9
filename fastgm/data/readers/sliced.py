"""Arrays that live elsewhere and hand out slices: HDF5 datasets, Zarr and Dask arrays, and their like."""

import base64
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.decoded import DecodedRows, Decoder, rows_per_block
from fastgm.data.readers.stored_moments import moment_keys
from fastgm.data.reading import choose_key, listing
from fastgm.data.rows import ArrayRows, Rows, block_dtype, check_samples, is_real
from fastgm.errors import InputError

# The CF conventions, which netCDF and xarray follow: value = stored × scale_factor + add_offset.
MISSING_MARKS = {"_FillValue", "missing_value"}
PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_Unsigned", *sorted(MISSING_MARKS))


def choose_array(
    path: Path, key: str | None, arrays: Mapping[str, Any], load: Callable[[str], Any] | None = None
) -> str:
    """The key of the samples among a file's arrays."""
    arrays = dict(sorted(arrays.items()))
    moments = moment_keys(arrays, load or (lambda each: arrays[each][:]))
    return choose_key(str(path), key if key in arrays else key and key.lstrip("/"), arrays, moments)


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
    decode, attributes = decode or partial(slices, array), getattr(array, "attrs", {})
    if packing := {key: attributes[key] for key in PACKING_ATTRIBUTES if key in attributes}:
        check_samples(name, shape, dtype)
        decode = partial(_unpacked, decode, **_checked_packing(name, packing))
        dtype = np.dtype(np.float64) if packing.keys() - MISSING_MARKS else np.result_type(dtype, np.float16)
    return DecodedRows(name, shape, dtype, decode, _chunk_rows(array))


def _checked_packing(name: str, packing: dict[str, Any]) -> dict[str, Any]:
    scale, offset = np.asarray(packing.get("scale_factor", 1)), np.asarray(packing.get("add_offset", 0))
    if "_Unsigned" in packing or not all(each.size == 1 and is_real(each.dtype) for each in (scale, offset)):
        raise InputError(f"{name} is packed in a way that cannot be undone here ({listing(packing)})")
    marks = [_number(packing[key]) for key in MISSING_MARKS & packing.keys()]
    return {"scale": float(scale.item()), "offset": float(offset.item()), "marks": marks}


def _number(mark: Any) -> np.ndarray:
    # In Zarr, xarray stores a floating-point mark as the base64 of a float64.
    return np.frombuffer(base64.b64decode(mark), "<f8") if isinstance(mark, str) else np.asarray(mark, float)


def _unpacked(
    decode: Decoder, spans: list[tuple[int, int]], *, scale: float, offset: float, marks: list[np.ndarray]
) -> Generator[np.ndarray]:
    with closing(decode(spans)) as blocks:
        for block in blocks:
            values = block.astype(np.float64) * scale + offset
            for mark in marks:
                values[np.isin(block, mark)] = np.nan
            yield values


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
