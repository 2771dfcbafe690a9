"""Saves the totals of a pass, so that a run can resume.

Tasks are merged in the plan's order, so the totals and a count of tasks are all there is to save.
A file is named by a hash of everything that the pass depends on. Other data, settings or code
therefore never meet it, and one folder can serve any number of passes and runs.
"""

import hashlib
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from fastgm import __version__
from fastgm.data import Rows
from fastgm.data.writing import replacing
from fastgm.engine.plan import Plan, blocks
from fastgm.engine.runner import run_tasks
from fastgm.errors import InputError
from fastgm.jit import cache_folder
from fastgm.reductions.base import Reduction
from fastgm.simd.processor import LEVEL

FORMAT_VERSION = 1
SAVE_SECONDS = 10.0
# Large totals are saved less often, to keep saving to this share of the time.
SAVING_SHARE = 0.02
HASH_BLOCK_ENTRIES = 2**20


class Checkpoint:
    """Of a reduction that has not started. Its totals must be arrays; what never changes is a setting."""

    def __init__(self, folder: Path, reduction: Reduction, plan: Plan, lanes: Rows, rows: Rows) -> None:
        self.reduction = reduction
        self.tasks_merged = self.pairs_merged = 0
        self._at_start = {name: _digest(value) for name, value in leaves(reduction)}
        code = FORMAT_VERSION, __version__, cache_folder().name, LEVEL.name
        data = _rows_digest(lanes), "the same" if rows is lanes else _rows_digest(rows)
        key = hashlib.sha256(repr((code, plan, data, self._at_start)).encode()).hexdigest()[:32]
        self.path = folder / f"{type(reduction).__name__}-{key}.npz"
        self._due = monotonic() + SAVE_SECONDS
        self._tasks_saved = 0

    def restore(self) -> None:
        if not self.path.exists():
            return
        totals = dict(leaves(self.reduction))
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
                if saved["format_version"] != FORMAT_VERSION:
                    raise ValueError("unknown format version")
                self.tasks_merged, self.pairs_merged = int(saved["tasks_merged"]), int(saved["pairs_merged"])
                for name in saved["changed"].tolist():
                    totals[name][...] = saved[name]
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"checkpoint {self.path} is damaged ({error}); delete it") from None
        self._tasks_saved = self.tasks_merged

    def note_merged(self, pairs: int) -> None:
        self.tasks_merged += 1
        self.pairs_merged += pairs
        if monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        if self.tasks_merged == self._tasks_saved:
            return
        start = monotonic()
        changed = {
            name: value
            for name, value in leaves(self.reduction)
            if _digest(value) != self._at_start.get(name)
        }
        for name, value in changed.items():
            if name not in self._at_start or not isinstance(value, np.ndarray):
                raise TypeError(
                    f"{name} changes during a pass, so must be an array that exists from its start"
                )
        with replacing(self.path) as file:
            np.savez(
                file,
                format_version=FORMAT_VERSION,
                tasks_merged=self.tasks_merged,
                # As text: it can exceed 64 bits.
                pairs_merged=str(self.pairs_merged),
                changed=np.array(list(changed), str),
                **changed,
            )
        self._tasks_saved = self.tasks_merged
        self._due = monotonic() + max(SAVE_SECONDS, (monotonic() - start) / SAVING_SHARE)


def leaves(value: Any, name: str = "", seen: dict[int, str] | None = None) -> Iterator[tuple[str, Any]]:
    """The arrays and plain values in a reduction or a state, by name. A shared array is given once."""
    seen = {} if seen is None else seen
    name = name or type(value).__name__
    if isinstance(value, np.ndarray):
        first_name = seen.setdefault(id(value), name)
        yield name, value if first_name == name else first_name
        return
    if isinstance(value, tuple | list):
        members = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif isinstance(value, dict):
        members = value
    elif hasattr(value, "__dict__") and not (callable(value) or isinstance(value, int | Rows)):
        members = vars(value)
    else:
        yield name, value
        return
    yield name, type(value).__name__
    for key, member in members.items():
        yield from leaves(member, f"{name}.{key}", seen)


def _digest(value: Any) -> str:
    if isinstance(value, Rows):
        return _rows_digest(value)
    if not isinstance(value, np.ndarray):
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    digest = hashlib.sha256(f"{value.dtype} {value.shape}".encode())
    digest.update(np.ascontiguousarray(value).data)
    return digest.hexdigest()


def _rows_digest(rows: Rows) -> str:
    """Of every value: names, sizes and times of files say too little."""
    digest = hashlib.sha256()
    size = max(HASH_BLOCK_ENTRIES // rows.width, 1)
    run_tasks(
        _block_digest,
        (rows.section(span.start, span.stop) for span in blocks(len(rows), size)),
        lambda _, found: digest.update(found.encode()),
        label=f"fingerprinting {rows.name}",
        total=len(rows),
        amount=len,
        task_bytes=2 * size * rows.width * rows.dtype.itemsize,
    )
    return digest.hexdigest()


def _block_digest(block: Rows) -> str:
    return _digest(block.read(0, len(block)))
