"""The one compile policy: how functions are compiled, specialised and cached on disk."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numba
import platformdirs
import xxhash
from numba.extending import overload

import fastgm
from fastgm.compiler.events import note_compiling

# Every source that compiled code can call. An edit retires the cached code of the modules that import it.
COMPILED_SOURCES = ("jit.py", "compiler/*.py", "formulas.py", "simd/*.py", "tiles/*.py", "reductions/*.py")
_PACKAGE = Path(__file__).parent
# By module name. Read now: the files could change on disk before the first call.
_sources = {
    ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts): path.read_bytes()
    for pattern in COMPILED_SOURCES
    for path in _PACKAGE.glob(pattern)
}

# Compiled code never allocates, so it needs no reference counts, whose atomics threads would fight over.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: Any = {**_OPTIONS, "no_cpython_wrapper": True}
# Add a release of Numba once the tests pass with it. Any other compiles the same code, slowly.
CHECKED_NUMBA_RELEASES = ("0.68.",)
_IS_CHECKED = numba.__version__.startswith(CHECKED_NUMBA_RELEASES)
if _IS_CHECKED:
    from fastgm.compiler.pipeline import EntryCompiler, InnerCompiler
    from fastgm.compiler.records import take_records

    _OPTIONS["pipeline_class"], _INNER_OPTIONS["pipeline_class"] = EntryCompiler, InnerCompiler
_bodies: dict[Callable[..., Any], dict[type | None, Callable[..., Any]]] = {}


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """An entry point from Python. It releases the GIL and is cached on disk.

    The NamedTuples that it is given can only be passed on, or have their fields read by name.
    """
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with contextlib.suppress(AttributeError):
        dispatcher._cache = _DiskCache(function, dispatcher._cache)
        if _IS_CHECKED:
            take_records(dispatcher)
    return dispatcher


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only compiled code calls."""
    # Unless told, it would inherit the choice of its first caller, and be optimised anew at every call.
    return numba.njit(forceinline=False, **_INNER_OPTIONS)(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """An inner function that is too short, or has too many arguments, to be worth a call."""
    return numba.njit(forceinline=True, **_INNER_OPTIONS)(function)


@inlined
def nonnegative(index: int) -> int:
    """Tells the compiler so, which spares every use of the index a check for wrapping round."""
    return index & (2**62 - 1)


def implements[Function: Callable[..., Any]](
    hook: Callable[..., Any], owner: type | None = None
) -> Callable[[Function], Function]:
    """Make a function the body of `hook` where the first argument is an `owner`, a NamedTuple class.

    With no owner it is the default, which belongs in the hook's file. The choice is made while
    compiling. Passing functions as arguments would do the same, but Numba cannot cache that.
    """

    def register(function: Function) -> Function:
        if hook not in _bodies:
            bodies = _bodies[hook] = {}

            @overload(hook, jit_options=_INNER_OPTIONS | {"forceinline": True}, strict=False)
            def choose(*arguments: Any) -> Callable[..., Any] | None:
                return bodies.get(arguments[0].instance_class) or bodies.get(None)

        _bodies[hook][owner] = function
        return function

    return register


@functools.cache
def cache_folder() -> Path:
    """Where compiled code is kept for these versions of fastgm, Python and Numba."""
    versions = hashlib.sha256(f"{fastgm.__version__} {sys.version} {numba.__version__}".encode())
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    root = Path(chosen, "fastgm") if chosen else platformdirs.user_cache_path("fastgm")
    return root / versions.hexdigest()[:16]


@functools.cache
def _imported_by(module: str) -> list[str]:
    """The compiled sources that a module names, or whose package it imports from."""
    text = _sources[module].decode()
    return [name for name in _sources if name in text or f"from {name.rpartition('.')[0]} import" in text]


def _source_digest(function: Callable[..., Any], owners: set[type]) -> str:
    """A hash of all that a function can call, given NamedTuples of these classes.

    KeyError if that is not all in the compiled sources. Whatever else has been imported makes no difference.
    """
    reached = list({each.__module__ for each in (function, *owners)})
    for module in reached:
        hooks = (found for hook, found in list(_bodies.items()) if hook.__module__ == module)
        selected = {found[owner].__module__ for found in hooks for owner in owners if owner in found}
        reached += selected.union(_imported_by(module)).difference(reached)
    return xxhash.xxh3_128_hexdigest(b"".join(_sources[name] for name in sorted(reached)))


def _owners(kinds: Iterable[Any]) -> Iterator[type]:
    """The classes of the NamedTuples among these Numba types."""
    for kind in kinds:
        if owner := getattr(kind, "instance_class", None):
            yield owner
        yield from _owners(getattr(kind, "types", ()))


class _DiskCache:
    """One file for each signature, processor and state of the sources, with a checksum.

    Numba's own cache misses edits to callees in other files, raises where nothing is writable,
    and numbers its files in an index that processes compiling at once can get wrong. Its interface
    is private, so whatever goes wrong here only means that the function is compiled. So is one that
    involves code from outside COMPILED_SOURCES, whose edits would go unnoticed.
    """

    def __init__(self, function: Callable[..., Any], null_cache: Any) -> None:
        self.function, self.null_cache = function, null_cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self.null_cache, name)

    def load_overload(self, *arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(Exception):
            signature, context = arguments
            stored = self._path(signature, context.codegen()).read_bytes()
            # Damaged machine code would unpickle, and then crash every run.
            if stored[:16] == xxhash.xxh3_128_digest(stored[16:]):
                return numba.core.compiler.CompileResult._rebuild(context, *pickle.loads(stored[16:]))
        note_compiling()
        return self.null_cache.load_overload(*arguments, **options)

    def save_overload(self, *arguments: Any, **options: Any) -> None:
        note_compiling()
        with contextlib.suppress(Exception), contextlib.ExitStack() as cleanup:
            signature, result = arguments
            path = self._path(signature, result.codegen)
            payload = numba.core.serialize.dumps(result._reduce())
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
            cleanup.callback(unfinished.unlink, missing_ok=True)
            unfinished.write_bytes(xxhash.xxh3_128_digest(payload) + payload)
            unfinished.replace(path)

    def _path(self, signature: Any, codegen: Any) -> Path:
        owners = list(_owners(getattr(signature, "args", signature)))
        modules, sources = [owner.__module__ for owner in owners], _source_digest(self.function, set(owners))
        key = f"{signature} {modules} {codegen.magic_tuple()} {sources}"
        name = f"{self.function.__module__}.{self.function.__name__.strip('<>')}"
        return cache_folder() / f"{name}-{xxhash.xxh3_128_hexdigest(key.encode())}.nbc"
