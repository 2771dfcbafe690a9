"""From a path as the user writes it to the files that it means."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from fastgm.data.reading import listing, reading
from fastgm.errors import InputError

FORMATS = {
    ".npy": "npy",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".zarr": "zarr",
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "hdf5"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "text"),
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".webp", ".bmp"], "image"),
}
PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def is_paths(source: Any) -> bool:
    """Whether `source` is a path or a list of paths."""
    return is_path(source) or (
        isinstance(source, list | tuple) and bool(source) and all(map(is_path, source))
    )


def find_files(source: Any) -> list[tuple[Path, str | None]]:
    """Each file that a path or list of paths means, with whatever followed its colon."""
    found: list[tuple[Path, str | None]] = []
    for each in [source] if is_path(source) else source:
        text = os.fsdecode(each)
        with reading(text):
            paths, selector = _resolve(text)
        found += [(path, selector) for path in paths]
    return found


def format_of(path: Path) -> str:
    if _is_zarr(path):
        return "zarr"
    if path.is_dir():
        raise InputError(f"{path} is a folder; a pattern must match files, as in {path / '*.npy'}")
    suffix = path.suffix.lower()
    if suffix in PICKLES:
        raise InputError(f"{path} is a pickle, which is never loaded; save the array as .npy or .safetensors")
    if suffix not in FORMATS:
        raise InputError(f"{path} has an unknown extension; use one of {' '.join(FORMATS)}")
    return FORMATS[suffix]


def _resolve(text: str) -> tuple[list[Path], str | None]:
    # Both paths and column names may hold colons, so the file system decides which one splits.
    splits = [(text, ""), *((text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text))]
    for location, selector in splits:
        location = os.path.expanduser(location)  # noqa: PTH111
        if os.path.exists(location):  # noqa: PTH110 (Path.exists raises on a long list of columns)
            path = Path(location)
            return _shards(path) if path.is_dir() and not _is_zarr(path) else [path], selector or None
        if matches := glob.glob(location, recursive=True):  # noqa: PTH207
            return sorted(set(map(Path, matches)), key=_natural_order), selector or None
    raise InputError(f"no file matches {text!r}")


def _shards(folder: Path) -> list[Path]:
    entries = sorted((path for path in folder.iterdir() if path.name[0] != "."), key=_natural_order)
    by_format: dict[str, list[Path]] = {}
    for path in entries:
        # In a folder, .txt files are notes and captions.
        if (suffix := path.suffix.lower()) in FORMATS and suffix != ".txt":
            by_format.setdefault(FORMATS[suffix], []).append(path)
    if "image" in by_format and len(by_format["image"]) > len(by_format.get("text", [])):
        by_format.pop("text", None)  # Such as metadata.csv.
    if len(by_format) > 1:
        patterns = [str(folder / f"*{paths[0].suffix}") for paths in by_format.values()]
        raise InputError(f"{folder} mixes formats; choose one of {listing(patterns)}")
    if by_format:
        return by_format.popitem()[1]
    if subfolders := [path.name for path in entries if path.is_dir()]:
        raise InputError(
            f"{folder} has no data files of its own; name one of its folders ({listing(subfolders)}) "
            f"or a pattern such as {folder / '**' / '*.png'}"
        )
    raise InputError(f"{folder} has no data files ({' '.join(FORMATS)})")


def _is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / marker).exists() for marker in ZARR_MARKERS)


def _natural_order(path: Path) -> tuple[list, str]:
    pieces = re.split(r"(\d+)", path.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], str(path)
