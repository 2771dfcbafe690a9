import math

import numpy as np
import pytest
from scipy.stats import norm, ttest_rel

import fastgm as gm


@pytest.mark.parametrize("interval", [(0, 1), (-1, 1), (0, 256)])
def test_uniform_model_costs_the_bit_depth_on_any_scale(rng, interval):
    data, log_density = rng.integers(32, size=(9, 2, 3)), -6 * math.log(interval[1] - interval[0])

    def log_prob(batch):
        assert batch.shape[1:] == (2, 3) and interval[0] <= batch.min() and batch.max() < interval[1]
        return np.full(len(batch), log_density)

    result = gm.discrete_log_likelihood(log_prob, data, bits=5, interval=interval, n_draws=3)
    assert result.value == pytest.approx(-6 * math.log(32))
    assert result.bits_per_dimension.value == pytest.approx(5)
    assert gm.bits_per_dimension(log_density, dimensions=6, bits=5, interval=interval).value == pytest.approx(
        5
    )
    with pytest.raises(gm.InputError, match="already includes"):
        gm.bits_per_dimension(result, dimensions=6)


def test_bits_per_dimension_formula(rng):
    logs = rng.normal(9000, 100, size=50)
    result = gm.bits_per_dimension(logs, dimensions=3072)
    assert result.value == pytest.approx(8 - logs.mean() / (3072 * math.log(2)))
    assert result.stderr == pytest.approx(logs.std(ddof=1) / math.sqrt(50) / (3072 * math.log(2)))


def test_bounds_rise_to_the_known_cell_masses(rng):
    model = norm(0.5, 0.12)
    data = np.floor(4 * model.rvs((2000, 2), random_state=rng)).clip(0, 3)
    exact = np.log(model.cdf((data + 1) / 4) - model.cdf(data / 4)).sum(axis=1)
    # E log q on a cell of width w is log q at its centre less w² / (24 sigma²).
    jensen = (model.logpdf((data + 0.5) / 4) - 1 / (16 * 24 * 0.12**2) - math.log(4)).sum(axis=1)
    one, few, many = (
        gm.discrete_log_likelihood(lambda x: model.logpdf(x).sum(axis=1), data, bits=2, n_draws=draws)
        for draws in (1, 4, 200)
    )
    assert one.value == one.jensen.value == pytest.approx(jensen.mean(), abs=3 * one.stderr)
    assert many.jensen.value == pytest.approx(jensen.mean(), abs=0.006)
    assert one.value < few.value < many.value == pytest.approx(exact.mean(), abs=0.006)
    assert few.value < exact.mean()


def test_batch_size_changes_nothing(rng):
    data = rng.integers(256, size=(101, 3), dtype=np.uint8)
    first, second = (
        gm.discrete_log_likelihood(lambda x: -1e4 * x.sum(axis=1), data, n_draws=3, batch_size=size)
        for size in (7, 1000)
    )
    np.testing.assert_array_equal(first.per_sample, second.per_sample)
    assert math.isfinite(first.value)


def test_zero_density_and_faulty_models():
    data = np.arange(10)
    assert gm.discrete_log_likelihood(lambda x: np.full(len(x), -np.inf), data).value == -math.inf
    with pytest.raises(gm.InputError, match="one value per sample"):
        gm.discrete_log_likelihood(np.mean, data)
    with pytest.raises(gm.InputError, match="row 7 of the result of log_prob has nan"):
        gm.discrete_log_likelihood(lambda x: np.where(x < 7 / 256, 0, np.nan), data, batch_size=3)


def test_comparison_is_a_paired_t_test(rng):
    second = rng.normal(0, 100, size=40)
    first = second + rng.normal(0.3, 1, size=40)
    result = gm.compare_log_likelihoods(first, second)
    assert result.value == pytest.approx(first.mean() - second.mean())
    assert result.pvalue == pytest.approx(ttest_rel(first, second).pvalue)
    assert result.share_better == pytest.approx(np.mean(first > second))
    same = gm.compare_log_likelihoods(first, first)
    assert (same.value, same.pvalue, same.share_better) == (0, 1, 0.5)
    assert gm.compare_log_likelihoods([0, 0], [0, -np.inf]).value == math.inf
    with pytest.raises(gm.InputError, match="undefined"):
        gm.compare_log_likelihoods([-np.inf, 0], [0, -np.inf])


def test_mixture(rng):
    logs = rng.normal(size=(3, 20))
    result = gm.mixture_log_likelihood(logs - 5000, weights=[1, 3, 0])
    np.testing.assert_allclose(result.per_sample + 5000, np.log([0.25, 0.75, 0] @ np.exp(logs)), atol=1e-11)
    noisy = gm.mixture_log_likelihood([logs[0], np.full(20, -np.inf)], weights=[0.01, 0.99])
    assert gm.compare_log_likelihoods(logs[0], noisy).value == pytest.approx(math.log(100))
    with pytest.raises(gm.InputError, match="3 models"):
        gm.mixture_log_likelihood(logs, weights=[1, 1])
    with pytest.raises(gm.InputError, match="for each model"):
        gm.mixture_log_likelihood(logs[0])
