import numpy as np
import pytest
from scipy.spatial.distance import cdist

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine.search import nearest as search
from tests import naive, promises
from tests.hard_inputs import HARD_INPUTS, hard_pair


def test_mnist_nearest_neighbour_errors(mnist):
    indices = gm.nearest_neighbors(mnist["test"], mnist["train"]).indices[:, 0]
    assert (mnist["train_labels"][indices] != mnist["test_labels"]).sum() == 309
    assert indices.sum() == 297_015_973


def test_real_embeddings(dinov2):
    promises.check_neighbors(dinov2["test"][:100], dinov2["train"], 10)


def test_ties_go_to_the_lower_index_and_a_copy_is_not_self():
    distances, indices = gm.nearest_neighbors([0, 1, 0, 0, 2], k=3)
    assert indices.tolist() == [[2, 3, 1], [0, 2, 3], [0, 3, 1], [0, 2, 1], [1, 0, 2]]
    assert distances[0].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("n", "m", "k"), [(1, 200_003, 5), (50_003, 3, 3), (70, 3001, 3001), (3001, 3001, 40)]
)
def test_lopsided_shapes(n, m, k, rng):
    queries, data = rng.normal(size=(n, 12)), rng.normal(size=(m, 12))
    promises.check_neighbors(queries, None if n == m else data, k)


def test_cosine(fast_formats, rng, monkeypatch):
    monkeypatch.setattr("fastgm.tiles.normalising.ENTRIES_AT_ONCE", 333)
    queries, data = rng.normal(size=(101, 30)), rng.normal(size=(503, 30)) * rng.lognormal(0, 9, (503, 1))
    found, truth = gm.nearest_neighbors(queries, data, k=4, metric="cosine"), cdist(queries, data, "cosine")
    np.testing.assert_array_equal(found.indices, np.argsort(truth)[:, :4])
    np.testing.assert_allclose(found.distances, np.sort(truth)[:, :4], rtol=1e-12)
    assert not gm.nearest_neighbors(data * 4, data, metric="cosine").distances.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gm.nearest_neighbors(x, x, k=12), "k=12 exceeds the 10 rows of data"),
        (lambda x: gm.nearest_neighbors(x, k=10), "k=10 exceeds the 9 other rows of queries"),
        (lambda x: gm.nearest_neighbors(x, k=0), "k must be a whole number"),
        (lambda x: gm.nearest_neighbors(x, metric="l1"), "metric must be one of"),
        (
            lambda x: gm.nearest_neighbors(x, x * (np.arange(10) != 4)[:, None], metric="cosine"),
            "row 4 of data is zero",
        ),
        (lambda x: gm.nearest_neighbors(np.zeros(10**7, np.uint8), k=10**6), "would take .* GB"),
    ],
)
def test_bad_arguments(call, message, rng):
    with pytest.raises(gm.InputError, match=message):
        call(rng.normal(size=(10, 2)))


@pytest.mark.parametrize(
    "name", ["normal", "sorted", "integer grid", "few distinct rows", "outlier", "float16"]
)
@pytest.mark.parametrize(("width", "k"), [(1, 3), (3, 5), (20, 4), (20, 150)])
def test_trees_guessed_reaches_and_dropped_copies(name, width, k):
    queries, data = hard_pair(name, 1009, 3001, width)
    promises.check_neighbors(queries, data, k)
    promises.check_neighbors(data, None, k)


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_one_dimension(name, fast_formats):
    queries, data = hard_pair(name, 601, 2503, 1)
    promises.check_neighbors(queries, data, 4)


@pytest.mark.parametrize("k", [1, 9, 100])
def test_a_few_queries_are_scanned(fast_formats, k, monkeypatch):
    monkeypatch.setattr("fastgm.engine.search.short_sides.SURVEY_BLOCK_ENTRIES", 2000)
    queries, data = hard_pair("integer grid", 3, 1009, 7)
    promises.check_neighbors(queries, data, k)
    with pytest.raises(gm.InputError, match="row 1009 of data has NaN"):
        gm.nearest_neighbors(queries, np.r_[data, np.full((1, 7), np.nan)], k=k)


@pytest.mark.parametrize("name", ["few distinct rows", "integer grid", "normal"])
@pytest.mark.parametrize("k", [2, 40])
def test_skipping_copies(name, k):
    rows = hard_pair(name, 2503, 1, 20)[0]
    squared = naive.squared_distances(rows, rows)
    found = search.find_nearest(as_rows(rows, "rows"), None, k, skip_copies=True)
    np.testing.assert_allclose(
        found.values, np.sort(np.where(squared > 0, squared, np.inf))[:, :k], rtol=1e-12
    )


@pytest.mark.parametrize("shape", [(3000,), (60, 50), (15, 15, 15)])
def test_regular_grids_tie_everywhere(shape):
    grid = np.indices(shape).reshape(len(shape), -1).T
    promises.check_neighbors(grid, None, 1)
    promises.check_neighbors(grid + 0.5, grid, 3)
