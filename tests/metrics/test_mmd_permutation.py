import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fastgm as gm
from fastgm.data import ArrayRows, as_rows
from fastgm.data.sample_sets import SampleSet
from fastgm.metrics.mmd import drift, permutation, relabel
from tests import naive
from tests.hard_inputs import hard_pair


def labellings(n, m, resamples, seed=0):
    """Those that `mmd_test` draws, as [labelling, row], True for x."""
    observed = (np.arange(n + m) < n) == (n <= m)
    bits = relabel._labellings(observed, resamples, np.random.default_rng(seed))
    return np.unpackbits(bits.view(np.uint8), axis=1, bitorder="little").T[: resamples + 1] == (n <= m)


def naive_statistics(x, y, kernel, labels):
    pooled, n, m = np.concatenate([x, y]), len(x), len(y)
    matrix = naive.kernel_matrix(kernel, pooled, pooled)
    np.fill_diagonal(matrix, 0)
    with_x, with_y = labels @ matrix, ~labels @ matrix
    within = (with_x * labels).sum(axis=1) / (n * (n - 1)) + (with_y * ~labels).sum(axis=1) / (m * (m - 1))
    return within - 2 * (with_x * ~labels).sum(axis=1) / (n * m)


@given(st.integers(2, 90), st.integers(2, 90), st.integers(1, 140))
def test_small_inputs_match_the_full_matrix(n, m, resamples):
    rng, kernel = np.random.default_rng(n), gm.Gaussian([1, 2])
    x, y = rng.normal(size=(n, 3)), rng.normal(size=(m, 3))
    expected = naive_statistics(x, y, kernel, labellings(n, m, resamples))
    found = gm.mmd_test(x, y, kernel=kernel, n_resamples=resamples)
    np.testing.assert_allclose([found.statistic, *found.null_distribution], expected, atol=1e-12)
    assert found.pvalue == np.mean(expected >= expected[0] - 1e-12)


@pytest.mark.parametrize("kernel", [gm.Gaussian(4), gm.Laplace(4), gm.Polynomial(), gm.Energy()])
@pytest.mark.parametrize(("n", "m"), [(701, 653), (1301, 11)])
def test_fast_formats_match_the_full_matrix(kernel, n, m, monkeypatch, rng):
    monkeypatch.setattr(relabel, "MOST_TASK_BLOCKS", 2)
    x, y = rng.normal(1, size=(n, 16)), rng.normal(1, size=(m, 16))
    expected = naive_statistics(x, y, kernel, labellings(n, m, 199))
    for precision, allowed in [("auto", 2e-3), ("float64", 1e-9)]:
        with gm.config(precision=precision):
            found = gm.mmd_test(x, y, kernel=kernel, n_resamples=199)
        assert np.abs([found.statistic, *found.null_distribution] - expected).max() < allowed * expected.std()


def test_labellings_are_uniform():
    labels = labellings(2, 4, 15_000)[1:]
    assert (labels.sum(axis=1) == 2).all()
    counts = np.unique(labels, axis=0, return_counts=True)[1]
    assert len(counts) == 15 and stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize(("n", "m"), [(5, 5), (4, 7)])
def test_agrees_with_scipys_exact_test(n, m, rng):
    x, y, kernel = rng.normal(size=n), rng.normal(1, size=m), gm.Gaussian(1)
    exact = stats.permutation_test((x, y), lambda a, b: naive.mmd2(a, b, kernel)[0], alternative="greater")
    found = gm.mmd_test(x, y, kernel=kernel, n_resamples=40_000)
    assert found.statistic == pytest.approx(exact.statistic)
    assert abs(found.pvalue - exact.pvalue) < 3 * np.sqrt(exact.pvalue / 40_000)


@pytest.mark.parametrize("kernel", [None, gm.Gaussian(1)])
@pytest.mark.parametrize("n", [20, 1500])
def test_ties_count_despite_rounding(kernel, n, rng):
    # With two distinct rows the statistic depends only on how unevenly the labels split them.
    flips = rng.random(2 * n) < 0.1
    rows = rng.normal(size=(2, 5))[flips.astype(int)]
    imbalance = np.abs(2 * (labellings(n, n, 499) & flips).sum(axis=1) - flips.sum())
    found = gm.mmd_test(rows[:n], rows[n:], kernel=kernel, n_resamples=499)
    assert found.pvalue == np.mean(imbalance >= imbalance[0])


@pytest.mark.parametrize(
    "options", [{}, {"kernel": gm.Gaussian()}, {"estimator": "block", "block_size": 100}]
)
def test_extremes(options, rng):
    x = rng.normal(size=(1100, 3))
    assert gm.mmd_test(x, x + 50, n_resamples=100, **options).pvalue == 1 / 101
    same = np.ones((1100, 3))
    assert gm.mmd_test(same, same, n_resamples=100, **options).pvalue == 1
    odd_one = np.concatenate([same[1:], x[:1]])
    assert gm.mmd_test(same, odd_one, n_resamples=100, **options).pvalue == 1


def test_the_median_is_that_of_the_pooled_rows():
    assert gm.mmd_test([0, 1], [10, 12], kernel=gm.Gaussian()).kernel.sigma == 9.5


def test_one_block_gives_the_full_statistic(rng):
    x, y, kernel = rng.normal(size=(40, 2)), rng.normal(size=(31, 2)), gm.Gaussian(1)
    found = gm.mmd_test(x, y, kernel=kernel, estimator="block")
    assert found.statistic == pytest.approx(naive.mmd2(x, y, kernel)[0])


