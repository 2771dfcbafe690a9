"""Exact search for all the rows within a distance."""

import math
import numbers
import sys

from scipy.sparse import csr_array

from fastgm.data import Samples, as_rows, matching_rows
from fastgm.engine.search.within import find_within
from fastgm.errors import InputError, one_of
from fastgm.metrics.neighbors.nearest import as_distances, compared


def neighbors_within(
    queries: Samples, data: Samples | None = None, *, radius: float, metric: str = "euclidean"
) -> csr_array:
    """Every pair of a query and a row of `data` whose distance is at most `radius`, exactly.

    Entry (i, j) is stored just when distance(queries[i], data[j]) <= radius, where the distance is the
    one that `nearest_neighbors` gives, to the last bit.

    Parameters
    ----------
    queries : array-like, path or list of paths
        The rows to search from.
    data : array-like, path or list of paths, optional
        The rows to search. By default the queries themselves: each row is left out of its own list,
        but its copies are not, and the result is symmetric.
    radius : float
        The largest distance, not squared. 0 finds exact copies.
    metric : {"euclidean", "cosine"}
        The cosine distance is 1 - cos(angle).

    Returns
    -------
    scipy.sparse.csr_array of shape (queries, rows of data)
        Distances in float64, with each query's indices ascending. A copy is a stored 0, so read
        `indices` and `indptr`, or `tocoo()`, and not `nonzero()`.

    Raises
    ------
    InputError
        If the pairs would not fit in memory. A sample usually shows that before the search starts.

    Examples
    --------
    >>> import fastgm as gm
    >>> found = gm.neighbors_within([[0, 0], [3, 4], [0, 0], [9, 9]], radius=5).tocoo()
    >>> found.row.tolist(), found.col.tolist(), found.data.tolist()
    ([0, 0, 1, 1, 2, 2], [1, 2, 0, 2, 0, 1], [5.0, 0.0, 5.0, 5.0, 0.0, 5.0])
    """
    one_of("metric", metric, ("euclidean", "cosine"))
    if isinstance(radius, bool) or not isinstance(radius, numbers.Real) or not 0 <= float(radius) < math.inf:
        raise InputError(f"radius must be a finite number of at least 0, not {radius!r}")
    sides = [as_rows(queries, "queries")] if data is None else matching_rows(queries=queries, data=data)
    for side in sides:
        side.require(1, "a radius search")
    limit = min(2 * float(radius), 8.0) if metric == "cosine" else _largest_square(float(radius))
    searched = None if data is None else compared(sides[1], metric)
    squared, indices, starts = find_within(compared(sides[0], metric), searched, limit)
    return csr_array((as_distances(squared, metric), indices, starts), shape=(len(sides[0]), len(sides[-1])))


def _largest_square(radius: float) -> float:
    """The largest float whose rounded square root is at most `radius`."""
    square = min(radius * radius, sys.float_info.max)
    while math.sqrt(square) > radius:
        square = math.nextafter(square, 0)
    while math.sqrt(following := math.nextafter(square, math.inf)) <= radius:
        square = following
    return square
