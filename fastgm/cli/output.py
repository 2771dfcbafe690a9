"""Tables for people and JSON for programs, on stdout."""

import json
from collections.abc import Iterable, Sequence
from typing import Any


def print_json(content: Any) -> None:
    from fastgm.results import jsonable

    print(json.dumps(jsonable(content), indent=2, allow_nan=False))


def cell(value: Any) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    # A file name or label must not be able to move the cursor or break a row.
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def print_table(rows: Iterable[Sequence[Any]]) -> None:
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())


def estimate_rows(estimate: Any) -> list[tuple[str, Any]]:
    """A result's value, error and settings, as the rows of a table."""
    rows = [(estimate.name, estimate.value)]
    if estimate.stderr is not None:
        low, high = estimate.confidence_interval()
        rows += [("standard error", f"{estimate.stderr:.3g}"), ("95% interval", f"{low:.6g} to {high:.6g}")]
    return rows + [(name.replace("_", " "), value) for name, value in estimate.settings.items()]
