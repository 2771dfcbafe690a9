"""Says when something is being compiled, without importing Numba."""

import contextlib
from collections.abc import Callable, Iterator

_announcements: list[Callable[[], None]] = []
_count = 0


@contextlib.contextmanager
def on_compile(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once if anything has to be compiled inside the block."""
    _announcements.append(announce)
    try:
        yield
    finally:
        _announcements.clear()


def compile_events() -> int:
    """Grows whenever compiling begins or ends, on any thread. A timing across which it grew is too long."""
    return _count


def note_compiling() -> None:
    """For both the beginning and the end. The caller holds Numba's lock."""
    global _count
    _count += 1
    with contextlib.suppress(IndexError):
        _announcements.pop()()
