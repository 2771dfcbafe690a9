"""How work is run. Settings belong to a context, so two threads can differ."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastgm.data.file_guard import reserving
from fastgm.engine.tasks.machine import available_cores, machine_memory
from fastgm.errors import InputError, one_of, whole_number

MEGABYTE = 10**6
SMALLEST_MEMORY = 16 * MEGABYTE
# More than any machine has cores. Beyond it, threads would only use up memory.
MOST_THREADS = 4096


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
        return min(self.threads or available_cores(), MOST_THREADS)

    @property
    def memory_budget(self) -> int:
        """Bytes of working set. More than the default buys no speed."""
        return self.memory or min((160 + 80 * self.thread_count) * MEGABYTE, machine_memory() // 4)

    @property
    def is_plain(self) -> bool:
        """Whether passes stay in this process and run from start to end."""
        return self.client is None and self.checkpoint is None

    def for_task(self) -> Settings:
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

    Only `precision` can change a result.

    Parameters
    ----------
    threads : int, optional
        The most threads that compute at once, those of BLAS included. By default, every core that
        affinity and the quotas of containers and batch systems allow.
    memory : int or str, optional
        The working set beyond inputs and outputs, in bytes or as text such as "4GB"; at least 16 MB.
        By default, 160 MB and 80 MB a thread, up to a quarter of what the process may use.
    progress : bool, optional
        Draw a bar with the time remaining on stderr.
    precision : {"auto", "float64"}, optional
        "auto" picks the fastest number format that is accurate enough; "float64" never does.
    client : dask.distributed.Client, optional
        The cluster to run the tasks on.
    checkpoint : path-like, optional
        A folder in which pairwise passes save their progress, and from which they resume.

    Returns
    -------
    context manager
        It yields the settings in force. They hold for the calling thread or asyncio task alone.

    Examples
    --------
    >>> import fastgm as gm
    >>> with gm.config(threads=2, memory="1GB"), gm.config(threads=1) as settings:
    ...     settings.thread_count, settings.memory_budget
    (1, 1000000000)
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
    folder = changes["checkpoint"]
    # Among the shards of an input, the files would be read as samples by the next run.
    apart = (
        reserving(f"the files of checkpoint {checkpoint}", folder / "pass.npz") if folder else nullcontext()
    )
    with apart, using(dataclasses.replace(current(), **given)) as changed:
        yield changed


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
    folder = Path(os.path.expanduser(checkpoint)).absolute()  # noqa: PTH111
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"checkpoint {checkpoint} cannot be a folder: {getattr(error, 'strerror', error)}"
        ) from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"checkpoint folder {checkpoint} is not writable")
    return folder


def _parse_memory(memory: int | str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *(?:([kmgt])(i?))?b?", str(memory).strip().lower())
    if not match:
        raise InputError(f"memory must be a number of bytes or a size such as '4GB', not {memory!r}")
    number, prefix, binary = match.groups()
    size = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if size == math.inf:
        raise InputError(f"memory must be a finite size such as '4GB', not {memory!r}")
    if size < SMALLEST_MEMORY:
        raise InputError(f"memory must be at least 16MB, not {memory!r}")
    return int(size)
