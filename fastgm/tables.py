"""Plain tables for people."""

from collections.abc import Iterable
from typing import Any


def cell(value: Any) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    # A file name or label must not be able to move the cursor or break a row.
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def table_text(rows: Iterable[Iterable[Any]]) -> str:
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )
