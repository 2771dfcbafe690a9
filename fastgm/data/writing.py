"""Writing a file so that neither a failure nor a mistyped name loses anything."""

import os
import stat
import sys
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fastgm.data.file_guard import Destination, note_destination, note_written, one_run, same_file
from fastgm.data.readers.paths import is_path, is_paths, note_source
from fastgm.errors import InputError, WriteError

if sys.platform != "win32":
    import fcntl


@dataclass(frozen=True)
class FileKind:
    """What an output holds. It replaces only an empty file, or one that `recognises` accepts."""

    description: str
    recognises: Callable[[Path], bool]


def starts_with(prefix: bytes, *, or_suffix: tuple[str, ...] = ()) -> Callable[[Path], bool]:
    """`or_suffix` is for extensions under which nobody keeps samples."""

    def recognises(path: Path) -> bool:
        with path.open("rb") as file:
            return path.suffix.lower() in or_suffix or file.read(len(prefix)).lower() == prefix.lower()

    return recognises


def has_arrays(*keys: str) -> Callable[[Path], bool]:
    def recognises(path: Path) -> bool:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return {f"{key}.npy" for key in keys} <= set(archive.namelist())
        return False

    return recognises


REFERENCE = FileKind("a saved reference", has_arrays("fastgm_reference"))
REPORT = FileKind("a JSON report", starts_with(b'{\n  "', or_suffix=(".json",)))
PAGE = FileKind("an HTML page", starts_with(b"<!doctype html", or_suffix=(".html", ".htm")))
ARRAY = FileKind("a .npy array", starts_with(b"\x93NUMPY"))
FIGURE = FileKind("a PNG figure", starts_with(b"\x89PNG"))


class Output:
    """A file to be written later. Make it before a long run, so that a bad path is refused at once.

    It is refused if it is an input, would become a shard of one, holds something of another kind, or
    cannot be written. A command's inputs are known without being named, even those opened later.

    Parameters
    ----------
    path : path-like
    kind : FileKind
    inputs : iterable
        Sources as the user gave them. Those that are not paths are ignored.
    updates : object
        A source that the output is a new version of, and so may replace.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        kind: FileKind,
        *,
        inputs: Iterable[object] = (),
        updates: object = None,
    ) -> None:
        if not is_path(path) or not os.fspath(path):
            raise InputError(f"an output must be the path of a file, not {path!r}")
        self.name, self.kind = os.fspath(path), kind
        with _naming(self.name):
            self.path = _target(path)
            is_update = is_path(updates) and same_file(self.path, os.path.expanduser(updates))  # noqa: PTH111
            self._destination = Destination(self.name, self.path, is_update)
            with one_run():
                note_destination(self._destination)
                for source in filter(is_paths, inputs):
                    note_source(source)
            self._require_replaceable()
            with _unfinished(self.path):
                pass

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A file that takes the place of the output only once it is complete."""
        with _naming(self.name):
            self._require_replaceable()  # Another file may have appeared during the run.
            with replacing(self.path) as file:
                yield file
        note_written(self._destination)

    def write(self, content: bytes | str) -> None:
        with self.writing() as file:
            # A file name that is not valid Unicode reaches us as lone surrogates.
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)

    def append(self, line: str) -> None:
        """Add to a log that other jobs may share. A line that does not fit is taken back whole."""
        with _naming(self.name), self.path.open("a+b", buffering=0) as file:
            if sys.platform != "win32":
                with suppress(OSError):  # Some file systems have no locks. Closing releases it.
                    fcntl.flock(file, fcntl.LOCK_EX)
            content = line.encode(errors="backslashreplace")
            if size := file.seek(0, os.SEEK_END):
                file.seek(size - 1)
                # A job that was killed may have left half a line.
                content = content if file.read(1) == b"\n" else b"\n" + content
            if file.write(content) < len(content):
                file.truncate(size)
                raise OSError("there is no room for another line")
        note_written(self._destination)

    def _require_replaceable(self) -> None:
        if not self.path.exists():
            return
        if not self.path.is_file():
            raise InputError(f"cannot write {self.name}: it is not a regular file")
        if self.path.stat().st_size and not self.kind.recognises(self.path):
            raise InputError(
                f"{self.name} exists and is not {self.kind.description}; delete it, or write to another file"
            )
        if not os.access(self.path, os.W_OK):
            raise InputError(f"cannot write {self.name}: it is read-only")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, and its permissions, only once it is complete.

    This is for files that fastgm names itself. A path that the user chose needs an `Output`.
    """
    with _naming(os.fspath(path)):
        target = _target(path)
        with _unfinished(target) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            Path(file.name).replace(target)


def _target(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


@contextmanager
def _unfinished(target: Path) -> Iterator[IO[bytes]]:
    """A hidden file beside `target`, never readable by more users than `target` is."""
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):
        raise OSError("it is not a regular file")
    path = target.parent / f".{target.name[:48]}.{uuid.uuid4().hex[:8]}.part"
    mode = 0o600 if old else 0o666
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                # Not every user or file system may set these.
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError, AttributeError):
                        os.chown(path, *owner)
                with suppress(OSError):
                    path.chmod(stat.S_IMODE(old.st_mode))
            yield file
    finally:
        with suppress(OSError):
            path.unlink()


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.__cause__ if isinstance(error, WriteError) else error
        raise WriteError(f"cannot write {name}: {getattr(cause, 'strerror', None) or cause}") from cause
