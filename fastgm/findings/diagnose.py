"""The one entry to this package: everything known of one model in, its findings out."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import fastgm as gm
from fastgm.engine.pairs.plan import work
from fastgm.engine.tasks.blas import serial_blas
from fastgm.engine.tasks.runner import once, one_pool, together
from fastgm.errors import InputError
from fastgm.findings.causes import Shape, broken_columns, column_findings, examine
from fastgm.findings.classes import class_scores, uncovered_classes
from fastgm.findings.columns import ColumnFaults, Fault, column_faults, features_without
from fastgm.findings.condition import class_numbers
from fastgm.findings.copies import OwnMatches, are_random_copies, find_copies, find_scaled_copies, larger
from fastgm.findings.differs import find_difference
from fastgm.findings.effort import Effort, effort_for
from fastgm.findings.evidence import quoted
from fastgm.findings.examples import examples_of, most_repeated
from fastgm.findings.narrow import find_collapse
from fastgm.findings.pictures import OwnAlignments, find_blur, find_image_copies
from fastgm.findings.regions import regions_of
from fastgm.findings.repeats import find_repeats, without_repeats
from fastgm.findings.scales import units_of
from fastgm.findings.survey import Sample, Survey
from fastgm.findings.unrealistic import whitening_of
from fastgm.report.diagnosis import KINDS, ClassCoverage, Examples, Finding
from fastgm.results import Estimate
from fastgm.scores import Outcome
from fastgm.scores.sets import ScoredSet

PAIRWISE = ("prdc", "memorization")
# Unless it is among the scores, each class's coverage is of this many times the surveyed rows.
BALL_ROWS_FACTOR = 4


class Scored(NamedTuple):
    """A metric's result, and the sets that its per-row arrays number: parts, under a time budget."""

    # It waits until the metric has finished.
    outcome: Callable[[], Outcome]
    real: ScoredSet
    generated: ScoredSet


@dataclass(frozen=True)
class Case:
    real: ScoredSet
    generated: ScoredSet
    holdout: ScoredSet | None
    # Only what the user asked for: the scores by name, once all have finished, and each metric by name.
    scores: Callable[[], Mapping[str, Estimate]]
    metrics: Mapping[str, Scored]
    # The run's options, as in the report's settings.
    settings: Mapping[str, Any]
    # What a time budget leaves for this model's diagnosis.
    seconds: float | None


class Surveyed(NamedTuple):
    drawn: Survey
    # The same without twins.
    survey: Survey
    repeats: Finding | None
    # Of each drawn sample, its group of twins.
    groups: np.ndarray


class Diagnosis(NamedTuple):
    # None unless `settings["findings"]` asks for them, and both sets have rows.
    findings: Sequence[Finding] | None
    classes: Sequence[ClassCoverage]
    examples: Examples | None
    notes: Sequence[str] = ()


@one_pool()
@serial_blas()
def prepare_diagnosis(real: ScoredSet, settings: Mapping[str, Any]) -> None:
    """Do the work on the real set alone, for a reference."""
    if not settings["findings"] or len(real) < 2:
        return
    effort = effort_for(len(real), real.width, settings["seed"], whole=True)
    with suppress(InputError):  # `diagnose` will say why.
        sample = Sample.drawn(real.rows, effort.surveyed, settings["seed"])
        regions_of(sample)
        whitening_of(sample)
        real.rows.work(OwnMatches(effort.copies))
        if real.items.picture_size:
            real.rows.work(OwnAlignments(real, effort.image_copies))


@one_pool()
@serial_blas()
def diagnose(case: Case) -> Diagnosis:
    try:
        return _diagnose(case)
    except InputError as error:
        # Searches refuse some rows that moments accept, and the scores still stand.
        return Diagnosis(None, [], None, [f"{case.generated.name} was not searched for faults: {error}."])


