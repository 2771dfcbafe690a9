"""From whatever the user passes as samples to `Rows`."""

from typing import Any, TypeAlias

import numpy as np

from fastgm.data.rows import ArrayRows, Rows
from fastgm.errors import InputError

# An array-like, a path or a list of paths.
Samples: TypeAlias = Any


def as_rows(samples: Samples, name: str) -> Rows:
    """`samples` as at least one row of at least one real number. `name` is the argument's."""
    rows = samples if isinstance(samples, Rows) else ArrayRows(name, np.asarray(samples))
    if not len(rows):
        raise InputError(f"{name} has no rows")
    return rows


def matching_rows(**named: Samples) -> list[Rows]:
    """Several arguments whose rows are to be compared, so must have one shape."""
    first, *others = (as_rows(samples, name) for name, samples in named.items())
    for other in others:
        if other.width != first.width:
            raise InputError(f"{first.name} has {first.width} features but {other.name} has {other.width}")
    return [first, *others]
