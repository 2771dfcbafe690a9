"""Zip and tar archives, whose members are read in any order and never unpacked by name."""

import shutil
import tarfile
import tempfile
import threading
import weakref
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from fastgm.data.reading import reading

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES) and path.is_file()


class Archive:
    """Any thread may read from it. It pickles as its path."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._lock = threading.Lock()
        self._reader: Any = None
        self._members: list[Any] = []

    def __reduce__(self) -> tuple:
        return Archive, (self.path,)

    def names(self) -> list[str]:
        """Of the files inside. A member is known by its place in this list, because names may repeat."""
        with self._lock, reading(str(self.path)):
            self._open()
        return [member.filename if self._is_zip else member.name for member in self._members]

    def read(self, number: int, limit: int) -> bytes:
        """At most `limit` bytes of a member."""
        with self._lock:
            self._open()
            member = self._members[number]
            if not self._is_zip:
                if member.isreg() and not member.issparse():  # Far quicker than a file object for each.
                    self._reader.fileobj.seek(member.offset_data)
                    return self._reader.fileobj.read(min(member.size, limit))
                with self._reader.extractfile(member) as file:
                    return file.read(limit)
            file = self._reader.open(member)
        try:
            # A zip file's members can be inflated on several threads, but not opened or closed.
            return file.read(limit)
        finally:
            with self._lock:
                file.close()

    @property
    def _is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip"

    def _open(self) -> None:
        if self._reader is not None:
            return
        with ExitStack() as files:
            if self._is_zip:
                archive = files.enter_context(zipfile.ZipFile(self.path))
                self._members = [member for member in archive.infolist() if not member.is_dir()]
                self._reader = archive
            else:
                tar: Any = files.enter_context(tarfile.open(self.path))
                if self.path.suffix.lower() != ".tar":
                    tar = files.enter_context(tarfile.open(fileobj=_decompressed(tar.fileobj, files)))
                self._members = [member for member in tar if not member.isdir()]
                self._reader = tar
            weakref.finalize(self, files.pop_all().close)


def _decompressed(stream: IO[bytes], files: ExitStack) -> IO[bytes]:
    """A temporary copy, since every step back in a compressed stream starts again from its beginning."""
    copy = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    stream.seek(0)
    shutil.copyfileobj(stream, copy)
    copy.seek(0)
    return copy
