"""Pairs of columns by their two-way tables."""

import math

import numpy as np

from fastgm.metrics.columns.pooled import PooledColumn, homogeneity_pvalue

SCORE_BINS = 10
MOST_TEST_BINS = 12
# A test's bins are chosen so that a cell of its table has about this many rows of each set.
ROWS_IN_A_CELL = 20
LARGEST_DENSE_TABLE = 2**18


class BinnedColumn:
    """Each set's bins for the score, and for the test, which takes equally many rows of each."""

    def __init__(self, column: PooledColumn, scored: list[np.ndarray], balanced: list[np.ndarray]) -> None:
        bins = _score_bins(column)
        self.score_size = int(bins.max()) + 1
        self.score_bins = [bins[codes[rows]] for codes, rows in zip(column.codes, scored, strict=True)]
        bins = _test_bins(column, len(balanced[0]))
        self.test_bins = [bins[codes[rows]] for codes, rows in zip(column.codes, balanced, strict=True)]


def two_way_score(first: BinnedColumn, second: BinnedColumn) -> tuple[float, list[np.ndarray]]:
    """And, for each set, values whose real mean less their generated mean is the score's fall from 1."""
    cells = [a * second.score_size + b for a, b in zip(first.score_bins, second.score_bins, strict=True)]
    size = first.score_size * second.score_size
    if size > LARGEST_DENSE_TABLE:
        distinct, inverse = np.unique(np.concatenate(cells), return_inverse=True)
        size, cells = len(distinct), np.split(inverse, [len(cells[0])])
    real, generated = (np.bincount(each, minlength=size) / len(each) for each in cells)
    witness = np.sign(real - generated) / 2
    return max(0.0, 1 - float(np.abs(real - generated).sum()) / 2), [witness[each] for each in cells]


def two_way_pvalue(first: BinnedColumn, second: BinnedColumn) -> float:
    side = MOST_TEST_BINS + 2
    cells = (a * side + b for a, b in zip(first.test_bins, second.test_bins, strict=True))
    return homogeneity_pvalue(*(np.bincount(each, minlength=side**2) for each in cells))


def _score_bins(column: PooledColumn) -> np.ndarray:
    """By code. Numbers have equal bins over the real range, and the outer ones are open."""
    if column.type.is_categorical:
        return np.arange(len(column.values) + 1)
    real = column.values[column.counts[0] > 0]
    edges = np.linspace(real[0], real[-1], SCORE_BINS + 1)[1:-1] if len(real) else real
    return np.append(np.searchsorted(edges, column.values, side="right"), SCORE_BINS)


def _test_bins(column: PooledColumn, rows: int) -> np.ndarray:
    """By code. They treat both sets alike, as the test's calibration needs."""
    if column.type.is_categorical:
        totals = column.counts.sum(axis=0)
        least = np.sort(totals)[-MOST_TEST_BINS - 1] if len(totals) > MOST_TEST_BINS else 0
        bins = np.cumsum(totals > least) * (totals > least)
    else:
        count = min(max(2, math.isqrt(rows // ROWS_IN_A_CELL)), MOST_TEST_BINS)
        bins = column.midranks()[:-1] * count
    return np.append(bins, MOST_TEST_BINS + 1).astype(np.uint8)
