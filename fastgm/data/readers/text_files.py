"""CSV and TSV files. DuckDB finds the dialect and splits the cells; every record is accounted for.

DuckDB's own choice of header and title rows is not used: it passes over leading rows of numbers
when a later row is longer, and takes the 0,1,2 header that pandas writes for data.
"""

import glob
import itertools
import re
import statistics
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from fastgm.data.readers.columns import feature_columns, label_column, refuse_identifiers, split_terms
from fastgm.data.readers.decoded import DecodedRows, spill
from fastgm.data.readers.mapped import PagedRows
from fastgm.data.rows import Rows
from fastgm.errors import InputError, one_of

Record: TypeAlias = tuple[str | None, ...]

HEAD_RECORDS = 30
SPARE_CELLS = 4
MAX_COLUMNS = 16_384
BATCH_CELLS = 1 << 17
FLOAT64 = np.dtype(np.float64)
OPTIONS = {"header": ("yes", "no"), "decimal": ("point", "comma")}
NUMBER = re.compile(r"[-+−]?((\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)|true|false|n/?a|null", re.I)
# A number such as 1,234 whose mark could as well separate thousands.
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")


@dataclass(frozen=True)
class Table:
    name: str
    path: Path
    delimiter: str
    width: int
    skipped: int  # Title and header records.
    decimal_comma: bool


def open_text(path: Path, selector: str | None) -> Rows:
    terms, options = _split_options(selector)
    table, columns, has_header = _inspect(path, options)
    chosen = {index: columns[index] for index in feature_columns(table.name, columns, terms)}
    # Only parsing tells the number of rows, so keep what it yields.
    values = spill(_numbers(table, chosen), FLOAT64).reshape(-1, len(chosen))
    refuse_identifiers(table.name, list(chosen.values()), values[:1000], terms)
    # A spreadsheet's row of totals gives itself away by its label, unless that column was dropped.
    if len(chosen) < table.width and len(values) > 3 and _ends_in_totals(values):
        raise InputError(
            f"row {len(values) - 1} of {table.name} is the total of the rows above it; remove it"
        )
    rows = DecodedRows(table.name, values.shape, FLOAT64, partial(_decode, table, chosen), None)
    rows.spilled = PagedRows(table.name, values)
    rows.columns = tuple(chosen.values()) if has_header else None
    return rows


def text_labels(path: Path, selector: str | None) -> np.ndarray:
    terms, options = _split_options(selector)
    table, columns, _ = _inspect(path, options, labels=True)
    index = label_column(table.name, columns, ",".join(terms))
    with closing(_records(table.path, table.delimiter, table.width)) as records:
        cells = [record[index] for record in itertools.islice(records, table.skipped, None)]
    labels = np.array([cell.strip() if cell else None for cell in cells])
    for dtype in (np.int64, np.float64):
        try:
            return labels.astype(dtype)
        except (ValueError, TypeError, OverflowError):
            continue
    return labels


def _ends_in_totals(values: np.ndarray) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        totals = values[:-1].sum(axis=0)
    return bool(np.count_nonzero(totals) > 1 and np.allclose(totals, values[-1], rtol=1e-6, atol=0))


def _split_options(selector: str | None) -> tuple[list[str], dict[str, str]]:
    terms, options = [], {}
    for term in split_terms(selector):
        option, equals, value = term.partition("=")
        if equals and option in OPTIONS:
            options[option] = one_of(option, value, OPTIONS[option])
        else:
            terms.append(term)
    return terms, options


def _connect() -> Any:
    import duckdb

    limits: dict[str, Any] = {"threads": 1, "memory_limit": "2GB", "temp_directory": ""}
    connection = duckdb.connect(config={**limits, "autoinstall_known_extensions": False})
    return connection.execute("set enable_progress_bar = false")


