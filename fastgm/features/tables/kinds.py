"""What each column holds, judged from a sample of the real rows, or as the user says."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from fastgm.data.readers.cells import BOOLEANS, MISSING, parse_number, plain_numbers
from fastgm.data.readers.columns import IDENTIFIER
from fastgm.data.readers.mixed_tables import Values
from fastgm.data.reading import listing
from fastgm.errors import InputError
from fastgm.features.tables.values import DATE_LIKE, ISO, date_formats

KINDS = ("number", "category", "boolean", "date", "skip")
# No more distinct values than this can always be categories.
FEW = 20
# The most distinct values at which a column named like an id is a category, such as a shop's.
FEW_IDS = 100
# Values of this many words, on average, are prose.
PROSE_WORDS = 6
# A number as a spreadsheet displays it: $1,234.50, (2.5), 12%, 3 kg.
FORMATTED_NUMBER = re.compile(
    r"[-+−(]?[$€£¥]? ?[-−]?(\d+|\d{1,3}([.,'\s]\d{3})+)([.,]\d+)?(\)|-|\s?[%$€£¥]|\s[^\W\d]{1,4})?"
)


class Kind(NamedTuple):
    # One of KINDS, or why the column is left out: "id" or "text".
    name: str
    date_format: str = ISO

    @property
    def is_used(self) -> bool:
        return self.name not in ("id", "text", "skip")


def parse_override(text: str) -> tuple[str, str]:
    """From the command line's NAME=TYPE. Only a name can hold another equals sign."""
    name, equals, kind = text.rpartition("=")
    if not equals:
        raise InputError(f"a column's type is written NAME=TYPE, as in zip=category, not {text!r}")
    return name, kind


def overrides_for(columns: Sequence[str], overrides: Any, name: str) -> dict[str, Kind]:
    """`overrides` maps names or patterns to types, or is a list of NAME=TYPE. A name beats a pattern."""
    if isinstance(overrides, str | list | tuple):
        overrides = dict(parse_override(str(each)) for each in np.atleast_1d(overrides))
    if not isinstance(overrides, Mapping | None):
        raise InputError(f"columns must map names to types, as in {{'zip': 'category'}}, not {overrides!r}")
    kinds: dict[str, Kind] = {}
    for key, kind in (overrides or {}).items():
        if not isinstance(kind, str) or not (kind in KINDS or "%" in kind):
            raise InputError(
                f"the type of column {key!r} must be one of {listing(KINDS)}, "
                f"or a date format such as '%d/%m/%Y', not {kind!r}"
            )
        chosen = Kind(kind) if kind in KINDS else Kind("date", kind)
        if str(key) in columns:
            kinds[str(key)] = chosen
        elif matches := [column for column in columns if fnmatchcase(column, str(key))]:
            kinds = dict.fromkeys(matches, chosen) | kinds
        else:
            raise InputError(f"{name} has no column {key!r}; it has {listing(columns)}")
    return kinds


def infer_kind(column: str, values: Values, decimal_comma: bool, name: str) -> Kind:
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "M":
            return Kind("date")
        return _numeric_kind(column, *np.unique(values[values == values], return_counts=True))
    if (plain := plain_numbers(values, decimal_comma)) is not None and np.isfinite(plain).all():
        return infer_kind(column, plain, decimal_comma, name)
    counts = _present(values)
    if counts and all(cell.lower() in BOOLEANS for cell in counts):
        return Kind("boolean")
    numbers = {cell: parse_number(cell, decimal_comma) for cell in counts}
    if not (others := [cell for cell, number in numbers.items() if number is None]):
        return _numeric_kind(column, np.array(list(numbers.values())), np.array(list(counts.values())))
    if IDENTIFIER.fullmatch(column):
        return _id_kind(len(counts), counts.total())
    if 2 * sum(counts[cell] for cell in others if DATE_LIKE.fullmatch(cell)) > counts.total():
        return date_kind(column, values, name)
    # Numbers with a few stray cells stay numbers, so that reading them names the first such cell.
    words = [cell for cell in others if not FORMATTED_NUMBER.fullmatch(cell)]
    is_mostly_numbers = len(words) <= FEW and 2 * sum(map(counts.__getitem__, words)) < counts.total()
    if is_mostly_numbers and (len(counts) - len(words) > FEW or all(counts[cell] == 1 for cell in others)):
        return Kind("number")
    is_prose = sum(len(cell.split()) for cell in counts) >= PROSE_WORDS * len(counts)
    seldom_repeats = 2 * len(counts) > counts.total()
    if is_prose + seldom_repeats + (len(counts) > FEW) < 2:
        return Kind("category")
    return Kind("text" if any(" " in cell for cell in counts) else "id")


def date_kind(column: str, values: Values, name: str) -> Kind:
    cells = [] if isinstance(values, np.ndarray) else list(filter(DATE_LIKE.fullmatch, _present(values)))
    # If one cell fits no format, the others choose it, and reading the column names that cell.
    formats = date_formats(cells) or date_formats(cells[:1])[:1] or [ISO]
    if len(formats) > 1:
        raise InputError(
            f"column {column!r} of {name} has dates such as {cells[0]!r}, which could be day first or month "
            f"first; give its type as {formats[0]!r} or {formats[1]!r} (columns=, or --column NAME=TYPE)"
        )
    return Kind("date", formats[0])


def other_date_format(values: Values) -> str | None:
    """For a column that is not in the real table's format: the only one that reads these values."""
    formats = [] if isinstance(values, np.ndarray) else date_formats(_present(values))
    return formats[0] if len(formats) == 1 else None


def _present(values: Sequence[str]) -> Counter[str]:
    counts = Counter(map(str.strip, values))
    for cell in MISSING:
        del counts[cell]
    return counts


def _numeric_kind(column: str, distinct: np.ndarray, counts: np.ndarray) -> Kind:
    if not len(distinct):
        return Kind("category")  # Whatever a model puts there is invented.
    if not np.isfinite(distinct).all() or (distinct != np.round(distinct)).any():
        return Kind("number")
    size = int(counts.sum())
    if IDENTIFIER.fullmatch(column):
        return _id_kind(len(distinct), size)
    # Measurements this dense would tie about size² / (2 span) times.
    span = float(distinct.max()) - float(distinct.min()) + 1
    counts_rows = len(distinct) == size and (size**2 > 20 * span or (span == size and size >= 10))
    return Kind("id" if counts_rows else "number")


def _id_kind(distinct: int, size: int) -> Kind:
    return Kind("category" if distinct <= min(FEW_IDS, size / 2) else "id")
