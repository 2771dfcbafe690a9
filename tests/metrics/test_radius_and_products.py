import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import fastgm as gm
from fastgm.cli import main
from fastgm.data import as_rows
from fastgm.engine.search import products, within
from fastgm.engine.tasks import settings
from fastgm.tiles.formats import FLOAT64, SCREEN_FORMATS
from fastgm.tiles.packing import Packing
from tests import naive
from tests.hard_inputs import HARD_INPUTS, hard_pair


def check_within(queries, data, radius):
    found = gm.neighbors_within(queries, data, radius=radius)
    distances = np.sqrt(naive.squared_distances(queries, queries if data is None else data))
    if data is None:
        np.fill_diagonal(distances, np.nan)
    wanted = distances <= radius
    assert found.shape == wanted.shape and found.has_canonical_format
    np.testing.assert_array_equal(np.diff(found.indptr), wanted.sum(axis=1))
    np.testing.assert_array_equal(found.indices, np.nonzero(wanted)[1])
    np.testing.assert_allclose(found.data, distances[wanted], rtol=1e-12)


@given(st.integers(1, 400), st.integers(1, 9), st.integers(0, 30), st.booleans())
def test_radius_with_ties_on_the_edge_and_copies(count, width, squared_radius, alone):
    queries, data = np.random.default_rng(count).integers(-2, 3, (2, count, width))
    check_within(queries, None if alone else data[: count // 2 + 1], squared_radius**0.5)


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("alone", [False, True])
def test_crowded_queries_are_searched_again(fast_formats, rng, monkeypatch, width, alone):
    monkeypatch.setattr(within, "SPARE", 0)
    monkeypatch.setattr(within, "SPARE_FOR_A_QUERY", 0)
    rows = rng.normal(size=(2600, width))
    for size in (7, 20, 150):
        rows[rng.choice(2600, size)] = rng.normal(size=width) + 1e-3 * rng.normal(size=(size, width))
    check_within(rows, None if alone else rows[::-1], 0.02)


@pytest.mark.parametrize("name", ["tiny", "huge", "float32 offset", "outlier", "float16"])
def test_radius_on_hard_inputs(tiny_tasks, name):
    x, y = hard_pair(name, 131, 307, 9)
    check_within(x, y, np.sqrt(np.quantile(naive.squared_distances(x, y), 0.05)) * (1 + 1e-9))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_neighbour_is_within_its_own_distance_and_no_less(rng, metric):
    query, data = rng.normal(size=(1, 7)), rng.normal(size=(40, 7))
    distances = gm.nearest_neighbors(query, data, k=40, metric=metric).distances[0]
    np.testing.assert_allclose(distances, np.sort(cdist(query, data, metric)[0]), rtol=1e-12)
    for rank, distance in enumerate(distances):
        assert gm.neighbors_within(query, data, radius=distance, metric=metric).nnz == rank + 1
        assert gm.neighbors_within(query, data, radius=np.nextafter(distance, 0), metric=metric).nnz == rank


def test_too_many_pairs_are_refused(rng, monkeypatch):
    monkeypatch.setattr(settings, "machine_memory", lambda: 10**9)
    with pytest.raises(gm.InputError, match=r"about .* pairs within the radius .* use a smaller radius"):
        gm.neighbors_within(np.zeros((1_000_000, 8), np.uint8), radius=0)
    # Too few queries are crowded for the sample to refuse them.
    queries = np.full((100_000, 1), 9.0)
    queries[::100] = 0
    with pytest.raises(gm.InputError, match=r"at least .* pairs"):
        gm.neighbors_within(queries, np.zeros((50_000, 1)), radius=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"radius": radius}, "radius must be") for radius in (-1, np.nan, np.inf, "1", None, True)]
    + [({"radius": 1, "metric": "inner_product"}, "metric must be")],
)
def test_bad_arguments(options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.neighbors_within(np.eye(3), **options)


def test_bad_rows_are_named():
    rows = np.ones((900, 3))
    rows[601, 1] = np.nan
    with pytest.raises(gm.InputError, match="row 601 of queries has NaN"):
        gm.neighbors_within(rows, radius=1)
    with pytest.raises(gm.InputError, match="row 601 of data has NaN"):
        gm.nearest_neighbors(rows[:5], rows, metric="inner_product")


@given(st.integers(2, 300), st.integers(1, 9), st.integers(1, 40), st.booleans())
def test_inner_products_with_ties(count, width, k, alone):
    queries, data = np.random.default_rng(count).integers(-2, 3, (2, count, width))
    truth, k = queries @ (queries if alone else data).T * 1.0, min(k, count - 1)
    if alone:
        np.fill_diagonal(truth, -np.inf)
    found = gm.nearest_neighbors(queries, None if alone else data, k=k, metric="inner_product")
    np.testing.assert_array_equal(found.indices, np.argsort(-truth, axis=1, kind="stable")[:, :k])
    np.testing.assert_array_equal(found.distances, -np.sort(-truth)[:, :k])


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_inner_products_in_every_format(tiny_tasks, name):
    x, y = hard_pair(name, 71, 307, 9)
    queries, data = as_rows(x, "x"), as_rows(y, "y")
    frame, found = products.choose_product_packing(queries, data, 4).frame, {}
    for format in SCREEN_FORMATS:
        packing = Packing(format, frame, distances=False)
        found[format] = products.sweep_products(
            packing, queries, data, products.packed_lengths(data, packing), 4
        )
    for other in found.values():
        np.testing.assert_array_equal(other, found[FLOAT64])
    np.testing.assert_allclose(
        found[FLOAT64].values, np.sort(-naive.flat(x) @ naive.flat(y).T)[:, :4], rtol=1e-9
    )


def test_an_index_and_a_stream_of_inner_products(tiny_tasks, rng):
    queries, data = rng.normal(size=(2, 301, 12)) * rng.lognormal(size=(301, 1))
    expected = gm.nearest_neighbors(queries, data, k=3, metric="inner_product")
    index = pickle.loads(pickle.dumps(gm.NeighborIndex(data, metric="inner_product")))
    np.testing.assert_array_equal(index.query(queries, k=3), expected)
    stream = gm.NeighborAccumulator(queries, k=3, metric="inner_product")
    stream.update(data[:100]).compute()
    np.testing.assert_array_equal(stream.update(data[100:]).compute(), expected)


def test_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", [[0, 0], [3, 4], [0, 0], [9, 9]])
    assert main(["neighbors", "x.npy", "--radius", "5", "--json"]) == 0
    arrays = {"distances": [5, 0, 5, 5, 0, 5], "indices": [1, 2, 0, 2, 0, 1], "indptr": [0, 2, 4, 6, 6]}
    assert json.loads(capsys.readouterr().out) == arrays
    assert main(["neighbors", "x.npy", "--radius", "5", "-o", "out.npz"]) == 0
    with np.load("out.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == arrays
    assert main(["neighbors", "x.npy", "--radius", "5", "-o", "out.csv"]) == 0
    assert (tmp_path / "out.csv").read_text().splitlines()[1:3] == ["0,1,2,0.0", "0,2,1,5.0"]
    assert main(["neighbors", "x.npy", "--metric", "inner_product", "-o", "out.csv"]) == 0
    assert (tmp_path / "out.csv").read_text().splitlines()[2] == "1,1,3,63.0"
    with pytest.raises(SystemExit):
        main(["neighbors", "x.npy", "--radius", "5", "-k", "2"])
