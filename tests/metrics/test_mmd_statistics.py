"""Quick versions of `python -m benchmarks.statistics`. Bounds allow for the fewer trials."""

import numpy as np
import pytest

import fastgm as gm
from benchmarks import statistics
from tests import naive


def test_the_closed_form(rng):
    centres = rng.normal(size=(3, 2))
    x, y = (statistics.mixture(rng, c, 1500, by_class=True) for c in (centres, centres + 2))
    value, _ = naive.mmd2(x, y, gm.Gaussian(2))
    assert statistics.mixture_mmd(centres, centres + 2, 2) == pytest.approx(value, rel=0.1)


@pytest.mark.parametrize("estimator", statistics.ESTIMATORS)
def test_intervals_cover_on_sorted_rows(estimator):
    share, width = statistics.coverage(estimator, 200, shift=1.5, by_class=True)
    assert 0.9 <= share <= 0.99 and 0.85 < width < 1.2


@pytest.mark.parametrize("estimator", statistics.ESTIMATORS)
def test_errors_are_meaningful_for_equal_distributions(estimator):
    share, width = statistics.coverage(estimator, 60, shift=0, by_class=True)
    assert share >= 0.9 and 0.85 < width < 2


def test_weak_signals_are_covered():
    assert statistics.coverage("unbiased", 400, shift=0.3, width=1, classes=1, sizes=(200, 150))[0] >= 0.92


@pytest.mark.parametrize("test", statistics.TESTS)
@pytest.mark.parametrize("kind", ["unequal sizes", "duplicates"])
def test_level(test, kind):
    rate = statistics.rejection_rate(kind, 200, **statistics.TESTS[test])
    assert abs(rate - 0.05) < 3 * np.sqrt(0.05 * 0.95 / 200)


def test_many_bandwidths_find_what_the_median_misses():
    rates, _ = statistics.power(statistics.fine_scale, 20)
    assert rates["median"] <= 0.2 and rates["fused"] >= 0.7
