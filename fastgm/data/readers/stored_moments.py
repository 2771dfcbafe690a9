"""Tells a saved mean and covariance from samples."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

# As pytorch-fid and ADM name them.
STANDARD_KEYS = {"mu": "sigma", "mu_s": "sigma_s"}
# Other symmetric matrices, such as a precision or a sum of products, would give a wrong distance.
COVARIANCE_KEY = re.compile(r"(?i)(?!.*(sum|inv|sqrt))(.*(cov|sigma).*|[sc]\d?|arr_\d)")


def moment_keys(arrays: Mapping[str, Any], load: Callable[[str], Any]) -> list[tuple[str, str]]:
    """Each vector with a symmetric matrix of its size. `arrays` have a shape and a dtype."""
    pairs = [pair for pair in STANDARD_KEYS.items() if set(pair) <= set(arrays)]
    others = {key: array for key, array in arrays.items() if not any(key in pair for pair in pairs)}
    for key, array in others.items():
        shape: tuple[int, ...] = array.shape or ()
        if len(shape) == 2 and shape[0] == shape[1] > 1 and array.dtype.kind == "f":
            means = [each for each, other in others.items() if other.shape in (shape[:1], (1, shape[0]))]
            if means and _is_symmetric(np.asarray(load(key), np.float64)):
                pairs += [(mean, key) for mean in means]
    return pairs


def is_mean_and_covariance(pair: tuple[str, str], pairs: list[tuple[str, str]]) -> bool:
    """Whether this pair can be nothing else."""
    return bool(COVARIANCE_KEY.fullmatch(pair[1])) and sum(each[1] == pair[1] for each in pairs) == 1


def _is_symmetric(matrix: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.abs(matrix - matrix.T).max() <= 1e-3 * np.abs(matrix).max())
