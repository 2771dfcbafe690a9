"""A saved reference: an npz of a JSON manifest, stored work, and the rows if they have no other file."""

import json
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np

from fastgm.data.fingerprints import byte_blocks, fingerprint_of
from fastgm.data.readers.files import open_files
from fastgm.data.readers.numpy_files import npz_arrays, open_npz
from fastgm.data.readers.paths import find_files, is_path
from fastgm.data.reading import reading
from fastgm.data.reference_migration import from_version_1
from fastgm.data.rows import Rows
from fastgm.data.sample_sets import SampleSet
from fastgm.data.work import Store
from fastgm.errors import InputError
from fastgm.results import jsonable

FORMAT_VERSION = 2
MANIFEST, ROWS = "fastgm_reference", "rows"


@dataclass
class Origin:
    """How a reference's rows came about."""

    # The absolute paths of the user's samples, if they are files.
    sources: list[str] | None = None
    # The options that were chosen, which `evaluate` then takes as its defaults.
    options: dict[str, Any] = field(default_factory=dict)
    encoder: dict[str, Any] = field(default_factory=lambda: {"name": "raw"})
    encoder_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    # Whether the rows were computed from the samples, and are not those as stored; and the samples' hash.
    is_encoded: bool = False
    items_fingerprint: str | None = None
    # Encoded samples that came from memory. They are not saved.
    held: Any = None

    @property
    def samples(self) -> Any:
        """What the rows were encoded from, or None if that is not at hand."""
        if self.sources:
            return self.sources[0] if len(self.sources) == 1 else self.sources
        return self.held


class SavedSet(SampleSet):
    """A store that outlives a call, so its rows may have changed by the next."""

    def __init__(self, parent: Rows, store: Store, fingerprint: str, made: Origin) -> None:
        super().__init__(parent, store)
        self.fingerprint, self.made = fingerprint, made

    def checked(self) -> SampleSet:
        """The same rows and store, for the length of one call."""
        if fingerprint_of(self.parent) != self.fingerprint:
            raise InputError(
                f"{self.name} has changed since its reference was made; make the reference again"
            )
        return SampleSet(self.parent, self.store)


def is_reference_file(source: Any) -> bool:
    if not is_path(source):
        return False
    path = os.path.expanduser(source)  # noqa: PTH111 (the Path methods raise on text that is no path)
    if not os.path.isfile(path) or not zipfile.is_zipfile(path):  # noqa: PTH113
        return False
    with reading(str(source)), zipfile.ZipFile(path) as archive:
        return f"{MANIFEST}.npy" in archive.namelist()


def open_reference(source: Any) -> tuple[SavedSet, SampleSet] | None:
    """A reference or its file, and its checked rows. None for any other source."""
    if isinstance(source, SavedSet):
        return source, source.checked()
    if not is_reference_file(source):
        return None
    saved = _read(source)
    return saved, SampleSet(saved.parent, saved.store)


def stored_samples(source: Any) -> Any:
    """What a reference stands for where values are scored as stored. Other sources pass through."""
    if not (opened := open_reference(source)):
        return source
    saved, rows = opened
    if saved.made.is_encoded and saved.made.samples is None:
        raise InputError(
            f"the reference {saved.name} holds {saved.made.encoder['name']} features, which only evaluate "
            "can match; make it with features='raw' for other functions"
        )
    return saved.made.samples if saved.made.is_encoded else rows


def absolute_sources(source: Any) -> list[str]:
    """Joined as text, because a path may end in a pattern or in column names."""
    paths = map(os.path.expanduser, [source] if is_path(source) else source)
    return [os.path.join(Path.cwd(), path) for path in paths]  # noqa: PTH118


def write_reference(file: IO[bytes], folder: Path, rows: SavedSet, extras: Mapping[str, np.ndarray]) -> None:
    """`folder` is where the file will lie, and `extras` are arrays for other programs."""
    made, sources = rows.made, rows.made.sources
    arrays = {**extras, **{f"encoder_{name}": array for name, array in made.encoder_arrays.items()}}
    index = {}
    for number, (key, entry) in enumerate(rows.store.entries.items()):
        index[key] = {name: f"work_{number}_{name}" for name in entry}
        arrays |= {member: entry[name] for name, member in index[key].items()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "fingerprint": rows.fingerprint,
        # Relative first, so that a folder holding both the reference and its rows can be moved.
        "locations": [[os.path.relpath(path, folder) for path in sources], sources] if sources else [],
        "columns": rows.columns,
        **{
            name: jsonable(getattr(made, name))
            for name in ("options", "encoder", "is_encoded", "items_fingerprint")
        },
        "encoder_arrays": list(made.encoder_arrays),
        "work": index,
    }
    arrays[MANIFEST] = np.array(json.dumps(manifest))
    with zipfile.ZipFile(file, "w") as archive:
        # First, so that they stay in place for whoever has them open when a reference is saved again.
        if made.is_encoded or not sources:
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


def _read(source: Any) -> SavedSet:
    """Refuses a reference whose rows are gone or have changed."""
    path = Path(source).expanduser()
    with reading(str(source)):
        manifest = json.loads(npz_arrays(path, [MANIFEST])[MANIFEST].item())
        if manifest["format_version"] == 1:
            manifest = from_version_1(manifest)
        elif manifest["format_version"] != FORMAT_VERSION:
            raise InputError(
                f"{source} is a reference of format version {manifest['format_version']!r}, "
                f"but this fastgm reads up to {FORMAT_VERSION}"
            )
        rows, sources = _find_rows(path, manifest)
        of_encoder = {name: f"encoder_{name}" for name in manifest["encoder_arrays"]}
        members = [member for entry in (*manifest["work"].values(), of_encoder) for member in entry.values()]
        arrays = npz_arrays(path, members)
        # An entry that lacks an array is left out, and so computed again.
        entries = {
            key: {name: arrays[member] for name, member in entry.items()}
            for key, entry in manifest["work"].items()
            if arrays.keys() >= set(entry.values())
        }
        made = Origin(
            sources,
            encoder_arrays={name: arrays[member] for name, member in of_encoder.items()},
            **{name: manifest[name] for name in ("options", "encoder", "is_encoded", "items_fingerprint")},
        )
    return SavedSet(rows, Store(entries), manifest["fingerprint"], made)


def _find_rows(path: Path, manifest: dict[str, Any]) -> tuple[Rows, list[str] | None]:
    folder, problems = path.resolve().parent, []
    joined = [[os.path.join(folder, each) for each in place] for place in manifest["locations"]]  # noqa: PTH118
    places = list({tuple(map(os.path.normpath, place)): place for place in joined}.values())
    if manifest["is_encoded"] or not places:
        rows = open_npz(path, ROWS)
        rows.name, rows.columns = str(path), manifest["columns"] and tuple(manifest["columns"])
        if fingerprint_of(rows) != manifest["fingerprint"]:
            raise InputError(f"{path} is corrupt: its rows do not match their fingerprint")
        return rows, next(filter(_exist, places), None)
    for sources in places:
        try:
            rows = open_files(sources[0] if len(sources) == 1 else sources, str(path))
        except InputError as error:
            problems.append(f"cannot be read: {error}")
            continue
        if fingerprint_of(rows) == manifest["fingerprint"]:
            return rows, sources
        problems.append(f"have changed in {rows.name}; make the reference again")
    raise InputError(f"the rows of the reference {path} {problems[0]}")


def _exist(sources: list[str]) -> bool:
    with suppress(InputError):
        return all(Path(each).exists() or find_files(each) for each in sources)
    return False
