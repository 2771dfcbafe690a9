"""Whether a calibrated test tells the samples from real data."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from scipy import special

import fastgm as gm
from fastgm.findings.evidence import LEVEL, p_text, percent
from fastgm.findings.survey import Survey
from fastgm.metrics.columns.result import ColumnScores
from fastgm.report.diagnosis import Finding
from fastgm.results import Estimate

RESAMPLES = 499
# With fewer rows, even a large difference may have no lower bound.
ROWS_TO_TELL_SLIGHT = 1000
# Unbiased estimates of a squared distance. They may have seen more rows than the test.
DISTANCES = ("mmd", "kid")


def find_difference(
    survey: Survey, scores: Callable[[], Mapping[str, Estimate]], columns: ColumnScores | None, seed: int
) -> Finding | None:
    """`columns` are a table's own tests. They are the stronger ones there, so the MMD's may be rough."""
    found = (columns and _by_columns(columns)) or _by_kernels(survey, "block" if columns else "auto", seed)
    if not (found := found or _by_scores(scores())):
        return None
    (text, pvalue), size = found, _separation(survey)
    if size >= 0.05:
        text += f". At least {percent(size)} of them are out of place"
    elif min(len(survey.real), len(survey.generated)) >= ROWS_TO_TELL_SLIGHT:
        text += ". The difference is slight"
    return Finding(kind="differs", text=f"{text}.", size=size, pvalue=pvalue)


def _by_kernels(survey: Survey, estimator: str, seed: int) -> tuple[str, float] | None:
    real, generated = survey.real.rows, survey.generated.rows
    pvalue = gm.mmd_test(real, generated, n_resamples=RESAMPLES, estimator=estimator, rng=seed).pvalue
    shown = f"p {'≤' if pvalue * (RESAMPLES + 1) < 1.5 else '='} {pvalue:.1g}"
    text = f"A multi-bandwidth MMD test of {len(generated):,} samples tells them from real data ({shown})"
    return (text, pvalue) if pvalue <= 2 * LEVEL else None


def _by_columns(columns: ColumnScores) -> tuple[str, float] | None:
    pvalue = min(each["adjusted_pvalue"] for each in (*columns.columns, *columns.pairs[:1]))
    text = f"Tests of every column and pair tell the samples from real data ({p_text(pvalue)})"
    return (text, pvalue) if pvalue < LEVEL else None


def _by_scores(scores: Mapping[str, Estimate]) -> tuple[str, float] | None:
    known = [
        (each.value / each.stderr, each.name)
        for name in DISTANCES
        if (each := scores.get(name)) and each.stderr
    ]
    errors, name = max(known, default=(0.0, ""))
    # Between equal distributions, such an estimate has no longer a tail than χ² with one degree.
    pvalue = len(DISTANCES) * float(special.chdtrc(1, 1 + math.sqrt(2) * max(errors, 0)))
    text = f"The samples' {name} is {errors:.0f} standard errors above that of real data ({p_text(pvalue)})"
    return (text, pvalue) if pvalue < LEVEL else None


def _separation(survey: Survey) -> float:
    """The Kolmogorov-Smirnov gap in how much nearer rows are to real rows than to samples, less its noise.

    The gap in any statistic is a lower bound on the total variation distance.
    """
    real = survey.real.own.distances.mean(axis=1) - survey.to_generated.distances.mean(axis=1)
    generated = survey.to_real.distances.mean(axis=1) - survey.generated.own.distances.mean(axis=1)
    cuts = np.concatenate([real, generated])
    below = [np.searchsorted(np.sort(each), cuts, "right") / len(each) for each in (real, generated)]
    return max(float(np.max(below[0] - below[1])) - 2 * math.sqrt(1 / len(real) + 1 / len(generated)), 0.0)
