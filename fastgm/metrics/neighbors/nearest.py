"""Exact nearest neighbours."""

from typing import NamedTuple

import numpy as np

from fastgm.data import Rows, Samples, as_rows, matching_rows
from fastgm.engine.search import find_nearest
from fastgm.engine.unit_rows import UnitRows
from fastgm.errors import InputError, one_of, whole_number
from fastgm.reductions.heap import Heaps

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
    return as_neighbors(search_by(metric, sides[0], None if data is None else sides[1], k), metric)


def compared(rows: Rows, metric: str) -> Rows:
    """The rows that a search under `metric` works on."""
    return UnitRows(rows) if metric == "cosine" else rows


def search_by(metric: str, queries: Rows, data: Rows | None, k: int) -> Heaps:
    """The k nearest under `metric`, with ascending values that `as_neighbors` converts."""
    return find_nearest(compared(queries, metric), None if data is None else compared(data, metric), k)


def as_neighbors(found: Heaps, metric: str) -> Neighbors:
    """Convert in place. Half the squared distance of unit rows is their cosine distance."""
    values, indices = found
    return Neighbors(
        np.divide(values, 2, out=values) if metric == "cosine" else np.sqrt(values, out=values), indices
    )


def checked_k(k: int, data: Rows, *, within: bool) -> int:
    k = whole_number("k", k)
    if k > len(data) - within:
        raise InputError(f"k={k} exceeds the {len(data) - within} {'other ' * within}rows of {data.name}")
    return k
