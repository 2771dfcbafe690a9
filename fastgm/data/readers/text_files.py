"""CSV and TSV files as rows of numbers, or as labels."""

import itertools
import math
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from fastgm.data.readers.cells import parse_number, plain_numbers
from fastgm.data.readers.columns import feature_columns, label_column, refuse_identifiers, refuse_non_numeric
from fastgm.data.readers.decoded import DecodedRows, spill
from fastgm.data.readers.delimited import TextTable
from fastgm.data.readers.headers import Record
from fastgm.data.readers.mapped import PagedRows
from fastgm.data.rows import Rows
from fastgm.errors import InputError

# Few enough for the cells to stay in the processor's cache.
BATCH_CELLS = 1 << 14
FLOAT64 = np.dtype(np.float64)


def open_text(path: Path, selector: str | None) -> Rows:
    table = TextTable(path, selector)
    chosen = feature_columns(table.name, table.columns, table.terms)
    names = [table.columns[index] for index in chosen]
    decode = partial(_decode, table, chosen, table.has_decimal_commas(chosen))
    table.head = []  # It would travel with every task on a cluster.
    # Only parsing tells the number of rows, so keep what it yields.
    values = spill(decode([(0, None)]), FLOAT64).reshape(-1, len(chosen))
    refuse_identifiers(table.name, names, values[:1000], table.terms)
    # The label of a spreadsheet's row of totals may be in no column that is read.
    if len(values) > 3 and count_totals(values) == np.count_nonzero(values[-1]) > 1:
        raise InputError(
            f"row {len(values) - 1} of {table.name} is the total of the rows above it; remove it"
        )
    rows = DecodedRows(table.name, values.shape, FLOAT64, decode, None)
    rows.spilled = PagedRows(table.name, values)
    rows.columns = tuple(names) if table.has_header else None
    return rows


def text_labels(path: Path, selector: str | None) -> np.ndarray:
    table = TextTable(path, selector)
    index = label_column(table.name, table.columns, ",".join(table.terms))
    return spelled_labels(record[index] for record in table.rows())


def spelled_labels(cells: Iterable[str | None]) -> np.ndarray:
    """As numbers if they all are. An empty cell is None."""
    labels = np.array([(cell or "").strip() or None for cell in cells])
    for dtype in (np.int64, np.float64):
        with suppress(ValueError, TypeError, OverflowError):
            return labels.astype(dtype)
    return labels


def count_totals(values: np.ndarray) -> int:
    """The number of columns whose last value is the sum of two or more values above it."""
    with np.errstate(over="ignore", invalid="ignore"):
        equal = np.isclose(values[:-1].sum(axis=0), values[-1], rtol=1e-6, atol=0) & (values[-1] != 0)
    return sum(int(np.count_nonzero(values[:-1, column]) > 1) for column in np.flatnonzero(equal))


def _decode(
    table: TextTable, chosen: list[int], decimal_comma: bool, spans: list[tuple[int, int | None]]
) -> Generator[np.ndarray]:
    for start, stop in spans:
        with closing(table.rows()) as records:
            wanted = itertools.islice(records, start, stop)
            while batch := list(itertools.islice(wanted, max(1, BATCH_CELLS // table.width))):
                yield _numbers(table, chosen, decimal_comma, batch, start)
                start += len(batch)


def _numbers(
    table: TextTable, chosen: list[int], decimal_comma: bool, batch: list[Record], start: int
) -> np.ndarray:
    if chosen == list(range(table.width)):
        cells = list(itertools.chain.from_iterable(batch))
    else:
        cells = [record[index] for record in batch for index in chosen]
    if (block := plain_numbers(cells, decimal_comma)) is not None and np.isfinite(block).all():
        return block.reshape(len(batch), -1)
    # The slower way accepts more spellings, and names the culprit.
    values = [parse_number(cell, decimal_comma) for cell in cells]
    for position, value in enumerate(values):
        if value is None or not math.isfinite(value):
            row, index = divmod(position, len(chosen))
            cell, column = cells[position].strip(), table.columns[chosen[index]]
            cause = f"{cell[:40]!r}, which is not a finite number," if cell else "no value"
            refuse_non_numeric(table.name, column, cause, start + row)
    return np.array(values).reshape(len(batch), -1)
