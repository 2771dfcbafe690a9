"""The error for bad input, and the argument checks that raise it."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


class InputError(ValueError):
    """Bad input. The message is one line that names the argument or file, the row and the cause."""


class WriteError(InputError, OSError):
    """A file could not be written. The message names it."""


def whole_number(name: str, value: object, *, at_least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < at_least:
        raise InputError(f"{name} must be a whole number of at least {at_least}, not {value!r}")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise InputError(f"rng must be a seed of at least 0 or a NumPy generator, not {rng!r}") from None


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
