"""Saves the totals of a pass, so that a run can resume.

Tasks are merged in the plan's order, so the totals and a count of tasks are all there is to save.
A file is named by a hash of everything that the pass depends on. Other data, settings or code
therefore never meet it, and one folder can serve any number of passes and runs.
"""

import hashlib
import pickle
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from pathlib import Path
from time import monotonic
from typing import Any

import numba
import numpy as np

from fastgm.data import Rows
from fastgm.data.fingerprints import BLOCK_BYTES, fingerprint_of
from fastgm.data.writing import replacing
from fastgm.engine.pairs.plan import blocks
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.identity import code_identity
from fastgm.engine.tasks.runner import run_tasks
from fastgm.errors import InputError, WriteError
from fastgm.simd.processor import INSTRUCTIONS

FORMAT_VERSION = 1
SAVE_SECONDS = 10.0
# Large totals are saved less often, to keep saving to this share of the time.
SAVING_SHARE = 0.02


def run_resumable[Task, Outcome](
    function: Callable[[Task], Outcome],
    tasks_from: Callable[[int], Iterable[Task]],
    merge: Callable[[Task, Outcome], None],
    *,
    totals: Any,
    inputs: Any,
    label: str,
    total: int,
    amount: Callable[[Task], int] = lambda _: 1,
    task_bytes: int = 0,
    uses_blas: bool = False,
) -> None:
    """`run_tasks`, saved and resumed if the settings name a checkpoint folder.

    tasks_from: the tasks that remain after this many.
    totals: all that `merge` changes: an array, or a tuple or object with arrays in it at any depth.
    inputs: the rows, arrays and values that the outcomes depend on, as far as they are not in `totals`.
    """
    options: dict[str, Any] = {
        "label": label,
        "amount": amount,
        "task_bytes": task_bytes,
        "uses_blas": uses_blas,
    }
    folder = settings.current().checkpoint
    if folder is None:
        run_tasks(function, tasks_from(0), merge, total=total, **options)
        return
    checkpoint = Checkpoint(folder, totals, (inputs, total))
    checkpoint.restore()
    left = total - checkpoint.amount_merged
    if not left:
        return

    def merge_and_note(task: Task, outcome: Outcome) -> None:
        merge(task, outcome)
        checkpoint.note_merged(amount(task))

    tasks = tasks_from(checkpoint.tasks_merged)
    run_tasks(function, tasks, merge_and_note, total=left, **options)
    checkpoint.save()


class Checkpoint:
    """Made before any task is merged. Whatever in the totals never changes is only hashed, not saved."""

    def __init__(self, folder: Path, totals: Any, inputs: Any) -> None:
        self.totals = totals
        self.tasks_merged = self.amount_merged = 0
        self._at_start = _digests(totals)
        code = FORMAT_VERSION, code_identity(), np.__version__, numba.__version__, INSTRUCTIONS.name
        key = hashlib.sha256(repr((code, _digests(inputs), self._at_start)).encode()).hexdigest()[:32]
        self.path = folder / f"pass-{key}.npz"
        self._due, self._has_warned = monotonic() + SAVE_SECONDS, False

    def restore(self) -> None:
        if not self.path.exists():
            return
        totals = dict(leaves(self.totals))
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
                if saved["format_version"] != FORMAT_VERSION:
                    raise ValueError("unknown format version")
                self.tasks_merged, self.amount_merged = map(int, saved["merged"])
                for name in saved["changed"].tolist():
                    totals[name][...] = saved[name]
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"checkpoint {self.path} is damaged ({error}); delete it") from None

    def note_merged(self, amount: int) -> None:
        self.tasks_merged += 1
        self.amount_merged += amount
        if monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        start = monotonic()
        changed = {
            name: value for name, value in leaves(self.totals) if _digest(value) != self._at_start.get(name)
        }
        for name, value in changed.items():
            if name not in self._at_start or not isinstance(value, np.ndarray):
                raise TypeError(f"{name} changes during a pass, so must be an array from its start")
        # As text: a count of pairs can exceed 64 bits.
        merged = [str(self.tasks_merged), str(self.amount_merged)]
        try:
            with replacing(self.path) as file:
                np.savez(file, format_version=FORMAT_VERSION, merged=merged, changed=list(changed), **changed)
        except WriteError as error:
            # The pass itself is sound, its last save is whole, and the next one may succeed.
            if not self._has_warned:
                warnings.warn(f"{error}; the run goes on without this checkpoint", stacklevel=1)
            self._has_warned = True
        self._due = monotonic() + max(SAVE_SECONDS, (monotonic() - start) / SAVING_SHARE)


def leaves(value: Any, name: str = "", seen: dict[int, str] | None = None) -> Iterator[tuple[str, Any]]:
    """The arrays, rows and plain values in an object, by name. Shared arrays and rows are given once."""
    seen = {} if seen is None else seen
    name = name or type(value).__name__
    if isinstance(value, np.ndarray | Rows):
        first_name = seen.setdefault(id(value), name)
        yield name, value if first_name == name else first_name
        return
    if isinstance(value, tuple | list):
        members = dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    elif isinstance(value, dict):
        members = value
    elif hasattr(value, "__dict__") and not (callable(value) or isinstance(value, Enum)):
        members = vars(value)
    else:
        yield name, value
        return
    yield name, type(value).__name__
    for key, member in members.items():
        yield from leaves(member, f"{name}.{key}", seen)


def _digests(value: Any) -> dict[str, str]:
    return {name: _digest(leaf) for name, leaf in leaves(value)}


def _digest(value: Any) -> str:
    if isinstance(value, Rows):
        return " ".join(_block_fingerprints(value))
    if not isinstance(value, np.ndarray):
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    digest = hashlib.sha256(f"{value.dtype} {value.shape}".encode())
    digest.update(np.ascontiguousarray(value).data)
    return digest.hexdigest()


def _block_fingerprints(rows: Rows) -> list[str]:
    """Of every value: names, sizes and times of files say too little. In blocks, for threads or a cluster."""
    found: list[str] = []
    size = max(BLOCK_BYTES // (rows.width * rows.dtype.itemsize), 1)
    run_tasks(
        fingerprint_of,
        (rows.section(span.start, span.stop) for span in blocks(len(rows), size)),
        lambda _, fingerprint: found.append(fingerprint),
        label=f"fingerprinting {rows.name}",
        total=len(rows),
        amount=len,
        task_bytes=2 * BLOCK_BYTES,
    )
    return found