@pytest.mark.parametrize("estimator", ["unbiased", "block"])
def test_threads_change_nothing(estimator, rng):
    x, y = rng.normal(size=(2, 1300, 4))
    found = []
    for threads in (1, 3):
        with gm.config(threads=threads):
            found.append(gm.mmd_test(x, y, n_resamples=99, estimator=estimator).per_sigma_null)
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("estimator", ["unbiased", "block"])
def test_bad_input(estimator, rng):
    x, y = rng.normal(size=(2, 1300, 3))
    with pytest.raises(gm.InputError, match="n_resamples"):
        gm.mmd_test(x, y, n_resamples=0, estimator=estimator)
    with pytest.raises(gm.InputError, match="n_resamples"):
        gm.mmd_test(x, y, n_resamples=10**12, estimator=estimator)
    with pytest.raises(gm.InputError, match="overflow"):
        gm.mmd_test(x * 1e120, y, kernel=gm.Polynomial(), estimator=estimator)
    y[457, 1] = np.nan
    with pytest.raises(gm.InputError, match="row 457 of second has NaN"):
        gm.mmd_test(x, ArrayRows("second", y), estimator=estimator)


@pytest.mark.parametrize("estimator", ["unbiased", "block"])
@pytest.mark.parametrize(
    "name", ["outlier", "rare distant cluster", "heavy tails", "one large column", "normal"]
)
@pytest.mark.parametrize("kernel", [None, gm.Polynomial()])
def test_the_precision_does_not_move_the_p_value(name, kernel, estimator):
    x, y = hard_pair(name, 700, 601, 8)
    found = []
    for precision in ("auto", "float64"):
        with gm.config(precision=precision):
            found.append(gm.mmd_test(x, y, kernel=kernel, n_resamples=99, estimator=estimator))
    assert found[0].pvalue == pytest.approx(found[1].pvalue, abs=0.0201)
    assert np.corrcoef(found[0].null_distribution, found[1].null_distribution)[0, 1] > 0.999


@pytest.fixture
def small_auto(monkeypatch):
    for name, value in [("AUTO_FULL_ROWS", 40), ("AUTO_PAIRS", 600), ("AUTO_PAIRS_PER_ROW", 1)]:
        monkeypatch.setattr(permutation, name, value)


def test_auto_is_the_full_test_on_small_sets(rng):
    x, y = rng.normal(size=(2, 300, 3))
    found, full = (gm.mmd_test(x, y, estimator=name, n_resamples=99) for name in ("auto", "unbiased"))
    assert (found.pvalue, found.statistic) == (full.pvalue, full.statistic)


@pytest.mark.parametrize(("n", "m"), [(40, 40), (200, 12)])
def test_auto_has_uniform_p_values_in_blocks(small_auto, n, m, rng):
    points = rng.normal(size=(30, 2))
    draws = ([points[np.sort(rng.integers(30, size=count))] for count in (n, m)] for _ in range(100))
    tests = [gm.mmd_test(x, y, estimator="auto", n_resamples=299, rng=rng) for x, y in draws]
    assert tests[0].settings["blocks"] > 1
    assert stats.kstest([test.pvalue for test in tests], "uniform").pvalue > 0.01


def test_auto_finds_a_difference_on_a_fine_scale(rng):
    x, y = rng.normal(size=(2, 6000, 2))
    y[:, 1] = 0.4 * y[:, 0] + np.sqrt(0.84) * y[:, 1]
    found = gm.mmd_test(*(rows + 10 * rng.integers(3, size=rows.shape) for rows in (x, y)), estimator="auto")
    assert found.pvalue == 0.001 and found.settings["blocks"] > 1


@pytest.mark.parametrize("kernel", [gm.Gaussian([1, 2]), gm.Polynomial(), gm.Energy()])
def test_a_window_has_the_null_distribution_of_the_full_test(kernel, monkeypatch, rng):
    monkeypatch.setattr(drift, "REFERENCE_ROWS_PER_WINDOW_ROW", 1)
    monkeypatch.setattr(drift, "SIZE_STEP", 4)
    x, y = rng.normal(size=(5, 2)), rng.normal(1, size=(3, 2))
    labels = np.array([np.isin(range(8), subset) for subset in itertools.combinations(range(8), 5)])
    exact = naive_statistics(x, y, kernel, labels)
    found = gm.mmd_test(SampleSet(ArrayRows("x", x)), y, kernel=kernel, n_resamples=1500)
    gaps = np.abs(found.null_distribution[:, None] - exact)
    assert found.statistic == pytest.approx(exact[0], abs=1e-12) and gaps.min(axis=1).max() < 1e-12
    assert stats.chisquare(np.bincount(gaps.argmin(axis=1), minlength=56)).pvalue > 0.001


def test_a_large_window_stores_no_subsets_that_would_cost_many_plain_tests():
    reference = SampleSet(as_rows(np.zeros((20_000, 1)), "reference"))
    chosen = [drift.is_window(reference.section(0, size), reference, 999) for size in (50, 400, 1000)]
    assert chosen == [True, True, False]


def test_windows_share_the_references_work_at_the_right_level(rng):
    reference = gm.Reference(rng.normal(size=(600, 4)))
    assert gm.mmd_test(reference, rng.normal(1, size=(20, 4)), n_resamples=199).pvalue == 0.005
    stored = dict(reference.store.entries)
    windows = (rng.normal(size=(rng.integers(17, 30), 4)) for _ in range(200))
    pvalues = [gm.mmd_test(window, reference, n_resamples=199, rng=rng).pvalue for window in windows]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01 and reference.store.entries.keys() == stored.keys()
