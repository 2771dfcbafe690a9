"""Samples that do not match the label they were generated for."""

from typing import Any, NamedTuple

import numpy as np

from fastgm.findings.evidence import LEVEL, Counts, adjusted, p_text, percent, quoted
from fastgm.findings.survey import Survey
from fastgm.report.diagnosis import Finding

# The share of a class's samples that must be astray. Mere loss of quality misplaces fewer.
LEAST_ASTRAY = 0.15
MOST_NAMED = 4


class Agreement(NamedTuple):
    findings: list[Finding]
    names: np.ndarray
    # For each class: its real rows and its samples, and those whose nearest real row is of that class.
    counts: Counts


def class_numbers(labels: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Each label's place in `names`, or -1. A folder called 3 is the class 3, and so is 3.0."""

    def spelled(label: Any) -> str:
        return str(int(label) if isinstance(label, float | bool) and float(label).is_integer() else label)

    places = {spelled(name): place for place, name in enumerate(names.tolist())}
    distinct, inverse = np.unique(labels, return_inverse=True)
    return np.array([places.get(spelled(label), -1) for label in distinct.tolist()])[inverse]


def check_condition(
    survey: Survey, real_labels: np.ndarray, labels: np.ndarray, counted: np.ndarray
) -> Agreement:
    """The labels are those of the surveyed rows, and `counted` flags the samples that count."""
    names, classes = np.unique(real_labels, return_inverse=True)
    asked, size = class_numbers(labels, names), len(names)
    counted = counted & (asked >= 0)
    theirs, ours = (classes[each] for each in survey.nearest_real)
    asked, ours = asked[counted], ours[counted]
    counts = Counts(
        *(
            np.bincount(each, minlength=size)
            for each in (classes[theirs == classes], classes, asked[ours == asked], asked)
        )
    )
    # Labels that are ignored still agree by chance.
    chance = np.bincount(ours, minlength=size) / max(len(ours), 1)
    pvalues, astray = adjusted(_pvalue(counts)), _astray(counts, np.minimum(chance, counts.real_share / 2))
    wrong = np.flatnonzero((pvalues < LEVEL / 2) & (astray >= LEAST_ASTRAY))
    wrong = wrong[np.argsort(-counts.evidence[wrong], kind="stable")]
    used = counts.generated_total > 0
    weights = counts.generated_total / max(len(asked), 1)
    # Real rows are weighted as the classes were asked for, which leaves as many independent ones as this.
    rows = 1 / max(float(np.sum(weights**2 / counts.real_total)), 1e-12)
    whole = Counts(rows * np.sum(weights * counts.real_share), rows, counts.generated.sum(), len(asked))
    pvalue, share = (
        float(_pvalue(whole)),
        float(_astray(whole, min(np.sum(weights * chance), whole.real_share / 2))),
    )
    is_general = len(wrong) > MOST_NAMED or (not len(wrong) and pvalue < LEVEL / 2 and share >= LEAST_ASTRAY)
    if is_general:
        worst = int(wrong[0] if len(wrong) else np.argmax(np.where(used, astray, -np.inf)))
        subject, pvalue = names[worst].item(), min(2 * pvalue, 2 * float(pvalues.min()), 1)
        text = (
            f"Samples {'ignore' if share > 0.9 else 'often miss'} their labels: "
            f"{percent(whole.generated_share)} are nearest to a real row of the class asked for, against "
            f"{percent(whole.real_share)} of real rows; class {quoted(subject)} is the worst "
            f"({p_text(pvalue)})."
        )
        return Agreement(
            [Finding(kind="condition", subject=subject, text=text, size=max(share, 0), pvalue=pvalue)],
            names,
            counts,
        )
    findings = []
    for i in wrong.tolist():
        subject, instead = names[i].item(), np.bincount(ours[(asked == i) & (ours != i)]).argmax()
        text = (
            f"Samples for class {quoted(subject)} miss their label: {percent(counts.generated_share[i])} are "
            f"nearest to a real row of it, against {percent(counts.real_share[i])} of its real rows. "
            f"The others most resemble class {quoted(names[instead].item())} ({p_text(pvalues[i])})."
        )
        findings.append(
            Finding(
                kind="condition", subject=subject, text=text, size=float(astray[i]), pvalue=float(pvalues[i])
            )
        )
    return Agreement(findings, names, counts)


def _pvalue(agreeing: Counts) -> Any:
    """The test is sharp for whichever is the rarer: agreeing, or not."""
    real, real_total, generated, generated_total = agreeing
    others = Counts(real_total - real, real_total, generated_total - generated, generated_total)
    pvalues = np.where(
        2 * (real + generated) > real_total + generated_total,
        others.pvalue_of_excess(),
        agreeing.pvalue_of_lack(),
    )
    return np.where(generated_total > 0, pvalues, 1.0)


def _astray(counts: Counts, chance: Any) -> Any:
    return np.minimum(
        (counts.real_share - counts.generated_share) / np.maximum(counts.real_share - chance, 1e-12), 1
    )
