import numpy as np
import pytest
from scipy.spatial.distance import pdist

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine import shuffle
from tests import naive, promises

KERNELS = [gm.Gaussian(2), gm.Laplace(2), gm.InverseMultiquadric(2), gm.Polynomial(2, 0.3, 0.5), gm.Energy()]


def ramp(m):
    values = np.arange(6.0 * m).reshape(-1, 3)
    return values[:m] / values[:m].max(), values[m:] / values[m:].max()


@pytest.mark.parametrize(
    ("m", "estimator", "expected"),
    [
        (8, "biased", 0.0447063662169489),
        (8, "unbiased", 0.033600235840334225),
        (4, "linear", 0.058988989621447274),
    ],
)
def test_shoguns_values(m, estimator, expected):
    result = gm.mmd2(*ramp(m), kernel=gm.Gaussian(2), estimator=estimator, shuffle=False)
    assert result.value == pytest.approx(expected, rel=1e-12)


def test_dinov2_values(dinov2):
    real, test = dinov2["train"][:5000], dinov2["test"]
    for generated, expected in (
        (test[:5000], -1.744920e-05),
        (test[dinov2["test_labels"] < 5], 6.700838e-04),
    ):
        result = gm.mmd2(real, generated, kernel=gm.Gaussian(50))
        assert result.value == pytest.approx(expected, abs=0.01 * result.stderr)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_each_kernel_and_estimator_at_unequal_sizes(kernel, rng):
    x, y = rng.normal(size=(41, 3)), rng.normal(0.5, size=(30, 3))
    promises.check_mmd(x, y, kernel)
    promises.check_mmd(x, y, kernel, "biased")
    terms = naive.linear_terms(x, y, kernel)
    linear = gm.mmd2(x, y, kernel=kernel, estimator="linear", shuffle=False)
    assert (linear.value, linear.stderr) == pytest.approx(
        (terms.mean(), terms.std(ddof=1) / 15**0.5), rel=1e-11
    )
    assert linear.settings["rows_used"] == 30


@pytest.mark.parametrize("estimator", ["unbiased", "biased", "linear"])
def test_several_bandwidths(estimator, rng):
    x, y = rng.normal(size=(2, 90, 4))
    together = gm.mmd2(x, y, kernel=gm.Gaussian([1, 2, 4]), estimator=estimator)
    each = [gm.mmd2(x, y, kernel=gm.Gaussian(sigma), estimator=estimator) for sigma in (1, 2, 4)]
    np.testing.assert_allclose(together.per_sigma, [result.value for result in each], rtol=1e-9)
    np.testing.assert_allclose(together.per_sigma_stderr, [result.stderr for result in each], rtol=1e-9)
    assert float(together) == pytest.approx(together.per_sigma.sum(), rel=1e-9)


def test_a_bandwidth_that_sees_nothing_has_no_error(rng):
    found = gm.mmd2(*rng.normal(size=(2, 50, 20)), kernel=gm.Gaussian([1e-3, 5]))
    assert np.isnan(found.per_sigma_stderr[0]) and found.per_sigma_stderr[1] > 0


def test_a_kernel_twice_has_twice_the_error(rng):
    x, y = rng.normal(size=(2, 90, 4))
    once, twice = (gm.mmd2(x, y, kernel=gm.Gaussian(sigma)) for sigma in (2, [2, 2]))
    assert twice.stderr == pytest.approx(2 * once.stderr, rel=1e-9)


def test_the_median_comes_from_the_references_positive_distances(rng):
    x = np.repeat(rng.normal(size=(20, 3)), 5, axis=0)
    distances = pdist(x)
    for y in rng.normal(size=(2, 30, 3)) * 9:
        assert gm.mmd2(x, y).sigma == pytest.approx(np.median(distances[distances > 0]), rel=1e-12)


def test_the_median_falls_back_to_both_sets_and_then_to_one():
    assert gm.mmd2(np.zeros(9), np.full(9, 3.0)).sigma == 3
    same = gm.mmd2(np.full((3000, 40), 0.1), np.full((2000, 40), 0.1))
    assert (same.sigma, same.value, same.stderr) == (1, 0, 0)


@pytest.mark.parametrize(("n", "m"), [(2000, 2000), (70_001, 100_003)])
def test_linear_estimator_on_class_sorted_rows(n, m, rng):
    def sorted_classes(count, shift):
        return (np.arange(count) * 10 // count * 3 + shift)[:, None] + rng.normal(size=(count, 2))

    x, y, kernel = sorted_classes(n, 0), sorted_classes(m, 1.5), gm.Gaussian(2)
    linear = gm.mmd2(x, y, kernel=kernel, estimator="linear")
    unbiased = gm.mmd2(x[:: n // 2000], y[:: m // 2000], kernel=kernel).value
    assert abs(linear.value - unbiased) < 3 * linear.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gm.mmd2(x[:1], x), "at least 2 rows, but x has 1"),
        (lambda x: gm.mmd2(x, x, estimator="quick"), "estimator must be one of"),
        (lambda x: gm.mmd2(x, x, kernel="rbf"), "kernel must be a kernel"),
        (lambda x: gm.mmd2(x * 1e100, x, kernel=gm.Polynomial()), "overflow float64"),
        (lambda x: gm.Gaussian(0), "sigma must be a positive"),
        (lambda x: gm.Gaussian([1, np.nan]), "sigma must be a positive"),
        (lambda x: gm.Laplace([]), "empty list"),
        (lambda x: gm.Gaussian("mean"), "or 'median'"),
        (lambda x: gm.Polynomial(degree=2.5), "degree must be a whole number"),
        (lambda x: gm.Polynomial(degree=10**30), "degree must be at most 1000"),
    ],
)
def test_bad_arguments(call, message, rng):
    with pytest.raises(gm.InputError, match=message):
        call(rng.normal(size=(9, 2)))


@pytest.mark.parametrize("count", [2, 1000, 25_602, 70_001, 300_000])
def test_linear_estimator_uses_each_row_once_and_no_two_runs_twice(count, rng):
    used, seen, meetings = count // 2 * 2, [], []
    for window in shuffle.windows(as_rows(np.arange(count), "x"), used, rng):
        rows = window.rows.read(0, len(window.rows))[window.paired_order(), 0]
        seen.append(rows)
        meetings.append(rows.reshape(-1, 2) // window.run_length)
    assert len(np.unique(np.concatenate(seen))) == sum(map(len, seen)) == used
    # Dropping the odd row shifts the runs, and left-over rows are placed at random.
    assert len(np.unique(np.concatenate(meetings), axis=0)) > 0.95 * used / 2


@pytest.mark.parametrize("estimator", ["linear", "block"])
def test_classes_that_take_turns(estimator, rng, monkeypatch):
    monkeypatch.setattr(shuffle, "MOST_SHUFFLED_ENTRIES", 0)
    monkeypatch.setattr(shuffle, "RUN_ENTRIES", 4)
    x, y = rng.normal(size=(2, 40_000)) + 5 * (np.arange(40_000) % 2)
    options = {"block_size": 50} if estimator == "block" else {}
    result = gm.mmd2(x, y[::-1], kernel=gm.Gaussian(2), estimator=estimator, **options)
    assert abs(result.value) < 4 * result.stderr < 0.03


def test_a_kernel_with_no_error_bound_runs_in_float64(fast_formats, rng):
    class Unbounded(gm.Kernel):
        def formula(self, unit=1.0):
            return gm.Gaussian(3).formula(unit)

    x, y = rng.normal(size=(2, 300, 8))
    assert gm.mmd2(x, y, kernel=Unbounded()).value == pytest.approx(
        naive.mmd2(x, y, gm.Gaussian(3))[0], abs=1e-14
    )
    expected = naive.kernel_matrix(gm.Gaussian(3), x, y).sum(axis=1)
    np.testing.assert_allclose(gm.kernel_sum(x, y, Unbounded()), expected, rtol=1e-13)
