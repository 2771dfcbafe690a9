"""A table read into cells: one float64 for each row and column, in a temporary file."""

import functools
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import xxhash

from fastgm.data import Rows, concatenate
from fastgm.data.readers.decoded import spill
from fastgm.data.readers.mapped import PagedRows
from fastgm.data.readers.mixed_tables import Shard
from fastgm.data.readers.text_files import count_totals
from fastgm.data.reading import listing, reading
from fastgm.errors import InputError
from fastgm.features.base import Items
from fastgm.features.tables.fields import Field
from fastgm.features.tables.kinds import other_date_format
from fastgm.features.tables.sampling import sample_values
from fastgm.features.tables.values import BadCell, Reader, as_numbers, category_reader, date_reader
from fastgm.metrics.blocks import row_blocks

FLOAT64 = np.dtype(np.float64)
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.I)


@dataclass(eq=False)
class TableItems(Items):
    """A cell is a number, a date in seconds, the code of a category, or NaN for a missing value."""

    name: str
    cells: Rows
    fields: list[Field]
    # For each column, its categories by code: the real table's, then those that only this one has.
    categories: list[list[str]]
    notes: tuple[str, ...] = ()
    kind = "table"

    def __len__(self) -> int:
        return len(self.cells)

    @functools.cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Categories count by their names, since their codes depend on the file's format."""
        digest = xxhash.xxh3_128()
        hashes = [
            [xxhash.xxh32_intdigest(ascii(name).encode()) for name in names] for names in self.categories
        ]
        by_code = {column: np.array([*each, -1], np.float64) for column, each in enumerate(hashes) if each}
        for start, stop in row_blocks(self.cells):
            block = np.nan_to_num(self.cells.read(start, stop), nan=np.inf)
            for column, named in by_code.items():
                block[:, column] = named[np.minimum(block[:, column], len(named) - 1).astype(np.int64)]
            digest.update(block.data)
        return digest.hexdigest()

    def locate(self, row: int) -> str:
        return self.cells.locate(row)

    def record(self, row: int) -> dict[str, str]:
        """The columns in use, as unescaped text. A missing value is empty."""
        cells = zip(self.fields, self.categories, self.cells.read(row, row + 1)[0].tolist(), strict=True)
        return {field.name: field.spelled(cell, categories) for field, categories, cell in cells}

    def select(self, rows: np.ndarray) -> TableItems:
        chosen = TableItems(self.name, self.cells.select(rows), self.fields, self.categories, self.notes)
        chosen.labels = None if self.labels is None else self.labels[rows]
        return chosen


def read_items(name: str, shards: list[Shard], fields: list[Field], header: list[str]) -> TableItems:
    """`header` is all the real table's columns, of which `fields` are those in use."""
    used = [field.name for field in fields]
    matched = [matching_columns(shard, used, header) for shard in shards]
    codes = [{category: code for code, category in enumerate(field.categories)} for field in fields]
    parts = []
    for shard, columns in zip(shards, matched, strict=True):
        with reading(shard.name):
            cells = _cells(shard, columns, fields, codes)
        if shard.is_text:
            _refuse_totals(shard.name, cells, fields, codes)
        parts.append(PagedRows(shard.name, cells))
    if not any(map(len, parts)):
        raise InputError(f"{name} has no rows")
    known = set(header).union(*matched)
    extra = dict.fromkeys(
        each for shard in shards if shard.is_named for each in shard.columns if each not in known
    )
    notes = (f"Left out of {name}, since the real table lacks them: {listing(extra)}.",) if extra else ()
    return TableItems(
        name, parts[0] if len(parts) == 1 else concatenate(parts, name), fields, list(map(list, codes)), notes
    )


def matching_columns(shard: Shard, used: list[str], header: list[str]) -> list[str]:
    """The shard's names for the `used` columns: by name, or by position if either table has no names."""
    if shard.is_named and header != list(map(str, range(len(header)))):
        present = set(shard.columns)
        if absent := [column for column in used if column not in present]:
            raise InputError(
                f"columns are matched by name, but {shard.name} lacks {listing(absent)} "
                f"(it has {listing(shard.columns)}); rename them, or give them the type 'skip'"
            )
        return used
    if len(shard.columns) == len(header):
        place = dict(zip(header, shard.columns, strict=True))
        return [place[column] for column in used]
    if len(shard.columns) != len(used):
        raise InputError(
            f"the real table has {len(header)} columns but {shard.name} has {len(shard.columns)}"
        )
    return shard.columns


class _Unreadable(InputError):
    def __init__(self, message: str, column: int) -> None:
        super().__init__(message)
        self.column = column


def _cells(shard: Shard, columns: list[str], fields: list[Field], codes: list[dict[str, int]]) -> np.ndarray:
    """A shard's column of dates has one format throughout: the real table's, or else the one that fits."""
    readers = [_reader(field, each, shard) for field, each in zip(fields, codes, strict=True)]
    unsettled = {index for index, field in enumerate(fields) if field.kind == "date"}
    while True:
        try:
            return spill(_blocks(shard, columns, fields, readers), FLOAT64).reshape(-1, len(fields))
        except _Unreadable as error:
            index, form = error.column, None
            if index in unsettled:
                unsettled.remove(index)
                form = other_date_format(*sample_values(shard.name, [(shard, [columns[index]])]))
            if not form:
                raise InputError(*error.args) from None
            readers[index] = date_reader(form)


def _reader(field: Field, codes: dict[str, int], shard: Shard) -> Reader:
    if field.is_categorical:
        return category_reader(codes, field.kind == "boolean")
    if field.kind == "date":
        return date_reader(field.date_format)
    return lambda values: as_numbers(values, shard.decimal_comma)


def _blocks(
    shard: Shard, columns: Sequence[str], fields: list[Field], readers: list[Reader]
) -> Generator[np.ndarray]:
    start = 0
    with closing(shard.batches(columns)) as batches:
        for batch in batches:
            block = np.empty((len(batch[0]), len(fields)))
            for index, (field, read, values) in enumerate(zip(fields, readers, batch, strict=True)):
                try:
                    block[:, index] = read(values)
                except BadCell as bad:
                    cell = str(values[bad.position]).strip()[:40]
                    advice = "add :decimal=comma to the path, " * bool(re.fullmatch(r"-?\d+,\d+", cell))
                    raise _Unreadable(
                        f"row {start + bad.position} of {shard.name} has {cell!r} in column {field.name!r}, "
                        f"which {bad.cause}; {advice}correct it, or give the column another type "
                        "(columns=, or --column NAME=TYPE)",
                        index,
                    ) from None
            yield block
            start += len(block)


def _refuse_totals(name: str, cells: np.ndarray, fields: list[Field], codes: list[dict[str, int]]) -> None:
    """A spreadsheet's last row: sums in most columns of numbers, or in one beside a label such as "Total"."""
    if len(cells) < 4:
        return
    numbers = sums = labels = 0
    for index in np.flatnonzero(~np.isnan(cells[-1])):
        if fields[index].kind == "number":
            numbers += bool(cells[-1, index])
            sums += count_totals(np.nan_to_num(cells[:, [index]]))
        elif fields[index].is_categorical:
            labels += bool(TOTAL.fullmatch(list(codes[index])[int(cells[-1, index])]))
    if sums >= (1 if labels else max(2, numbers / 2)):
        raise InputError(f"row {len(cells) - 1} of {name} is the total of the rows above it; remove it")
