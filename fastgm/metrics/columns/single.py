"""The score, the test and the histogram of one column."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fastgm.metrics.columns.pooled import PooledColumn, homogeneity_pvalue
from fastgm.metrics.columns.result import Category, Histogram

# The Kolmogorov-Smirnov test hardly sees these shares of values at either end.
TAILS = np.array([0.002, 0.01, 0.05])
# A report names no category that so few real rows have that it could point to one of them.
FEWEST_NAMED = 5
LONGEST_NAME = 40
MOST_NAMED = 10
BINS = 24


class Shape(NamedTuple):
    score: float
    # By code: the score falls by the real mean of this, less the generated mean.
    witness: np.ndarray


def shape(column: PooledColumn) -> Shape | None:
    present = column.counts.sum(axis=1, keepdims=True)
    if not present.all():
        return None
    real, generated = column.counts / present
    if column.type.is_categorical:
        witness = np.sign(real - generated) / 2
    else:
        gaps = np.cumsum(real - generated)
        widest = np.abs(gaps).argmax()
        witness = np.sign(gaps[widest]) * (np.arange(len(gaps)) <= widest)
    return Shape(min(1.0, max(0.0, 1 - float(((real - generated) * witness).sum()))), witness)


def pvalue(column: PooledColumn, score: float | None, balanced: list[np.ndarray]) -> tuple[float, str]:
    """Bonferroni's combination of a few tests, and the one that decides. `balanced` is equally many rows."""
    found = {}
    if column.missing.any():
        rarer = min(column.missing, column.sizes - column.missing, key=np.sum)
        found["missing"] = float(share_pvalues(rarer, column.sizes))
    present, totals = column.counts.sum(axis=1), column.counts.sum(axis=0)
    if score is not None and column.type.is_categorical:
        # Categories too rare to tell anything alone are counted together.
        groups = np.where(
            np.append(totals >= FEWEST_NAMED, True), np.arange(len(totals) + 1), len(totals) + 1
        )
        tables = [
            np.bincount(groups[codes[rows]], minlength=len(totals) + 2)
            for codes, rows in zip(column.codes, balanced, strict=True)
        ]
        found["category"] = float(_category_pvalues(column).min())
        found["distribution"] = homogeneity_pvalue(*tables)
    elif score is not None:
        size = math.prod(present.tolist()) / int(present.sum())
        found["distribution"] = float(special.kolmogorov((1 - score) * math.sqrt(size)))
        tails = []
        for counts in (column.counts, column.counts[:, ::-1]):
            within = np.cumsum(counts, axis=1)
            tails.append(within[:, np.searchsorted(within.sum(axis=0), TAILS * present.sum())])
        found["tails"] = 2 * len(TAILS) * float(share_pvalues(np.hstack(tails), present).min())
    cause = min(found, key=found.__getitem__)
    return min(1.0, len(found) * found[cause]), cause


def share_pvalues(counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Two-sided, of how the rows of a group split between the sets. The binomial bounds Fisher's test."""
    counts = counts.astype(np.int64)
    totals, shares = counts.sum(axis=0), sizes / sizes.sum()
    lower = np.minimum(special.bdtr(counts[0], totals, shares[0]), special.bdtr(counts[1], totals, shares[1]))
    return np.minimum(2 * lower, 1)


def _category_pvalues(column: PooledColumn) -> np.ndarray:
    pvalues = share_pvalues(column.counts, column.sizes)
    return np.minimum(pvalues * len(pvalues), 1)


def one_sided_categories(column: PooledColumn) -> tuple[list[Category], list[Category]]:
    """Those that the model dropped, and those that it invented."""
    if not column.type.is_categorical:
        return [], []
    (real, generated), pvalues = column.counts, _category_pvalues(column)

    def listed(chosen: np.ndarray) -> list[Category]:
        return [
            Category(
                name=_name(column, i),
                real=int(real[i]),
                generated=int(generated[i]),
                pvalue=float(pvalues[i]),
            )
            for i in _commonest(column, chosen, MOST_NAMED)
        ]

    is_invented = column.values >= column.type.known
    return listed((generated == 0) & (real >= FEWEST_NAMED)), listed(is_invented & _can_be_named(column))


def histogram(column: PooledColumn) -> Histogram:
    edges = labels = None
    if column.type.is_categorical:
        named = _commonest(column, _can_be_named(column), BINS)
        labels = [_name(column, index) for index in named] + [None] * (len(named) < len(column.values))
        bins, count = np.full(len(column.values), len(named)), len(labels)
        bins[named] = np.arange(len(named))
    else:
        edges = _round_edges(column)
        bins, count = np.searchsorted(edges[1:-1], column.values, side="right"), len(edges) - 1
    real, generated = (np.bincount(bins, each, count).astype(np.int64).tolist() for each in column.counts)
    return Histogram(edges=edges, labels=labels, real=real, generated=generated)


def _can_be_named(column: PooledColumn) -> np.ndarray:
    """Where real rows have rare categories, a model's rare new one may be a real one from elsewhere."""
    real, generated = column.counts
    fewest_invented = FEWEST_NAMED if (real == 1).any() else 1
    return np.where(column.values < column.type.known, real >= FEWEST_NAMED, generated >= fewest_invented)


def _commonest(column: PooledColumn, chosen: np.ndarray, most: int) -> np.ndarray:
    indices = np.flatnonzero(chosen)
    shares = (column.counts[:, indices] / column.sizes[:, None]).sum(axis=0)
    return indices[np.argsort(-shares, kind="stable")[:most]]


def _name(column: PooledColumn, index: int) -> str:
    name = column.type.categories[int(column.values[index])]
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"


def _round_edges(column: PooledColumn) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, over all but a hundredth at either end of each set."""
    ends = [
        column.values[np.searchsorted(np.cumsum(counts), np.array([0.01, 0.99]) * counts.sum())]
        for counts in column.counts
        if counts.any()
    ]
    low, high = (float(np.min(ends)), float(np.max(ends))) if ends else (0.0, 0.0)
    least = max((high - low or abs(high) or 1.0) / BINS, abs(high) * 1e-12, 1e-300)
    if (column.values == np.round(column.values)).all():
        least = max(least, 1)
    power = math.floor(math.log10(least))
    digit = next(digit for digit in (1, 2, 5, 10, 20) if digit * 10.0**power >= least)
    step = digit * 10.0**power
    return [float(f"{i * digit}e{power}") for i in range(math.floor(low / step), math.floor(high / step) + 2)]
