"""The error for bad input, and the argument checks that raise it."""

import math
import numbers
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


class InputError(ValueError):
    """Bad input. The message is one printable line that names the argument or file, the row and the cause.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.vendi_score([[1, 2], [3]])
    Traceback (most recent call last):
    fastgm.errors.InputError: samples is ragged: row 1 has shape (1,) but row 0 has (2,)
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class WriteError(InputError, OSError):
    """A file could not be written. The message names it."""


def printable(text: str) -> str:
    """With control characters spelt out, so that a file name cannot move the cursor or break a line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def whole_number(name: str, value: object, *, at_least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < at_least:
        raise InputError(f"{name} must be a whole number of at least {at_least}, not {value!r}")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive, finite number, not {value!r}")
    return float(value)


def generator(rng: Any) -> np.random.Generator:
    import numpy as np  # Here, so that `fastgm --help` does not wait for it.

    try:
        return np.random.default_rng(rng)
    except TypeError, ValueError:
        raise InputError(f"rng must be a seed of at least 0 or a NumPy generator, not {rng!r}") from None


def one_of(name: str, value: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value
