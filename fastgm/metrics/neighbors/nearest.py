"""Exact nearest neighbours."""

from typing import NamedTuple

import numpy as np

from fastgm.data import Rows, Samples, as_rows, matching_rows
from fastgm.engine.search import find_nearest
from fastgm.engine.unit_rows import UnitRows
from fastgm.errors import InputError, one_of, whole_number

METRICS = ("euclidean", "cosine")


class Neighbors(NamedTuple):
    """Both arrays are (queries, k), nearest first."""

    distances: np.ndarray
    indices: np.ndarray


def nearest_neighbors(
    queries: Samples, data: Samples | None = None, *, k: int = 1, metric: str = "euclidean"
) -> Neighbors:
    """Each query's k nearest rows of `data`, exactly. Equal distances go to the lower index.

    data: None searches the queries themselves, leaving out each one's own row (but not its copies).
    metric: "euclidean", or "cosine" for 1 - cos(angle).
    """
    one_of("metric", metric, METRICS)
    sides = [as_rows(queries, "queries")] if data is None else matching_rows(queries=queries, data=data)
    k = checked_k(k, sides[-1], within=data is None)
    if metric == "cosine":
        sides = [UnitRows(side) for side in sides]
    squared, indices = find_nearest(sides[0], None if data is None else sides[1], k)
    distances = np.sqrt(squared, out=squared) if metric == "euclidean" else np.divide(squared, 2, out=squared)
    return Neighbors(distances, indices)


def checked_k(k: int, data: Rows, *, within: bool) -> int:
    k = whole_number("k", k)
    if k > len(data) - within:
        raise InputError(f"k={k} exceeds the {len(data) - within} {'other ' * within}rows of {data.name}")
    return k
