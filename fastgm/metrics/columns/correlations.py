"""Pairs of numeric columns, all at once by matrix products. Arrays here have a row for each column."""

import math

import numpy as np
from scipy import special

from fastgm.engine.tasks.products import matrix_product

# Of a variance that is 1 at most. Anything less is rounding.
NEGLIGIBLE = 1e-12


def standardized(columns: np.ndarray) -> np.ndarray:
    """With 0 for a missing value, and throughout a constant column."""
    present = ~np.isnan(columns)
    count = np.maximum(present.sum(axis=1, keepdims=True), 1)
    # Less one of its own values, a constant column is exactly 0.
    values = np.where(present, columns - np.fmax.reduce(columns, axis=1, keepdims=True), 0)
    values /= np.maximum(-values.min(axis=1, keepdims=True), 1e-300)
    values -= values.sum(axis=1, keepdims=True) / count
    values *= present
    values /= np.maximum(np.sqrt(np.einsum("ij,ij->i", values, values)[:, None] / count), 1e-300)
    return values


@np.errstate(divide="ignore", invalid="ignore")
def pearson(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Of standardized columns, over the rows that have both values. NaN where one of them is constant."""
    products = matrix_product(values, values.T)
    if present.all():
        squares = np.diag(products)[:, None]
    else:
        mask = present.astype(np.float64)
        count, sums = matrix_product(mask, mask.T), matrix_product(values, mask.T)
        products -= sums * sums.T / count
        squares = matrix_product(values**2, mask.T) - sums**2 / count
    spread = np.sqrt(np.where(squares > NEGLIGIBLE * values.shape[1], squares, np.nan))
    return np.clip(products / spread / spread.T, -1, 1)


def pearson_influence(values: np.ndarray, correlations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each row on the sum over pairs of weight × correlation. `weights` is symmetric and hollow."""
    own = np.nansum(weights * correlations, axis=1, keepdims=True)
    terms = np.einsum("ij,ij->j", matrix_product(weights, values) - own * values, values) / 2
    return (terms - terms.mean()) / len(terms)


def rank_pvalues(ranks: np.ndarray) -> np.ndarray:
    """Of a change in each pair's rank correlation, between the first half of the pooled rows and the second.

    It is a z-test of the mean of the correlation's influence, uv - ρ (u² + v²) / 2, with its exact variance
    under permutation. With equal halves that mean has tails no heavier than normal, however sparse u is.
    """
    values, size = standardized(ranks), ranks.shape[1]
    first, second = (matrix_product(half, half.T) / (size / 2) for half in np.split(values, 2, axis=1))
    correlation, gap = (first + second) / 2, first - second
    gap -= correlation * np.add.outer(np.diag(gap), np.diag(gap)) / 2
    squares = values**2
    even, odd = matrix_product(squares, squares.T) / size, matrix_product(squares * values, values.T) / size
    fourth = np.add.outer(np.diag(even), np.diag(even))
    variance = even - correlation * (odd + odd.T) + correlation**2 * (fourth + 2 * even) / 4
    stderr = np.sqrt((np.maximum(variance, 0) + NEGLIGIBLE * (1 + fourth)) * 4 / (size - 1))
    return special.erfc(np.abs(gap) / stderr / math.sqrt(2))
