"""How numbers, booleans and missing values are spelled in a table's cells."""

import re

# A number such as 1,234 whose mark could as well separate thousands.
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+")
NUMERAL = re.compile(r"[-+−]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.I)
BOOLEANS = {"true": 1.0, "false": 0.0}
# What pandas, R, SQL, spreadsheets and the UCI data sets write.
MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT", "NULL", "null", "None", "?"]
)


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
