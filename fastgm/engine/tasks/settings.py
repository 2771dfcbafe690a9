"""How work is run. Settings belong to a context, so two threads can differ."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastgm.errors import InputError, one_of, whole_number

MEGABYTE = 10**6
SMALLEST_MEMORY = 16 * MEGABYTE
CONTAINER_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Settings:
    threads: int | None = None
    memory: int | None = None
    progress: bool = False
    precision: str = "auto"
    client: Any = None
    checkpoint: Path | None = None
    # Given a sentence on each pass that will take long, where there is no progress bar to say so.
    announce: Callable[[str], None] | None = None

    @property
    def thread_count(self) -> int:
        return self.threads or available_cores()

    @property
    def memory_budget(self) -> int:
        """Bytes of working set. More than the default buys no speed."""
        return self.memory or min((160 + 80 * self.thread_count) * MEGABYTE, machine_memory() // 4)

    def for_task(self) -> "Settings":
        """What a pass inside a task runs with."""
        return Settings(threads=1, memory=self.memory, precision=self.precision)


_current: ContextVar[Settings] = ContextVar("fastgm_settings")


def current() -> Settings:
    return _current.get(Settings())


def adopt(settings: Settings) -> None:
    """For a new worker thread, which inherits no context."""
    _current.set(settings)


@contextmanager
def using(settings: Settings) -> Iterator[Settings]:
    token = _current.set(settings)
    try:
        yield settings
    finally:
        _current.reset(token)


@contextmanager
def config(
    *,
    threads: int | None = None,
    memory: int | str | None = None,
    progress: bool | None = None,
    precision: str | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Iterator[Settings]:
    """Change how fastgm runs inside a `with` block. What is not given stays as it was.

    threads: by default, every core that affinity and container quotas allow.
    memory: the working set beyond inputs and outputs, in bytes or as text such as "4GB".
    progress: draw a bar with the time remaining on stderr.
    precision: "auto" picks the fastest number format that is accurate enough; "float64" never does.
    client: a `dask.distributed.Client` to run the tasks on.
    checkpoint: a folder in which pairwise passes save their progress, and from which they resume.
    """
    changes: dict[str, Any] = {
        "threads": None if threads is None else whole_number("threads", threads),
        "memory": None if memory is None else _parse_memory(memory),
        "progress": progress,
        "precision": None if precision is None else one_of("precision", precision, ("auto", "float64")),
        "client": None if client is None else _checked_client(client),
        "checkpoint": None if checkpoint is None else _checked_folder(checkpoint),
    }
    given = {name: value for name, value in changes.items() if value is not None}
    with using(dataclasses.replace(current(), **given)) as changed:
        yield changed


@functools.cache
def available_cores() -> int:
    import joblib

    return int(joblib.cpu_count())


@functools.cache
def machine_memory() -> int:
    """Bytes of memory that this process could ever have, inside a container too."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for file in CONTAINER_LIMIT_FILES:
        with suppress(OSError, ValueError):  # No such file, or "max".
            limits.append(int(Path(file).read_text()))
    with suppress(AttributeError):  # Only some systems limit the address space.
        limits += [limit for limit in psutil.Process().rlimit(psutil.RLIMIT_AS) if limit > 0]
    return int(min(limits))


def require_memory(size: float, what: str, advice: str) -> None:
    """Refuse a result that the machine cannot hold, before any work is done."""
    if size > 0.8 * machine_memory():
        raise InputError(
            f"{what} would take {size / 1e9:,.1f} GB, too much for the "
            f"{machine_memory() / 1e9:,.1f} GB of memory here; {advice}"
        )


def _checked_client(client: Any) -> Any:
    if not hasattr(client, "scatter") or client.asynchronous:
        raise InputError(f"client must be a synchronous dask.distributed.Client, not {client!r}")
    return client


def _checked_folder(checkpoint: str | os.PathLike[str]) -> Path:
    if not isinstance(checkpoint, str | os.PathLike) or not os.fspath(checkpoint):
        raise InputError(f"checkpoint must be the path of a folder, not {checkpoint!r}")
    folder = Path(checkpoint).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"checkpoint {checkpoint} cannot be a folder: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"checkpoint folder {checkpoint} is not writable")
    return folder


def _parse_memory(memory: int | str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *(?:([kmgt])(i?))?b?", str(memory).strip().lower())
    if not match:
        raise InputError(f"memory must be a number of bytes or a size such as '4GB', not {memory!r}")
    number, prefix, binary = match.groups()
    size = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    if size < SMALLEST_MEMORY:
        raise InputError(f"memory must be at least 16MB, not {memory!r}")
    return size
