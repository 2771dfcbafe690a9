"""Plain tables for people."""

from collections.abc import Iterable
from typing import Any

from fastgm.errors import printable


def cell(value: Any) -> str:
    return printable("" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value))


def table_text(rows: Iterable[Iterable[Any]]) -> str:
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )
