"""The one entry to this package: everything known of one model in, its findings out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import fastgm as gm
from fastgm.findings.classes import class_coverage
from fastgm.report.diagnosis import ClassCoverage, Finding
from fastgm.report.model import Matched
from fastgm.results import Estimate
from fastgm.scores.sets import ScoredSet


class Scored(NamedTuple):
    """A metric's whole result, and the sets that its per-row arrays number: parts, under a time budget."""

    details: Any
    real: ScoredSet
    generated: ScoredSet


@dataclass(frozen=True)
class Case:
    real: ScoredSet
    generated: ScoredSet
    holdout: ScoredSet | None
    # Only what the user asked for: the scores by name, and the details by metric.
    scores: Mapping[str, Estimate]
    details: Mapping[str, Scored]
    matched: Matched | None
    # The run's options, as in the report's settings.
    settings: Mapping[str, Any]
    # What a time budget leaves for this model's diagnosis.
    seconds: float | None


class Diagnosis(NamedTuple):
    # None unless `settings["findings"]` asks for them.
    findings: Sequence[Finding] | None
    classes: Sequence[ClassCoverage]
    examples: Any


def prepare_diagnosis(real: ScoredSet, settings: Mapping[str, Any]) -> None:
    """Do the work on the real set alone, for a reference."""


def diagnose(case: Case) -> Diagnosis:
    classes = []
    if case.real.labels is not None:
        options = {name: case.settings[name] for name in ("k", "ties")}
        balls, real, _ = case.details.get("prdc") or (
            gm.prdc(case.real.rows, case.generated.rows, **options),
            case.real,
            None,
        )
        assert real.labels is not None
        classes = class_coverage(balls, real.labels)
    return Diagnosis(None, classes, None)
