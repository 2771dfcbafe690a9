"""From a batch of one column, as a reader gave it, to float64 cells. NaN is a missing value."""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from fastgm.data.readers.cells import MISSING, parse_number, plain_numbers
from fastgm.data.readers.mixed_tables import Values

# Its square, summed over any number of rows, stays finite.
LARGEST = 1e140
ISO = "iso"
DAYS = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%y")
NAMED_DAYS = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
DATE_FORMATS = {day + time: (day, time.strip()) for time in TIMES for day in DAYS + NAMED_DAYS}
DATE_LIKE = re.compile(
    r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d?[ -][A-Z][a-z]{2,8}[ -]\d{4}"
    r"|[A-Z][a-z]{2,8} \d\d?, \d{4})([ T]\d\d?:\d\d.{0,24})?"
)
# More than the seconds of a day.
REMEMBERED_DATES = 2**17
EPOCH, UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
WHOLE_FLOAT = re.compile(r"-?\d+[.,]0")

# Takes the batches of one column in turn.
type Reader = Callable[[Values], np.ndarray]


class BadCell(Exception):
    """The reader of the batch adds the file, the row and the column."""

    def __init__(self, position: int, cause: str) -> None:
        self.position, self.cause = position, cause


def as_numbers(values: Values, decimal_comma: bool) -> np.ndarray:
    numbers: np.ndarray | None
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "M":
            raise BadCell(0, "is a date, not a number")
        numbers = values.astype(np.float64)
    elif (numbers := plain_numbers(values, decimal_comma)) is None:
        parse = functools.cache(lambda cell: parse_number(cell, decimal_comma))
        numbers = _translated(values, parse, "is not a plain number")
    if (huge := np.abs(numbers) > LARGEST).any():
        raise BadCell(int(huge.argmax()), f"is infinite or beyond {LARGEST:g}")
    return numbers


def date_reader(form: str) -> Reader:
    """Gives seconds since 1970 in UTC, which is also the zone of a time that names none."""
    parse, cause = _date_parser(form), "is not a date like " + ("2024-01-31" if form == ISO else form)

    def seconds(cell: str) -> float | None:
        try:
            return math.nan if (cell := cell.strip()) in MISSING else parse(cell)
        except ValueError:
            return None

    def read(values: Values) -> np.ndarray:
        if isinstance(values, np.ndarray) and values.dtype.kind == "M":
            return (values - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        spelled = list(map(str, values.tolist())) if isinstance(values, np.ndarray) else values
        return _translated(spelled, seconds, cause)

    return read


def date_formats(cells: Collection[str]) -> list[str]:
    """The formats that read all these cells. If there are several, they read them differently."""
    readings: dict[tuple[float, ...], str] = {}
    for form in (ISO, *DATE_FORMATS):
        with suppress(ValueError):
            readings.setdefault(tuple(map(_date_parser(form), cells)), form)
            if form == ISO:
                break
    return list(readings.values())


def category_reader(codes: dict[str, int], boolean: bool) -> Reader:
    """Gives each cell's number in `codes`, to which new categories are added."""

    @functools.cache
    def code(cell: str) -> float:
        if (name := category_name(cell)) in MISSING:
            return math.nan
        name = {"1": "true", "0": "false"}.get(name, name) if boolean else name
        return float(codes.setdefault(name, len(codes)))

    def read(values: Values) -> np.ndarray:
        if not isinstance(values, np.ndarray):
            return np.fromiter(map(code, values), np.float64, len(values))
        distinct, inverse = np.unique(values, return_inverse=True)
        return np.array([code(str(value)) for value in distinct])[inverse]

    return read


def category_name(cell: str) -> str:
    """One spelling for what a file and a data frame spell differently: 3 and 3.0, True and TRUE."""
    name = unicodedata.normalize("NFC", cell.strip())
    if name.lower() in ("true", "false"):
        return name.lower()
    return name[:-2] if WHOLE_FLOAT.fullmatch(name) else name


def _translated(values: Values, translate: Callable[[str], float | None], cause: str) -> np.ndarray:
    found = list(map(translate, values))
    if None in found:
        raise BadCell(found.index(None), cause)
    return np.array(found, np.float64)


def _date_parser(form: str) -> Callable[[str], float]:
    """From a cell to its seconds, or to a ValueError."""
    if form == ISO:
        return lambda cell: _seconds(datetime.fromisoformat(cell))
    # strptime is slow. Moments seldom repeat, but their days do, and their times of day.
    day_form, time_form = DATE_FORMATS.get(form, (form, ""))
    remembered = functools.lru_cache(REMEMBERED_DATES)
    day = remembered(lambda text: _seconds(datetime.strptime(text, day_form)))
    if not time_form:
        return day
    time = remembered(lambda text: _seconds(datetime.strptime(f"1970 {text}", f"%Y {time_form}")))
    words = len(time_form.split())

    def parse(cell: str) -> float:
        first, *rest = cell.rsplit(None, words)
        return day(first) + time(" ".join(rest))

    return parse


def _seconds(moment: datetime) -> float:
    return (moment - (UTC_EPOCH if moment.tzinfo else EPOCH)).total_seconds()
