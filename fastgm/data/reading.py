"""What every file reader shares: one-line errors, optional libraries and the choice of an array."""

import importlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType

import numpy as np

from fastgm.data.rows import is_real
from fastgm.errors import InputError

# Stored statistics, which are never samples.
MOMENT_KEYS = {"mu": "sigma", "mu_s": "sigma_s"}


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report whatever a library raises on a bad file as one line that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise InputError(f"cannot read {name}: {cause}") from error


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


def choose_key(name: str, key: str | None, arrays: Mapping[str, tuple[tuple[int, ...], np.dtype]]) -> str:
    """The array that the user named, or else the only one whose shape and dtype could be samples."""
    if key is not None:
        if key not in arrays:
            raise InputError(f"{name} has no array {key!r}; it holds {listing(arrays)}")
        if any(key in pair and set(pair) <= set(arrays) for pair in MOMENT_KEYS.items()):
            raise InputError(f"{name}:{key} is stored moments, which serve the Fréchet distance alone")
        return key
    moments = [each for pair in MOMENT_KEYS.items() if set(pair) <= set(arrays) for each in pair]
    axes = {each: len(shape) for each, (shape, dtype) in arrays.items() if is_real(dtype)}
    candidates = [each for each in axes if axes[each] > 1 and each not in moments]
    if moments and not candidates:
        raise InputError(
            f"{name} holds only moments (mu, sigma), which serve the Fréchet distance alone; "
            "other metrics need the samples"
        )
    candidates = candidates or [each for each in axes if axes[each]] or list(arrays)
    if not candidates:
        raise InputError(f"{name} holds no arrays")
    if len(candidates) > 1:
        raise InputError(
            f"{name} holds several arrays ({listing(candidates)}); choose one, as in {name}:{candidates[0]}"
        )
    return candidates[0]
