import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.metrics import blocks
from fastgm.tiles.scatter import lower_scatter


@pytest.fixture(autouse=True, scope="module")
def tiny_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MOST_ROWS", 13)
        yield


def assert_moments_of(moments, rows):
    mean, covariance = moments.compute()
    assert moments.count == len(rows)
    np.testing.assert_allclose(mean, rows.mean(axis=0), atol=1e-13)
    np.testing.assert_allclose(covariance, np.atleast_2d(np.cov(rows.T)), atol=1e-13)


@given(sizes=st.lists(st.integers(1, 40), min_size=2, max_size=6), width=st.integers(1, 20))
def test_batches_give_the_same_bits_and_merges_the_same_moments(sizes, width):
    rows = np.random.default_rng(0).normal(size=(sum(sizes), width))
    streamed, merged = gm.Moments(), gm.Moments()
    for batch in np.split(rows, np.cumsum(sizes)[:-1]):
        streamed.update(batch)
        merged.merge(gm.Moments(batch)).merge(gm.Moments())
    assert_moments_of(streamed, rows)
    assert_moments_of(merged, rows)
    np.testing.assert_array_equal(streamed.compute().covariance, gm.Moments(rows).compute().covariance)


def test_large_offset_costs_no_digits(rng):
    rows = rng.normal(size=(300, 5)) + 1e12
    np.testing.assert_allclose(gm.Moments(rows).compute().covariance, np.cov((rows - 1e12).T), atol=1e-14)


def test_result_ignores_threads_and_memory(rng):
    rows = rng.normal(size=(503, 7)).astype(np.float16)
    with gm.config(threads=1, memory="16MB"):
        serial = gm.Moments(rows).compute()
    with gm.config(threads=5):
        np.testing.assert_array_equal(gm.Moments(rows).compute().covariance, serial.covariance)


def test_pickles_and_copies_continue_independently(rng):
    rows = rng.normal(size=(100, 4))
    moments = gm.Moments(rows[:41])
    for twin in pickle.loads(pickle.dumps(moments)), copy.copy(moments):
        assert_moments_of(twin.update(rows[41:42]).update(rows[42:]), rows)
    assert_moments_of(moments, rows[:41])


def test_factor_is_reused_until_the_next_update(rng):
    rows = rng.normal(size=(60, 4))
    moments = gm.Moments(rows[:30])
    assert moments.compute().factor is moments.compute().factor
    assert_moments_of(moments.update(rows[30:]), rows)
    assert_moments_of(moments.merge(moments), np.vstack([rows, rows]))


def test_caller_may_reuse_its_buffer(rng):
    rows = rng.normal(size=(5, 3))
    buffer = rows.copy()
    moments = gm.Moments(buffer)
    buffer[:] = 0
    assert_moments_of(moments, rows)


@pytest.mark.parametrize("row", [0, 9, 20, 49])
@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "values so large")]
)
def test_refused_batch_changes_nothing(rng, row, value, cause):
    good, bad = rng.normal(size=(17, 3)), rng.normal(size=(50, 3))
    bad[row, 1] = value
    moments = gm.Moments(good)
    with pytest.raises(gm.InputError, match=f"row {row} of batch has {cause}"):
        moments.update(bad)
    assert_moments_of(moments, good)


def test_bad_input():
    with pytest.raises(gm.InputError, match="at least 2 rows"):
        gm.Moments().compute()
    with pytest.raises(gm.InputError, match="3 features but batch has 4"):
        gm.Moments(np.eye(3)).update(np.eye(4))
    with pytest.raises(gm.InputError, match="NHWC"):
        gm.Moments(np.ones((2, 4, 4, 3))).merge(gm.Moments(np.ones((2, 3, 4, 4))))


@given(st.integers(2, 700), st.integers(1, 140), st.sampled_from([np.uint8, np.float16, np.float64]))
def test_compiled_products_match_numpy(count, width, dtype):
    rows = np.random.default_rng(0).uniform(0, 200, (count, width)).astype(dtype)
    rows[:, 0] = 7
    origin, offset, scatter = lower_scatter(rows)
    centred = rows - rows.mean(axis=0, dtype=float)
    np.testing.assert_allclose(origin + offset, rows.mean(axis=0, dtype=float))
    np.testing.assert_allclose(np.tril(scatter), np.tril(centred.T @ centred), atol=1e-7)
    assert not scatter[:, 0].any()


def test_wide_blocks_take_the_compiled_route(rng):
    rows = rng.normal(size=(1500, 410)) + 5
    assert_moments_of(gm.Moments(rows[:900]).merge(gm.Moments(rows[900:])), rows)
    rows[77, 300] = np.nan
    with pytest.raises(gm.InputError, match="row 77 of real has NaN"):
        gm.frechet_distance(rows, rows[100:])
