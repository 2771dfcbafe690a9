"""The scores of each class of the real data."""

from typing import Any

import numpy as np
from scipy import special

from fastgm.findings.condition import Agreement, class_numbers
from fastgm.findings.evidence import LEVEL, p_text, percent, quoted
from fastgm.findings.missing import ClassShares
from fastgm.metrics.fidelity.prdc import PRDC
from fastgm.report.diagnosis import ClassCoverage, Finding


def class_scores(
    balls: PRDC,
    labels: np.ndarray,
    generated_labels: np.ndarray | None,
    shares: ClassShares | None,
    agreement: Agreement | None,
) -> list[ClassCoverage]:
    """The least covered class first. The labels are those of the rows that `balls` has."""
    n, m, k = (balls.settings[name] for name in ("n_real", "n_generated", "k"))
    # For one distribution, a ball is empty when the k nearest of all the other rows happen to be real.
    ranks = np.arange(k)
    expected = 1 - float(np.prod((n - 1 - ranks) / (n - 1 + m - ranks)))
    names, class_of, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    recall, coverage = (
        np.bincount(class_of, flags) / sizes for flags in (balls.is_recalled, balls.is_covered)
    )
    is_short = _shortfall_pvalues(coverage, expected, sizes, k) < LEVEL
    others: list[dict[str, Any]] = [{} for _ in names]
    for place, name in enumerate(names.tolist()):
        if shares and name in shares.ratios:
            others[place]["sample_ratio"] = shares.ratios[name]
            is_short[place] |= any(gap.label == name for gap in shares.gaps)
    for i, place in enumerate(class_numbers(agreement.names, names).tolist() if agreement else ()):
        if agreement and place >= 0 and (own := agreement.counts.at(i)).generated_total:
            others[place] |= {
                "accuracy": float(own.generated_share),
                "expected_accuracy": float(own.real_share),
            }
    if generated_labels is not None:
        asked = class_numbers(generated_labels, names) + 1
        totals = (
            np.bincount(asked, each, len(names) + 1)[1:]
            for each in (None, balls.is_precise, balls.ball_counts / k)
        )
        for fields, (count, precise, dense) in zip(others, zip(*totals, strict=True), strict=True):
            fields["requested"] = int(count)
            fields |= {"precision": float(precise / count), "density": float(dense / count)} if count else {}
    return [
        ClassCoverage(
            label=names[index].item(),
            size=int(sizes[index]),
            recall=float(recall[index]),
            coverage=float(coverage[index]),
            expected_coverage=expected,
            under_covered=bool(is_short[index]),
            **others[index],
        )
        for index in np.argsort(coverage, kind="stable")
    ]


def uncovered_classes(classes: list[ClassCoverage], k: int) -> list[Finding]:
    """Classes far less covered than the usual one. Coverage has all the rows, so it sees small classes."""
    coverage, sizes = np.array([(each.coverage, each.size) for each in classes]).T
    usual = min(float(np.median(coverage)), classes[0].expected_coverage)
    pvalues = _shortfall_pvalues(coverage, usual, sizes, k)
    return [
        Finding(
            kind="missing",
            subject=each.label,
            text=f"Class {quoted(each.label)} gets too few samples: {percent(each.coverage)} of its "
            f"{each.size:,} rows have one nearby, against {percent(usual)} in most classes "
            f"({p_text(pvalue)}).",
            size=float(each.size / sizes.sum() * (1 - each.coverage / usual)),
            pvalue=pvalue,
        )
        for each, pvalue in zip(classes, pvalues.tolist(), strict=True)
        if each.under_covered and each.coverage < usual / 2 and pvalue < LEVEL / 4
    ]


def _shortfall_pvalues(coverage: np.ndarray, expected: float, sizes: np.ndarray, k: int) -> np.ndarray:
    """A sample lies in k balls on average, so that many real rows share their luck."""
    return np.minimum(
        len(sizes)
        * special.betainc(
            np.maximum(sizes * (1 - coverage), 1e-9) / k, sizes * coverage / k + 1, 1 - expected
        ),
        1,
    )
