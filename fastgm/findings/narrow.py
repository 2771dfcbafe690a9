"""Samples that keep too close to the centre of the real data, or to the centres of its modes."""

from typing import NamedTuple

import numpy as np

from fastgm.data import ArrayRows
from fastgm.findings.evidence import LEVEL, Counts, adjusted, p_text, percent, strongest
from fastgm.findings.regions import Regions, squared_distances
from fastgm.findings.survey import Survey
from fastgm.report.diagnosis import Finding

# The numbers of modes that are tried, and the shares of each mode's real rows that count as its outer part.
MODES = (1, 4, 10, 28)
OUTER = np.array([0.5, 0.25, 0.1, 0.03])
# The most samples that the outer part may get, of its due.
SHORT = 0.75
# The length of the mean direction from the centre. Rows that agree this well are one mode, not a rim.
ONE_SIDED = 0.7
DIRECTION_ENTRIES, SHELLS = 2**19, 10


class Narrowness(NamedTuple):
    finding: Finding
    evidence: float
    # For each real row: the samples that are as far from the centre, over the real rows that are.
    due: np.ndarray
    # About the centre of all the real rows, over theirs.
    spread: float


def find_narrow(
    survey: Survey, regions: Regions, squared: np.ndarray, counted: np.ndarray
) -> Narrowness | None:
    """`squared` is from the `counted` samples to the cells."""
    real, cells = survey.real.rows, regions.cells[survey.nearest_real[1][counted]]
    between = squared_distances(ArrayRows("centres", regions.centres), regions.centres, real)
    # A real row is placed as a sample is: in the mode of its nearest real row.
    real_cells, sizes = regions.cells[survey.nearest_real[0]], np.bincount(regions.cells)
    levels = []
    for count in (count for count in MODES if count == 1 or 3 * count <= len(sizes)):
        modes = np.unique(regions.partition(count), return_inverse=True)[1]
        sides = [(regions.squared, modes[real_cells]), (squared, modes[cells])]
        radii = [_squared_radii(*side, modes, sizes, between) for side in sides]
        levels.append(_ranked(radii, modes[real_cells], modes[cells]))
    counts = Counts.of(
        *(np.concatenate([level[side] > 1 - OUTER[:, None] for level in levels]) for side in (0, 1))
    )
    pvalues = adjusted(counts.pvalue_of_lack())
    if (best := strongest(counts, (pvalues < LEVEL) & (counts.ratio < SHORT))) is None:
        return None
    level, outer = divmod(best, len(OUTER))
    ranks, _, spread = levels[level]
    if level == 0 and real.width > 1 and _is_one_sided(survey, regions, ranks > 1 - OUTER[outer], cells):
        return None
    centre = "the centres of its modes" if level else "its centre"
    text = (
        f"Samples vary too little, as if truncated or blurred: they have {percent(spread)} of the real "
        f"data's spread about {centre}, and its outermost {percent(OUTER[outer])} holds "
        f"{percent(counts.generated_share[best])} of them ({p_text(pvalues[best])})."
    )
    finding = Finding(kind="narrow", text=text, size=max(1 - spread, 0), pvalue=float(pvalues[best]))
    shells = [(SHELLS * each).astype(int).clip(max=SHELLS - 1) for each in levels[level][:2]]
    theirs, ours = (np.bincount(each, minlength=SHELLS) / len(each) for each in shells)
    return Narrowness(
        finding, float(counts.evidence[best]), ours[shells[0]] / theirs[shells[0]], levels[0][2]
    )


def find_collapse(survey: Survey, most: float = 0.9) -> Finding | None:
    """A spread about their own mean under `most` of the real one, wherever the samples lie."""
    real, generated = (
        squared_distances(each.rows, each.values.mean(axis=0, dtype=np.float64)[None], survey.real.rows)[:, 0]
        for each in (survey.real, survey.generated)
    )
    counts = Counts.of(real > np.median(real), generated > np.median(real))
    pvalue, spread = float(counts.pvalue_of_lack()), float(np.sqrt(generated.mean() / (real.mean() or 1)))
    if pvalue > LEVEL or spread > most:
        return None
    text = (
        f"Samples vary too little: they have {percent(spread)} of the real data's spread ({p_text(pvalue)})."
    )
    return Finding(kind="narrow", text=text, size=1 - spread, pvalue=pvalue)


def _squared_radii(
    squared: np.ndarray, placed: np.ndarray, modes: np.ndarray, sizes: np.ndarray, between: np.ndarray
) -> np.ndarray:
    """To the mean of each row's mode, from the distances to the means of its cells."""
    weights = (modes == np.arange(modes.max() + 1)[:, None]) * sizes / np.bincount(modes, sizes)[:, None]
    scatter = np.einsum("mi,ij,mj->m", weights, between, weights) / 2
    return np.maximum(np.einsum("ij,ij->i", squared, weights[placed]) - scatter[placed], 0)


def _ranked(
    radii: list[np.ndarray], real_modes: np.ndarray, modes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """For each set, the share of a mode's real rows that are nearer its centre; and the ratio of spreads."""
    real_ranks, ranks, due = np.zeros(len(real_modes)), np.ones(len(modes)), radii[1].copy()
    for mode in np.unique(real_modes):
        theirs, ours = real_modes == mode, modes == mode
        # Rounding must not rank rows that are equally far.
        ordered = np.sort(radii[0][theirs]) * (1 + 1e-6)
        real_ranks[theirs] = np.searchsorted(ordered, radii[0][theirs]) / len(ordered)
        ranks[ours] = np.searchsorted(ordered, radii[1][ours]) / len(ordered)
        due[ours] = ordered.mean()
    return real_ranks, ranks, float(np.sqrt(radii[1].sum() / (due.sum() or 1)))


def _is_one_sided(survey: Survey, regions: Regions, is_outer: np.ndarray, cells: np.ndarray) -> bool:
    """Whether the outer real rows that lack samples lie in one direction."""
    real = np.bincount(regions.cells) / len(regions.cells)
    lack = np.maximum(1 - np.bincount(cells, minlength=len(real)) / len(cells) / real, 0)[regions.cells]
    outer = np.flatnonzero(is_outer)
    outer = outer[:: max(len(outer) * survey.real.rows.width // DIRECTION_ENTRIES, 1)]
    offsets = survey.real.rows.take(outer) - np.einsum("i,ij->j", real, regions.centres)
    weights = lack[outer] / np.maximum(np.linalg.norm(offsets, axis=1), 1e-300)
    resultant = np.sqrt(np.square(np.einsum("i,ij->j", weights, offsets)).sum())
    return bool(resultant > ONE_SIDED * lack[outer].sum())
