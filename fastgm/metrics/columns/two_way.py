"""Pairs of columns by their two-way tables."""

import math
from typing import NamedTuple

import numpy as np

from fastgm.metrics.columns.pooled import PooledColumn, homogeneity_pvalue

SCORE_BINS = 10
MOST_TEST_BINS = 12
# A test's bins are chosen so that a cell of its table has about this many rows of each set.
ROWS_IN_A_CELL = 20
LARGEST_DENSE_TABLE = 2**18


class Bins(NamedTuple):
    """The bin of each chosen row of the two sets."""

    of_rows: list[np.ndarray]
    size: int

    @classmethod
    def of(cls, column: PooledColumn, by_code: np.ndarray, rows: list[np.ndarray]) -> Bins:
        sides = zip(column.codes, rows, strict=True)
        return cls([by_code.take(codes.take(chosen)) for codes, chosen in sides], int(by_code.max()) + 1)

    def crossed(self, other: Bins) -> Bins:
        sides = zip(self.of_rows, other.of_rows, strict=True)
        return Bins([first * other.size + second for first, second in sides], self.size * other.size)


def two_way_score(first: Bins, second: Bins, falls: list[np.ndarray]) -> float:
    """`falls` gains values whose real mean less their generated mean is the score's fall from 1."""
    cells, size = first.crossed(second)
    if size > LARGEST_DENSE_TABLE:
        distinct, inverse = np.unique(np.concatenate(cells), return_inverse=True)
        size, cells = len(distinct), np.split(inverse, [len(cells[0])])
    gaps = np.subtract(*(np.bincount(each, minlength=size) / len(each) for each in cells))
    witness = np.sign(gaps).astype(np.float32) / 2
    for fall, each in zip(falls, cells, strict=True):
        fall += witness.take(each)
    return max(0.0, 1 - float(np.abs(gaps).sum()) / 2)


def two_way_pvalue(first: Bins, second: Bins) -> float:
    cells, size = first.crossed(second)
    return homogeneity_pvalue(*(np.bincount(each, minlength=size) for each in cells))


def bins_to_score(column: PooledColumn, rows: list[np.ndarray]) -> Bins:
    """Numbers have equal bins over the real range, and the outer ones are open."""
    if column.type.is_categorical:
        return Bins.of(column, np.arange(len(column.values) + 1), rows)
    real = column.values[column.counts[0] > 0]
    edges = np.linspace(real[0], real[-1], SCORE_BINS + 1)[1:-1] if len(real) else real
    return Bins.of(column, np.append(np.searchsorted(edges, column.values, side="right"), SCORE_BINS), rows)


def bins_to_test(column: PooledColumn, rows: list[np.ndarray]) -> Bins:
    """They treat both sets alike, as the test's calibration needs."""
    if column.type.is_categorical:
        totals = column.counts.sum(axis=0)
        least = np.sort(totals)[-MOST_TEST_BINS - 1] if len(totals) > MOST_TEST_BINS else 0
        bins = np.cumsum(totals > least) * (totals > least)
    else:
        count = min(max(2, math.isqrt(len(rows[0]) // ROWS_IN_A_CELL)), MOST_TEST_BINS)
        bins = column.midranks()[:-1] * count
    return Bins.of(column, np.append(bins, MOST_TEST_BINS + 1).astype(np.uint8), rows)
