"""Memory maps, and hints to the page cache."""

import ctypes
import mmap
import sys
from typing import IO

import numpy as np

if sys.platform == "win32":
    _MAP_OPTIONS = {}

    def disk_waits() -> int:
        return 0

    def will_need(addresses: np.ndarray, sizes: np.ndarray) -> None:
        pass

else:
    import resource

    # A map would otherwise hold a file descriptor, which thousands of shards cannot afford.
    _MAP_OPTIONS = {"trackfd": False}
    _libc = ctypes.CDLL(None)
    _libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    _USAGE = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)

    def disk_waits() -> int:
        """How often this thread has touched a page that had to come from disk."""
        return resource.getrusage(_USAGE).ru_majflt

    def will_need(addresses: np.ndarray, sizes: np.ndarray) -> None:
        """Start reading exactly these spans, without waiting for them."""
        slack = addresses % mmap.PAGESIZE
        for address, size in zip((addresses - slack).tolist(), (sizes + slack).tolist(), strict=True):
            _libc.madvise(address, size, mmap.MADV_WILLNEED)


def map_file(file: IO[bytes], size: int) -> np.ndarray:
    """The first `size` bytes, read-only. They stay valid once the file is closed."""
    try:
        pages = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, **_MAP_OPTIONS)
    except OSError as error:
        raise OSError(f"no memory map of {size:,} bytes: {error.strerror}") from error
    return np.frombuffer(pages, np.uint8)
