"""From symptoms to causes: one fault trips several tests, and only the one that explains it best is kept."""

from dataclasses import dataclass

import numpy as np

from fastgm.findings.columns import ColumnFaults, Fault
from fastgm.findings.condition import Agreement, check_condition
from fastgm.findings.missing import (
    ClassShares,
    Gap,
    class_shares,
    missing_findings,
    region_gaps,
)
from fastgm.findings.narrow import Narrowness, find_collapse, find_narrow
from fastgm.findings.regions import regions_of, squared_distances
from fastgm.findings.survey import Survey
from fastgm.findings.unrealistic import Outliers, find_unrealistic
from fastgm.report.diagnosis import Finding

# Beyond this share, unrealistic samples are no longer a few failures among good ones.
WIDESPREAD = 0.2
# A test that sees only the shadow of another fault has less than this share of that one's evidence.
RIVAL = 0.6
# Where all samples are moved, gaps over more of the real data than this are part of that fault.
MOST_GAPS = 0.5
# A categorical column that is wrong in more rows than this has lost more than a class.
LARGEST_CATEGORY = 0.45
MOST_COLUMNS, LEAST_SPREAD = 4, 0.3


@dataclass(frozen=True)
class Shape:
    """Where the samples lie, beside the real rows."""

    survey: Survey
    outliers: Outliers
    narrow: Finding | None
    gaps: list[Gap]
    classes: ClassShares | None
    agreement: Agreement | None

    @property
    def crowding(self) -> float:
        """How many times its due the rest of the real data may be getting."""
        lost = sum(gap.share * (1 - gap.ratio) for gap in self.gaps)
        return max(1 / max(1 - lost, 0.1), 2.5 if self.narrow else 1)

    @property
    def findings(self) -> list[Finding]:
        found = [*missing_findings(self.gaps), self.narrow, self.outliers.finding]
        return [*(self.agreement.findings if self.agreement else ()), *filter(None, found)]


def examine(
    survey: Survey,
    labels: np.ndarray | None,
    generated_labels: np.ndarray | None,
    blur: Finding | None,
    *,
    is_scrambled: bool = False,
) -> Shape:
    """The labels are those of the whole sets."""
    outliers = find_unrealistic(survey)
    astray = float(outliers.flags.mean())
    # A few failed samples would all count for whichever real rows they happen to be nearest.
    counted = ~outliers.flags if astray < WIDESPREAD else np.ones(len(outliers.flags), bool)
    labels = None if labels is None else labels[survey.real.positions]
    agreement = None
    if labels is not None and generated_labels is not None:
        agreement = check_condition(survey, labels, generated_labels[survey.generated.positions], counted)
    classes, by_region, found = _look(survey, labels, counted)
    by_class = classes.gaps if classes else []
    # Truncation thins many regions a little, so only the clearest gaps rival it.
    rival = max(sum(sorted(gap.evidence for gap in gaps)[-3:]) for gaps in (by_class, by_region))
    found = found if found and not is_scrambled and found.evidence > RIVAL * rival else None
    narrow = blur or (found.finding if found else find_collapse(survey) if astray > 0.5 else None)
    if narrow or is_scrambled or astray >= WIDESPREAD:
        # Narrow samples crowd the central modes, so it is with their spread restored that they are counted.
        wide = survey.stretched(1 / max(found.spread, LEAST_SPREAD)) if found else survey
        classes, by_region, _ = _look(wide, labels, counted, strictly=True)
        by_class, by_region = (
            gaps if sum(gap.share for gap in gaps) < MOST_GAPS else []
            for gaps in (classes.gaps if classes else [], [] if is_scrambled else by_region)
        )
    # A mode that is missing within a class thins that class too, but less evidently.
    is_by_class = by_class and (narrow or evidence_of(by_class) >= RIVAL / 2 * evidence_of(by_region))
    gaps = by_class if is_by_class else by_region
    return Shape(survey, outliers, narrow, gaps, classes and classes._replace(gaps=by_class), agreement)


def _look(
    survey: Survey, labels: np.ndarray | None, counted: np.ndarray, *, strictly: bool = False
) -> tuple[ClassShares | None, list[Gap], Narrowness | None]:
    """`strictly` keeps only gaps that are nearly empty, even for their distance from the centre."""
    regions = regions_of(survey.real)
    squared = squared_distances(survey.generated.rows, regions.centres, survey.real.rows)[counted]
    found = find_narrow(survey, regions, squared, counted)
    due = (found.due if found else np.ones(len(survey.real))) if strictly else None
    classes = None if labels is None else class_shares(survey, labels, counted, due)
    return classes, region_gaps(regions, squared, due), found


def broken_columns(shape: Shape, faults: ColumnFaults) -> list[Fault]:
    """The columns that stand out, unless they merely mark the part of the data that is missing."""
    if not faults.standing_out:
        return []
    worst = faults.standing_out[0]
    if worst.missing:
        return faults.standing_out if worst.size > LARGEST_CATEGORY else []
    is_mark = evidence_of(shape.gaps) > 0.8 * worst.evidence and not shape.outliers.finding
    return [] if is_mark else faults.standing_out


def column_findings(
    shape: Shape, faults: ColumnFaults, broken: list[Fault], *, is_alone: bool
) -> list[Finding]:
    """Those that nothing else explains. `shape` leaves out the `broken` ones; `is_alone` if it is all."""
    has_classes = any(gap.label is not None for gap in shape.gaps)
    vanished = (
        []
        if has_classes
        else [each.missing for each in faults.columns if each.missing and each not in broken]
    )
    vanished = [] if shape.narrow else vanished[:1]
    astray = float(shape.outliers.flags.mean())
    affected = astray * (astray < WIDESPREAD / 2) + sum(gap.share for gap in shape.gaps)
    affected = max([affected, *(each.size or 0 for each in vanished)])

    is_worth_naming = faults.is_table or faults.is_scrambled or (faults.are_few and not astray)

    def is_unexplained(fault: Fault) -> bool:
        # A fault in a share of the rows moves no column by much more than that share.
        is_larger = not affected or fault.size > 1.5 * affected + 0.03
        if fault in faults.standing_out:
            return is_larger or not has_classes or fault in broken
        return is_larger and not shape.narrow and is_worth_naming

    kept = list(filter(is_unexplained, faults.columns[:MOST_COLUMNS] + faults.relations[:1]))
    if not (kept or shape.findings or vanished) and is_alone:
        kept = (faults.columns + faults.relations)[:1]
    return [*([] if shape.gaps else vanished), *(fault.finding for fault in kept)]


def evidence_of(gaps: list[Gap]) -> float:
    return sum(gap.evidence for gap in gaps)
