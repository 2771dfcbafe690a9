"""From a folder tree, archive or pattern to its image files, and the classes that their folders name."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.archives import Archive, is_archive
from fastgm.data.readers.image_files import ImageFile
from fastgm.data.readers.paths import (
    FORMATS,
    SPLIT,
    ZARR_MARKERS,
    is_path,
    is_paths,
    natural_order,
    note_files,
    refuse_mixed_splits,
    split_selector,
)
from fastgm.data.reading import listing, reading
from fastgm.errors import InputError
from fastgm.prefixes import shared_start

# The second line cannot be decoded. Such files are listed so that they are refused and not skipped.
IMAGE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff"}
    | {".avif", ".heic", ".heif", ".jxl", ".jp2", ".ppm", ".pgm"}
)
# Folders that only split a large set, as StyleGAN's and FFHQ's do.
SHARD_FOLDER = re.compile(r"\d{5,}")


def find_images(source: Any) -> list[ImageFile]:
    """Every image of a path or list of paths, in natural order. None at all if it holds other data."""
    found, seen = [], set[tuple[str, str | None]]()
    for location, inner, paths in _located(source):
        files = []
        for path in paths:
            if (key := (str(path), inner)) not in seen:
                seen.add(key)
                files += [ImageFile(path)] if _is_image(path.name) else _members(path, inner)
        if len(files) > 1 and Path(location).exists():  # A pattern pools what it matches on purpose.
            _refuse_splits(location, files)
        found += files
    return found


def holds_images(source: Any) -> bool:
    """Whether `source` is for `find_images`. It opens no file, and stops at a folder's first image."""
    if is_path(source) and os.path.isdir(folder := os.path.expanduser(source)):  # noqa: PTH111, PTH112
        with reading(folder):
            files = () if _holds_other_data(Path(folder)) else _walk(Path(folder), ())
            return any(_is_image(path.name) or is_archive(path) for path in files)
    # Names and patterns of images say so themselves, unless what looks like one follows a colon.
    texts = list(map(os.fsdecode, _paths_in(source)))
    if texts and all(_is_image(text) and ":" not in text[2:] for text in texts):
        return True
    return bool(_located(source))


def has_nested_images(source: Any) -> bool:
    """Whether the images need `find_images`: a listing of the usual formats would miss them, or some."""
    if is_path(source) and os.path.isdir(folder := os.path.expanduser(source)):  # noqa: PTH111, PTH112
        # A folder's own files decide, without a walk through its tree.
        with reading(folder):
            own = _own_suffixes(folder).keys()
        if {FORMATS.get(suffix, "text") for suffix in own} != {"text"} and own & IMAGE_SUFFIXES <= {*FORMATS}:
            return False
        return holds_images(source)
    return any(path.suffix.lower() not in FORMATS for _, _, paths in _located(source) for path in paths)


def folder_labels(files: list[ImageFile]) -> np.ndarray | None:
    """The first folder in which the files' paths differ, if every file lies in one."""
    folders = [file.path.parts[:-1] for file in files]
    depth = len(shared_start(folders))
    if min(map(len, folders)) == depth:
        return None
    labels = [parts[depth] for parts in folders]
    return None if all(map(SHARD_FOLDER.fullmatch, set(labels))) else np.array(labels)


def _paths_in(source: Any) -> Sequence[Any]:
    return [source] if is_path(source) else source if is_paths(source) else []


def _located(source: Any) -> list[tuple[str, str | None, list[Path]]]:
    """For each path: its location, the folder to take from inside its archives, and its files."""
    found = []
    for text in map(os.fsdecode, _paths_in(source)):
        with reading(text):
            location, inner = split_selector(text)
            if not (paths := _files_at(location)) or (inner and _is_image(paths[0].name)):
                return []
        found.append((location, inner, paths))
    return found


def _refuse_splits(location: str, files: list[ImageFile]) -> None:
    """Training and test images are not one set of two classes."""
    labels = folder_labels(files)
    if labels is None and not files[0].archive:
        refuse_mixed_splits(Path(location), [file.path for file in files], "image")
    elif labels is not None and all(map(SPLIT.fullmatch, names := np.unique(labels).tolist())):
        pooled = f", or pool them with '{location}/**/*{files[0].path.suffix}'"
        advice = f", as in {location}:{names[0]}" if files[0].archive else f" of those folders{pooled}"
        raise InputError(f"{location} mixes the splits {listing(names)}; name one{advice}")


def _files_at(location: str) -> list[Path]:
    root = Path(location).absolute()
    if root.is_dir():
        if _holds_other_data(root):
            return []
        files = list(_walk(root, ()))
        paths = [path for path in files if _is_image(path.name)] or list(filter(is_archive, files))
    else:
        matches = [root] if root.exists() else map(Path, glob.iglob(location, recursive=True))  # noqa: PTH207
        paths = list({path.absolute() for path in matches if not path.is_dir()})
        if not all(_is_image(path.name) or is_archive(path) for path in paths):
            return []
    if paths:
        note_files(location, paths, subfolders=True)
    return sorted(paths, key=natural_order)


def _holds_other_data(folder: Path) -> bool:
    """Whether the folder's own files are arrays or tables. A few tables beside images are metadata."""
    if any((folder / marker).exists() for marker in ZARR_MARKERS):
        return True
    own = _own_suffixes(folder)
    formats = {suffix: FORMATS.get(suffix) for suffix in own.keys() - {".txt", *IMAGE_SUFFIXES}}
    if set(formats.values()) - {None, "text"}:
        return True
    tables = sum(own[suffix] for suffix, format in formats.items() if format == "text")
    images = (path for path in _walk(folder, ()) if _is_image(path.name))
    return tables > 0 and sum(1 for _ in zip(range(tables + 1), images, strict=False)) <= tables


def _own_suffixes(folder: str | Path) -> Counter[str]:
    return Counter(_suffix(name) for name in os.listdir(folder) if not _is_hidden(name))  # noqa: PTH208


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """The files below `folder`. Links to folders are followed, as data sets are often built from them."""
    if (resolved := folder.resolve()) in above:
        raise InputError(f"{folder} is a link to a folder that holds it")
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not _is_hidden(entry.name)]
    for entry in entries:
        yield from _walk(folder / entry.name, (*above, resolved)) if entry.is_dir() else [folder / entry.name]


def _members(path: Path, inner: str | None) -> list[ImageFile]:
    archive = Archive(path)
    members = [ImageFile(Path(name), archive, number) for number, name in enumerate(archive.names())]
    images = [
        file for file in members if _is_image(file.path.name) and not any(map(_is_hidden, file.path.parts))
    ]
    if inner and images:
        images = [file for file in images if f"/{inner.strip('/')}/" in f"/{file.path.as_posix()}"]
        if not images:
            raise InputError(f"{path} has no folder {inner!r} with images")
    if not images:
        raise InputError(f"{path} holds no images; unpack other data first")
    return sorted(images, key=lambda file: natural_order(file.path))


def _is_image(name: str) -> bool:
    return _suffix(name) in IMAGE_SUFFIXES


def _suffix(name: str) -> str:
    """Of a name, since making a `Path` of each of a million files takes seconds."""
    dot = name.rfind(".")
    return name[dot:].lower() if dot > 0 else ""


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name == "__MACOSX"
