"""HDF5 files, through h5py. The library fills in whatever is missing, so that is checked here."""

import math
from collections.abc import Generator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.file_guard import InputFiles, note_input
from fastgm.data.readers.sliced import choose_array, sliced_rows, slices
from fastgm.data.reading import optional
from fastgm.data.rows import Rows, check_samples
from fastgm.errors import InputError


def open_hdf5(path: Path, key: str | None) -> Rows:
    h5py = optional("h5py", "hdf5", str(path))
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit_links(names.append)
        if key is not None and key in file:
            names.insert(0, key.lstrip("/"))  # The visit does not follow links to groups.
        datasets: dict[Any, str] = {}
        for name in names:
            if (found := file.get(name)) is None and (key is None or name == key.lstrip("/")):
                link = file.get(name, getlink=True)
                target = f"{getattr(link, 'filename', path)}:{link.path}"
                raise InputError(f"{path}:{name} is a link to {target}, which is missing")
            if isinstance(found, h5py.Dataset):
                datasets.setdefault(found, name)  # Several links may lead to one dataset.
        key = choose_array(path, key, {name: dataset for dataset, name in datasets.items()})
        require_whole(f"{path}:{key}", file[key])
        return sliced_rows(f"{path}:{key}", file[key], partial(_slices, path.absolute(), key))


def dataset_rows(name: str, dataset: Any) -> Rows:
    """An h5py dataset. A saved one is read through its path, so that it pickles and holds nothing open."""
    require_whole(name, dataset)
    file, path = dataset.file, Path(dataset.file.filename).absolute()
    is_saved = file.driver in ("sec2", "windows") and file.mode == "r" and path.is_file()
    return sliced_rows(name, dataset, partial(_slices, path, dataset.name) if is_saved else None)


def require_whole(name: str, dataset: Any) -> None:
    """Refuse a dataset with parts that were never written or are gone. Tells the guard of its files."""
    check_samples(name, dataset.shape or (), dataset.dtype)
    note_input(InputFiles(name, [Path(dataset.file.filename)]))
    if dataset.is_virtual:
        _require_sources(name, dataset)
    elif dataset.external:
        _require_raw_files(name, dataset)
    elif dataset.chunks:
        total = math.prod(
            -(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True)
        )
        if (missing := total - dataset.id.get_num_chunks()) > 0:
            raise InputError(f"{missing:,} of the {total:,} chunks of {name} were never written")
    elif dataset.size and not dataset.id.get_storage_size():
        raise InputError(f"{name} was never written")


def _require_sources(name: str, dataset: Any) -> None:
    h5py, own = optional("h5py", "hdf5", name), Path(dataset.file.filename)
    covered = 0
    for space, file_name, key, _ in dataset.virtual_sources():
        # Where the library looks, in its order.
        places = [own.parent / file_name, Path(file_name), own.parent / Path(file_name).name]
        path = own if file_name == "." else next(filter(Path.is_file, places), None)
        if path is None:
            raise InputError(f"{name} is a virtual dataset whose source {file_name} is missing")
        with nullcontext(dataset.file) if path == own else h5py.File(path, "r") as file:
            source = file.get(key)
            if not isinstance(source, h5py.Dataset) or source.size < space.get_select_npoints():
                raise InputError(
                    f"{name} is a virtual dataset whose source {path}:{key} is missing or too short"
                )
            require_whole(f"{path}:{key}", source)
        covered += space.get_select_npoints()
    if covered < dataset.size:
        raise InputError(
            f"{name} is a virtual dataset with sources for only {covered / dataset.size:.0%} of it"
        )


def _require_raw_files(name: str, dataset: Any) -> None:
    left = dataset.nbytes
    for file_name, offset, size in dataset.external:
        path, needed = Path(file_name), min(size, left)
        note_input(InputFiles(name, [path]))
        if needed and (not path.is_file() or path.stat().st_size < offset + needed):
            raise InputError(f"the values of {name} lie in {path}, which is missing or too short")
        left -= needed


def _slices(path: Path, key: str, spans: list[tuple[int, int]]) -> Generator[np.ndarray]:
    with optional("h5py", "hdf5", str(path)).File(path, "r") as file:
        yield from slices(file[key], spans)
