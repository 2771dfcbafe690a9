"""Each number format by itself, whether or not the engine would choose it."""

import numpy as np
import pytest

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine.pairs.passes import pair_matrix, run_pass
from fastgm.engine.pairs.pilot import Pilot
from fastgm.engine.pairs.survey import choose_frame
from fastgm.engine.search import count_in_balls
from fastgm.engine.sums.two_sample import choose_packing
from fastgm.formulas import GaussianFormula, kernel_values
from fastgm.reductions.heap import empty_heaps, sort_heaps
from fastgm.reductions.nearest import Nearest
from fastgm.reductions.refined_log_sums import RefinedLogSums
from fastgm.tiles.exact import exact_pairs
from fastgm.tiles.formats import FLOAT64, SCREEN_FORMATS, SUM_FORMATS
from fastgm.tiles.packing import Packing
from tests import naive
from tests.hard_inputs import HARD_INPUTS, hard_pair

every_format = pytest.mark.parametrize("format", SCREEN_FORMATS, ids=lambda format: format.name)


def as_pair(name, n, m, width):
    x, y = hard_pair(name, n, m, width)
    return x, y, as_rows(x, "x"), as_rows(y, "y")


@every_format
@pytest.mark.parametrize("name", HARD_INPUTS)
def test_error_bounds_hold_for_every_pair(format, name):
    x, y, lanes, rows = as_pair(name, 71, 103, 37)
    packing = Packing(format, choose_frame(rows))
    tile = np.sqrt(np.maximum(pair_matrix(packing, lanes, rows), 0).astype(float))
    truth = np.sqrt(naive.squared_distances(y, x)) * packing.unit
    errors = packing.rows(rows).errors[:103, None].astype(float) + packing.lanes(lanes).errors[:71]
    assert (tile - errors <= truth * packing.slack).all()
    assert (truth <= (tile + errors) * packing.slack).all()


@every_format
@pytest.mark.parametrize("name", ["normal", "far tight clusters", "integer grid", "outlier beyond float32"])
def test_a_screen_is_exact_even_where_it_is_useless(format, name):
    x, y, lanes, rows = as_pair(name, 301, 499, 9)
    found = empty_heaps(301, 4)
    run_pass(Nearest(Packing(format, choose_frame(rows)), found), lanes, rows, label="")
    sort_heaps(found)
    np.testing.assert_array_equal(found.indices, naive.neighbors(x, y, 4)[1])


@pytest.mark.parametrize("format", SUM_FORMATS[:-1], ids=lambda format: format.name)
@pytest.mark.parametrize("name", ["normal", "sorted", "integer grid"])
def test_refined_sums_count_each_term_once(format, name):
    _, _, lanes, rows = as_pair(name, 131, 3001, 9)
    sums = RefinedLogSums(Packing(format, choose_frame(rows)), np.array([1e9]), 131, 0.01, skip_copies=False)
    run_pass(sums, lanes, rows, label="")
    exact, rounded = np.exp(sums.exact.values), np.exp(sums.rounded.values)
    np.testing.assert_allclose(exact + rounded, 3001, atol=0.01)
    assert exact.min() > 20 and rounded.min() > 2000


@pytest.mark.parametrize(
    ("name", "screen", "sums"),
    [("normal", SCREEN_FORMATS[0], SUM_FORMATS[0]), ("far tight clusters", FLOAT64, FLOAT64)],
)
def test_the_format_follows_the_data(name, screen, sums):
    _, _, x, y = as_pair(name, 2000, 2000, 64)
    pilot = Pilot.of(x, y, choose_frame(y))
    assert pilot.coarsest_screen(pilot.kth_smallest(0.005)).format == screen
    assert choose_packing(x, y, gm.Gaussian(11.0 if name == "normal" else 0.01)).format == sums


@pytest.mark.parametrize("name", ["normal", "integer grid", "float32 offset"])
def test_ball_counts(tiny_tasks, name):
    x, y, first, second = as_pair(name, 131, 211, 6)
    squared = naive.squared_distances(x, y)
    radii = [np.sort(naive.squared_distances(rows, rows))[:, 9] for rows in (x, y)]
    of_x, of_y = count_in_balls(first, radii[0], second, radii[1], k=9)
    for centres, others, matrix, radius in (
        (of_x, of_y, squared, radii[0]),
        (of_y, of_x, squared.T, radii[1]),
    ):
        held = np.stack([matrix < radius[:, None], matrix == radius[:, None]], axis=2)
        np.testing.assert_array_equal(centres.members, held.sum(axis=1))
        np.testing.assert_array_equal(others.holders, held.sum(axis=0))


@pytest.mark.parametrize(("dtype", "lowest", "tolerance"), [("f4", -125, 2.5e-7), ("f8", -1021, 1e-15)])
def test_exp2(dtype, lowest, tolerance):
    formula = GaussianFormula(np.ones(1))
    exponents = np.r_[np.linspace(lowest, 0, 10_001), np.linspace(-1, 0, 10_001)].astype(dtype)
    np.testing.assert_allclose(
        kernel_values(formula, exponents)[0], np.exp2(exponents, dtype="f8"), rtol=tolerance
    )
    assert kernel_values(formula, np.array([0, 2 * lowest, -np.inf], dtype)).tolist() == [[1, 0, 0]]


def test_every_float16_is_read_exactly():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)[:, None]
    read = exact_pairs(halves, np.ones((1, 1)), np.arange(2**16), np.zeros(2**16, int), distances=False)
    np.testing.assert_array_equal(read, np.where(np.isfinite(halves), halves, np.nan)[:, 0])
