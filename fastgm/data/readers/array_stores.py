"""Files of named arrays: Zarr and safetensors, each through its own library."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.mapped import FileLayout, MappedRows
from fastgm.data.readers.sliced import choose_array, sliced_rows
from fastgm.data.reading import optional
from fastgm.data.rows import Rows
from fastgm.errors import InputError

SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def open_zarr(path: Path, key: str | None) -> Rows:
    zarr = optional("zarr", "zarr", str(path))
    root = zarr.open(str(path.absolute()), mode="r")
    if isinstance(root, zarr.Array):
        if key is not None:
            raise InputError(f"{path} holds a single array, so takes no :{key}")
        return zarr_rows(str(path), root)
    arrays = {each: member for each, member in root.members(None) if isinstance(member, zarr.Array)}
    key = choose_array(path, key, arrays)
    return zarr_rows(f"{path}:{key}", arrays[key])


def zarr_rows(name: str, array: Any) -> Rows:
    """Refuses an array with chunks that are not stored, for which Zarr would give its fill value."""
    rows = sliced_rows(name, array)
    missing = array.nchunks - array.nchunks_initialized
    if missing > 0 or _has_unfinished_shard(array):
        count = f"{missing:,} of the {array.nchunks:,}" if missing > 0 else "some"
        raise InputError(
            f"{count} chunks of {name} were never written; if they are meant to be all {array.fill_value}, "
            "write the array with config={'write_empty_chunks': True}, or pass array[:]"
        )
    return rows


def _has_unfinished_shard(array: Any) -> bool:
    """Zarr counts a shard's chunks as stored if one is, so each shard's last chunk of rows is looked at."""
    if not getattr(array, "shards", None) or not array.size:
        return False
    count, chunk, shard = array.shape[0], array.chunks[0], array.shards[0]
    lasts = (min(start + shard, count) - 1 for start in range(0, count, shard))
    return any((array[last - last % chunk : last + 1] == array.fill_value).all() for last in lasts)


def open_safetensors(path: Path, key: str | None) -> Rows:
    optional("ml_dtypes", "safetensors", str(path))  # Gives NumPy bfloat16 and float8.
    # The library checks the header against the file, but does not tell where a tensor lies.
    with optional("safetensors", "safetensors", str(path)).safe_open(path, "numpy") as checked:
        keys = checked.keys()
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    layouts = {
        each: FileLayout(
            data_start + header[each]["data_offsets"][0],
            tuple(header[each]["shape"]),
            np.dtype(SAFETENSORS_DTYPES.get(header[each]["dtype"], "V1")),
        )
        for each in keys
    }

    def load(each: str) -> np.ndarray:
        return MappedRows(each, path, layouts[each]).read(0, layouts[each].shape[0])

    key = choose_array(path, key, layouts, load)
    return MappedRows(f"{path}:{key}", path, layouts[key])
