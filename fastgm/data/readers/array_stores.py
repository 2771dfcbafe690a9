"""Files of named arrays: HDF5, Zarr and safetensors, each through its own library."""

import json
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.mapped import Layout, MappedRows
from fastgm.data.readers.sliced import sliced_rows, slices
from fastgm.data.reading import choose_key, optional
from fastgm.data.rows import Rows
from fastgm.errors import InputError

SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def open_hdf5(path: Path, key: str | None) -> Rows:
    h5py = optional("h5py", "hdf5", str(path))
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        key = _choose(path, key, {each: file[each] for each in names if isinstance(file[each], h5py.Dataset)})
        return dataset_rows(f"{path}:{key}", file[key])


def dataset_rows(name: str, dataset: Any) -> Rows:
    """An h5py dataset, read through its file's path so that it pickles and holds nothing open."""
    path = Path(dataset.file.filename).absolute()
    return sliced_rows(name, dataset, partial(_hdf5_slices, path, dataset.name))


def open_zarr(path: Path, key: str | None) -> Rows:
    zarr = optional("zarr", "zarr", str(path))
    root = zarr.open(str(path.absolute()), mode="r")
    if isinstance(root, zarr.Array):
        if key is not None:
            raise InputError(f"{path} holds a single array, so takes no :{key}")
        return sliced_rows(str(path), root)
    arrays = {each: member for each, member in root.members(None) if isinstance(member, zarr.Array)}
    key = _choose(path, key, arrays)
    return sliced_rows(f"{path}:{key}", arrays[key])


def open_safetensors(path: Path, key: str | None) -> Rows:
    optional("ml_dtypes", "safetensors", str(path))  # Gives NumPy bfloat16 and float8.
    # The library checks the header against the file, but does not tell where a tensor lies.
    with optional("safetensors", "safetensors", str(path)).safe_open(path, "numpy") as checked:
        keys = checked.keys()
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
    layouts = {
        each: Layout(
            data_start + header[each]["data_offsets"][0],
            tuple(header[each]["shape"]),
            np.dtype(SAFETENSORS_DTYPES.get(header[each]["dtype"], "V1")),
        )
        for each in keys
    }
    key = _choose(path, key, layouts)
    return MappedRows(f"{path}:{key}", path, layouts[key])


def _choose(path: Path, key: str | None, arrays: dict[str, Any]) -> str:
    described = {each: (array.shape or (), array.dtype) for each, array in sorted(arrays.items())}
    return choose_key(str(path), key if key in arrays else key and key.lstrip("/"), described)


def _hdf5_slices(path: Path, key: str, spans: list[tuple[int, int]]) -> Generator[np.ndarray]:
    with optional("h5py", "hdf5", str(path)).File(path, "r") as file:
        yield from slices(file[key], spans)
