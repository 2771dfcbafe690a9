"""Where a text table starts and what its columns are called, from its first records."""

import itertools
import re
import statistics
from typing import NamedTuple

from fastgm.data.readers.cells import MISSING, is_numeral, is_word
from fastgm.errors import InputError

type Record = list[str]

# Enough to tell names from samples, and quick on a wide table.
JUDGED_CELLS = 64
YEARS = range(1800, 2200)


class Header(NamedTuple):
    names: list[str] | None
    width: int
    skipped: int  # Records of titles and names.


def filled(record: Record) -> int:
    """The number of cells, less empty ones at the end: some programs end each line with a delimiter."""
    return next((count for count in range(len(record), 0, -1) if record[count - 1].strip()), 0)


def find_header(name: str, head: list[Record], delimiter: str, choice: str | None) -> Header:
    """`head` holds no blank records. `choice` is the user's "yes" or "no"."""
    plain = [record for record in head if not record[0].startswith("#")] or head
    common = statistics.multimode(map(filled, list(filter(_has_values, plain)) or plain))
    usual = filled(plain[0]) if filled(plain[0]) in common and not _has_values(plain[0]) else max(common)
    comments = [_comment(record, delimiter, usual) for record in head]
    start = next((i for i, record in enumerate(head) if comments[i] is None and filled(record) >= usual), 0)
    width = max(usual, filled(head[start]))
    first, body = head[start][:width], head[start + 1 :]
    is_header = _is_header(first, body)
    if not is_header and start:
        # With no header below it, a short line of numbers may be a broken row, so it is read as a row.
        for index, record in enumerate(head[:start]):
            if (
                comments[index] is None
                and _has_values(record)
                and not _is_count_and_width(record, head[start:], width)
            ):
                return Header(None, width, index)
        if choice != "no" and (names := comments[start - 1]) and filled(names) == width:
            return Header(_named(names, width), width, start)
        above = head[start - 1]
        if choice != "no" and comments[start - 1] is None and _may_name(above, [first, *body], delimiter):
            if choice is None:
                raise InputError(
                    f"the line {delimiter.join(above)[:40]!r} of {name} has fewer names than the rows have "
                    "cells; add :header=no if it is a title, :header=yes if an index has no name, "
                    "or :delimiter=semicolon for one column of decimal commas"
                )
            return Header(_named([""] * (width - len(above)) + above, width), width, start)
    if is_header is None and choice is None:
        raise InputError(
            f"row 0 of {name} ({', '.join(repr(cell[:20]) for cell in first[:4])}) could be a header "
            "or a sample; add :header=yes or :header=no"
        )
    if choice == "yes" or (is_header and choice is None):
        return Header(_named(first, width), width, start + 1)
    return Header(None, width, start)


def _has_values(record: Record) -> bool:
    return any(cell and not is_word(cell) for cell in record[:JUDGED_CELLS])


def _comment(record: Record, delimiter: str, width: int) -> Record | None:
    """The cells after the mark, if this is a comment line such as NumPy writes for a header."""
    if delimiter == " " and record[0] == "#":
        is_word_vector = filled(record) == width and all(map(is_numeral, record[1:width]))
        return None if is_word_vector else record[1:]
    return [record[0][2:], *record[1:]] if record[0].startswith("# ") else None


def _is_count_and_width(record: Record, rows: list[Record], width: int) -> bool:
    """The line above text vectors, whose rows are a word and that many numbers."""
    has_words = any(is_word(row[0]) for row in rows)
    return has_words and record[0].isdigit() and record[1 : filled(record)] == [str(width - 1)]


def _may_name(above: Record, rows: list[Record], delimiter: str) -> bool:
    """Whether a line that does not span the table could still be its header, as in R's `write.table`."""
    width = filled(rows[0])
    if filled(above) == 1:
        digits = all(re.fullmatch(r"-?\d+,\d+", ",".join(row)) for row in rows)
        return digits and delimiter == "," and len(above) == 1
    return len(above) >= width - 1 and not _has_values(above)


def _named(names: Record, width: int) -> list[str]:
    """Only leading columns stay without a name, which marks them as a saved index."""
    index = next((position for position, name in enumerate(names) if name), 0)
    return [
        name or ("" if position < index else str(position)) for position, name in enumerate(names[:width])
    ]


def _is_header(first: Record, body: list[Record]) -> bool | None:
    """None if the record could be either."""
    first = first[:JUDGED_CELLS]
    columns = [[row[i] for row in body if i < len(row) and row[i] not in MISSING] for i in range(len(first))]
    above_numbers = [
        cell for cell, below in zip(first, columns, strict=True) if below and not any(map(is_word, below))
    ]
    numerals = [index for index, cell in enumerate(first) if is_numeral(cell)]
    if not numerals:
        if any(map(is_word, above_numbers)):
            return True
        recurs = all(cell in below for cell, below in zip(first, columns, strict=True))
        return False if _has_values(first) else None if recurs else True
    if body and [first[index] for index in numerals] == list(map(str, range(len(numerals)))):
        # The names that pandas makes up.
        whole = all(cell.lstrip("-").isdigit() for index in numerals for cell in columns[index])
        if not all(map(is_numeral, above_numbers)) or (len(numerals) > 1 and not whole):
            return True
        return False if whole and len(numerals) == 1 else None
    series = [_series([row[index] for index in numerals if index < len(row)]) for row in [first, *body]]
    numbered = body and series[0] and series[0] not in series[1:]
    return None if numbered or any(map(is_word, above_numbers)) else False


def _series(cells: Record) -> str | None:
    """What kind of names these could be, if they are rising whole numbers."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return None
    steps = {int(after) - int(before) for before, after in itertools.pairwise(cells)}
    if min(steps) <= 0:
        return None
    if all(int(cell) in YEARS for cell in cells):
        return "years"
    return "even steps" if len(steps) == 1 and len(cells) > 2 else None
