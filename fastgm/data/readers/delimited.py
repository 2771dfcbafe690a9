"""The rows of a CSV or TSV file as text, for every reader of text tables.

Python's `csv` module splits the cells. The first records settle the delimiter and the header, and every
later record is a row of the table's width, a blank line or an error.
"""

import csv
import itertools
import re
import statistics
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fastgm.data.readers.cells import GROUPED, is_numeral
from fastgm.data.readers.columns import split_terms
from fastgm.data.readers.headers import JUDGED_CELLS, Header, Record, filled, find_header
from fastgm.errors import InputError, one_of

HEAD_RECORDS = 50
MAX_COLUMNS = 16_384
# In order of preference, where two fit a file equally well.
DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
OPTIONS = {
    "delimiter": tuple(DELIMITERS),
    "header": ("yes", "no"),
    "decimal": ("point", "comma"),
    "quotes": ("yes", "no"),
    "empty": ("skip", "keep"),
}


class TextTable:
    """A file whose first records have been read. `selector` is what followed the colon in its path."""

    def __init__(self, path: Path, selector: str | None) -> None:
        self.name, self.path = str(path), path.absolute()
        self.terms: list[str] = []  # The choice of columns.
        self.options: dict[str, str] = {}
        # Messages say "add :header=no", which may then follow a choice of columns.
        for term in split_terms(re.sub(f":(?=(?:{'|'.join(OPTIONS)})=)", ",", selector or "")):
            option, equals, value = term.partition("=")
            if equals and option in OPTIONS:
                self.options[option] = one_of(option, value, OPTIONS[option])
            else:
                self.terms.append(term)
        self.delimiter = DELIMITERS.get(self.options.get("delimiter", "")) or self._find_delimiter()
        head = self._head(self.delimiter)
        names, self.width, self.skipped = (
            find_header(self.name, head, self.delimiter, self.options.get("header"))
            if head
            else Header(None, 1, 0)
        )
        if self.width > MAX_COLUMNS:
            raise InputError(
                f"{self.name} has more than {MAX_COLUMNS:,} columns; save rows this wide as .npy"
            )
        self.has_header = names is not None
        self.columns = names or list(map(str, range(self.width)))
        self.head = head[self.skipped :]

    def rows(self) -> Generator[Record]:
        """Each row's cells, which may have spaces around them."""
        row, line, empty_rows = -self.skipped, 0, 0
        with self._reader(self.delimiter, strict=True, trim=self.width > 1) as reader:
            try:
                for record in reader:
                    if reader.line_num > line + 1 and self._hides_rows(record):
                        raise csv.Error("it takes in the rows after it")
                    line = reader.line_num
                    if not (record and record[0].strip()) and not filled(record):
                        is_blank_line = len(record) < self.width or (self.width == 1 and record[0] != "")
                        is_above = row < (0 if self.has_header else 1)
                        empty_rows += not (is_blank_line or is_above or self.options.get("empty") == "skip")
                        continue
                    # Only now is it known that they lie inside the table.
                    if empty_rows:
                        yield from self._empty_rows(row, empty_rows)
                        row, empty_rows = row + empty_rows, 0
                    if row >= 0:
                        yield record if len(record) == self.width else self._fitted(record, row)
                    row += 1
            except csv.Error as error:
                raise InputError(
                    f"row {max(row, 0)} of {self.name} (line {line + 1}) has a quote that is stray or never "
                    f"closed, or too long a cell: {error}; add :quotes=no if quotes are plain text"
                    + (", or :quotes=yes if the cell does span lines" if "rows" in str(error) else "")
                ) from None

    def has_decimal_commas(self, columns: Iterable[int]) -> bool:
        """Judged by these columns of the first rows."""
        if "decimal" in self.options:
            return self.options["decimal"] == "comma"
        cells = [record[index] for index in columns for record in self.head if index < len(record)]
        commas = [cell for cell in cells if "," in cell and is_numeral(cell)]
        if not commas and self.delimiter != ";":
            return False
        points = [cell for cell in cells if "." in cell and is_numeral(cell)]
        if not all(map(GROUPED.fullmatch, points)):
            return False
        if not all(map(GROUPED.fullmatch, commas)):
            return True
        # Files with semicolons come from places where 1.234 can mean 1234.
        if doubtful := commas or points:
            raise InputError(
                f"{self.name} has {doubtful[0]!r}, whose mark could be decimal or separate thousands; "
                "add :decimal=point or :decimal=comma, or save it without thousands separators"
            )
        return False

    @contextmanager
    def _reader(self, delimiter: str, *, strict: bool, trim: bool = True) -> Iterator[Any]:
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            try:
                yield csv.reader(
                    file,
                    delimiter=delimiter,
                    quoting=csv.QUOTE_NONE if self.options.get("quotes") == "no" else csv.QUOTE_MINIMAL,
                    skipinitialspace=trim and delimiter != " ",
                    strict=strict,
                )
            except UnicodeDecodeError:
                raise InputError(f"{self.name} is not UTF-8 text; save it as UTF-8") from None

    def _head(self, delimiter: str) -> list[Record]:
        """The first records that hold anything, as far as they parse. `rows` reports what does not."""
        head = []
        with self._reader(delimiter, strict=False) as reader, suppress(csv.Error):
            for record in itertools.islice(filter(filled, reader), HEAD_RECORDS):
                head.append([cell.strip() for cell in record[: 2 * MAX_COLUMNS]])
        return head

    def _find_delimiter(self) -> str:
        """The one that gives the most records one width. A single column is read as CSV."""
        fits = {}
        for delimiter in DELIMITERS.values():
            head = self._head(delimiter)
            body = head[len(head) // 2 :]
            widths = [len(record) for record in head if len(record) > 1]
            if not widths or 2 * sum(len(record) > 1 for record in body) < len(body):
                continue
            even = widths.count(statistics.mode(widths)) / len(head)
            cells = [cell for record in body for cell in record[:JUDGED_CELLS] if cell]
            numerals = sum(map(is_numeral, cells)) / max(len(cells), 1)
            # Spaces also separate words.
            if delimiter != " " or numerals > 0.5 or (numerals and even == 1):
                fits[delimiter] = even, numerals
        return max(fits, key=fits.__getitem__, default=",")

    def _hides_rows(self, record: Record) -> bool:
        """Whether a record of several lines begins and ends with lines that read as rows by themselves."""
        lines = re.split("[\r\n]", self.delimiter.join(record))
        first, last = lines[0].split(self.delimiter), lines[-1].split(self.delimiter)
        if "quotes" in self.options or min(len(first), len(last)) < max(self.width, 2):
            return False
        # Prose has commas and spaces too, but seldom tabs, or numbers at the same places.
        numbers = (is_numeral(a.strip()) and is_numeral(b.strip()) for a, b in zip(first, last, strict=False))
        return self.delimiter == "\t" or any(numbers)

    def _empty_rows(self, row: int, count: int) -> Iterator[Record]:
        if "empty" not in self.options:
            raise InputError(
                f"row {row} of {self.name} is empty, as a failed sample or a spreadsheet's spare row would "
                "be; add :empty=skip to skip such rows, or :empty=keep to read them as missing values"
            )
        return itertools.repeat([""] * self.width, count)

    def _fitted(self, record: Record, row: int) -> Record:
        if len(record) < self.width:
            raise InputError(
                f"row {row} of {self.name} has no value in column {self.columns[len(record)]!r}: "
                f"it has {len(record)} of the table's {self.width} cells"
            )
        if filled(record) > self.width:
            raise InputError(f"row {row} of {self.name} has more cells than the table's {self.width} columns")
        return record[: self.width]
