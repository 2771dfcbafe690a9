"""Keeps a run's outputs apart from its inputs, whichever of the two is named first.

Readers announce what they open with `note_input`, so the guard also knows the files that the user
never typed: a folder's shards, those behind a reference, the targets of HDF5 links.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from fastgm.errors import InputError


@dataclass(frozen=True)
class InputFiles:
    """The files that one source stands for."""

    source: str
    files: Sequence[Path]
    # Whether a new file at this absolute path would be read as part of the source.
    would_include: Callable[[Path], bool] = lambda _: False


@dataclass(frozen=True)
class Destination:
    """A file that is yet to be written."""

    name: str
    path: Path
    # It is a new version of an input, as when work is added to a saved reference.
    is_update: bool = False

    def require_apart(self, read: InputFiles) -> None:
        if self.is_update:
            return
        if self.path.exists() and any(same_file(self.path, file) for file in read.files):
            through = "" if same_file(self.path, read.source) else f", through {read.source}"
            raise InputError(f"{self.name} is also an input{through}; write to another file")
        if read.would_include(self.path):
            raise InputError(f"{self.name} would lie among the shards of {read.source}; use another folder")


@dataclass
class _Run:
    inputs: list[InputFiles] = field(default_factory=list)
    destinations: list[Destination] = field(default_factory=list)


_run: ContextVar[_Run] = ContextVar("fastgm_run")
_reserved: ContextVar[tuple[Destination, ...]] = ContextVar("fastgm_reserved", default=())


def same_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    """By inode, so through any link. A missing file equals nothing."""
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)  # noqa: PTH121
    return False


@contextmanager
def one_run() -> Iterator[None]:
    """Inside, every input is checked against every output. An inner block joins the outer one."""
    token = _run.set(_current())
    try:
        yield
    finally:
        _run.reset(token)


@contextmanager
def reserving(name: str, path: Path) -> Iterator[None]:
    """Inside, no input may be one that a file at `path` would join. For a checkpoint folder."""
    token = _reserved.set((*_reserved.get(), Destination(name, Path(os.path.realpath(path)))))
    try:
        yield
    finally:
        _reserved.reset(token)


def note_input(read: InputFiles) -> None:
    run = _current()
    for destination in (*run.destinations, *_reserved.get()):
        destination.require_apart(read)
    run.inputs.append(read)


def note_destination(destination: Destination) -> None:
    run = _current()
    for read in run.inputs:
        destination.require_apart(read)
    run.destinations.append(destination)


def note_written(destination: Destination) -> None:
    """From now on the run may read the file."""
    run = _current()
    run.destinations[:] = [each for each in run.destinations if each.path != destination.path]


def _current() -> _Run:
    return _run.get(None) or _Run()
