"""Writing a file so that a failure loses nothing."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fastgm.errors import InputError


@contextmanager
def replacing(path: str | os.PathLike[str], *, inputs: Iterable[object] = ()) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete.

    Enter it before a long computation, so that a bad path is refused at once. It refuses to replace
    any of the `inputs` that are paths, with or without a `:key`.
    """
    target = Path(path).resolve()
    for source in inputs:
        if isinstance(source, str | os.PathLike):
            text = os.fspath(source)
            if target in (Path(text).resolve(), Path(text.rpartition(":")[0]).resolve()):
                raise InputError(f"{path} is also an input; write to another file")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    unfinished = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        file = unfinished.open("xb")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)
