"""The score and the p-value of every pair of columns."""

import math
from collections.abc import Callable

import numpy as np

from fastgm.data.sampling import sample_indices
from fastgm.metrics.columns.correlations import pearson, pearson_influence, rank_pvalues, standardized
from fastgm.metrics.columns.pooled import PooledColumn, for_each
from fastgm.metrics.columns.result import PairScore
from fastgm.metrics.columns.two_way import Bins, bins_to_score, bins_to_test, two_way_pvalue, two_way_score

# Up to this width, pairs of numbers are also tested by two-way tables, which see more than correlation.
NARROW = 32
# The most two-way tables, and the most rows of each set in all of them together.
MOST_TABLES, TABULATED_ROWS = 8192, 2**25
LISTED_PAIRS = 500
SCORING_TASKS = 32


class Pairs:
    """Symmetric matrices, with NaN for the pairs that have no such number."""

    def __init__(self, columns: list[PooledColumn], values: list[np.ndarray], errors: bool) -> None:
        self.columns, self.sizes = columns, columns[0].sizes.tolist()
        self.upper = ~np.tri(len(columns), dtype=bool)
        self.scores, self.pvalues = np.full((2, len(columns), len(columns)), np.nan)
        self.is_numeric = np.array([not column.type.is_categorical for column in columns])
        self.correlations: list[np.ndarray] = []
        # Of each set's sampled rows, on the sum of the scores.
        self.influences = [np.zeros(size) for size in self.sizes]
        has_category = ~np.outer(self.is_numeric, self.is_numeric)
        tabulated = np.argwhere(self.upper & (has_category | (len(columns) <= NARROW)))
        self.tabulated = tabulated[sample_indices(len(tabulated), MOST_TABLES)]
        self.rows_in_a_table = TABULATED_ROWS // max(len(self.tabulated), 1)
        if self.is_numeric.sum() > 1:
            self._score_correlations(values, errors)
        self._score_tables(self.tabulated[has_category[tuple(self.tabulated.T)]])

    def test(self, balanced: list[np.ndarray]) -> None:
        """Fill in the p-values. `balanced` is equally many rows of each set."""
        if self.is_numeric.sum() > 1:
            self._test_ranks(balanced)
        rows = [each[sample_indices(len(each), self.rows_in_a_table)] for each in balanced]
        bins, pairs = self._bins(bins_to_test, self.tabulated, rows), self.tabulated.tolist()
        pvalues = for_each(lambda pair: two_way_pvalue(bins[pair[0]], bins[pair[1]]), pairs, 2 * len(rows[0]))
        for (i, j), pvalue in zip(pairs, pvalues, strict=True):
            if self.is_numeric[i] and self.is_numeric[j]:
                pvalue = min(1.0, 2 * pvalue, 2 * self.pvalues[i, j])
            self.pvalues[i, j] = self.pvalues[j, i] = pvalue

    def _score_correlations(self, values: list[np.ndarray], errors: bool) -> None:
        numeric = np.flatnonzero(self.is_numeric)
        self.correlations = [
            pearson(standardized(each[numeric]), ~np.isnan(each)[numeric]) for each in values
        ]
        gaps = self.correlations[0] - self.correlations[1]
        np.fill_diagonal(gaps, np.nan)
        for side, sign in enumerate((-0.5, 0.5) if errors else ()):
            weights, scaled = sign * np.sign(np.nan_to_num(gaps)), standardized(values[side][numeric])
            self.influences[side] += pearson_influence(scaled, self.correlations[side], weights)
        self.scores[np.ix_(numeric, numeric)] = 1 - np.abs(gaps, out=gaps) / 2

    def _test_ranks(self, balanced: list[np.ndarray]) -> None:
        numeric = np.flatnonzero(self.is_numeric)
        dtype = np.float64 if len(numeric) <= NARROW else np.float32
        ranks = np.empty((len(numeric), 2 * len(balanced[0])), dtype)

        def fill(place: int) -> None:
            column = self.columns[numeric[place]]
            codes = [each[rows] for each, rows in zip(column.codes, balanced, strict=True)]
            ranks[place] = column.midranks().take(np.concatenate(codes))

        for_each(fill, range(len(numeric)), ranks.shape[1])
        self.pvalues[np.ix_(numeric, numeric)] = rank_pvalues(ranks)
        np.fill_diagonal(self.pvalues, np.nan)

    def _score_tables(self, pairs: np.ndarray) -> None:
        scored = [sample_indices(size, self.rows_in_a_table) for size in self.sizes]
        bins = self._bins(bins_to_score, pairs, scored)

        def score(some: np.ndarray) -> list[np.ndarray]:
            falls = [np.zeros(len(rows), np.float32) for rows in scored]  # Sums of halves are exact.
            for i, j in some.tolist():
                self.scores[i, j] = self.scores[j, i] = two_way_score(bins[i], bins[j], falls)
            return falls

        groups = np.array_split(pairs, min(max(len(pairs), 1), SCORING_TASKS))
        parts = for_each(score, groups, sum(map(len, scored)))
        falls = [np.sum(side, axis=0, dtype=np.float64) for side in zip(*parts, strict=True)]
        for influence, rows, fall, sign in zip(self.influences, scored, falls, (-1, 1), strict=True):
            influence[rows] += sign * (fall - fall.mean()) / len(rows)

    def _bins(
        self, binned: Callable[..., Bins], pairs: np.ndarray, rows: list[np.ndarray]
    ) -> dict[int, Bins]:
        used = np.unique(pairs).tolist()
        found = for_each(lambda i: binned(self.columns[i], rows), used, sum(self.sizes))
        return dict(zip(used, found, strict=True))

    def worst(self, factor: int) -> list[PairScore]:
        flat = np.flatnonzero(self.upper & ~np.isnan(self.pvalues))
        pvalues, scores = self.pvalues.ravel()[flat], self.scores.ravel()[flat]
        if len(flat) > LISTED_PAIRS:
            near = pvalues <= np.partition(pvalues, LISTED_PAIRS)[LISTED_PAIRS]
            flat, pvalues, scores = flat[near], pvalues[near], scores[near]
        place, listed = np.cumsum(self.is_numeric) - 1, []
        for index in flat[np.lexsort([scores, pvalues])[:LISTED_PAIRS]].tolist():
            i, j = divmod(index, len(self.columns))
            both = self.is_numeric[i] and self.is_numeric[j]
            real, generated = [_known(each[place[i], place[j]]) for each in self.correlations if both] or [
                None
            ] * 2
            listed.append(
                PairScore(
                    names=[self.columns[i].type.name, self.columns[j].type.name],
                    score=_known(self.scores[i, j]),
                    pvalue=float(self.pvalues[i, j]),
                    adjusted_pvalue=min(1.0, factor * float(self.pvalues[i, j])),
                    real_correlation=real,
                    generated_correlation=generated,
                )
            )
        return listed


def _known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
