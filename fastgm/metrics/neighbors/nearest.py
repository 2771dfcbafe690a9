"""Exact nearest neighbours."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows, Samples, as_rows, matching_rows
from fastgm.engine.search import find_nearest
from fastgm.engine.search.products import find_largest_products
from fastgm.engine.unit_rows import UnitRows
from fastgm.errors import InputError, one_of, whole_number
from fastgm.reductions.heap import Heaps

METRICS = ("euclidean", "cosine", "inner_product")


class Neighbors(NamedTuple):
    """Each query's k nearest rows, nearest first.

    Attributes
    ----------
    distances : ndarray of shape (queries, k)
        In float64. Under ``metric="inner_product"`` they are the products, largest first.
    indices : ndarray of shape (queries, k)
        The rows' numbers in the data.

    Examples
    --------
    >>> import fastgm as gm
    >>> distances, indices = gm.nearest_neighbors([[0.0]], [[3.0], [1.0]], k=2)
    >>> distances.tolist(), indices.tolist()
    ([[1.0, 3.0]], [[1, 0]])
    """

    distances: np.ndarray
    indices: np.ndarray


def nearest_neighbors(
    queries: Samples, data: Samples | None = None, *, k: int = 1, metric: str = "euclidean"
) -> Neighbors:
    """Each query's k nearest rows of `data`, exactly. Equal distances go to the lower index.

    Every distance that is returned, or that decides an order, is computed in float64 from the values
    as stored.

    Parameters
    ----------
    queries : array-like, path or list of paths
        The rows to search from.
    data : array-like, path or list of paths, optional
        The rows to search. By default the queries themselves: each row is left out of its own list,
        but its copies are not.
    k : int
        The number of neighbours, up to the number of rows.
    metric : {"euclidean", "cosine", "inner_product"}
        ``|x - y|``; ``1 - x·y / (|x| |y|)``, under which a zero row is an error; or ``x·y``, for which
        the largest come first.

    Returns
    -------
    Neighbors
        `distances` and `indices`, both of shape (queries, k).

    Examples
    --------
    >>> import fastgm as gm
    >>> data = [[1, 0], [0, 2], [3, 4]]
    >>> gm.nearest_neighbors([[0, 0]], data, k=2).distances.tolist()
    [[1.0, 2.0]]
    >>> gm.nearest_neighbors([[1, 0]], data, k=2, metric="inner_product").indices.tolist()
    [[2, 0]]
    """
    one_of("metric", metric, METRICS)
    sides = [as_rows(queries, "queries")] if data is None else matching_rows(queries=queries, data=data)
    k = checked_k(k, sides[-1], within=data is None)
    return as_neighbors(search_by(metric, sides[0], None if data is None else sides[1], k), metric)


def compared(rows: Rows, metric: str) -> Rows:
    """The rows that a search under `metric` works on."""
    return UnitRows(rows) if metric == "cosine" else rows


def search_by(metric: str, queries: Rows, data: Rows | None, k: int) -> Heaps:
    """The k nearest under `metric`, with ascending values that `as_neighbors` converts."""
    find = find_largest_products if metric == "inner_product" else partial(find_nearest, standalone=True)
    return find(compared(queries, metric), None if data is None else compared(data, metric), k)


def as_distances(values: np.ndarray, metric: str) -> np.ndarray:
    """Convert in place. Half the squared distance of unit rows is their cosine distance."""
    if metric == "euclidean":
        return np.sqrt(values, out=values)
    return np.multiply(values, 0.5 if metric == "cosine" else -1, out=values)


def as_neighbors(found: Heaps, metric: str) -> Neighbors:
    """Convert in place."""
    return Neighbors(as_distances(found.values, metric), found.indices)


def checked_k(k: int, data: Rows, *, within: bool) -> int:
    k = whole_number("k", k)
    if k > len(data) - within:
        raise InputError(f"k={k} exceeds the {len(data) - within} {'other ' * within}rows of {data.name}")
    return k
