"""Classes, or regions, of the real data that get too few samples.

Each row is shared among the classes, or the regions, by its probability of belonging to each.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastgm.findings.classifier import class_probabilities
from fastgm.findings.evidence import LEVEL, Counts, adjusted, p_text, percent, quoted
from fastgm.findings.regions import Regions
from fastgm.findings.survey import Survey
from fastgm.report.diagnosis import Finding

# A part is short of samples below this share of its due.
SHORT = 0.8
# Where another fault moves all the samples, some parts lose by that alone, though seldom this much.
NEARLY_EMPTY = 0.35
# And a region must then hold this share of the real rows.
SMALLEST_EMPTY = 0.025
# A class is not picked from among many for being emptiest, so it may be this much fuller.
CLASS_ALLOWANCE = 1.3
# Smaller classes are counted as one. Their coverage still tells if one of them is dropped.
MOST_CLASSES = 100
# In typical gaps between a row's two nearest cells. Hard borders are noise where modes overlap.
SOFTNESS = 3


class Gap(NamedTuple):
    """A part of the real data that is short of samples."""

    # None for a region.
    label: Any
    # Which of the surveyed real rows it holds.
    rows: np.ndarray
    # Its samples, over its due.
    ratio: float
    pvalue: float
    evidence: float

    @property
    def share(self) -> float:
        return float(self.rows.mean())


class ClassShares(NamedTuple):
    # By label: a class's samples, over its due.
    ratios: dict[Any, float]
    gaps: list[Gap]


def class_shares(
    survey: Survey, labels: np.ndarray, counted: np.ndarray, due: np.ndarray | None
) -> ClassShares:
    """`labels` are those of the surveyed real rows, and `counted` flags the samples that count.

    Beside a fault that leaves each real row only its `due` of samples, a gap must be nearly empty.
    """
    names, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    largest = np.argsort(-sizes, kind="stable")[:MOST_CLASSES]
    places = np.full(len(names), len(largest))
    places[largest] = np.arange(len(largest))
    classes, names = places[classes], names[largest].tolist()
    real, generated = class_probabilities(survey, classes)
    counts = Counts.of_chances(real, generated[counted])
    # A class is partly taken for others, so undo the confusion. A class that nothing tells apart stays at 1.
    confusion = real.T @ np.eye(real.shape[1])[classes] / real.sum(axis=0)[:, None]
    ridge = 1e-3 * np.eye(len(confusion))
    ratios = 1 + np.linalg.solve(confusion.T @ confusion + ridge, confusion.T @ (counts.ratio - 1))
    ratios, evidence = np.maximum(ratios, 0)[: len(names)].tolist(), counts.evidence.tolist()
    pvalues = adjusted(counts.pvalue_of_gap(1)).tolist()
    gaps = [
        Gap(name, classes == i, ratios[i], pvalues[i], evidence[i])
        for i, name in enumerate(names)
        if pvalues[i] < 2.5 * LEVEL
        and ratios[i] < (SHORT if due is None else CLASS_ALLOWANCE * _emptiness(due[classes == i].mean()))
    ]
    return ClassShares(dict(zip(names, ratios, strict=True)), gaps)


def region_gaps(regions: Regions, squared: np.ndarray, due: np.ndarray | None = None) -> list[Gap]:
    """Disjoint regions that are short of samples, the clearest first. `squared` is from samples to cells.

    Beside a fault that leaves each real row only its `due` of samples, they must be nearly empty as well.
    """
    sizes, members = np.bincount(regions.cells), regions.members.T.astype(np.float64)
    if len(sizes) < 2:
        return []
    # A real row has drawn its cell's centre towards itself.
    own, rows = regions.squared.copy(), np.arange(len(regions.cells))
    own[rows, regions.cells] *= np.square(sizes / np.maximum(sizes - 1, 1))[regions.cells]
    own[rows, regions.cells] += np.where(sizes[regions.cells] == 1, own.max(), 0)
    softness = SOFTNESS * np.median(np.diff(np.partition(own, 1)[:, :2])) or 1.0
    soft = Counts.of_chances(
        *(special.softmax(-each / softness, axis=1) @ members for each in (own, squared))
    )
    real, generated = (
        np.bincount(each.argmin(axis=1), minlength=len(sizes)) @ members for each in (own, squared)
    )
    hard = Counts(real, len(own), generated, len(squared))
    # Soft borders find a wide, vague gap, and hard ones a small, sharp one.
    pvalues = adjusted(np.minimum(soft.pvalue_of_gap(1), hard.pvalue_of_gap()))
    evidence, ratios = (
        np.maximum(soft.evidence, hard.evidence),
        np.minimum(soft.ratio, np.where(real, hard.ratio, 1)),
    )
    limits = SHORT + 0.08
    if due is not None:
        limits = _emptiness(np.bincount(regions.cells, due) @ members / (sizes @ members))
        limits *= sizes @ members >= SMALLEST_EMPTY * len(own)
    short = np.flatnonzero((pvalues < 2 * LEVEL) & (ratios < limits))
    gaps, taken = list[Gap](), np.zeros(len(sizes), bool)
    for i in short[np.argsort(-evidence[short], kind="stable")]:
        # A gap spills over its soft borders, so any further one must show within its hard borders.
        if not (taken & regions.members[i]).any() and (not gaps or hard.ratio[i] < SHORT - 0.1):
            taken |= regions.members[i]
            gaps.append(
                Gap(
                    None, regions.members[i][regions.cells], *map(float, (ratios[i], pvalues[i], evidence[i]))
                )
            )
    return gaps


def _emptiness(due: Any) -> Any:
    """The ratio below which a part counts as missing, though another fault leaves it only `due`.

    A part that mostly lies in the tails is emptied by truncation alone.
    """
    return NEARLY_EMPTY * np.clip(2 * due - 0.8, 0, 1)


def missing_findings(gaps: list[Gap], most_classes: int = 10) -> list[Finding]:
    """One for each class, or one for all the regions."""
    if not gaps:
        return []
    if gaps[0].label is None:
        parts = "A region" if len(gaps) == 1 else f"{len(gaps)} regions"
        return [_finding(f"{parts} of the real data", gaps, None)]
    gaps = sorted(gaps, key=lambda gap: (gap.ratio - 1) * gap.share)
    named, rest = (gaps, []) if len(gaps) <= most_classes else (gaps[:3], gaps[3:])
    found = [_finding(f"Class {quoted(gap.label)}", [gap], gap.label) for gap in named]
    return found + ([_finding(f"{len(rest):,} more classes", rest, None)] if rest else [])


def _finding(part: str, gaps: list[Gap], subject: Any) -> Finding:
    share = sum(gap.share for gap in gaps)
    ratio, pvalue = sum(gap.share * gap.ratio for gap in gaps) / share, min(gap.pvalue for gap in gaps)
    gets, its = ("gets", "its") if len(gaps) == 1 else ("get", "their")
    amount = "almost no samples" if ratio < 0.05 else f"only {percent(ratio)} of {its} due share of samples"
    text = f"{part}, with {percent(share)} of the real rows, {gets} {amount} ({p_text(pvalue)})."
    return Finding(kind="missing", subject=subject, text=text, size=share * (1 - ratio), pvalue=pvalue)
