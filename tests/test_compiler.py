"""The shortened compiler gives what Python gives."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgm.jit import compiled, inner

small = st.integers(-9, 9)


@compiled
def _loops(start, stop, step):
    first, second, last = 0, 1, -99
    for outer in range(start, stop, step):
        if outer == 3:
            continue
        for last in range(outer):
            first, second = second, (first + second + last) % 1009
            if first == 7:
                break
    return first, second, last


@given(small, small, small.filter(bool))
def test_loops(start, stop, step):
    assert _loops(start, stop, step) == _loops.py_func(start, stop, step)


@compiled
def _move(values, row, column):
    values[row, column] = (
        values[-1, 0] + values[column][row] + len(values) * values.shape[1] / values.itemsize
    )


@pytest.mark.parametrize("view", [np.asarray, lambda values: values[::2, ::-2]], ids=["whole", "strided"])
@given(row=st.integers(-3, 2), column=st.integers(-3, 2))
def test_indexing(view, row, column):
    found, expected = (np.arange(48, dtype=np.int16).reshape(6, 8) for _ in range(2))
    _move(view(found), row, column)
    _move.py_func(view(expected), row, column)
    np.testing.assert_array_equal(found, expected)


@compiled
def _extremes(first, second):
    return min(first, second), max(first, second, 0)


@given(*[st.floats() | st.just(math.nan)] * 2)
def test_min_and_max(first, second):
    np.testing.assert_array_equal(_extremes(first, second), _extremes.py_func(first, second))


class Pair(NamedTuple):
    left: np.ndarray
    right: np.ndarray


class Nested(NamedTuple):
    flag: bool
    pair: Pair
    scale: np.float32
    count: int


@inner
def _add(pair, scale):
    pair.left[0] += pair.right[0] * scale


@compiled
def _repeat(nested):
    for _ in range(nested.count if nested.flag else 0):
        _add(nested.pair, nested.scale)


@pytest.mark.parametrize(("flag", "expected"), [(True, 27), (False, 1)])
def test_the_arrays_of_a_tuple_may_overlap_and_change(flag, expected):
    values = np.ones(1)
    _repeat(Nested(flag, Pair(values, values), np.float32(2), 3))
    assert values[0] == expected


def test_a_field_that_does_not_fit_is_an_error():
    nested = Nested(True, Pair(np.ones(1), np.ones(1)), np.float32(2), 0)
    _repeat(nested)
    with pytest.raises(Exception, match=r"too (big|large)"):
        _repeat(nested._replace(count=2**70))
