"""Each score as dots and 95% intervals on one axis, beside what real data scores."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fastgm.results import Estimate

if TYPE_CHECKING:
    from fastgm.report.model import ModelReport
    from fastgm.report.whole import ReportData

MARGIN_PERCENT = 4
# These compare a model with the holdout, so the holdout has no score of its own.
WITHOUT_COPYING = {"closer_to_train": 0.5, "data_copying": 0.0, "data_copying_by_cell": 0.0}


class Mark(NamedTuple):
    name: str
    score: Estimate
    # The interval's start, the value and the interval's end, in percent of the axis. None if not finite.
    places: list[float] | None


class Chart(NamedTuple):
    score: str
    # The rows a side, or None for all of them.
    size: int | None
    marks: list[Mark]
    baseline: Mark | None


def score_charts(report: "ReportData", models: Sequence["ModelReport"]) -> list[Chart]:
    """Only scores of equally many rows share an axis with the real-data baseline."""
    charts = []
    for name in report.metrics:
        matched: dict[int, list[tuple[str, Estimate]]] = {}
        baselines, whole = {}, []
        for model in models:
            if (part := model.matched) and name in part.scores and name in part.baseline:
                matched.setdefault(part.size, []).append((model.name, part.scores[name]))
                baselines[part.size] = ("real data", part.baseline[name])
            elif name in model.scores:
                whole.append((model.name, model.scores[name]))
        charts += [_chart(name, size, named, baselines[size]) for size, named in matched.items()]
        baseline = None
        if name in report.holdout_scores:
            baseline = ("holdout", report.holdout_scores[name])
        elif name in WITHOUT_COPYING:
            baseline = ("no copying", Estimate(name=name, value=WITHOUT_COPYING[name]))
        # A lone dot has nothing to be compared with.
        if whole and (baseline or len(whole) > 1):
            charts.append(_chart(name, None, whole, baseline))
    return charts


def _chart(
    score: str, size: int | None, named: list[tuple[str, Estimate]], baseline: tuple[str, Estimate] | None
) -> Chart:
    named = [*named, baseline] if baseline else named
    spans = [_span(estimate) for _, estimate in named]
    ends = [end for span in spans for end in span] or [0.0]
    low, high = min(ends), max(ends)

    def place(value: float) -> float:
        share = (value - low) / (high - low) if high > low else 0.5
        return round(MARGIN_PERCENT + share * (100 - 2 * MARGIN_PERCENT), 1)

    marks = [Mark(*each, [*map(place, span)] or None) for each, span in zip(named, spans, strict=True)]
    return Chart(score, size, marks[:-1], marks[-1]) if baseline else Chart(score, size, marks, None)


def _span(score: Estimate) -> tuple[float, ...]:
    if not math.isfinite(score.value):
        return ()
    has_error = score.stderr is not None and math.isfinite(score.stderr)
    low, high = score.confidence_interval() if has_error else (score.value, score.value)
    return low, score.value, high
