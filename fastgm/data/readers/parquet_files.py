"""Parquet files, through PyArrow: a list column, or one column per feature."""

import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.columns import (
    feature_columns,
    label_column,
    refuse_identifiers,
    refuse_non_numeric,
    split_terms,
)
from fastgm.data.readers.decoded import DecodedRows, rows_per_block
from fastgm.data.reading import optional
from fastgm.data.rows import Rows, block_dtype
from fastgm.errors import InputError


def open_parquet(path: Path, selector: str | None) -> Rows:
    name, terms = str(path), split_terms(selector)
    with _open(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        fields = [field for field in schema if field.name not in index or field.name in terms]
        lists = [field.name for field in fields if _is_list(field.type) and _dtype(field.type) is not None]
        fields = [fields[i] for i in feature_columns(name, [field.name for field in fields], terms, lists)]
        columns = [field.name for field in fields]
        for field in fields:
            if _dtype(field.type) is None or (field.name in lists and len(fields) > 1):
                refuse_non_numeric(name, field.name, f"{field.type}, not single numbers")
        if not count:
            return DecodedRows(
                name, (0, len(columns)), np.dtype(np.uint8), partial(_decode, name, path, [], ()), None
            )
        head = _block(name, next(file.iter_batches(32, columns=columns, use_threads=False)), 0, None)
    refuse_identifiers(name, columns, head, terms)
    decode = partial(_decode, name, path.absolute(), columns, head.shape[1:])
    rows = DecodedRows(name, (count, *head.shape[1:]), block_dtype(head.dtype), decode, None)
    rows.columns = None if columns[0] in lists else tuple(columns)
    return rows


def parquet_labels(path: Path, column: str | None) -> np.ndarray:
    with _open(path) as file:
        names = file.schema_arrow.names
        table = file.read([names[label_column(str(path), names, column)]], use_threads=False)
    return np.array(table.column(0).to_pylist())


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    parquet = optional("pyarrow.parquet", "parquet", str(path))
    # Opened apart from the reader, which leaves a corrupt file open.
    with optional("pyarrow", "parquet", str(path)).OSFile(str(path)) as source:
        # A buffer, or PyArrow reads a whole row group at once.
        yield parquet.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)


def _is_list(kind: Any) -> bool:
    """Lists of any layout, and tensors, which are stored as lists."""
    return hasattr(getattr(kind, "storage_type", kind), "value_field")


def _dtype(kind: Any) -> np.dtype | None:
    """The dtype of the innermost values, if they are numbers."""
    from pyarrow import types

    kind = getattr(kind, "storage_type", kind)
    if _is_list(kind):
        return _dtype(kind.value_type)
    numeric = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()) if numeric else None


def _block(name: str, batch: Any, start: int, sample_shape: tuple[int, ...] | None) -> np.ndarray:
    arrays = [
        arrow_array(name, column, values, start, sample_shape)
        for column, values in zip(batch.schema.names, batch.columns, strict=True)
    ]
    return arrays[0] if arrays[0].ndim > 1 else np.column_stack(arrays)


def arrow_array(
    name: str, column: str, values: Any, start: int = 0, sample_shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """An Arrow array of numbers, nested lists or tensors, whose first row is `start`.

    Lists must have `sample_shape`, or that of the first row.
    """
    count, kind = len(values), values.type
    is_tensor = getattr(kind, "extension_name", "") == "arrow.fixed_shape_tensor"
    shape: list[int] = []
    while True:
        values = getattr(values, "storage", values)
        if values.null_count:
            row = start + values.is_null().index(True).as_py() // math.prod(shape)
            raise InputError(f"row {row} of {name} has a null in column {column!r}")
        if not _is_list(values.type):
            break
        lengths = values.value_lengths().to_numpy()
        length = sample_shape[len(shape)] if sample_shape and not is_tensor else int(lengths[0])
        if len(ragged := np.flatnonzero(lengths != length)):
            raise InputError(
                f"row {start + ragged[0] // math.prod(shape)} of {name} has a list of "
                f"{lengths[ragged[0]]} in column {column!r}, but row 0 has one of {length}"
            )
        shape.append(length)
        values = values.flatten()
    array = values.to_numpy(zero_copy_only=False).reshape(count, *(kind.shape if is_tensor else shape))
    if not (is_tensor and kind.permutation):
        return array
    # PyArrow writes the inverse of the permutation that the format asks for.
    if np.argsort(kind.permutation).tolist() != list(kind.permutation):
        raise InputError(
            f"column {column!r} of {name} holds tensors with rotated axes, which programs read in "
            "different ways; save them from a C-contiguous array"
        )
    return array.transpose(0, *np.add(kind.permutation, 1))


def _decode(
    name: str, path: Path, columns: list[str], sample_shape: tuple[int, ...], spans: list[tuple[int, int]]
) -> Generator[np.ndarray]:
    with _open(path) as file:
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        edges = np.cumsum([0, *sizes])
        for start, stop in spans:
            groups = np.flatnonzero((edges[1:] > start) & (edges[:-1] < stop)).tolist()
            row = int(edges[groups[0]])
            for batch in file.iter_batches(
                rows_per_block((1, *sample_shape)), groups, columns, use_threads=False
            ):
                first, last = max(start, row), min(stop, row + len(batch))
                if first < last:
                    yield _block(
                        name, batch.select(columns).slice(first - row, last - first), first, sample_shape
                    )
                row += len(batch)
                if row >= stop:
                    break
