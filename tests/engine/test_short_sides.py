"""Searches with few queries or few rows, against every pair computed by itself."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.search import nearest, products, short_sides
from fastgm.engine.search.nearest import in_ascending_order
from fastgm.simd.processor import WIDTH
from fastgm.tiles.exact import exact_pairs
from fastgm.tiles.formats import SCREEN_FORMATS
from fastgm.tiles.packing import Packing
from tests import naive
from tests.hard_inputs import HARD_INPUTS, hard_pair

ROUTES = ["scan", *(format.name for format in SCREEN_FORMATS)]


def check_route(route, queries, data, k, distances):
    x, y = as_rows(queries, "queries"), as_rows(data, "data")
    frame = choose_frame(y, centred=distances)
    if route == "scan":
        found = in_ascending_order(short_sides.scan_rows(x, y, k, distances=distances))
    else:
        format = next(format for format in SCREEN_FORMATS if format.name == route)
        found = short_sides.from_shortlists(x, y, k, Packing(format, frame, distances))
    pairs = np.indices((len(x), len(y))).reshape(2, -1)
    values = exact_pairs(x.read(0, len(x)), y.read(0, len(y)), *pairs, distances=distances).reshape(
        len(x), -1
    )
    if distances:
        np.testing.assert_allclose(values, naive.squared_distances(queries, data), rtol=1e-12)
    else:
        values = -values
    indices = np.argsort(values, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(found.indices, indices)
    np.testing.assert_array_equal(found.values, np.take_along_axis(values, indices, axis=1))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_inputs(route, name, monkeypatch):
    monkeypatch.setattr(short_sides, "SURVEY_BLOCK_ENTRIES", 4000)
    for width, k in ((3, 1), (70, 1), (70, 7)):
        for distances in (True, False):
            check_route(route, *hard_pair(name, 67, 301, width), k, distances)


@given(st.sampled_from(ROUTES), st.integers(1, 150), st.integers(1, 9), st.integers(1, 150), st.booleans())
def test_ties_and_any_k(route, count, width, k, distances):
    queries, data = np.random.default_rng(count).integers(-2, 3, (2, count, width)).astype(np.float32)
    for wanted in (1, min(k, count)):
        check_route(route, queries[:70], data, wanted, distances)


@given(st.sampled_from(ROUTES), st.integers(-36, 36), st.integers(-36, 36), st.booleans())
def test_rows_of_any_size_that_float32_holds(route, power, other_power, distances):
    rng = np.random.default_rng(0)
    queries, data = rng.normal(size=(2, 40, 5)) * 10.0 ** rng.choice([power, other_power], (2, 40, 1))
    for k in (1, 3):
        check_route(route, np.float32(queries), np.float32(data), k, distances)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize(("sizes", "side"), [((3, 90_000), "data"), ((90_000, 40), "queries")])
def test_a_bad_row_on_the_long_side_is_named(rng, metric, value, sizes, side):
    queries, data = (rng.normal(size=(size, 4)) for size in sizes)
    (data if side == "data" else queries)[80_001, 2] = value
    with pytest.raises(gm.InputError, match=f"row 80001 of {side}"):
        gm.nearest_neighbors(queries, data, metric=metric)


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("count", [WIDTH // 2, WIDTH // 2 + 1])
def test_half_a_panel(tiny_tasks, monkeypatch, rng, metric, count):
    monkeypatch.setattr(nearest, "MOST_SCANNED_QUERIES", 0)
    monkeypatch.setattr(products, "MOST_SCANNED_QUERIES", 0)
    queries, data = rng.normal(size=(count, 40)), rng.normal(size=(1001, 40))
    values = naive.squared_distances(queries, data) if metric == "euclidean" else -queries @ data.T
    for found in (
        gm.nearest_neighbors(queries, data, k=4, metric=metric),
        gm.NeighborIndex(data, metric=metric).query(queries, k=4),
    ):
        np.testing.assert_array_equal(found.indices, values.argsort()[:, :4])


@pytest.mark.parametrize("metric", ["euclidean", "inner_product"])
@pytest.mark.parametrize("name", ["far tight clusters", "few distinct rows", "one large column", "normal"])
def test_a_format_on_trial_gives_way_where_it_is_too_coarse(metric, name):
    queries, data = hard_pair(name, 1500, 1500, 8)
    x, y, distances = as_rows(queries, "x"), as_rows(data, "y"), metric == "euclidean"
    packing = short_sides.quick_packing(x, y, distances=distances)
    if packing.format.largest and name != "one large column":
        assert (short_sides.from_shortlists(x, y, 3, packing, on_trial=True) is None) == (name != "normal")
    found = gm.nearest_neighbors(queries, data, k=3, metric=metric)
    values = naive.squared_distances(queries, data) if distances else -queries @ data.T
    best = np.sort(values)[:, :3]
    np.testing.assert_allclose(found.distances, np.sqrt(best) if distances else -best, rtol=1e-10)
    np.testing.assert_allclose(np.take_along_axis(values, found.indices, 1), best, rtol=1e-10)


@pytest.mark.parametrize("name", ["normal", "sorted", "integer grid"])
def test_products_from_a_guess(fast_formats, name):
    queries, data = hard_pair(name, 400, 3001, 9)
    expected = np.argsort(-queries @ data.T, kind="stable")[:, :40]
    np.testing.assert_array_equal(
        gm.nearest_neighbors(queries, data, k=40, metric="inner_product")[1], expected
    )
    np.testing.assert_array_equal(
        gm.NeighborIndex(data, metric="inner_product").query(queries, k=40)[1], expected
    )


@pytest.mark.parametrize("count", [1, 12, 13, 25, 400])
@pytest.mark.parametrize("radius", [0, 1, 2, 9])
def test_radius_searches_without_a_sample(rng, monkeypatch, count, radius):
    monkeypatch.setattr(short_sides, "SURVEY_BLOCK_ENTRIES", 20_000)
    queries, data = rng.integers(3, size=(count, 7)), rng.integers(3, size=(3001, 7))
    found, squared = gm.neighbors_within(queries, data, radius=radius), naive.squared_distances(queries, data)
    inside = squared <= radius**2
    np.testing.assert_array_equal(found.indptr, np.append(0, inside.sum(axis=1).cumsum()))
    np.testing.assert_array_equal(found.indices, inside.nonzero()[1])
    np.testing.assert_array_equal(found.data, np.sqrt(squared[inside]))
