"""A score against the training step, or against the runs of a history."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from fastgm.errors import InputError
from fastgm.report.comparison import ComparisonData, comparable_scores
from fastgm.report.whole import ReportData
from fastgm.results import Estimate
from fastgm.scores import Score
from fastgm.views.page.intervals import scale_to, span_of
from fastgm.views.summary import best_models, copies

MOST_RUNS, MOST_MODELS = 200, 6


class Point(NamedTuple):
    name: str
    score: Estimate
    # In percent of the plot: across, and down to the interval's start, the value and the interval's end.
    x: float
    ys: list[float]
    # "best", "flag" or nothing.
    style: str


class Curve(NamedTuple):
    definition: Score
    model: str
    points: list[Point]
    # What the ends of the axes stand for.
    first: str
    last: str
    low: float
    high: float


def step_curves(report: ReportData) -> list[Curve]:
    if not (steps := report.steps) or len(steps) < 3:
        return []
    best, ordered = (
        best_models(report),
        sorted(zip(steps, report.models, strict=True), key=lambda pair: pair[0]),
    )
    curves: list[Curve] = []
    for score, definition in report.definitions.items():
        values = {
            step: (
                f"step {step:,}",
                model.scores[score],
                "flag" if copies(model) else "best" * (model.name in best.get(score, ())),
            )
            for step, model in ordered
            if score in model.scores
        }
        curves += _curve(definition, "", values)
    return curves


def history_curves(comparison: ComparisonData) -> tuple[list[Curve], int]:
    """Of the newest run's models, and the number of runs left out because they cannot be compared with it."""
    history = comparison._history[-MOST_RUNS:]
    newest, left_out = history[-1].report, 0
    worse = {(change.model, change.score) for change in comparison.worse}
    series: dict[tuple[str, str], dict[float, tuple[str, Estimate, str]]] = {}
    for place, (name, report) in enumerate(history):
        shared = []
        with suppress(InputError):
            shared = comparable_scores(report, newest)
        left_out += not shared
        for score, old, new in shared:
            style = "flag" * (place == len(history) - 1 and (new.name, score) in worse)
            series.setdefault((new.name, score), {})[place] = name, old.scores[score], style
    shown = newest.names[:MOST_MODELS]
    curves = [
        curve
        for (model, score), values in sorted(series.items(), key=lambda item: newest.names.index(item[0][0]))
        if model in shown
        for curve in _curve(newest.definitions[score], model * (len(shown) > 1), values)
    ]
    return curves, left_out


def _curve(
    definition: Score, model: str, values: Mapping[float, tuple[str, Estimate, str]]
) -> Sequence[Curve]:
    """One curve, or none if fewer than two values are finite."""
    finite = {x: each for x, each in values.items() if math.isfinite(each[1].value)}
    if len(finite) < 2:
        return []
    ends = [end for _, score, _ in finite.values() for end in span_of(score)]
    across, up = scale_to(list(finite)), scale_to(ends)
    points = [
        Point(name, score, across(x), [round(100 - up(end), 1) for end in span_of(score)], style)
        for x, (name, score, style) in finite.items()
    ]
    return [Curve(definition, model, points, points[0].name, points[-1].name, min(ends), max(ends))]
