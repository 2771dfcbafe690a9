"""Tables whose columns may hold anything, read a batch of rows at a time: files, data frames and arrays."""

import functools
import glob
import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from fastgm.data.readers.columns import feature_columns, label_column, split_terms
from fastgm.data.readers.database import connect, one_database
from fastgm.data.readers.delimited import TextTable
from fastgm.data.readers.objects import collected, holds_lists, is_table
from fastgm.data.readers.paths import find_files, format_of, is_paths
from fastgm.data.reading import reading
from fastgm.data.rows import Rows
from fastgm.data.sources import as_rows

# Part of a column: an array of numbers or of datetime64[us], or text in which anything else is spelled out.
type Values = np.ndarray | Sequence[str]

# Few enough for the strings to stay in the processor's cache.
BATCH_CELLS, FEWEST_BATCH_ROWS = 1 << 15, 512
PARQUET_BATCH_CELLS = 1 << 21
BOOLEAN_TEXTS = np.array(["False", "True"], object)


class Shard(ABC):
    """One file, data frame or array."""

    name: str
    # Those that the user chose, without a saved index. Without a header they are "0", "1", ...
    columns: list[str]
    # Columns whose own type says that they hold categories, lists of numbers, or records such as images.
    categorical: Sequence[str] = ()
    vectors: Sequence[str] = ()
    records: Sequence[str] = ()
    is_text = False
    decimal_comma = False

    @property
    def is_named(self) -> bool:
        return self.columns != list(map(str, range(len(self.columns))))

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Generator[list[Values]]:
        """The values of these columns, in order, for a bounded number of rows at a time."""


def is_mixed_table(source: Any) -> bool:
    """Whether `source` is CSV or Parquet files, a data frame, or a list of data frames."""
    if is_paths(source):
        return all(format_of(path) in ("text", "parquet") for path, _ in find_files(source))
    return all(is_table(each) and not isinstance(each, Rows) for each in _listed(source))


@one_database()
def open_shards(source: Any, name: str, picks: Sequence[str] = ()) -> list[Shard]:
    """Anything but tables is read as plain numbers.

    `name` is the argument's. `picks` are columns to open in place of those that a path chooses.
    """
    return list(_shards(source, name, picks))


def first_shard(source: Any, name: str) -> Shard:
    return next(_shards(source, name, ()))


def _shards(source: Any, name: str, picks: Sequence[str]) -> Iterator[Shard]:
    if isinstance(source, np.ndarray) and source.ndim == 2 and not np.ma.is_masked(source):
        yield _FrameShard(name, {str(index): column for index, column in enumerate(source.T)})
    elif not is_mixed_table(source):
        yield _NumberShard(as_rows(source, name))
    elif is_paths(source):
        for path, selector in find_files(source):
            with reading(str(path)):
                shard = (_TextShard if format_of(path) == "text" else _ParquetShard)(path, selector, picks)
            yield shard
    else:
        for number, frame in enumerate(frames := _listed(source)):
            yield _frame_shard(frame, name if len(frames) == 1 else f"{name}[{number}]", picks)


def _frame_shard(frame: Any, name: str, picks: Sequence[str]) -> Shard:
    with reading(name):
        frame = collected(frame)
        keys = list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)
        chosen = feature_columns(name, list(map(str, keys)), picks)
        return _FrameShard(name, {str(keys[index]): frame[keys[index]] for index in chosen})


def column_names(source: Any, name: str) -> list[str]:
    return first_shard(source, name).columns


@one_database()
def column_values(source: Any, name: str, column: str | None = None) -> list[str | None]:
    """One column as text, with None where a cell is empty or null. By default, the table's only column."""
    texts: list[str | None] = []
    for shard in open_shards(source, name, [column] if column else []):
        chosen = shard.columns[label_column(shard.name, shard.columns, column)]
        # In a text file, "None" and "NA" may be what a model wrote.
        absent = {""} if shard.is_text else {"", "nan", "<NA>", "NaT"}
        with reading(shard.name):
            for (values,) in shard.batches([chosen]):
                texts += [None if text in absent else text for text in map(str, values)]
    return texts


