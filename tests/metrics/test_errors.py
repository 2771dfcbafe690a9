"""Standard errors against the spread over fresh draws. `benchmarks/statistics.py` does so on real data."""

import numpy as np
import pytest

import fastgm as gm
from benchmarks.statistics import error_ratios, estimates_of
from fastgm.data import as_rows
from fastgm.data.sample_sets import SampleSet
from fastgm.metrics.moments import jackknife
from fastgm.metrics.neighbors.balls import OwnNeighbors


def normal_rows(width, shift=0.0):
    return lambda rng, count: rng.normal(shift, 1, (count, width))


@pytest.mark.parametrize(("sizes", "shift"), [((200, 200), 0.5), ((120, 300), 0.7)])
def test_errors_and_paired_errors_match_the_spread(sizes, shift):
    for name, (single, paired) in error_ratios(normal_rows(10), normal_rows(10, shift), sizes, 120).items():
        assert 0.85 < single < 1.3 and 0.8 < paired < 1.3, name


def test_errors_without_the_neighbours_indices(rng):
    """A reference of version 1 holds distances alone, and they are not searched for again."""
    real, generated = rng.normal(size=(2, 1500, 12))
    stored = SampleSet(as_rows(real, "real"))
    stored.keep(OwnNeighbors(6), OwnNeighbors(6).compute(as_rows(real, "real")))
    expected = estimates_of(real, generated + 0.2)
    for name, estimate in estimates_of(stored, generated + 0.2).items():
        assert estimate.value == expected[name].value
        assert estimate.stderr == pytest.approx(expected[name].stderr, rel=0.2), name
    assert not any("indices" in key for key in stored.store.entries)


@pytest.mark.parametrize(("n", "m", "width"), [(30, 25, 4), (12, 40, 9), (40, 40, 1)])
def test_debiased_frechet_is_the_leave_one_out_jackknife(rng, monkeypatch, n, m, width):
    monkeypatch.setattr(jackknife, "MOST_LEFTOVER", np.inf)
    x, y = rng.normal(size=(n, width)), rng.gamma(2, size=(m, width)) * np.logspace(0, -2, width)
    result = gm.frechet_distance(x, y)
    bias = 0.0
    for rows, other in ((x, y), (y, x)):
        left_out = [gm.frechet_distance(gm.Moments(np.delete(rows, i, 0)), other) for i in range(len(rows))]
        bias += (len(rows) - 1) * (np.mean([each.value for each in left_out]) - result.value)
    assert result.value - result.debiased.value == pytest.approx(bias, rel=1e-3)


@pytest.mark.parametrize("measured", [4096, 100])
def test_debiased_frechet_holds_the_population_value(rng, monkeypatch, measured):
    monkeypatch.setattr(jackknife, "FEWEST_SAMPLED", measured)
    results = [
        gm.frechet_distance(rng.normal(size=(300, 24)), rng.normal(0, 1.1, (500, 24))) for _ in range(100)
    ]
    intervals = np.array([result.debiased.confidence_interval() for result in results])
    assert np.mean((intervals[:, 0] < 0.24) & (intervals[:, 1] > 0.24)) >= 0.9
    assert min(result.value for result in results) > 0.5


def test_debiased_frechet_is_withheld_without_enough_rows(rng):
    x, y = rng.normal(size=(2, 200, 64))
    assert gm.frechet_distance(x[:60], y).debiased is None and gm.frechet_distance(x[:60], y).stderr > 0
    assert gm.frechet_distance(*(rows * rng.standard_t(12, (200, 1)) for rows in (x, y))).debiased is None
    from_moments = gm.frechet_distance(gm.Moments(x), y)
    assert from_moments.stderr is None and from_moments.debiased is None


def test_frechet_error_from_a_sample_of_rows_sees_an_outlier(rng, monkeypatch):
    x, y = rng.normal(size=(2, 2000, 4))
    y[rng.integers(2000)] = 100
    expected = gm.frechet_distance(x, y).stderr
    monkeypatch.setattr(jackknife, "FEWEST_SAMPLED", 100)
    assert gm.frechet_distance(x, y).stderr == pytest.approx(expected, rel=0.05)


def test_errors_are_in_the_json_and_ignore_threads(rng):
    real, generated = rng.normal(size=(2, 700, 130))
    assert gm.prdc(real, generated).to_dict().keys() == {
        "precision",
        "recall",
        "density",
        "coverage",
        "stderrs",
        "settings",
    }
    found = []
    for threads in (1, 3):
        with gm.config(threads=threads):
            found.append({name: each.to_dict() for name, each in estimates_of(real, generated).items()})
    assert found[0] == found[1]
