"""One label for each row."""

from typing import Any

import numpy as np

from fastgm.data.readers.files import read_labels
from fastgm.data.readers.objects import to_array
from fastgm.data.readers.paths import is_path
from fastgm.data.reading import reading
from fastgm.data.rows import Rows, is_real
from fastgm.errors import InputError


def as_labels(source: Any, rows: Rows) -> np.ndarray:
    """A 1-D array of numbers or text, as long as `rows`.

    `source` is an array-like or one path, which may be a folder or pattern of shards and may end in
    `:key` or `:column`. A list of strings is the labels themselves.
    """
    name = str(source) if is_path(source) else "labels"
    with reading(name):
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
