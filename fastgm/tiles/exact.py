"""The truth for single pairs: float64 on the values as stored."""

import math

import numpy as np

from fastgm.jit import compiled, inlined, inner
from fastgm.simd.processor import WIDTH
from fastgm.simd.stored import Stored, as_stored, load_stored, prefetch
from fastgm.simd.strips import Strip, like, total

_FLOAT64 = np.zeros(1)
# The linear estimator takes this many consecutive rows of a run at a time.
STRETCH = 16


@inner
def squared_distance(left: Stored, left_row: int, right: Stored, right_row: int) -> float:
    """Every exact distance comes from here, so equal pairs tie to the last bit."""
    squares = like(_FLOAT64, 0.0)
    for column in range(0, left.width, WIDTH):
        difference = load_stored(left, left_row, column) - load_stored(right, right_row, column)
        squares += difference * difference
    return total(squares)


@inner
def dot_product(left: Stored, left_row: int, right: Stored, right_row: int) -> float:
    products = like(_FLOAT64, 0.0)
    for column in range(0, left.width, WIDTH):
        products += load_stored(left, left_row, column) * load_stored(right, right_row, column)
    return total(products)


@inlined
def prefetch_row(stored: Stored, row: int) -> None:
    # The hardware takes over once it has seen the first lines.
    for byte in range(0, min(stored.bytes.shape[1], 1024), 64):
        prefetch(stored.bytes, (row, byte))


@compiled
def _fill_pairs(
    left: Stored,
    right: Stored,
    left_rows: np.ndarray,
    right_rows: np.ndarray,
    distances: bool,
    out: np.ndarray,
) -> None:
    for pair in range(len(out)):
        ahead = min(pair + 8, len(out) - 1)
        prefetch_row(left, left_rows[ahead])
        prefetch_row(right, right_rows[ahead])
        if distances:
            value = squared_distance(left, left_rows[pair], right, right_rows[pair])
        else:
            value = dot_product(left, left_rows[pair], right, right_rows[pair])
        out[pair] = value if abs(value) < math.inf else math.nan


def exact_pairs(
    left: np.ndarray,
    right: np.ndarray,
    left_rows: np.ndarray,
    right_rows: np.ndarray,
    *,
    distances: bool = True,
) -> np.ndarray:
    """Squared distances, or dot products, of listed pairs of rows of two blocks. NaN marks bad rows."""
    values = np.empty(len(left_rows))
    left_rows, right_rows = (np.ascontiguousarray(rows, np.int64) for rows in (left_rows, right_rows))
    _fill_pairs(as_stored(left), as_stored(right), left_rows, right_rows, distances, values)
    return values


@compiled
def _fill_quartets(
    x: Stored, y: Stored, x_order: np.ndarray, y_order: np.ndarray, distances: bool, out: np.ndarray
) -> None:
    for term in range(out.shape[1]):
        # These distances turn `Window.paired_order` into stretches of consecutive rows, which come quicker.
        first, second = term + 2 * STRETCH, term + (STRETCH + 1 - term % STRETCH) * STRETCH
        if second < out.shape[1]:
            for place in (2 * first, 2 * second + 1):
                prefetch_row(x, x_order[place])
                prefetch_row(y, y_order[place])
        xx = yy = xy = yx = like(_FLOAT64, 0.0)
        for column in range(0, x.width, WIDTH):
            x1, x2 = load_stored(x, x_order[2 * term], column), load_stored(x, x_order[2 * term + 1], column)
            y1, y2 = load_stored(y, y_order[2 * term], column), load_stored(y, y_order[2 * term + 1], column)
            xx += _terms(x1, x2, distances)
            yy += _terms(y1, y2, distances)
            xy += _terms(x1, y2, distances)
            yx += _terms(x2, y1, distances)
        out[0, term], out[1, term], out[2, term], out[3, term] = total(xx), total(yy), total(xy), total(yx)


@inlined
def _terms(left: Strip, right: Strip, distances: bool) -> Strip:
    return (left - right) * (left - right) if distances else left * right


def exact_quartets(
    x: np.ndarray, y: np.ndarray, x_order: np.ndarray, y_order: np.ndarray, *, distances: bool
) -> np.ndarray:
    """Takes rows two at a time from each block, and gives xx', yy', xy' and x'y along the first axis."""
    values = np.empty((4, len(x_order) // 2))
    _fill_quartets(as_stored(x), as_stored(y), x_order, y_order, distances, values)
    return values
