"""Checks for arguments that hold one number per sample or per outcome."""

from typing import Any

import numpy as np

from fastgm.errors import InputError


def real_array(name: str, values: Any) -> np.ndarray:
    """A float64 copy of a non-empty array of real numbers."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be a regular array of real numbers") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if not array.size:
        raise InputError(f"{name} is empty")
    return array.astype(np.float64)


def refuse_where(bad: np.ndarray, name: str, values: np.ndarray, cause: str, *, first_row: int = 0) -> None:
    """Raise for the first value that `bad` marks, if there is one."""
    if bad.any():
        position = np.unravel_index(bad.argmax(), bad.shape)
        raise InputError(f"row {first_row + position[0]} of {name} has {values[position]}, but {cause}")


def log_values(name: str, values: Any, *, first_row: int = 0) -> np.ndarray:
    """One log-density per sample, from an array or a result with `per_sample`. -inf means zero density."""
    array = real_array(name, getattr(values, "per_sample", values))
    if array.shape[1:] not in ((), (1,)):
        raise InputError(f"{name} must hold one log-density per sample, but has shape {array.shape}")
    array = array.reshape(-1)
    refuse_where(~(array < np.inf), name, array, "a log-density is finite or -inf", first_row=first_row)
    return array


def paired_log_values(**named: Any) -> list[np.ndarray]:
    """Log-densities of several models at the same samples."""
    arrays = {name: log_values(name, values) for name, values in named.items()}
    (first_name, first), *others = arrays.items()
    for name, other in others:
        if len(other) != len(first):
            raise InputError(
                f"{first_name} has {len(first)} values but {name} has {len(other)}; "
                "they must be for the same samples"
            )
    return list(arrays.values())


def call_log_density(name: str, function: Any, points: np.ndarray, *, first_row: int = 0) -> np.ndarray:
    """A user's log-density at each of `points`."""
    if not callable(function):
        raise InputError(f"{name} must be a function from a batch of samples to their log-densities")
    values = log_values(f"the result of {name}", function(points), first_row=first_row)
    if len(values) != len(points):
        raise InputError(f"{name} must return one value per sample, but gave {len(values)} for {len(points)}")
    return values


def probabilities(name: str, masses: Any) -> np.ndarray:
    """Probabilities or counts, scaled to sum to one."""
    array = np.atleast_1d(real_array(name, masses))
    refuse_where(~np.isfinite(array) | (array < 0), name, array, "masses are finite and not negative")
    if not array.any():
        raise InputError(f"{name} is zero everywhere")
    array /= array.max()  # So that the sum cannot overflow.
    return array / array.sum()