def _listed(source: Any) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) and source else [source]


def _plain(array: np.ndarray) -> Values:
    """From any library's array, which is masked or holds None, NaN or NaT where a value is missing."""
    if np.ma.is_masked(array):
        kind = array.dtype.kind
        blank = np.nan if kind == "f" else np.array("NaT", array.dtype) if kind in "mM" else None
        array = np.where(np.ma.getmaskarray(array), blank, np.ma.getdata(array))  # type: ignore[arg-type]
    array = np.asarray(array)
    if array.ndim == 1 and array.dtype == bool:
        return BOOLEAN_TEXTS.take(array).tolist()
    if array.ndim > 1 or array.dtype.kind not in "iufmM":
        values = array.tolist()
        return values if set(map(type, values)) == {str} else ["" if x is None else str(x) for x in values]
    if array.dtype.kind in "mM":
        return array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array.astype("datetime64[us]")
    if array.dtype == np.float32:
        return _shortest_decimals(array)
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array


@np.errstate(all="ignore")
def _shortest_decimals(array: np.ndarray) -> np.ndarray:
    """float32 values as a CSV would spell them, so that a model's 0.1 equals the real table's."""
    exact = result = array.astype(np.float64)
    magnitude = np.floor(np.log10(np.abs(exact))) + 1
    for digits in (9, 8, 7, 6):
        # Only whole powers of ten are exact.
        up, down = 10 ** np.maximum(digits - magnitude, 0), 10 ** np.maximum(magnitude - digits, 0)
        rounded = np.round(exact * up / down) * down / up
        result = np.where(rounded.astype(np.float32) == array, rounded, result)
    return result


class _TextShard(Shard):
    is_text = True

    def __init__(self, path: Path, selector: str | None, picks: Sequence[str]) -> None:
        self.table = table = TextTable(path, selector)
        self.name = table.name
        chosen = feature_columns(self.name, table.columns, picks or table.terms)
        self.indices = {table.columns[i]: i for i in chosen}
        self.columns = list(self.indices)

    @property
    def is_named(self) -> bool:
        return self.table.has_header and super().is_named

    @functools.cached_property
    def decimal_comma(self) -> bool:  # type: ignore[override]
        return self.table.has_decimal_commas(self.indices.values())

    def batches(self, columns: Sequence[str]) -> Generator[list[Values]]:
        width = self.table.width
        with closing(self.table.rows()) as rows:
            # One flat list, since the garbage collector would keep visiting a list for each row.
            while cells := list(itertools.chain.from_iterable(itertools.islice(rows, _batch_rows(width)))):
                yield [cells[self.indices[column] :: width] for column in columns]


class _FrameShard(Shard):
    """Columns of pandas, Polars, Arrow or NumPy."""

    def __init__(self, name: str, series: dict[str, Any]) -> None:
        self.name, self.series, self.columns = name, series, list(series)
        kinds = {
            key: str(getattr(each, "dtype", getattr(each, "type", ""))).lower()
            for key, each in series.items()
        }
        self.categorical = [
            key for key, kind in kinds.items() if kind.startswith(("categor", "enum", "dict"))
        ]
        heads = {key: self._slice(key, 0, 32) for key in series}
        self.vectors = [key for key in heads if holds_lists(heads[key])]
        self.records = [key for key in heads if any(isinstance(value, dict) for value in heads[key][:1])]

    def batches(self, columns: Sequence[str]) -> Generator[list[Values]]:
        step = _batch_rows(len(columns))
        for start in range(0, len(self.series[columns[0]]), step):
            yield [_plain(self._slice(column, start, start + step)) for column in columns]

    def _slice(self, column: str, start: int, stop: int) -> np.ndarray:
        part = getattr(self.series[column], "iloc", self.series[column])[start:stop]
        if hasattr(getattr(part, "type", None), "index_type"):
            part = part.cast(part.type.value_type)  # Arrow's dictionaries lose their nulls in NumPy.
        return np.asarray(part)


