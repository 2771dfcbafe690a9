"""The difference of two models' scores, with the noise of their shared real set taken out.

A real row moves both scores alike, so its influences mostly cancel. Sums of them over fixed random
groups of rows keep that correlation, and are few enough to save.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.report.part import Part
from fastgm.results import Estimate, jsonable
from fastgm.scores import Metric, Score

# Saved reports depend on this number, and on `_groups_of`.
GROUPS = 64
LEVEL = 0.95
# A score that depends on a size is not compared across sizes that differ by more than this share.
LARGEST_SIZE_GAP = 0.1


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Basis(Part):
    """What one score needs in order to be compared with another."""

    # The settings that must be equal, and the sizes that must be close.
    defined_by: Mapping[str, Any]
    sizes: Mapping[str, int | None]
    uses_holdout: bool
    # As in `Influence`, with the real rows summed by group. None for a score without influences.
    real_groups: Sequence[float] | None = None
    own_variance: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Difference(Estimate):
    """The second model's score minus the first's.

    Attributes
    ----------
    value, stderr : float
        The error is over fresh draws of the real set and of both models' rows.
    pvalue : float or None
        Two-sided, for this score alone. None without an error, or across very different sizes.
    margin : float or None
        A larger difference is significant at 5%, allowing for the number of scores tested.
    direction : {"better", "worse", None}
        Of the second model, where the difference exceeds the margin.

    Examples
    --------
    >>> import numpy as np, fastgm as gm
    >>> real, a, b = np.random.default_rng(0).normal(size=(3, 300, 4))
    >>> gm.evaluate(real, {"a": a, "b": b + 1}, metrics="kid").difference("a", "b")["kid"].direction
    'worse'
    """

    pvalue: float | None = None
    margin: float | None = None
    direction: str | None = None


def basis_of(metric: type[Metric], name: str, score: Estimate, positions: np.ndarray | None = None) -> Basis:
    """`positions` are the places of the scored real rows in the whole set, if they are not all of it."""
    defined_by, sized_by = metric.basis(name, score.settings)
    paired: dict[str, Any] = {}
    if (influence := score._influence) is not None and math.isfinite(influence.stderr):
        groups = _groups_of(np.arange(len(influence.real)) if positions is None else positions)
        sums = np.bincount(groups, influence.real, GROUPS)
        paired = {
            "real_groups": [float(f"{each:.6g}") for each in sums],
            "own_variance": float(influence.own_variance),
        }
    sizes = {size: score.settings.get(size) for size in sized_by}
    return Basis(defined_by=jsonable(defined_by), sizes=sizes, uses_holdout=metric.uses_holdout, **paired)


def _groups_of(rows: np.ndarray) -> np.ndarray:
    """By SplitMix64's hash, so that the order of the rows leaves no trace and any NumPy agrees."""
    mixed = (rows.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed >> np.uint64(32)) % np.uint64(GROUPS)).astype(np.int64)


def size_gap(first: Basis, second: Basis) -> tuple[float, str]:
    """The largest share by which two sizes differ, and that size's name. Stored moments have no size."""
    gaps = [
        (1 - min(size, other) / max(size, other), name)
        for name, size in first.sizes.items()
        if size and (other := second.sizes.get(name))
    ]
    return max(gaps, default=(0.0, ""))


def difference_of(
    definition: Score, scores: Sequence[Estimate], bases: Sequence[Basis], tests: int
) -> Difference:
    """Of two scores, as one of `tests` tests that share a 5% chance of a false alarm."""
    from scipy.special import stdtr, stdtrit

    old, new = (score.value for score in scores)
    value = 0.0 if new == old else new - old
    stderr, freedom = _error(scores, bases)
    gap = size_gap(*bases)[0]
    if math.isnan(old) != math.isnan(new):
        # A gate must not pass a score that has stopped being a number.
        return Difference(
            name=definition.title, value=value, direction="worse" if math.isnan(new) else "better"
        )
    if stderr is None or gap > LARGEST_SIZE_GAP or math.isnan(value):
        return Difference(name=definition.title, value=value, stderr=stderr)
    # A score's bias goes as 1 / size at worst, and each set's size accounts for about half of it.
    allowance = gap * max(abs(old), abs(new)) / 2 if gap and math.isfinite(value) else 0.0
    excess = max(abs(value) - allowance, 0.0)
    pvalue = 2 * float(stdtr(freedom, -excess / stderr)) if stderr else float(not excess)
    margin = allowance - float(stdtrit(freedom, (1 - LEVEL) / 2 / tests)) * stderr
    # Less than the whole difference, where the scores lie on both sides of the best value.
    worsening = definition.badness(new) - definition.badness(old)
    direction = "worse" if worsening > margin else "better" if worsening < -margin else None
    return Difference(
        name=definition.title, value=value, stderr=stderr, pvalue=pvalue, margin=margin, direction=direction
    )


def _error(scores: Sequence[Estimate], bases: Sequence[Basis]) -> tuple[float | None, float]:
    """With its degrees of freedom."""
    first, second = bases
    if first.real_groups is not None and second.real_groups is not None:
        shared = GROUPS * float(np.var(np.subtract(second.real_groups, first.real_groups), ddof=1))
        variance = shared + sum(basis.own_variance or 0.0 for basis in bases)
        # Satterthwaite's rule: only the part that comes from the groups is itself noisy.
        return math.sqrt(variance), (GROUPS - 1) / max(shared / (variance or 1.0), 1e-3) ** 2
    errors = [score.stderr for score in scores if score.stderr is not None]
    if not errors:
        return None, math.inf
    # Version 1 gave some scores no error, so the other's stands in. Independence is the cautious case.
    return math.hypot(errors[0], errors[-1]), 1e9
