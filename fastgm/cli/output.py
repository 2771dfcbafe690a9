"""Tables for people and JSON for programs, on stdout, and notices on stderr."""

import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from fastgm.tables import cell as cell
from fastgm.tables import table_text


def print_json(content: Any) -> None:
    from fastgm.results import jsonable

    print(json.dumps(jsonable(content), indent=2, allow_nan=False))


def print_notice(text: str) -> None:
    """One line on stderr. A closed stderr changes neither the run nor its exit code."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(f"fastgm: {cell(text)}", file=sys.stderr)


def print_table(rows: Iterable[Sequence[Any]]) -> None:
    print(table_text(rows))


def estimate_rows(estimate: Any) -> list[tuple[str, Any]]:
    """A result's value, error and settings, as the rows of a table."""
    rows = [(estimate.name, estimate.value)]
    if estimate.stderr is not None:
        low, high = estimate.confidence_interval()
        rows += [("standard error", f"{estimate.stderr:.3g}"), ("95% interval", f"{low:.6g} to {high:.6g}")]
    return rows + [(name.replace("_", " "), value) for name, value in estimate.settings.items()]
