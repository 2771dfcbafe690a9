"""DuckDB, which reads Parquet tables. Starting it takes longer than reading a small file."""

import contextvars
import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_database: contextvars.ContextVar[Callable[[], Any] | None] = contextvars.ContextVar(
    "fastgm_database", default=None
)


@contextmanager
def one_database() -> Iterator[None]:
    """The connections inside this block or decorated function share a database, whose threads end with it."""
    if _database.get():
        yield
        return
    with ExitStack() as stack:
        token = _database.set(functools.cache(lambda: stack.enter_context(_start())))
        stack.callback(_database.reset, token)
        yield


def connect() -> Any:
    """For the caller to close."""
    shared = _database.get()
    return (shared().cursor() if shared else _start()).execute("set enable_progress_bar = false")


def _start() -> Any:
    import duckdb

    limits: dict[str, Any] = {"threads": 1, "memory_limit": "2GB", "temp_directory": ""}
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=limits | offline)