def _records(path: Path, delimiter: str, width: int) -> Generator[Record]:
    """The records that are not blank, with spare cells that show if one is too long."""
    query = """from read_csv(?, delim = ?, columns = ?, auto_detect = false, header = false, quote = '"',
        escape = '"', null_padding = true, strict_mode = false, parallel = false,
        hive_partitioning = false)"""
    columns = {f"c{index}": "VARCHAR" for index in range(width + SPARE_CELLS)}
    with _connect() as connection:
        connection.execute(query, [glob.escape(str(path)), delimiter, columns])
        while batch := connection.fetchmany(max(1, BATCH_CELLS // width)):
            yield from (record for record in batch if any(cell and cell.strip() for cell in record))


def _dialect(path: Path) -> tuple[str, list[list[str]]]:
    """The delimiter and the first records."""
    # Trying each style of quote would take seconds on a wide table.
    query = """select Delimiter, len(Columns) from sniff_csv(?, header = false, all_varchar = true,
        null_padding = true, strict_mode = false, sample_size = 30,
        quote = '', escape = '', comment = ''{})"""
    found = []
    # The sniffer tries no spaces, and splits at decimal commas; then its cells are not numbers.
    for forced in ([], ["\t"], [";"], [","], [" "]):
        with _connect() as connection:
            connection.execute(query.format(", delim = ?" * len(forced)), [glob.escape(str(path)), *forced])
            delimiter, width = connection.fetchone()
        with closing(_records(path, delimiter, width)) as records:
            head = [
                [(cell or "").strip() for cell in record]
                for record in itertools.islice(records, HEAD_RECORDS)
            ]
        cells = [cell for record in head[len(head) // 2 :] for cell in record if cell]
        share = sum(map(_is_number, cells)) / max(len(cells), 1)
        found.append((share, delimiter, head))
        if share == 1 or not any(re.search(r"\d[\t;, ]+[-+]?\d", cell) for cell in cells):
            break
    return max(found, key=lambda each: each[0])[1:]


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and (
        cell.count(",") + cell.count(".") < 2 or bool(GROUPED.fullmatch(cell))
    )


def _inspect(path: Path, options: dict[str, str], labels: bool = False) -> tuple[Table, list[str], bool]:
    """The table's layout, its columns' names (positions, if it has no header) and whether it has one."""
    name, path = str(path), path.absolute()
    with path.open(encoding="utf-8") as file:
        opening = file.read(1 << 20)
    if not opening.strip():
        raise InputError(f"{name} has no rows")
    # DuckDB sets memory aside for each column before it reads a row.
    if (
        max(
            line.count(mark) for line in opening.split("\n", HEAD_RECORDS)[:HEAD_RECORDS] for mark in ",;|\t "
        )
        > MAX_COLUMNS
    ):
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns; save rows this wide as .npy")
    delimiter, head = _dialect(path)
    if not head:
        raise InputError(f"{name} has no rows")
    # Empty cells at the end do not count: some programs end each line with a delimiter.
    lengths = [max(index for index, cell in enumerate(record, 1) if cell) for record in head]
    usual = max(statistics.multimode(lengths))
    titles = next((i for i, record in enumerate(head) if not _is_title(record[: lengths[i]], usual)), 0)
    width = max(usual, lengths[titles])
    head = [record[:width] for record in head]
    first, body = head[titles], head[titles + 1 :]
    has_header = options["header"] == "yes" if "header" in options else _is_header(name, first, body)
    columns = [first[0].removeprefix("# "), *first[1:]] if has_header else list(map(str, range(width)))
    decimal = (
        "point"
        if labels
        else options.get("decimal") or _decimal_mark(name, delimiter, body + [first] * (not has_header))
    )
    return Table(name, path, delimiter, width, titles + has_header, decimal == "comma"), columns, has_header


def _is_title(cells: list[str], width: int) -> bool:
    """Text that does not span the table."""
    return not any(map(_is_number, cells)) and (len(cells) < width or cells == ["sep="])


def _is_header(name: str, first: list[str], body: list[list[str]]) -> bool:
    numbers = [cell for cell in first if _is_number(cell)]
    if not numbers:
        return True
    if numbers != list(map(str, range(len(numbers)))) or not body:
        return False
    # The row reads 0, 1, 2, as pandas names columns. Whether it is data shows in the rows below.
    pairs = [pair for record in body for pair in zip(first, record, strict=True) if _is_number(pair[1])]
    if any(not _is_number(above) for above, _ in pairs):
        return True
    whole = all(below.lstrip("-").isdigit() for _, below in pairs)
    if len(numbers) > 1 and not whole:
        return True
    if len(numbers) == 1 and whole:
        return False
    raise InputError(f"the first line of {name} could be a header or a sample; add :header=yes or :header=no")


def _decimal_mark(name: str, delimiter: str, body: list[list[str]]) -> str:
    numbers = [cell for record in body for cell in record if _is_number(cell)]
    commas, points = ([cell for cell in numbers if mark in cell] for mark in ",.")
    if not all(map(GROUPED.fullmatch, points)) or not (commas or delimiter == ";"):
        return "point"
    if not all(map(GROUPED.fullmatch, commas)):
        return "comma"
    # Files with semicolons come from places where 1.234 can mean 1234.
    if doubtful := commas or points:
        raise InputError(
            f"{name} has {doubtful[0]!r}, whose mark could be decimal or separate thousands; "
            "add :decimal=point or :decimal=comma, or save it without thousands separators"
        )
    return "point"


def _numbers(
    table: Table, chosen: dict[int, str], start: int = 0, stop: int | None = None
) -> Generator[np.ndarray]:
    with closing(_records(table.path, table.delimiter, table.width)) as records:
        wanted = itertools.islice(
            records, table.skipped + start, None if stop is None else table.skipped + stop
        )
        while batch := list(itertools.islice(wanted, max(1, BATCH_CELLS // table.width))):
            yield _convert(table, chosen, batch, start)
            start += len(batch)


def _decode(table: Table, chosen: dict[int, str], spans: list[tuple[int, int]]) -> Generator[np.ndarray]:
    for start, stop in spans:
        yield from _numbers(table, chosen, start, stop)


def _convert(table: Table, chosen: dict[int, str], batch: Sequence[Record], start: int) -> np.ndarray:
    for row, record in enumerate(batch, start):
        if any(cell and cell.strip() for cell in record[table.width :]):
            raise InputError(
                f"row {row} of {table.name} has more cells than the table's {table.width} columns"
            )
        if len(chosen) < table.width and any(
            _swallows_rows(table, cell) for cell in record if cell and "\n" in cell
        ):
            raise InputError(f"row {row} of {table.name} opens a quote that takes in the rows after it")
    if not table.decimal_comma:
        try:
            block = np.array(batch, object)[:, list(chosen)].astype(np.float64)
            if np.isfinite(block).all():
                return block
        except ValueError:
            pass  # Cell by cell, below, accepts more spellings and names the culprit.
    return np.array(
        [
            [_number(table, row, column, record[index]) for index, column in chosen.items()]
            for row, record in enumerate(batch, start)
        ]
    )


def _swallows_rows(table: Table, cell: str) -> bool:
    """Whether a cell's last line reads as a row. DuckDB lets a quote stay open."""
    cells = cell.splitlines()[-1].split(table.delimiter)
    return len(cells) >= table.width and any(map(_is_number, cells))


def _number(table: Table, row: int, column: str, cell: str | None) -> float:
    cell = (cell or "").strip()
    text = {"true": "1", "false": "0"}.get(cell.lower(), cell).replace("−", "-")
    try:
        # Swapping the marks makes a point among decimal commas an error.
        value = float(text.replace(".", ";").replace(",", ".") if table.decimal_comma else text)
        if np.isfinite(value):
            return value
    except ValueError:
        pass
    cause = f"{cell[:40]!r}, which is not a finite number," if cell else "no value"
    raise InputError(
        f"row {row} of {table.name} has {cause} in column {column!r}; "
        f"correct it, or drop the column with '{table.name}:-{column}'"
    )
