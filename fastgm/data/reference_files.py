"""A saved reference: an npz of a JSON manifest, a memo's arrays, and the rows if they have no other file."""

import json
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from fastgm.data.fingerprints import byte_blocks, fingerprint_of
from fastgm.data.readers.files import open_files
from fastgm.data.readers.numpy_files import npz_arrays, open_npz
from fastgm.data.readers.paths import is_path
from fastgm.data.reading import reading
from fastgm.data.rows import Rows
from fastgm.data.sample_sets import FingerprintedSet
from fastgm.data.work import Store
from fastgm.errors import InputError

FORMAT_VERSION = 1
MANIFEST, ROWS = "fastgm_reference", "rows"


class Loaded(NamedTuple):
    rows: FingerprintedSet
    # The absolute paths of the rows, or None if the reference holds them itself.
    sources: list[str] | None


def is_reference_file(source: Any) -> bool:
    if not is_path(source):
        return False
    path = os.path.expanduser(source)  # noqa: PTH111 (the Path methods raise on text that is no path)
    if not os.path.isfile(path) or not zipfile.is_zipfile(path):  # noqa: PTH113
        return False
    with reading(str(source)), zipfile.ZipFile(path) as archive:
        return f"{MANIFEST}.npy" in archive.namelist()


def absolute_sources(source: Any) -> list[str]:
    """Joined as text, because a path may end in a pattern or in column names."""
    paths = map(os.path.expanduser, [source] if is_path(source) else source)
    return [os.path.join(Path.cwd(), path) for path in paths]  # noqa: PTH118


def write_reference(
    file: IO[bytes],
    folder: Path,
    rows: FingerprintedSet,
    sources: list[str] | None,
    extras: Mapping[str, np.ndarray],
) -> None:
    """`folder` is where the file will lie, and `extras` are arrays for other programs."""
    arrays, entries = dict(extras), {}
    for number, (key, entry) in enumerate(rows.store.entries.items()):
        entries[key] = {name: f"memo_{number}_{name}" for name in entry}
        arrays |= {member: entry[name] for name, member in entries[key].items()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "fingerprint": rows.fingerprint,
        # Relative first, so that a folder holding both the reference and its rows can be moved.
        "locations": [[os.path.relpath(path, folder) for path in sources], sources] if sources else [],
        "columns": rows.columns,
        "memo": entries,
    }
    arrays[MANIFEST] = np.array(json.dumps(manifest))
    with zipfile.ZipFile(file, "w") as archive:
        # First, so that they stay in place for whoever has them open when a reference is saved again.
        if not sources:
            with archive.open(f"{ROWS}.npy", "w", force_zip64=True) as out:
                _write_rows(out, rows)
        for member, array in arrays.items():
            with archive.open(f"{member}.npy", "w", force_zip64=True) as out:
                np.lib.format.write_array(out, np.asarray(array), allow_pickle=False)


def _write_rows(out: IO[bytes], rows: Rows) -> None:
    header = {"descr": rows.dtype.str, "fortran_order": False, "shape": tuple(map(int, rows.shape))}
    np.lib.format.write_array_header_1_0(out, header)
    for block in byte_blocks(rows):
        out.write(block)


def read_reference(source: Any) -> Loaded:
    """Refuses a reference whose rows are gone or have changed."""
    path = Path(source).expanduser()
    with reading(str(source)):
        manifest = json.loads(npz_arrays(path, [MANIFEST])[MANIFEST].item())
        if manifest["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{source} is a reference of format version {manifest['format_version']!r}, "
                f"but this fastgm reads version {FORMAT_VERSION}"
            )
        rows, sources = _find_rows(path, manifest)
        arrays = npz_arrays(
            path, [member for entry in manifest["memo"].values() for member in entry.values()]
        )
        # An entry that lacks an array is left out, and so computed again.
        memo = {
            _versioned(key): {name: arrays[member] for name, member in entry.items()}
            for key, entry in manifest["memo"].items()
            if arrays.keys() >= set(entry.values())
        }
    return Loaded(FingerprintedSet(rows, Store(memo), manifest["fingerprint"]), sources)


def _versioned(key: str) -> str:
    """Version 1 files named their work without a version."""
    names = "median|moments|own nearest|edge weights|kernel moments"
    return re.sub(rf"^((?:baseline/\d+/\w+/)?(?:{names}))(?=/|$)", r"\1@1", key)


def _find_rows(path: Path, manifest: dict[str, Any]) -> tuple[Rows, list[str] | None]:
    if not manifest["locations"]:
        rows = open_npz(path, ROWS)
        rows.name, rows.columns = str(path), manifest["columns"] and tuple(manifest["columns"])
        if fingerprint_of(rows) != manifest["fingerprint"]:
            raise InputError(f"{path} is corrupt: its rows do not match their fingerprint")
        return rows, None
    folder, problems = path.resolve().parent, []
    places = [[os.path.join(folder, each) for each in place] for place in manifest["locations"]]  # noqa: PTH118
    for sources in {tuple(map(os.path.normpath, place)): place for place in places}.values():
        try:
            rows = open_files(sources[0] if len(sources) == 1 else sources, str(path))
        except InputError as error:
            problems.append(f"cannot be read: {error}")
            continue
        if fingerprint_of(rows) == manifest["fingerprint"]:
            return rows, sources
        problems.append(f"have changed in {rows.name}; make the reference again")
    raise InputError(f"the rows of the reference {path} {problems[0]}")
