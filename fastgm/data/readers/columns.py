"""Which columns of a table are features."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NoReturn

import numpy as np

from fastgm.data.reading import listing
from fastgm.errors import InputError

# What pandas and R call an index that they saved. These are never features.
SAVED_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
IDENTIFIER = re.compile(
    r"(?i:(.*[_ .])?(id|idx|uid)|#|index|level_0|row([_ ]?(id|nr|num|number|index))?)|.*[a-z]I[dD]"
)


def feature_columns(
    name: str, columns: Sequence[str], terms: Sequence[str] = (), lists: Collection[str] = ()
) -> list[int]:
    """The positions of the features.

    `terms` are names or patterns to keep, or with a leading minus to drop. `lists` are the columns
    that hold a list of numbers in each row; by default such a column is the whole sample.
    """
    picks = [term for term in terms if not term.startswith("-")]
    dropped = {index for term in terms if term not in picks for index in _matches(name, columns, term[1:])}
    kept = [index for term in picks for index in _matches(name, columns, term)] or range(len(columns))
    chosen = [
        index
        for index in dict.fromkeys(kept)
        if index not in dropped and (columns[index] in picks or not SAVED_INDEX.fullmatch(columns[index]))
    ]
    if not picks and (vectors := [index for index in chosen if columns[index] in lists]):
        if len(vectors) > 1:
            raise InputError(
                f"{name} has several list columns ({listing(columns[i] for i in vectors)}); choose one"
            )
        return vectors
    if not chosen:
        raise InputError(f"{name} has no feature columns")
    if repeated := [column for column, count in Counter(columns[i] for i in chosen).items() if count > 1]:
        raise InputError(f"{name} has more than one column named {listing(repeated)}")
    return chosen


def refuse_identifiers(
    name: str, columns: Sequence[str], head: np.ndarray | None, terms: Sequence[str] = ()
) -> None:
    """Stop at a column that looks like an index, unless `terms` ask for it.

    `head` is a file's first rows, or None for a table in memory, which is judged by its names.
    """
    if "*" in terms or len(columns) < 2:
        return
    for index, column in enumerate(columns):
        if column in terms:
            continue
        if head is None:
            if IDENTIFIER.fullmatch(column):
                raise InputError(f"column {column!r} of {name} looks like an id; drop or rename it")
        elif IDENTIFIER.fullmatch(column) or (
            index in (0, len(columns) - 1) and _counts_rows(head[:, index])
        ):
            raise InputError(
                f"column {column!r} of {name} looks like an index or id; "
                f"drop it with '{name}:-{column}' or keep it with '{name}:*'"
            )


def refuse_non_numeric(name: str, column: str, found: str, row: int | None = None) -> NoReturn:
    """`found` is what the column holds, or what the cell in `row` does."""
    cell = f"row {row} of {name} has {found} in column {column!r}"
    place = f"column {column!r} of {name} holds {found}" if row is None else cell
    raise InputError(f"{place}; correct it, drop it (':-{column}' after a path) or use features='table'")


def label_column(name: str, columns: Sequence[str], column: str | None) -> int:
    found = feature_columns(name, columns, [column] if column else [])
    if len(found) > 1:
        raise InputError(f"name the column of labels, as in {name}:COLUMN; it has {listing(columns)}")
    return found[0]


def split_terms(selector: str | None) -> list[str]:
    return [term.strip() for term in selector.split(",")] if selector else []


def _matches(name: str, columns: Sequence[str], term: str) -> list[int]:
    found = [index for index, column in enumerate(columns) if column == term]
    found = found or [index for index, column in enumerate(columns) if fnmatchcase(column, term)]
    if not found:
        raise InputError(f"{name} has no column {term!r}; it has {listing(columns)}")
    return found


def _counts_rows(values: np.ndarray) -> bool:
    """Whether these look like row numbers, perhaps shuffled or with gaps."""
    if len(values) < 3 or not np.isfinite(values).all() or (values != np.round(values)).any():
        return False
    values = values.astype(np.float64)
    consecutive = (np.diff(np.sort(values)) == 1).all()
    if len(values) < 10:
        return bool(consecutive and values[0] in (0, 1) and (np.diff(values) == 1).all())
    return bool(consecutive or (np.diff(values) > 0).all())
