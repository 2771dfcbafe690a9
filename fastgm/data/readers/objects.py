"""Other libraries' arrays and tables, recognised by what they can do and not by importing them."""

from typing import Any

import numpy as np

from fastgm.data.readers.array_stores import zarr_rows
from fastgm.data.readers.columns import feature_columns, refuse_identifiers, refuse_non_numeric
from fastgm.data.readers.hdf5_files import dataset_rows
from fastgm.data.readers.mapped import MemmapRows
from fastgm.data.readers.parquet_files import arrow_array
from fastgm.data.readers.sliced import DaskRows, sliced_rows
from fastgm.data.reading import reading
from fastgm.data.rows import ArrayRows, Rows, check_samples, is_real
from fastgm.errors import InputError


def object_rows(samples: Any, name: str) -> Rows:
    with reading(name):
        if isinstance(samples, np.memmap):
            check_samples(name, samples.shape, samples.dtype)
            return MemmapRows(name, samples)
        if is_table(samples):
            return _table_rows(collected(samples), name)
        if hasattr(samples, "__dask_graph__") and hasattr(samples, "compute_chunk_sizes"):
            return DaskRows(name, samples)
        if hasattr(samples, "virtual_sources"):
            return dataset_rows(name, samples)
        if hasattr(type(samples), "nchunks_initialized"):
            return zarr_rows(name, samples)
        if _is_lazy(samples):
            return sliced_rows(name, samples)
        array = _column_array(samples, "0", name) if _is_arrow_tensor(samples) else to_array(samples, name)
        if not isinstance(samples, np.ndarray) and holds_lists(array):
            array = _stack(array, name)
    check_samples(name, array.shape, array.dtype)
    return ArrayRows(name, array)


def is_table(samples: Any) -> bool:
    # In this order, since a lazy frame warns when asked for its columns.
    return any(hasattr(samples, mark) for mark in ("collect_schema", "column_names", "columns"))


def collected(source: Any) -> Any:
    """A lazy frame of Polars or Dask, run and in memory. Anything else is returned as it is."""
    if hasattr(type(source), "collect_schema") and hasattr(type(source), "collect"):
        return source.collect()
    return source.compute() if hasattr(type(source), "__dask_graph__") and is_table(source) else source


def to_array(values: Any, name: str) -> np.ndarray:
    """`values` as a NumPy array of any dtype, without a copy where their library allows."""
    if _is_sparse(values):
        raise InputError(f"{name} is sparse; pass a dense array")
    if np.ma.is_masked(values):
        row = np.ma.getmaskarray(np.ma.atleast_1d(values)).nonzero()[0][0]
        raise InputError(f"row {row} of {name} has masked values; fill them or drop the row")
    if hasattr(values, "detach"):
        values = values.detach()
        values = values.cpu() if hasattr(values, "cpu") else values
        if any(narrow in str(values.dtype) for narrow in ("bfloat16", "float8")):
            values = values.float()  # NumPy has no such dtypes, and float32 holds them exactly.
        return np.asarray(values)
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [to_array(value, name) for value in values]
    if hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        return np.from_dlpack(values)
    try:
        array = np.asarray(values)
    except ValueError:
        if not isinstance(values, list | tuple):
            raise
        return _stack(values, name)
    if array.dtype == object and not array.ndim:
        raise InputError(f"{name} is a {type(values).__name__}, not an array, a table or a path")
    return array


def _is_sparse(values: Any) -> bool:
    return hasattr(values, "nnz") or "sparse" in str(getattr(values, "layout", ""))


def _is_lazy(samples: Any) -> bool:
    # Tensors and series are in memory already, and convert without a copy.
    in_memory = (
        hasattr(samples, "__dlpack__")
        or hasattr(samples, "to_numpy")
        or isinstance(samples, memoryview | np.generic)
    )
    sliceable = hasattr(samples, "shape") and hasattr(samples, "__getitem__")
    return sliceable and not in_memory and not _is_sparse(samples)


def holds_lists(column: np.ndarray) -> bool:
    if column.dtype != object or column.ndim != 1:
        return column.ndim > 1 and column.dtype != object
    first = next((value for value in column if value is not None), None)
    if not isinstance(first, list | tuple | np.ndarray):
        return False
    return np.asarray(first).dtype.kind not in "US" and not any(isinstance(item, str) for item in first[:1])


def _stack(lists: Any, name: str) -> np.ndarray:
    """One array from a list of numbers for each row."""
    if isinstance(lists, np.ndarray) and lists.dtype != object:
        return lists
    arrays = [_stack(row, name) if holds_lists(row) else row for row in map(np.asarray, lists)]
    for row, array in enumerate(arrays):
        if array.dtype == object:
            raise InputError(f"row {row} of {name} is missing, or holds something other than numbers")
        if array.shape != arrays[0].shape:
            raise InputError(
                f"{name} is ragged: row {row} has shape {array.shape} but row 0 has {arrays[0].shape}"
            )
    return np.stack(arrays)


def _is_arrow_tensor(values: Any) -> bool:
    return getattr(getattr(values, "type", None), "extension_name", "") == "arrow.fixed_shape_tensor"


def _column_array(values: Any, column: str, name: str) -> np.ndarray:
    # NumPy would flatten a tensor, and ignore the order of its axes.
    if _is_arrow_tensor(values) and len(values):
        return arrow_array(name, column, values.combine_chunks() if hasattr(values, "chunks") else values)
    return np.asarray(values)


def _table_rows(table: Any, name: str) -> Rows:
    keys = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
    names = list(map(str, keys))
    if len(set(names)) < len(names):
        feature_columns(name, names)  # Names the repeated column.
    arrays = [_column_array(table[key], str(key), name) for key in keys]
    lists = [column for column, array in zip(names, arrays, strict=True) if holds_lists(array)]
    chosen = {names[index]: arrays[index] for index in feature_columns(name, names, lists=lists)}
    if lists:
        [(column, array)] = chosen.items()
        return object_rows(_stack(array, f"column {column!r} of {name}"), name)
    for column, array in chosen.items():
        if len(array) and not is_real(array.dtype):
            refuse_non_numeric(name, column, "text, nulls or other things that are not real numbers")
    refuse_identifiers(name, list(chosen), None)
    rows = ArrayRows(name, np.column_stack(list(chosen.values())))
    rows.columns = tuple(chosen)
    return rows
