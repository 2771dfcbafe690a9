"""What every file reader shares: one-line errors, optional libraries and the choice of an array."""

import importlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from fastgm.data.rows import is_real
from fastgm.errors import InputError


@contextmanager
def reading(name: str, *, verb: str = "read", advice: str = "") -> Iterator[None]:
    """Report whatever a library raises on a bad file as one line that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"cannot {verb} {name}: {cause}{advice}") from error


def optional(module: str, extra: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'reading {name} needs {module.partition(".")[0]}: run pip install ".[{extra}]" in the checkout'
        ) from error


def listing(names: Iterable[object]) -> str:
    """The first few names, for a message."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted[:8]) + (f" and {len(quoted) - 8} more" if quoted[8:] else "") or "nothing"


def choose_key(
    name: str, key: str | None, arrays: Mapping[str, Any], moments: Sequence[tuple[str, str]] = ()
) -> str:
    """The array that the user named, or else the only one whose shape and dtype could be samples.

    `moments` are the keys of each mean and covariance, which are never samples.
    """
    moment_keys = list(dict.fromkeys(each for pair in moments for each in pair))
    if key is not None:
        if key not in arrays:
            raise InputError(f"{name} has no array {key!r}; it holds {listing(arrays)}")
        if key in moment_keys:
            raise InputError(f"{name}:{key} is stored moments, which serve the Fréchet distance alone")
        return key
    axes = {each: len(array.shape or ()) for each, array in arrays.items() if is_real(array.dtype)}
    candidates = [each for each in axes if axes[each] > 1 and each not in moment_keys]
    if moments and not candidates:
        raise InputError(
            f"{name} holds only moments ({', '.join(moment_keys)}); they serve the Fréchet distance alone, "
            "as an npz of mu and sigma, and other metrics need the samples"
        )
    candidates = candidates or [each for each in axes if axes[each]] or list(arrays)
    if not candidates:
        raise InputError(f"{name} holds no arrays")
    if len(candidates) > 1:
        raise InputError(
            f"{name} holds several arrays ({listing(candidates)}); choose one, as in {name}:{candidates[0]}"
        )
    return candidates[0]
