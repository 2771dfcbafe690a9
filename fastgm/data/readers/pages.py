"""Memory maps that hold no file descriptor, and hints to the page cache.

Python's own `mmap` keeps a descriptor for as long as any view lives (before Python 3.13), which
thousands of shards cannot afford.
"""

import ctypes
import mmap
import os
import sys
import weakref
from typing import IO, Any

import numpy as np

if sys.platform == "win32":

    def map_file(file: IO[bytes], size: int) -> np.ndarray:
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)

    def disk_waits() -> int:
        return 0

    def will_need(addresses: np.ndarray, sizes: np.ndarray) -> None:
        pass

else:
    import resource

    _libc = ctypes.CDLL(None, use_errno=True)
    _SPAN: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    _libc.mmap.argtypes = [*_SPAN, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.munmap.argtypes = _SPAN
    _libc.madvise.argtypes = [*_SPAN, ctypes.c_int]
    _USAGE = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)

    class _Mapping:
        """Owns mapped pages. Every view refers to it, so they go with the last view."""

        def __init__(self, address: int, size: int) -> None:
            read_only = True
            self.__array_interface__ = {"data": (address, read_only), "shape": (size,), "typestr": "|u1"}
            # Not at exit, when a daemon thread may still be reading.
            weakref.finalize(self, _libc.munmap, address, size).atexit = False

    def map_file(file: IO[bytes], size: int) -> np.ndarray:
        """The first `size` bytes, read-only. They stay valid once the file is closed."""
        address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if address == -1:
            raise OSError(f"no memory map of {size:,} bytes: {os.strerror(ctypes.get_errno())}")
        return np.asarray(_Mapping(address, size))

    def disk_waits() -> int:
        """How often this thread has touched a page that had to come from disk."""
        return resource.getrusage(_USAGE).ru_majflt

    def will_need(addresses: np.ndarray, sizes: np.ndarray) -> None:
        """Start reading exactly these spans, without waiting for them."""
        slack = addresses % mmap.PAGESIZE
        for address, size in zip((addresses - slack).tolist(), (sizes + slack).tolist(), strict=True):
            _libc.madvise(address, size, mmap.MADV_WILLNEED)
