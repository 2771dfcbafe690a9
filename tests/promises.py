"""The accuracy promises of docs/accuracy.md, as assertions."""

import numpy as np

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine.search import find_nearest
from tests import naive


def check_neighbors(queries, data, k):
    found = gm.nearest_neighbors(queries, data, k=k)
    # Within a metric, the same search may take another route.
    inner = find_nearest(as_rows(queries, "queries"), None if data is None else as_rows(data, "data"), k)
    np.testing.assert_array_equal(found, (np.sqrt(inner.values), inner.indices))
    distances, indices = naive.neighbors(queries, data, k)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-12)
    # Only distances that differ in the last bits may change places, and never exactly equal rows.
    rows = naive.flat(queries if data is None else data)
    for query, place in np.argwhere(found.indices != indices):
        ours, theirs = rows[found.indices[query, place]], rows[indices[query, place]]
        assert (ours != theirs).any() and (ours != np.round(ours)).any()
        actual = np.sqrt(naive.squared_distances(queries[query : query + 1], [ours]))
        np.testing.assert_allclose(actual, distances[query, place], rtol=1e-12)
    assert (np.diff(np.sort(found.indices, axis=1)) > 0).all()


def check_mmd(x, y, kernel, estimator="unbiased"):
    result = gm.mmd2(x, y, kernel=kernel, estimator=estimator)
    value, magnitude = naive.mmd2(x, y, result.kernel, biased=estimator == "biased")
    assert abs(result.value - value) <= max(1e-5 * abs(value), 0.01 * (result.stderr or 0), 1e-12 * magnitude)


def check_parzen(samples, test, sigma):
    found = gm.parzen(samples, test, sigma=sigma).per_sample
    np.testing.assert_allclose(found, naive.parzen(samples, test, sigma), rtol=1e-9, atol=1e-4)


def check_kernel_sum(queries, data, kernel, weights=None, tolerance=1e-4):
    matrix = naive.kernel_matrix(kernel, queries, data)
    found = gm.kernel_sum(queries, data, kernel, weights=weights)
    weights = np.ones(len(data)) if weights is None else weights
    assert found.shape == (matrix @ weights).shape
    # Terms below float64's normal range count as 0.
    allowed = tolerance * (np.abs(matrix) @ np.abs(weights)) + 1e-300
    assert (np.abs(found - matrix @ weights) <= allowed).all()


def median_distance(rows):
    squared = naive.squared_distances(rows[:200], rows[:200])
    return float(np.median(np.sqrt(squared[squared > 0]))) if squared.any() else 1.0
