"""Each score as dots and 95% intervals on one axis, beside what real data scores."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastgm.results import Estimate
from fastgm.views.summary import Column, Table

MARGIN_PERCENT = 4


class Mark(NamedTuple):
    column: Column
    score: Estimate
    # The interval's start, the value and the interval's end, in percent of the axis. Empty if not finite.
    places: list[float]


def charts_of(table: Table) -> dict[str, list[Mark]]:
    """For each score that a set of real rows has too. Its mark comes last."""
    charts = {}
    for name in table.rows:
        columns = [column for column in table.columns if name in column.scores]
        if columns[-1].is_real:
            spans = [span_of(column.scores[name]) for column in columns]
            place = scale_to([end for span in spans for end in span] or [0.0])
            charts[name] = [
                Mark(each, each.scores[name], [*map(place, span)])
                for each, span in zip(columns, spans, strict=True)
            ]
    return charts


def scale_to(values: Sequence[float]) -> Callable[[float], float]:
    """To percent of an axis that holds these values."""
    low, high = min(values), max(values)
    return lambda value: round(
        MARGIN_PERCENT + ((value - low) / (high - low) if high > low else 0.5) * (100 - 2 * MARGIN_PERCENT), 1
    )


def span_of(score: Estimate) -> tuple[float, ...]:
    if not math.isfinite(score.value):
        return ()
    has_error = score.stderr is not None and math.isfinite(score.stderr)
    low, high = score.confidence_interval() if has_error else (score.value, score.value)
    return low, score.value, high
