"""The one compile policy: how functions are compiled, specialised and cached on disk."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

# Every source that compiled code can call. An edit to any of them retires the whole cache.
COMPILED_SOURCES = ("jit.py", "formulas.py", "simd/*.py", "tiles/*.py", "reductions/*.py")

# Compiled code never allocates, so it needs no reference counts, whose atomics threads would fight over.
_OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True}
_announcements: list[Callable[[], None]] = []
_bodies: dict[Callable[..., Any], dict[type | None, Callable[..., Any]]] = {}


def compiled(function: Function) -> Function:
    """An entry point from Python. It releases the GIL and is cached on disk."""
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def inner(function: Function) -> Function:
    """A function that only compiled code calls."""
    return numba.njit(**_INNER_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """An inner function that is too short, or has too many arguments, to be worth a call."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)


@inlined
def nonnegative(index: int) -> int:
    """Tells the compiler so, which spares every use of the index a check for wrapping round."""
    return index & (2**62 - 1)


def implements(hook: Callable[..., Any], owner: type | None = None) -> Callable[[Function], Function]:
    """Make a function the body of `hook` where the first argument is an `owner`, a NamedTuple class.

    With no owner it is the default. The choice is made while compiling. Passing functions as
    arguments would do the same, but Numba cannot cache that.
    """

    def register(function: Function) -> Function:
        if hook not in _bodies:
            bodies = _bodies[hook] = {}

            @overload(hook, jit_options=_OPTIONS | {"forceinline": True}, strict=False)
            def choose(*arguments: Any) -> Callable[..., Any] | None:
                return bodies.get(arguments[0].instance_class) or bodies.get(None)

        _bodies[hook][owner] = function
        return function

    return register


@functools.cache
def cache_folder() -> Path:
    """Where this exact version of the compiled code is kept."""
    package = Path(__file__).parent
    digest = hashlib.sha256(f"{sys.version} {numba.__version__}".encode())
    for pattern in COMPILED_SOURCES:
        for source in sorted(package.glob(pattern)):
            digest.update(source.read_bytes())
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    root = Path(chosen, "fastgm") if chosen else platformdirs.user_cache_path("fastgm")
    return root / digest.hexdigest()[:16]


@contextlib.contextmanager
def on_compile(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once if anything has to be compiled inside the block."""
    _announcements.append(announce)
    try:
        yield
    finally:
        _announcements.clear()


class _DiskCache(NullCache):
    """One file for each signature and processor, written atomically.

    Numba's own cache misses edits to callees in other files, raises where nothing is writable,
    and numbers its files in an index that processes compiling at once can get wrong.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = f"{function.__module__}.{function.__qualname__}"
        # Read now: the sources could change on disk before the first call.
        self.folder = cache_folder()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            payload = pickle.loads(self._path(sig, target_context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            while _announcements:
                _announcements.pop()()
            return None
        return CompileResult._rebuild(target_context, *payload)

    def save_overload(self, sig: Any, cres: Any) -> None:
        path = self._path(sig, cres.codegen)
        unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
        # Where nothing is writable, every process compiles for itself.
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(dumps(cres._reduce()))
            unfinished.replace(path)

    def _path(self, sig: Any, codegen: Any) -> Path:
        key = hashlib.sha256(f"{sig} {codegen.magic_tuple()}".encode()).hexdigest()[:24]
        return self.folder / f"{self.name}-{key}.nbc"
