"""From paths to rows: the reader for each format, and shards joined into one set."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.matching import matched
from fastgm.data.readers import array_stores, hdf5_files, numpy_files, parquet_files, text_files
from fastgm.data.readers.image_files import open_images
from fastgm.data.readers.image_sets import find_images, has_nested_images
from fastgm.data.readers.paths import find_files, format_of, is_path, is_paths
from fastgm.data.reading import reading
from fastgm.data.rows import Rows, concatenate
from fastgm.errors import InputError

READERS = {
    "npy": numpy_files.open_npy,
    "npz": numpy_files.open_npz,
    "safetensors": array_stores.open_safetensors,
    "hdf5": hdf5_files.open_hdf5,
    "zarr": array_stores.open_zarr,
    "parquet": parquet_files.open_parquet,
    "text": text_files.open_text,
}
LABEL_READERS = {
    "npy": numpy_files.npy_labels,
    "npz": numpy_files.npz_labels,
    "parquet": parquet_files.parquet_labels,
    "text": text_files.text_labels,
}


def open_files(source: Any, name: str) -> Rows:
    """The rows of a path or list of paths. `name` is the argument's."""
    name = str(source) if is_path(source) else name
    if has_nested_images(source):
        return open_images(name, find_images(source))
    parts: list[Rows] = []
    for kind, files in itertools.groupby(find_files(source), lambda file: format_of(file[0])):
        if kind == "image":
            parts.append(open_images(name, list(dict.fromkeys(path for path, _ in files))))
            continue
        for path, selector in files:
            with reading(str(path)):
                parts.append(READERS[kind](path, selector))
    # An empty shard may not know its width.
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    first = parts[0]
    if len(first.shape) == 1 and len(first) > 1 and all(part.shape == first.shape for part in parts):
        raise InputError(
            f"each file of {name} holds {len(first)} numbers, which could be one sample or {len(first)}; "
            f"save them with shape (1, {len(first)}) or ({len(first)}, 1)"
        )
    return concatenate(matched(parts), name)


def read_labels(source: Any) -> np.ndarray:
    parts = []
    for path, selector in find_files(source):
        if (kind := format_of(path)) not in LABEL_READERS:
            raise InputError(f"{path} cannot give labels; use .npy, .npz, CSV or Parquet")
        with reading(str(path)):
            parts.append(np.atleast_1d(LABEL_READERS[kind](path, selector)))
    return np.concatenate(parts)


def npz_source(source: Any) -> tuple[Path, str | None] | None:
    """The file and key, if `source` means exactly one npz."""
    if not is_paths(source) or has_nested_images(source):
        return None
    (path, key), *others = find_files(source)
    return None if others or format_of(path) != "npz" else (path, key)


def stored_moments(source: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The float64 mean and covariance in an npz, for the Fréchet distance; None for any other source.

    An ADM reference holds pixels beside the moments of their Inception features. It stands for
    the pixels, unless it is named as `file.npz:mu` or `file.npz:mu_s`.
    """
    if (found := npz_source(source)) is None:
        return None
    path, key = found
    with reading(str(path)):
        return numpy_files.npz_moments(path, key)