def _diagnose(case: Case) -> Diagnosis:
    real, generated, seed = case.real, case.generated, case.settings["seed"]
    is_wanted = case.settings["findings"]
    if min(len(real), len(generated)) < 2 or not (is_wanted or real.labels is not None):
        return Diagnosis(None, [], None)
    # Beside a search of all pairs, one for a few samples costs nothing.
    is_paid_for = any(len(case.metrics[name].real) == len(real) for name in PAIRWISE if name in case.metrics)
    effort = effort_for(len(real), real.width, seed, case.seconds, whole=is_paid_for)
    if not is_wanted:
        shape = examine(_surveyed(case, effort).survey, real.labels, generated.labels, None)
        return Diagnosis(None, _classes(case, shape, effort), None, _notes(case))
    has_pictures = bool(real.items.picture_size and generated.items.picture_size)
    surveyed = once(lambda: _surveyed(case, effort))
    (shape, faults, broken), differs, matches, _, aligned = together(
        lambda: _shape(case, surveyed(), has_pictures),
        lambda: _difference(case, surveyed()),
        lambda: effort.copies.matches(generated.rows, real.rows),
        lambda: real.rows.work(OwnMatches(effort.copies)),
        lambda: find_image_copies(real, generated, effort.image_copies) if has_pictures else None,
        work=work(min(len(generated), effort.surveyed), effort.copies.searched, real.width),
    )
    drawn, _, repeats, groups = surveyed()
    holdout, crowding = case.holdout.rows if case.holdout else None, shape.crowding
    copying = find_copies(real.rows, generated.rows, holdout, effort.copies, matches, crowding)
    copying = larger(copying, aligned) if aligned else copying
    if not copying.finding and real.encoder.name == "raw" and (units := units_of(real.rows)) is not None:
        copying = larger(
            copying,
            find_scaled_copies(real.rows, generated.rows, holdout, effort.copies, units, crowding),
        )
    repeated = 1 - (groups.max() + 1) / len(groups)
    # Blur makes a few twins, and so does drawing from the training rows.
    if (shape.narrow and repeated < 0.1) or are_random_copies(copying, len(real), repeated, len(groups)):
        repeats = None
    classes = _classes(case, shape, effort)
    found = [copying.finding, repeats, *shape.findings, differs]
    found += column_findings(shape, faults, broken, is_alone=not (copying.finding or repeats))
    if classes and not any(each.kind in ("missing", "narrow", "repeats") for each in filter(None, found)):
        found += uncovered_classes(classes, case.settings["k"])
    findings = sorted(filter(None, found), key=lambda finding: KINDS.index(finding.kind))
    examples = examples_of(real, generated, shape, copying, most_repeated(drawn, groups) if repeats else [])
    return Diagnosis(findings, classes, examples, _notes(case))


def _surveyed(case: Case, effort: Effort) -> Surveyed:
    sets, seed = (case.real, case.generated), case.settings["seed"]
    draws = (
        functools.partial(Sample.drawn, each.rows, effort.surveyed, seed + side)
        for side, each in enumerate(sets)
    )
    sizes = (min(len(each), effort.surveyed) for each in sets)
    drawn = Survey(*together(*draws, work=math.prod(sizes) * case.real.width))
    repeats, groups = find_repeats(drawn)
    return Surveyed(drawn, without_repeats(drawn, groups), repeats, groups)


def _column_scores(case: Case, found: Surveyed) -> Any:
    """Those of all the rows, unless their tests would count twins as independent."""
    is_usable = "columns" in case.metrics and found.survey is found.drawn
    return case.metrics["columns"].outcome().details if is_usable else None


def _difference(case: Case, found: Surveyed) -> Finding | None:
    survey = found.drawn if found.repeats else found.survey
    return find_difference(survey, case.scores, _column_scores(case, found), case.settings["seed"])


def _shape(case: Case, found: Surveyed, has_pictures: bool) -> tuple[Shape, ColumnFaults, list[Fault]]:
    """And the faults of the columns, with those that the shape leaves out."""
    real, generated, drawn, survey = case.real, case.generated, found.drawn, found.survey
    positions = [survey.real.positions, survey.generated.positions]
    blur = find_blur(real.items, generated.items, positions) if has_pictures else None
    if survey is not drawn:  # Samples that huddle together were thinned out as twins.
        blur = blur or find_collapse(drawn, most=0.5)
    # The others are kept for `examine` and the examples.
    faults, *_ = together(
        lambda: column_faults(real, generated, survey, _column_scores(case, found)),
        lambda: regions_of(survey.real),
        lambda: whitening_of(survey.real),
        lambda: survey.to_generated,
        work=work(len(survey.real), len(survey.real), real.width),
    )
    shape = examine(survey, real.labels, generated.labels, blur, is_scrambled=faults.is_scrambled)
    broken = broken_columns(shape, faults)
    if broken and shape.findings:  # Those may be mere symptoms, and may hide other faults.
        kept = features_without(real, broken)
        rest = Survey(survey.real.with_features(kept), survey.generated.with_features(kept))
        shape = examine(rest, real.labels, generated.labels, blur)
    return shape, faults, broken


def _classes(case: Case, shape: Shape, effort: Effort) -> list[ClassCoverage]:
    if case.real.labels is None:
        return []
    if scored := case.metrics.get("prdc"):
        balls, real, generated = scored.outcome().details, scored.real, scored.generated
    else:
        real, generated = (
            each.subset(BALL_ROWS_FACTOR * effort.surveyed, case.settings["seed"], 24)
            for each in (case.real, case.generated)
        )
        k = min(case.settings["k"], len(real) - 1, len(generated) - 1)
        balls = gm.prdc(real.rows, generated.rows, k=k, ties=case.settings["ties"])
    assert real.labels is not None
    return class_scores(balls, real.labels, generated.labels, shape.classes, shape.agreement)


def _notes(case: Case) -> list[str]:
    name, labels = case.generated.name, case.generated.labels
    if labels is None:
        return []
    if case.real.labels is None:
        return [f"The labels of {name} are not used, since the real rows have none."]
    unknown = labels[class_numbers(labels, np.unique(case.real.labels)) < 0]
    if not len(unknown):
        return []
    example = quoted(unknown[0].item())
    return [f"{len(unknown):,} labels of {name}, such as {example}, are no class of the real rows."]
