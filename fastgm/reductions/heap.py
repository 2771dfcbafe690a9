"""The k smallest (value, index) pairs of each row, as max-heaps. Equal values go to the lower index."""

from typing import NamedTuple

import numpy as np

from fastgm.jit import compiled, inlined, nonnegative

NO_INDEX = np.iinfo(np.int64).max
# Heaps up to this size are kept in descending order, which is quicker to maintain and to sort.
MOST_SORTED = 24


class Heaps(NamedTuple):
    values: np.ndarray
    indices: np.ndarray


def empty_heaps(count: int, k: int, limit: np.ndarray | float = np.inf) -> Heaps:
    """They take values up to the limit, which may be an array."""
    return Heaps(np.full((count, k), limit, np.float64), np.full((count, k), NO_INDEX))


@inlined
def _precedes(value: float, index: int, other_value: float, other_index: int) -> bool:
    # Not `and` and `or`: branches here cannot be predicted.
    return (value < other_value) | ((value == other_value) & (index < other_index))


@inlined
def _replace_root(values: np.ndarray, indices: np.ndarray, size: int, value: float, index: int) -> None:
    parent, child = 0, 1
    while child < size:
        sibling = nonnegative(min(child + 1, size - 1))
        child = nonnegative(
            child + _precedes(values[child], indices[child], values[sibling], indices[sibling])
        )
        if not _precedes(value, index, values[child], indices[child]):
            break
        values[parent], indices[parent] = values[child], indices[child]
        parent, child = child, nonnegative(2 * child + 1)
    values[parent], indices[parent] = value, index


@inlined
def _replace_first(values: np.ndarray, indices: np.ndarray, value: float, index: int) -> None:
    place = 0
    for following in range(1, len(values)):
        if value >= values[following] and (value > values[following] or index > indices[following]):
            break
        values[place], indices[place], place = values[following], indices[following], following
    values[place], indices[place] = value, index


@inlined
def offer(heaps: Heaps, row: int, value: float, index: int) -> float:
    """Keep the pair if it is among the k smallest. Returns the k-th smallest value."""
    values, indices = heaps.values[row], heaps.indices[row]
    if _precedes(value, index, values[0], indices[0]):
        if len(values) > MOST_SORTED:
            _replace_root(values, indices, len(values), value, index)
        else:
            _replace_first(values, indices, value, index)
    return values[0]


@compiled
def merge_heaps(totals: Heaps, start: int, found: Heaps) -> None:
    """Offer what a task found, to the totals from row `start` on."""
    for row in range(len(found.values)):
        for place in range(found.values.shape[1]):
            index = found.indices[row, place]
            if index != NO_INDEX:
                offer(totals, start + row, found.values[row, place], index)


@compiled
def sort_heaps(heaps: Heaps) -> None:
    """Leave each row in ascending order."""
    for row in range(len(heaps.values)):
        values, indices = heaps.values[row], heaps.indices[row]
        last = len(values) - 1
        if last < MOST_SORTED:
            for place in range(len(values) // 2):
                values[place], values[last - place] = values[last - place], values[place]
                indices[place], indices[last - place] = indices[last - place], indices[place]
            continue
        for size in range(last, 0, -1):
            value, index = values[size], indices[size]
            values[size], indices[size] = values[0], indices[0]
            _replace_root(values, indices, size, value, index)
