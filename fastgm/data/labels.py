"""One label for each row."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from fastgm.data.readers.cells import BOOLEANS, MISSING
from fastgm.data.readers.files import read_labels
from fastgm.data.readers.mixed_tables import column_values, is_mixed_table
from fastgm.data.readers.objects import to_array
from fastgm.data.readers.paths import is_path, split_selector
from fastgm.data.readers.text_files import spelled_labels
from fastgm.data.reading import reading
from fastgm.data.rows import Rows, is_real
from fastgm.errors import InputError


def as_labels(source: Any, rows: Rows, table: Any = None) -> np.ndarray:
    """A 1-D array of numbers or text, as long as `rows`.

    `source` is an array-like or one path, which may be a folder or pattern of shards and may end in
    `:key` or `:column`. A list of strings is the labels themselves. Where the rows came from a `table`,
    a string that is no file names one of its columns. A folder counts only if there is no such column.
    """
    name = str(source) if is_path(source) else "labels"
    with reading(name):
        if isinstance(source, str) and (cells := _column(table, rows.name, source)) is not None:
            name, labels = f"column {source!r} of {rows.name}", _labels_of(cells)
        else:
            labels = read_labels(source) if is_path(source) else to_array(source, name)
    if labels.shape[1:] == (1,):
        labels = labels[:, 0]
    if labels.shape != (len(rows),):
        raise InputError(
            f"{name} has shape {labels.shape}, but {rows.name} needs one label for each of {len(rows)} rows"
        )
    if labels.dtype.kind in "OT":
        values = labels.tolist()
        # NaN is the only value that differs from itself.
        usable = np.array(
            [isinstance(value, str | bytes | int | float) and value == value for value in values]
        )
        labels = np.array(values)
    elif is_real(labels.dtype) or labels.dtype.kind in "US":
        usable = labels == labels
    else:
        raise InputError(f"{name} holds {labels.dtype}, not numbers or text")
    if not usable.all():
        raise InputError(f"row {usable.argmin()} of {name} has no label")
    with reading(name):
        return np.char.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels


def _column(table: Any, name: str, source: str) -> list[str | None] | None:
    is_folder = os.path.isdir(source)  # noqa: PTH112
    if (is_folder or not is_found(source)) and is_mixed_table(table):
        with suppress(*[InputError] * is_folder):
            return column_values(table, name, source)
    return None


def _labels_of(cells: list[str | None]) -> np.ndarray:
    """Missing values and booleans are spelled as in the table's other columns."""
    cells = [None if cell is None or cell.strip() in MISSING else cell for cell in cells]
    truths = [BOOLEANS.get((cell or "").strip().lower()) for cell in cells]
    return spelled_labels(cells) if None in truths else np.array(truths, bool)


def is_found(path: str) -> bool:
    try:
        return bool(split_selector(path))
    except InputError:
        return False
