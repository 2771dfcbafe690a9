"""From a path as the user writes it to the files that it means."""

import glob
import os
import re
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

from fastgm.data.file_guard import InputFiles, note_input, same_file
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
SPLIT = re.compile(
    r"(?i)(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id|idation)?|dev|eval|holdout|real|fake|generated|synthetic)"
    r"(?:set)?(?![a-z])"
)
DIGITS = re.compile(r"(\d+)")
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


def is_path(source: object) -> TypeGuard[Any]:
    return isinstance(source, str | os.PathLike)


def is_paths(source: Any) -> bool:
    """Whether `source` is a path or a list of paths."""
    return is_path(source) or (
        isinstance(source, list | tuple) and bool(source) and all(map(is_path, source))
    )


def find_files(source: Any) -> list[tuple[Path, str | None]]:
    """Each file that a path or list of paths means, with whatever followed its colon."""
    found: list[tuple[Path, str | None]] = []
    for text in _texts(source):
        with reading(text):
            location, selector = split_selector(text)
            paths = _files_at(location)
        note_files(location, paths)
        found += [(path, selector) for path in paths]
    return found


def note_source(source: Any) -> None:
    """Tell the guard of a path or list of paths, as far as they can still be found."""
    for text in _texts(source):
        location, paths = None, []
        with suppress(InputError, OSError):
            location, _ = split_selector(text)
            paths = _files_at(location)
        if location:
            note_files(location, paths)


def note_files(location: str, paths: list[Path], *, subfolders: bool = False) -> None:
    """Tell the guard that the file, folder or pattern at `location` was read as these files."""
    absolute = os.path.join(glob.escape(os.getcwd()), location)  # noqa: PTH109, PTH118
    if not os.path.exists(location):  # noqa: PTH110
        would_include = partial(_pattern_includes, absolute)
    else:
        would_include = partial(_folder_includes, Path(location).absolute(), subfolders)
    note_input(InputFiles(location, paths, would_include))
    for store in (path for path in paths if path.suffix == ".zarr" and path != Path(location)):
        note_files(str(store), [])


def split_selector(text: str) -> tuple[str, str | None]:
    """The file, folder or pattern that `text` starts with, and what follows its colon."""
    # Both paths and column names may hold colons, so the file system decides: the longest path wins.
    colons = [colon.start() for colon in re.finditer(":", text)]
    for end in [len(text), *reversed(colons)]:
        location = os.path.expanduser(text[:end])  # noqa: PTH111
        # Path.exists raises on a long list of columns.
        if os.path.exists(location) or next(glob.iglob(location, recursive=True), None):  # noqa: PTH110, PTH207
            return location, text[end + 1 :] or None
    raise InputError(f"no file matches {text!r}")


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


def _texts(source: Any) -> list[str]:
    return [os.fsdecode(each) for each in ([source] if is_path(source) else source)]


def _files_at(location: str) -> list[Path]:
    if not os.path.exists(location):  # noqa: PTH110
        return sorted(set(map(Path, glob.glob(location, recursive=True))), key=natural_order)  # noqa: PTH207
    path = Path(location)
    return _shards(path) if path.is_dir() and not _is_zarr(path) else [path]


def _pattern_includes(pattern: str, path: Path) -> bool:
    folders, name = os.path.split(pattern)
    if name == "**":
        folders, name = pattern, "*"
    matches = glob.iglob(folders + os.sep, recursive=True)  # noqa: PTH207
    return fnmatch(path.name, name) and any(same_file(path.parent, folder) for folder in matches)


def _folder_includes(folder: Path, subfolders: bool, path: Path) -> bool:
    if _is_zarr(folder):
        return any(same_file(folder, parent) for parent in path.parents)
    parents = path.parents if subfolders else [path.parent]
    return _is_shard(path) and any(same_file(folder, parent) for parent in parents)


def _is_shard(path: Path) -> bool:
    # In a folder, .txt files are notes and captions.
    return path.name[0] != "." and (suffix := path.suffix.lower()) in FORMATS and suffix != ".txt"


def _shards(folder: Path) -> list[Path]:
    entries = sorted((path for path in folder.iterdir() if path.name[0] != "."), key=natural_order)
    by_format: dict[str, list[Path]] = {}
    for path in filter(_is_shard, entries):
        by_format.setdefault(FORMATS[path.suffix.lower()], []).append(path)
    if "image" in by_format and len(by_format["image"]) > len(by_format.get("text", [])):
        by_format.pop("text", None)  # Such as metadata.csv.
    for kind, paths in by_format.items():
        refuse_mixed_splits(folder, paths, kind)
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


def refuse_mixed_splits(folder: Path, paths: list[Path], kind: str) -> None:
    splits: dict[tuple[str, ...], Path] = {}
    for path in paths:
        words = tuple(word.lower() for word in SPLIT.findall(path.stem))
        # An image may be named after its prompt, and show a train.
        if kind == "image" and not words:
            return
        splits.setdefault(words, path)
    splits.pop((), None)
    if len(splits) > 1:
        first = next(iter(splits.values()))
        raise InputError(
            f"{folder} mixes the splits {listing('_'.join(words) for words in splits)}; choose one, as in "
            f"'{folder}/*{SPLIT.findall(first.stem)[0]}*{first.suffix}', or pool them with "
            f"'{folder}/*{first.suffix}'"
        )


def _is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / marker).exists() for marker in ZARR_MARKERS)


def natural_order(path: Path) -> tuple[list, str]:
    pieces: list[Any] = DIGITS.split(path.as_posix())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, str(path)
