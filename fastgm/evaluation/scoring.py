"""From what a metric computes to what a report keeps."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fastgm.results import Estimate, Result
from fastgm.scores import Metric, Outcome
from fastgm.scores.base import pairs
from fastgm.scores.sets import ScoredSet


def encode_now(*sets: ScoredSet) -> None:
    """Before jobs that run together, which must find the same features and the same store."""
    for scored in filter(None, sets):
        _ = scored.rows


def rough_work(first: ScoredSet, second: ScoredSet) -> float:
    """The multiply-adds of one pass over the two sets."""
    return pairs(len(first), len(second), first.width)


def score(metric: Metric, real: ScoredSet, generated: ScoredSet) -> Outcome:
    """The metric's outcome, with its options and the two sizes in each estimate's settings."""
    outcome = metric.compute(real, generated)
    options = {name: getattr(metric, name) for name, each in metric.options().items() if each.defining}
    sizes = {"n_real": real.size, "n_generated": generated.size}
    scores = {
        name: dataclasses.replace(each, settings={**options, **each.settings, **sizes})
        for name, each in outcome.scores.items()
    }
    return outcome._replace(scores=scores)


def labelled(metric: Metric, scores: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """The wanted scores under their titles."""
    return {
        name: dataclasses.replace(without_influences(scores[name]), name=metric.scores[name].title)
        for name in metric.wanted
        if name in scores
    }


def without_influences(value: Any) -> Any:
    """They are as long as the sets, and a report of many models needs only their sums."""
    if isinstance(value, dict):
        return {name: without_influences(item) for name, item in value.items()}
    if not isinstance(value, Result):
        return value
    names = [item.name for item in dataclasses.fields(value) if item.init]
    fields: Any = {
        name: None if name == "_influence" else without_influences(getattr(value, name)) for name in names
    }
    return dataclasses.replace(value, **fields)
