"""Pairs of numeric columns, all at once by matrix products. Arrays here have a row for each column."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from fastgm.engine.tasks.products import matrix_product
from fastgm.engine.tasks.runner import run_tasks

# Of a variance that is 1 at most. Anything less is rounding.
NEGLIGIBLE = 1e-12
BLOCK_COLUMNS = 256


def standardized(columns: np.ndarray) -> np.ndarray:
    """With 0 for a missing value, and throughout a constant column."""
    present = ~np.isnan(columns)
    count = np.maximum(present.sum(axis=1, keepdims=True), 1)
    # Less one of its own values, a constant column is exactly 0.
    values, tiny = columns - np.fmax.reduce(columns, axis=1, keepdims=True), np.finfo(columns.dtype).tiny
    values[~present] = 0
    values /= np.maximum(-values.min(axis=1, keepdims=True), tiny)
    values -= values.sum(axis=1, keepdims=True, dtype=np.float64) / count
    values *= present
    values /= np.maximum(
        np.sqrt(np.einsum("ij,ij->i", values, values, dtype=np.float64)[:, None] / count), tiny
    )
    return values


def pearson(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Of standardized columns, over the rows that have both values. NaN where one of them is constant."""
    size, own_squares = values.shape[1], np.einsum("ij,ij->i", values, values)
    mask, squared = (None, None) if present.all() else (present.astype(np.float64), values**2)

    @np.errstate(divide="ignore", invalid="ignore")
    def block(u: slice, v: slice) -> np.ndarray:
        products, squares = values[u] @ values[v].T, [own_squares[u, None], own_squares[v]]
        if mask is not None and squared is not None:
            count, sum_u, sum_v = mask[u] @ mask[v].T, values[u] @ mask[v].T, mask[u] @ values[v].T
            products -= sum_u * sum_v / count
            squares = [squared[u] @ mask[v].T - sum_u**2 / count, mask[u] @ squared[v].T - sum_v**2 / count]
        for each in squares:
            products /= np.sqrt(np.where(each > NEGLIGIBLE * size, each, np.nan))
        return np.clip(products, -1, 1)

    return _symmetric(block, len(values))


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
    squares, (first, second) = values**2, np.split(values, 2, axis=1)
    own_gap = np.subtract(*(half.mean(axis=1, dtype=np.float64) for half in np.split(squares, 2, axis=1)))
    cubes, own_fourth = squares * values, np.einsum("ij,ij->i", squares, squares, dtype=np.float64) / size
    # Added to the variance, so that rounding cannot pass for a change between nearly equal columns.
    rounding = math.sqrt(size) * np.finfo(values.dtype).eps

    def block(u: slice, v: slice) -> np.ndarray:
        of_first, of_second = (half[u] @ half[v].T / (size / 2) for half in (first, second))
        correlation = (of_first + of_second) / 2
        gap = of_first - of_second - correlation * np.add.outer(own_gap[u], own_gap[v]) / 2
        even, odd = squares[u] @ squares[v].T / size, (cubes[u] @ values[v].T + values[u] @ cubes[v].T) / size
        fourth = np.add.outer(own_fourth[u], own_fourth[v])
        variance = even - correlation * odd + correlation**2 * (fourth + 2 * even) / 4
        stderr = np.sqrt((np.maximum(variance, 0) + rounding * (1 + fourth)) * 4 / (size - 1))
        return special.erfc(np.abs(gap) / stderr / math.sqrt(2))

    return _symmetric(block, len(values))


def _symmetric(block: Callable[[slice, slice], np.ndarray], size: int) -> np.ndarray:
    """A matrix from the blocks on and above its diagonal, so that temporaries stay small."""
    matrix = np.empty((size, size))
    spans = [slice(start, start + BLOCK_COLUMNS) for start in range(0, size, BLOCK_COLUMNS)]
    tasks = list(itertools.combinations_with_replacement(spans, 2))

    def merge(task: tuple[slice, slice], values: np.ndarray) -> None:
        matrix[task] = np.triu(values) + np.triu(values, 1).T if task[0] == task[1] else values
        matrix[task[::-1]] = matrix[task].T

    run_tasks(lambda task: block(*task), tasks, merge, label="pairs of columns", total=len(tasks))
    return matrix
