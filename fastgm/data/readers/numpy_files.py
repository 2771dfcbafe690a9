"""`.npy` and `.npz` files. Headers are read by NumPy; pickles are never read."""

import itertools
import operator
import struct
import zipfile
import zlib
from collections.abc import Generator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

import numpy as np

from fastgm.data.readers.decoded import DecodedRows, rows_per_block, spill
from fastgm.data.readers.mapped import FileLayout, MappedRows
from fastgm.data.readers.pages import map_file
from fastgm.data.readers.stored_moments import is_mean_and_covariance, moment_keys
from fastgm.data.reading import choose_key
from fastgm.data.rows import Rows, check_samples, is_real
from fastgm.errors import InputError

# A zip member's local header ends with the lengths of the two fields that precede its data.
LOCAL_HEADER = struct.Struct("<26xHH")
DEFLATE_MAX_RATIO = 1032
# A larger member is mapped unchecked, like a .npy file, since a run may read only a sample of it.
MOST_CHECKED_BYTES = 2**30


def open_npy(path: Path, key: str | None) -> Rows:
    return MappedRows(str(path), path, _npy_layout(path, key))


def npy_labels(path: Path, key: str | None) -> np.ndarray:
    _npy_layout(path, key)
    return np.load(path, allow_pickle=False)


def open_npz(path: Path, key: str | None) -> Rows:
    with zipfile.ZipFile(path) as archive:
        layouts = _layouts(archive)
        key = choose_key(str(path), key, layouts, _moment_keys(archive, layouts))
        name, layout = f"{path}:{key}", layouts[key]
        member = _checked_member(archive, key, layout)
    check_samples(name, layout.shape, layout.dtype)
    if member.compress_type != zipfile.ZIP_STORED:
        decode = partial(_inflate, path.absolute(), member.filename, layout)
        return DecodedRows(name, layout.shape, layout.dtype, decode, None)
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths = LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))
        start = file.tell() + sum(lengths)
    layout, status = replace(layout, offset=start + layout.offset), path.stat()
    layout.require_within(status.st_size, name)
    # A saved reference's rows have a fingerprint, which is quicker.
    if member.file_size <= MOST_CHECKED_BYTES and "fastgm_reference" not in layouts:
        version = status.st_ino, status.st_ctime_ns
        if _checksum(path.absolute(), start, member.file_size, version) != member.CRC:
            raise InputError(f"{name} is corrupt: its values do not match their checksum")
    return MappedRows(name, path, layout)


def npz_labels(path: Path, key: str | None) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        layouts = _layouts(archive)
        flat = {each: layout for each, layout in layouts.items() if len(layout.shape) == 1 and key is None}
        key = choose_key(str(path), key, flat or layouts)
        return _load(archive, key, layouts[key])


def npz_arrays(path: Path, keys: list[str]) -> dict[str, np.ndarray]:
    """Those of the named arrays that the file has."""
    with zipfile.ZipFile(path) as archive:
        layouts = _layouts(archive)
        return {key: _load(archive, key, layouts[key]) for key in keys if key in layouts}


def npz_moments(path: Path, key: str | None) -> tuple[np.ndarray, np.ndarray] | None:
    with zipfile.ZipFile(path) as archive:
        layouts = _layouts(archive)
        pairs = _moment_keys(archive, layouts)
        sure = dict(pair for pair in pairs if is_mean_and_covariance(pair, pairs))
        key = key or _default_mean(layouts, sure)
        if key is None or key not in sure:
            return None
        mean, covariance = (_load(archive, each, layouts[each]) for each in (key, sure[key]))
    mean = mean[0] if mean.shape[:-1] == (1,) else mean
    if mean.ndim != 1 or not mean.size or covariance.shape != mean.shape * 2:
        raise InputError(
            f"{path} has moments of shapes {mean.shape} and {covariance.shape}, not (d,) and (d, d)"
        )
    if not all(is_real(moment.dtype) and np.isfinite(moment).all() for moment in (mean, covariance)):
        raise InputError(f"{path} has moments that are not finite real numbers")
    return mean.astype(np.float64), covariance.astype(np.float64)


@lru_cache(maxsize=64)
def _checksum(path: Path, start: int, size: int, version: tuple[int, int]) -> int:
    """`version` only keys the cache, as one run may open a file several times."""
    with path.open("rb") as file:
        return zlib.crc32(map_file(file, path.stat().st_size)[start : start + size].data)


def _header(file: IO[bytes]) -> FileLayout:
    major, _ = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    strides = tuple(itertools.accumulate(shape[:-1], operator.mul, initial=dtype.itemsize))
    return FileLayout(file.tell(), shape, dtype, strides if fortran_order else None)


def _check(layout: FileLayout, available: int, name: str) -> None:
    if layout.dtype.hasobject:
        raise InputError(f"{name} holds pickled objects, which are never loaded; save a plain array")
    layout.require_within(available, name)


def _npy_layout(path: Path, key: str | None) -> FileLayout:
    if key is not None:
        raise InputError(f"{path} holds a single array, so takes no :{key}")
    with path.open("rb") as file:
        layout = _header(file)
        _check(layout, path.stat().st_size, str(path))
        file.seek(layout.offset + layout.size)
        if file.read(8).startswith(np.lib.format.MAGIC_PREFIX):
            raise InputError(f"{path} holds several arrays, one after another; save each in its own file")
    return layout


def _layouts(archive: zipfile.ZipFile) -> dict[str, FileLayout]:
    layouts = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            with archive.open(member) as file:
                layouts[member.removesuffix(".npy")] = _header(file)
    return layouts


def _moment_keys(archive: zipfile.ZipFile, layouts: dict[str, FileLayout]) -> list[tuple[str, str]]:
    return moment_keys(layouts, lambda key: _load(archive, key, layouts[key]))


def _default_mean(layouts: dict[str, FileLayout], covariances: dict[str, str]) -> str | None:
    """The key of the mean that the file stands for, if it stands for moments."""
    moments = {*covariances, *covariances.values()}
    axes = max((len(layout.shape) for key, layout in layouts.items() if key not in moments), default=0)
    # Moments stored beside images describe features of them, so must be asked for by name.
    if "mu" in covariances and axes <= 2:
        return "mu"
    # Under other names, those beside samples may be for normalising them.
    return next(iter(covariances)) if len(covariances) == 1 and axes < 2 else None


def _checked_member(archive: zipfile.ZipFile, key: str, layout: FileLayout) -> zipfile.ZipInfo:
    member = archive.getinfo(f"{key}.npy")
    _check(
        layout, min(member.file_size, member.compress_size * DEFLATE_MAX_RATIO), f"{archive.filename}:{key}"
    )
    return member


def _load(archive: zipfile.ZipFile, key: str, layout: FileLayout) -> np.ndarray:
    with archive.open(_checked_member(archive, key, layout)) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _inflate(
    path: Path, member: str, layout: FileLayout, spans: list[tuple[int, int]]
) -> Generator[np.ndarray]:
    step = rows_per_block(layout.shape)
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        whole = None
        if layout.strides:
            # In Fortran order no row is complete before the end.
            pieces = (np.frombuffer(piece, np.uint8) for piece in iter(partial(file.read, 1 << 22), b""))
            whole = layout.view(spill(pieces, np.dtype(np.uint8)))
        for start, stop in spans:
            for first in range(start, stop, step):
                part = layout.rows(first, min(first + step, stop))
                if whole is None:
                    file.seek(part.offset)
                    yield np.frombuffer(file.read(part.size), part.dtype).reshape(part.shape)
                else:
                    yield whole[first : first + part.shape[0]]
