import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.engine.pairs.pilot import Pilot
from fastgm.tiles.packing import Packing
from tests import naive


def assert_same(found, expected):
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_array_equal(found.distances, expected.distances)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("count", [1, 65, 307])
def test_gives_what_nearest_neighbors_gives(tiny_tasks, rng, metric, count):
    data, queries = rng.normal(size=(1009, 24)).astype(np.float32), rng.normal(size=(count, 24))
    found = gm.NeighborIndex(data, metric=metric).query(queries, k=7)
    assert_same(found, gm.nearest_neighbors(queries, data, k=7, metric=metric))


@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 9), st.sampled_from([1e-6, 1, 1e9]), st.data())
def test_is_exact_with_ties_and_for_queries_unlike_the_data(size, count, width, scale, draw):
    rng = np.random.default_rng(size)
    data = rng.integers(-3, 4, (size, width)) * 1.0
    queries = rng.integers(-3, 4, (count, width)) * 2.0 ** round(np.log2(scale) * 0.7)
    k = draw.draw(st.integers(1, size))
    distances, indices = naive.neighbors(queries, data, k)
    found = gm.NeighborIndex(data).query(queries, k=k)
    np.testing.assert_array_equal(found.indices, indices)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-12)


@pytest.mark.parametrize("count", [1, 3000])
def test_a_query_neither_samples_nor_packs_the_data(rng, monkeypatch, count):
    data, queries = rng.normal(size=(2, 35_000, 4))
    index, expected = gm.NeighborIndex(data), gm.nearest_neighbors(queries[:count], data, k=3)
    monkeypatch.setattr(Packing, "rows", functools.wraps(Packing.rows)(lambda *_: pytest.fail("packed")))
    monkeypatch.delattr(Pilot, "of")
    assert_same(index.query(queries[:count], k=3), expected)


def test_threads_share_an_index(tiny_tasks, rng):
    data, batches = rng.normal(size=(701, 16)), rng.normal(size=(8, 130, 16))
    index = gm.NeighborIndex(data)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda queries: index.query(queries, k=4).indices, batches))
    np.testing.assert_array_equal(found, [naive.neighbors(queries, data, 4)[1] for queries in batches])


def test_later_changes_to_the_array_or_file_do_not_reach_it(rng, tmp_path):
    data, queries = rng.normal(size=(2, 200, 8))
    np.save(tmp_path / "data.npy", data)
    indexes = gm.NeighborIndex(data), gm.NeighborIndex(tmp_path / "data.npy")
    expected = gm.nearest_neighbors(queries, data, k=3)
    data[:] = 0
    np.save(tmp_path / "data.npy", data)
    for index in indexes:
        assert_same(index.query(queries, k=3), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_pickles(rng, metric):
    data, queries = rng.normal(size=(2, 200, 8))
    index = gm.NeighborIndex(data, metric=metric)
    copy = pickle.loads(pickle.dumps(index))
    assert (len(copy), copy.metric) == (200, metric)
    assert_same(copy.query(queries, k=3), index.query(queries, k=3))


def test_matches_columns_by_name(rng):
    table = pd.DataFrame(rng.normal(size=(50, 3)), columns=list("abc"))
    index = pickle.loads(pickle.dumps(gm.NeighborIndex(table)))
    assert index.query(table[list("cab")]).indices.ravel().tolist() == list(range(50))


def test_refuses_bad_input(rng, tmp_path):
    data = rng.normal(size=(40, 2, 3))
    index = gm.NeighborIndex(data)
    with pytest.raises(gm.InputError, match="k=41 exceeds the 40 rows of data"):
        index.query(data, k=41)
    with pytest.raises(gm.InputError, match="transpose one"):
        index.query(data.transpose(0, 2, 1))
    with pytest.raises(gm.InputError, match="metric must be"):
        gm.NeighborIndex(data, metric="manhattan")
    with pytest.raises(gm.InputError, match="row 3 of data is zero"):
        gm.NeighborIndex(data * (np.arange(40) != 3)[:, None, None], metric="cosine")
    np.save(tmp_path / "0.npy", data)
    data[7, 0, 1] = np.nan
    np.save(tmp_path / "1.npy", data)
    with pytest.raises(gm.InputError, match="row 7 of queries has NaN"):
        index.query(data)
    with pytest.raises(gm.InputError, match=r"row 7 of .*1\.npy has NaN"):
        gm.NeighborIndex(tmp_path)
