import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.engine.pairs.plan import LAST_TASKS, Plan, plan_pass
from fastgm.tiles.formats import INT16
from fastgm.tiles.sweep import Pairs


def everything(x, y):
    mmd = gm.mmd2(x, y)
    return np.concatenate(
        [
            [mmd.value, mmd.stderr, gm.mmd2(x, y, estimator="linear").value],
            *map(np.ravel, gm.nearest_neighbors(x, y, k=3)),
            *map(np.ravel, gm.nearest_neighbors(y, k=3)),
            gm.parzen(y, x, sigma=0.05).per_sample,
            gm.parzen(y, x, sigma=3).per_sample,
            gm.kernel_sum(x, y, gm.Gaussian()),
        ]
    )


@pytest.fixture
def pair(rng):
    return rng.integers(-40, 40, (307, 24)) / 16, rng.integers(-40, 40, (1009, 24)) / 16


@pytest.mark.parametrize(
    "options", [{"threads": 1}, {"threads": 7}, {"threads": 48}, {"threads": 3, "memory": "16MB"}]
)
def test_result_ignores_threads_and_memory(tiny_tasks, pair, options):
    expected = everything(*pair)
    with gm.config(**options):
        np.testing.assert_array_equal(everything(*pair), expected)


@pytest.mark.parametrize(
    "store",
    [
        lambda rows: rows.astype(np.float16),
        lambda rows: rows.astype(">f4"),
        np.asfortranarray,
        lambda rows: np.repeat(rows, 2, axis=0)[::2],
        lambda rows: rows.reshape(-1, 2, 3, 4),
        np.ndarray.tolist,
    ],
)
def test_result_ignores_dtype_and_layout(fast_formats, pair, store):
    np.testing.assert_array_equal(everything(*map(store, pair)), everything(*pair))


def test_read_only_inputs_are_left_alone(fast_formats, pair):
    before = [rows.copy() for rows in pair]
    expected = everything(*pair)
    for rows, copy in zip(pair, before, strict=True):
        assert rows.flags.writeable and (rows == copy).all()
        rows.flags.writeable = False
    np.testing.assert_array_equal(everything(*pair), expected)


@given(st.integers(1, 10**5), st.integers(1, 10**5), st.integers(1, 3000), st.booleans())
def test_a_plan_covers_each_pair_once(n, m, width, unordered):
    m = n if unordered else m
    plan = plan_pass(n, m, width, INT16, Pairs.UNORDERED if unordered else Pairs.ALL)
    expected = n * (n - 1) // 2 if unordered else n * m
    assert sum(plan.pairs_in(*task) for task in plan) == plan.pair_count == expected


@pytest.mark.parametrize("pairs", Pairs)
def test_the_short_last_tasks_leave_no_pair_out_and_none_twice(pairs):
    plan, visits = Plan(2500, 2500, 192, 192, pairs), np.zeros((2500, 2500), int)
    for lanes, rows in plan:
        visits[lanes, rows] += 1
    wanted = np.triu_indices(2500, 1) if pairs == Pairs.UNORDERED else ...
    assert (visits[wanted] == 1).all()
    assert all(lanes.stop - lanes.start <= 64 for lanes, _ in list(plan)[-2 * LAST_TASKS :])
