"""What a comparison of columns takes and gives. Its lists are plain data, the same after saving as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np

from fastgm.results import Estimate, Result


class ColumnType(NamedTuple):
    name: str | int
    # "number", "date" (seconds since 1970), or "category" or "boolean" (codes).
    kind: str = "number"
    # By code. The first `known` occur in the real table.
    categories: Sequence[str] = ()
    known: int = 0

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("category", "boolean")


class Histogram(TypedDict):
    """Counts of the values that are not missing."""

    # Round numbers, one more than the bins. The outer bins also hold what lies beyond. None for categories.
    edges: list[float] | None
    # The categories, with None for all the others together. None for numbers and dates.
    labels: list[str | None] | None
    real: list[int]
    generated: list[int]


class Category(TypedDict):
    name: str
    real: int
    generated: int
    # Of the gap in its share, allowing for the number of categories in its column.
    pvalue: float


class ColumnScore(TypedDict):
    name: str | int
    kind: str
    # None if either set has no values.
    score: float | None
    pvalue: float
    adjusted_pvalue: float
    # The test that gave the p-value: "distribution", "missing", "tails" or "category".
    cause: str
    real_missing: float
    generated_missing: float
    # Categories that only one set has, the commonest first. Rare real ones are not named.
    dropped: list[Category]
    invented: list[Category]
    # The number of its pairs whose adjusted p-value is below 0.01.
    differing_pairs: int
    # For the columns with the smallest p-values.
    histogram: Histogram | None


class PairScore(TypedDict):
    names: list[str | int]
    score: float | None
    pvalue: float
    adjusted_pvalue: float
    # Pearson's, if both columns are numbers or dates and vary.
    real_correlation: float | None
    generated_correlation: float | None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ColumnScores(Result):
    """How well each column, and each pair of columns, matches the real data. A score of 1 is the best.

    A column scores 1 - the Kolmogorov-Smirnov statistic, or for categories 1 - the total variation.
    A pair of numbers scores 1 - `|ρ_real - ρ_generated|` / 2. Any other pair scores 1 - the total variation
    of its two-way table, in which a number has ten equal bins.

    A p-value is for the hypothesis that both sets come from one distribution. If they do, the chance
    that any adjusted p-value, of a column or a pair, is below α is at most α. A pair may differ only
    because one of its columns does.

    Attributes
    ----------
    column_shapes, pair_trends : float or None
        The mean score of the columns and of the pairs.
    estimates : dict of Estimate
        Those two, with their standard errors.
    columns : list of dict
        Every column, in the table's order.
    pairs : list of dict
        The 500 pairs with the smallest p-values, the smallest first.
    pair_scores, pair_pvalues : ndarray
        For all pairs, with NaN where there is none.

    Examples
    --------
    >>> import numpy as np
    >>> from fastgm.metrics.columns.compare import compare_columns
    >>> real, generated = np.random.default_rng(0).normal(size=(2, 500, 3))
    >>> result = compare_columns(real, generated * [1, 3, 1])
    >>> [column["name"] for column in result.columns if column["adjusted_pvalue"] < 0.01]
    [1]
    """

    column_shapes: float | None
    pair_trends: float | None
    estimates: dict[str, Estimate]
    columns: list[ColumnScore]
    pairs: list[PairScore]
    pair_scores: np.ndarray
    pair_pvalues: np.ndarray
