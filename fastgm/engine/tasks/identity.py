"""Tells whether partial results, from a checkpoint or a Dask worker, come from this very code."""

import functools
import hashlib
from pathlib import Path

import fastgm


@functools.cache
def code_identity() -> str:
    """The version, and a hash of every source: any of them may change the meaning or order of tasks."""
    package, digest = Path(fastgm.__file__).parent, hashlib.sha256()
    for source in sorted(package.rglob("*.py"), key=Path.as_posix):
        digest.update(source.read_bytes().replace(b"\r\n", b"\n"))
    return f"{fastgm.__version__} (sources {digest.hexdigest()[:12]})"
