"""Work that depends on one set alone, done once however many sets are compared with it."""

from collections.abc import Callable

import numpy as np

from fastgm.data import Rows

Arrays = dict[str, np.ndarray]


def remember(rows: Rows, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """`compute()`, kept in `rows.memo` if the rows have one. `key` names every setting that it depends on."""
    memo = getattr(rows, "memo", None)
    if memo is None:
        return compute()
    if key not in memo:
        memo[key] = compute()
    return memo[key]