class _NumberShard(Shard):
    def __init__(self, rows: Rows) -> None:
        self.name, self.rows = rows.name, rows
        self.columns = list(rows.columns or map(str, range(rows.width)))

    def batches(self, columns: Sequence[str]) -> Generator[list[Values]]:
        step, place = _batch_rows(self.rows.width), {name: i for i, name in enumerate(self.columns)}
        for start in range(0, len(self.rows), step):
            block = self.rows.read(start, min(start + step, len(self.rows)))
            yield [_plain(block[:, place[column]]) for column in columns]


class _ParquetShard(Shard):
    """Through DuckDB, which needs no extra."""

    SOURCE = "read_parquet($path, hive_partitioning = false)"

    def __init__(self, path: Path, selector: str | None, picks: Sequence[str]) -> None:
        self.name, self.parameters = str(path), {"path": glob.escape(str(path.absolute()))}
        with connect() as connection:
            described = connection.execute(f"describe from {self.SOURCE}", self.parameters).fetchall()
            query = "select decode(value) from parquet_kv_metadata($path) where key = 'pandas'"
            found = connection.execute(query, self.parameters).fetchone()
            query = f"select count(*) from {self.SOURCE}"
            (self.count,) = connection.execute(query, self.parameters).fetchone()
        self.types: dict[str, str] = {name: kind for name, kind, *_ in described}
        terms, pandas = picks or split_terms(selector), json.loads(found[0]) if found else {}
        index, saved = pandas.get("index_columns", []), pandas.get("columns", [])
        self.categorical = [each["name"] for each in saved if each["pandas_type"] == "categorical"]
        # Parquet stores a duration as a bare count of its unit.
        self.ticks_in_a_second = {
            each["name"]: np.timedelta64(1, "s") / np.array(1, each["numpy_type"])
            for each in saved
            if each["numpy_type"].startswith("timedelta64")
        }
        self.records = [name for name, kind in self.types.items() if kind.startswith("STRUCT")]
        names = [name for name in self.types if name not in index or name in terms]
        self.columns = [names[position] for position in feature_columns(self.name, names, terms)]
        self.vectors = [
            name for name in self.columns if self.types[name].endswith("]") and _is_numeric(self.types[name])
        ]

    def batches(self, columns: Sequence[str]) -> Generator[list[Values]]:
        selected = ", ".join(f"{self._expression(column)} as c{i}" for i, column in enumerate(columns))
        step = max(1, PARQUET_BATCH_CELLS // len(columns))
        with connect() as connection:
            for start in range(0, self.count, step):
                query = f"select {selected} from {self.SOURCE} limit {step} offset {start}"
                yield list(map(_plain, connection.execute(query, self.parameters).fetchnumpy().values()))

    def _expression(self, column: str) -> str:
        quoted, kind = '"' + column.replace('"', '""') + '"', self.types[column]
        if column in self.ticks_in_a_second:
            return f"{quoted} / {self.ticks_in_a_second[column]}"
        if kind.endswith("]") or not (_is_numeric(kind) or kind.startswith(("DATE", "TIMESTAMP"))):
            return f"{quoted}::varchar"
        if kind.startswith(("DATE", "TIMESTAMP")):
            return f"make_timestamp(epoch_us({quoted}))"
        return f"{quoted}::double" if kind.startswith("DECIMAL") else quoted


def _is_numeric(kind: str) -> bool:
    return kind.partition("[")[0].endswith(("INT", "INTEGER", "FLOAT", "DOUBLE")) or kind.startswith(
        "DECIMAL"
    )


def _batch_rows(width: int) -> int:
    return max(FEWEST_BATCH_ROWS, BATCH_CELLS // width)
