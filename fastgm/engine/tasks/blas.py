"""Keeps BLAS and LAPACK to one thread a call while fastgm uses them.

Their last bits depend on their thread count, and their threads would come on top of ours. So fastgm
cuts large products into tasks, by shape alone, and runs those on its own threads.
"""

import functools
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import threadpoolctl

_lock = threading.Lock()
# By library, and by thread too where its limit belongs to a thread.
_holders: Counter[tuple[str, int]] = Counter()
_limits_before: dict[tuple[str, int], int] = {}


@contextmanager
def serial_blas() -> Iterator[None]:
    """One BLAS thread inside this block or decorated function. Blocks may nest, and overlap across threads.

    The last to leave restores the limit. Keep users' own code outside: most builds of OpenBLAS have
    one limit for the whole process.
    """
    held = []
    try:
        with _lock:
            for library in _libraries(len(sys.modules)):
                per_thread = (
                    library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"
                )
                key = library.filepath, threading.get_ident() if per_thread else 0
                if not _holders[key]:
                    _limits_before[key] = library.num_threads
                _holders[key] += 1
                held.append((library, key))
                if _holders[key] == 1:
                    _set_limit(library, 1)
        yield
    finally:
        with _lock:
            for library, key in held:
                _holders[key] -= 1
                if not _holders[key]:
                    del _holders[key]
                    _set_limit(library, _limits_before.pop(key))


@functools.lru_cache(1)
def _libraries(module_count: int) -> list[Any]:
    """Looking takes milliseconds, and only an import brings a new library."""
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_limit(library: Any, threads: int) -> None:
    # Newer threadpoolctl lets only the first thread that sets OpenBLAS's limit change it again.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(threads)
    release(force=True)
