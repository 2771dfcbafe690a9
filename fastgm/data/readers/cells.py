"""How numbers, booleans and missing values are spelled in a table's cells."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

# A number such as 1,234 whose mark could as well separate thousands.
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")
NUMERAL = re.compile(r"[-+−]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.I)
BOOLEANS = {"true": 1.0, "false": 0.0}
# What pandas, R, SQL, spreadsheets and the UCI data sets write.
MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "None", "?"]
)
AS_NAN = dict.fromkeys(MISSING, "nan")


def is_numeral(cell: str) -> bool:
    return bool(NUMERAL.fullmatch(cell) or GROUPED.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether a cell is text that no column of numbers would hold."""
    return not (cell in MISSING or is_numeral(cell) or cell.lower() in BOOLEANS)


def parse_number(cell: str, decimal_comma: bool = False) -> float | None:
    """NaN for a missing value, and None for anything else that is no number."""
    cell = cell.strip()
    if cell in MISSING:
        return float("nan")
    if not NUMERAL.fullmatch(cell) or ("." if decimal_comma else ",") in cell:
        return BOOLEANS.get(cell.lower())
    return float(cell.replace(",", ".").replace("−", "-"))


def plain_numbers(cells: Sequence[str], decimal_comma: bool) -> np.ndarray | None:
    """Many cells at once, if Python's `float` reads all that are not missing. `parse_number` reads more."""
    text = "".join(cells)
    if "_" in text or (decimal_comma and "." in text):  # Python alone reads 1_2 as a number.
        return None
    cells = [cell.replace(",", ".") for cell in cells] if decimal_comma else cells
    for spelled in (cells, map(AS_NAN.get, cells, cells, strict=True)):
        with suppress(ValueError):
            return np.fromiter(map(float, spelled), np.float64, len(cells))
    return None
