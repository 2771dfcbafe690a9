"""From a batch of one column, as a reader gave it, to float64 cells. NaN is a missing value."""

import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from fastgm.data.readers.cells import MISSING, parse_number
from fastgm.data.readers.mixed_tables import Values

# Its square, summed over any number of rows, stays finite.
LARGEST = 1e140
ISO = "iso"
DAYS = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%y")
NAMED_DAYS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
DATE_FORMATS = tuple(day + time for time in TIMES for day in DAYS + NAMED_DAYS)
DATE_LIKE = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d?[ -][A-Z][a-z]{2,8}[ -]\d{4}"
    r"|[A-Z][a-z]{2,8} \d\d?, \d{4})([ T]\d\d?:\d\d.{0,24})?"
)


class BadCell(Exception):
    """The reader of the batch adds the file, the row and the column."""

    def __init__(self, position: int, cause: str) -> None:
        self.position, self.cause = position, cause


def as_numbers(values: Values, decimal_comma: bool) -> np.ndarray:
    numbers = None
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "M":
            raise BadCell(0, "is a date, not a number")
        numbers = values.astype(np.float64)
    elif not decimal_comma and "_" not in "".join(values):  # Python alone reads 1_2 as a number.
        with suppress(ValueError):
            numbers = np.fromiter(map(float, values), np.float64, len(values))
    if numbers is None:
        numbers = _translated(values, lambda cell: parse_number(cell, decimal_comma), "is not a plain number")
    if (huge := np.abs(numbers) > LARGEST).any():
        raise BadCell(int(huge.argmax()), f"is infinite or beyond {LARGEST:g}")
    return numbers


def as_seconds(values: Values, expected: str) -> np.ndarray:
    """Since 1970 in UTC, which is also the zone of a time that names none."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "M":
            return (values - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        values = list(map(str, values.tolist()))
    cells = [cell for cell in dict.fromkeys(map(str.strip, values)) if cell not in MISSING]
    seconds = _all_dates(cells, expected) or _all_dates(cells, ISO)
    if seconds is None and len(formats := date_formats(cells)) == 1:
        seconds = _all_dates(cells, formats[0])
    known = dict.fromkeys(MISSING, np.nan) | (seconds or {})
    cause = "is not a date like " + ("2024-01-31" if expected == ISO else expected)

    def read(cell: str) -> float | None:
        return known[cell.strip()] if cell.strip() in known else _date(cell.strip(), expected)

    return _translated(values, read, cause)


def date_formats(cells: Collection[str]) -> list[str]:
    """The formats that read all these cells. If there are several, they read them differently."""
    if _all_dates(cells, ISO) is not None:
        return [ISO]
    readings: dict[tuple[float, ...], str] = {}
    for form in DATE_FORMATS:
        if seconds := _all_dates(cells, form):
            readings.setdefault(tuple(seconds.values()), form)
    return list(readings.values())


def as_codes(values: Values, codes: dict[str, int], boolean: bool) -> np.ndarray:
    """Each cell's number in `codes`, to which new categories are added."""

    def code(cell: str) -> float:
        if (name := category_name(cell)) in MISSING:
            return np.nan
        name = {"1": "true", "0": "false"}.get(name, name) if boolean else name
        return codes.setdefault(name, len(codes))

    if not isinstance(values, np.ndarray):
        return _translated(values, code, "")
    distinct, inverse = np.unique(values, return_inverse=True)
    return np.array([code(str(value)) for value in distinct], np.float64)[inverse]


def category_name(cell: str) -> str:
    """One spelling for what a file and a data frame spell differently: 3 and 3.0, True and TRUE."""
    name = unicodedata.normalize("NFC", cell.strip())
    if name.lower() in ("true", "false"):
        return name.lower()
    return name[:-2] if re.fullmatch(r"-?\d+[.,]0", name) else name


def _translated(values: Values, translate: Callable[[str], float | None], cause: str) -> np.ndarray:
    """Each distinct cell is translated once."""
    found = {cell: translate(cell) for cell in dict.fromkeys(values)}
    if None in found.values():
        raise BadCell(next(position for position, cell in enumerate(values) if found[cell] is None), cause)
    return np.fromiter(map(found.__getitem__, values), np.float64, len(values))


def _all_dates(cells: Collection[str], form: str) -> dict[str, float] | None:
    seconds = {}
    for cell in cells:
        if (moment := _date(cell, form)) is None:
            return None
        seconds[cell] = moment
    return seconds


def _date(cell: str, form: str) -> float | None:
    try:
        moment = datetime.fromisoformat(cell) if form == ISO else datetime.strptime(cell, form)
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
