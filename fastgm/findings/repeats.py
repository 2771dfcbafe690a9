"""Samples that repeat each other more than real rows do."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fastgm.findings.evidence import LEVEL, Counts, p_text, percent
from fastgm.findings.survey import Neighbors, Sample, Survey, random_positions, ratio_of
from fastgm.report.diagnosis import Finding

# Rows are twins within this share of the real rows' spacing around them.
TWIN_RATIO = 0.25
# In few dimensions such closeness is common, so it must also be rarer than this among real rows.
RARE_SHARE = 0.01
# Fewer modes, or less spread, also bring samples closer together, but not by these odds.
LEAST_ODDS, LEAST_EXACT_ODDS = 8, 2
# A larger group of equal real rows is a point mass, and not a file's duplicates.
MOST_DUPLICATES = 10


def find_repeats(survey: Survey) -> tuple[Finding | None, np.ndarray]:
    """And each sample's group of twins."""
    size = min(len(survey.real), len(survey.generated))
    # A larger set has closer pairs.
    equal = Survey(*(_cut_to(each, size) for each in (survey.real, survey.generated)))
    equal = survey if len(survey.real) == len(survey.generated) else equal
    real = ratio_of(equal.real.own.distances[:, 0], _spacing(equal, equal.real.own))
    generated = ratio_of(equal.generated.own.distances[:, 0], _spacing(equal, equal.to_real))
    near = min(TWIN_RATIO, float(np.quantile(real[real > 0].clip(max=1), RARE_SHARE))) if real.any() else 0.0
    for limit, odds in ((near, LEAST_ODDS), (0.0, LEAST_EXACT_ODDS)):
        counts = Counts.of(real <= limit, generated <= limit)
        ours, theirs = counts.generated_share, counts.real_share
        # Twins count twice, and the rows without one tell as much as those with one.
        others = Counts(size - counts.real, size, size - counts.generated, size)
        pvalue = min(1.0, 4 * float(min(counts.pvalue_of_excess(2), others.pvalue_of_lack(2))))
        if pvalue < LEVEL and ours * (1 - theirs) >= odds * theirs * (1 - ours):
            groups = twin_groups(survey.generated.own, limit * _spacing(survey, survey.to_real))
            how = "equal" if not generated[generated <= limit].any() else "nearly equal"
            text = (
                f"Samples repeat each other: {len(groups):,} of them hold only {groups.max() + 1:,} distinct "
                f"ones. {percent(ours)} have {'an' if how == 'equal' else 'a'} {how} twin, against "
                f"{percent(theirs)} of real rows ({p_text(pvalue)})."
            )
            return Finding(kind="repeats", text=text, size=float(counts.excess), pvalue=pvalue), groups
    return None, np.arange(len(survey.generated))


def twin_groups(own: Neighbors, reach: np.ndarray) -> np.ndarray:
    rows, ranks = np.nonzero(own.distances <= reach[:, None])
    links = coo_array((np.ones(len(rows)), (rows, own.indices[rows, ranks])), (len(reach), len(reach)))
    return connected_components(links, directed=False)[1]


def without_repeats(survey: Survey, groups: np.ndarray) -> Survey:
    """Tests count rows as independent, which twins within one set are not.

    Duplicates that are as common between the sets as within them belong to the distribution, and stay.
    """
    sets = survey.real, survey.generated
    equal = [twin_groups(each.own, np.zeros(len(each))) for each in sets]
    if groups.max() + 1 < len(groups):
        return Survey(survey.real.keeping(_is_first(equal[0])), survey.generated.keeping(_is_first(groups)))
    shared = Counts.of(survey.real.own.distances[:, 0] == 0, survey.to_real.distances[:, 0] == 0)
    if shared.ratio > 0.5 or shared.pvalue_of_lack(2) > 0.05:
        return survey
    kept = [_is_first(each) | (np.bincount(each)[each] > MOST_DUPLICATES) for each in equal]
    return Survey(*map(Sample.keeping, sets, kept, strict=True))


def _spacing(survey: Survey, near: Neighbors) -> np.ndarray:
    """Of the real rows around each row. Far from them all, it is that around the nearest one."""
    return np.minimum(near.spacing, survey.real.own.spacing[near.indices[:, 0]])


def _is_first(groups: np.ndarray) -> np.ndarray:
    flags = np.zeros(len(groups), bool)
    flags[np.unique(groups, return_index=True)[1]] = True
    return flags


def _cut_to(sample: Sample, size: int) -> Sample:
    return sample.keeping(np.isin(np.arange(len(sample)), random_positions(len(sample), size, 0)))
