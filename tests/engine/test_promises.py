"""Every accuracy promise on every kind of hard input."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import as_rows
from fastgm.data.sample_sets import SampleSet
from fastgm.engine.sums.log_sums import log_sums
from tests import naive, promises
from tests.hard_inputs import HARD_INPUTS, UNLIKE_INPUTS, hard_pair, unlike_pair

every_input = pytest.mark.parametrize("name", HARD_INPUTS)
widths = pytest.mark.parametrize("width", [2, 67])
pytestmark = pytest.mark.usefixtures("fast_formats")


def kernels_for(rows, name):
    sigma = promises.median_distance(rows)
    kernels = [gm.Gaussian(sigma), gm.Gaussian([sigma / 8, 30 * sigma]), gm.Laplace(sigma), gm.Energy()]
    kernels.append(gm.InverseMultiquadric(sigma / 4))
    return kernels if name in ("huge", "outlier beyond float32") else [*kernels, gm.Polynomial()]


@every_input
@widths
def test_neighbors(name, width):
    queries, data = hard_pair(name, 211, 1009, width)
    promises.check_neighbors(queries, data, 7)
    promises.check_neighbors(data, None, 3)


@every_input
@widths
def test_mmd(name, width):
    x, y = hard_pair(name, 401, 307, width)
    for kernel in kernels_for(x, name):
        promises.check_mmd(x, y, kernel)
    promises.check_mmd(x, y, gm.Gaussian(), "biased")


def kernel_of_width(kind, sigma):
    polynomials = {"cubic": gm.Polynomial(3, sigma**-2), "shifted square": gm.Polynomial(2, sigma**-2, 0.3)}
    return polynomials.get(kind) or getattr(gm, kind)(sigma)


KINDS = ["Gaussian", "Laplace", "InverseMultiquadric", "cubic", "shifted square"]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(name=st.sampled_from(sorted(UNLIKE_INPUTS)), exponent=st.floats(-2, 3), width=st.integers(2, 40))
def test_mmd_at_any_bandwidth(kind, name, exponent, width):
    x, y = unlike_pair(name, 500, 450, width)
    kernel = kernel_of_width(kind, promises.median_distance(x) * 10**exponent)
    if naive.mmd2(x, y, kernel)[1] > 1e-150:
        promises.check_mmd(x, y, kernel)
    promises.check_kernel_sum(x, y, kernel)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("medians", [3, 12, 50, 1000])
def test_mmd_of_so_many_rows_that_the_error_is_small(kind, medians):
    # Few distinct rows let the truth be computed from their counts, and are the worst case for rounding.
    rng, count = np.random.default_rng(0), 6000
    points = unlike_pair("low rank", 300, 300, 12)
    points = [np.concatenate([each, -each]) for each in points]
    x, y = (rng.permutation(np.repeat(each, count // 600, axis=0)) for each in points)
    kernel = kernel_of_width(kind, medians * promises.median_distance(x))
    within = [naive.kernel_matrix(kernel, each, each) for each in points]
    truth = sum((count * matrix.mean() - matrix.diagonal().mean()) / (count - 1) for matrix in within)
    truth -= 2 * naive.kernel_matrix(kernel, *points).mean()
    found = gm.mmd2(x, y, kernel=kernel)
    assert abs(found.value - truth) <= max(1e-5 * abs(truth), 0.01 * found.stderr, 1e-15)


def test_a_wide_kernel_on_unlike_sets(rng):
    x, y = rng.normal(size=(12000, 32)), rng.normal(size=(12000, 2)) @ rng.normal(size=(2, 32))
    found = gm.mmd2(x, y, kernel=gm.InverseMultiquadric(400.0))
    assert found.value == pytest.approx(8.966e-8, abs=0.01 * found.stderr)


@pytest.mark.parametrize(("sigma", "reused"), [(8.0, True), (400.0, False)])
def test_self_sums_of_version_1_are_reused_only_where_they_were_right(sigma, reused):
    x, y = unlike_pair("low rank", 1500, 1500, 32)
    real, kernel = SampleSet(as_rows(x, "x")), gm.InverseMultiquadric(sigma)
    expected = gm.mmd2(real, y, kernel=kernel).value
    ((key, entry),) = real.store.entries.items()
    real.store.entries.clear()
    real.store.entries[key.removesuffix("/wide")] = entry | {"mean": entry["mean"] + 1}
    assert gm.mmd2(real, y, kernel=kernel).value == pytest.approx(expected + reused, rel=1e-12)


@pytest.mark.parametrize("name", ["far tight clusters", "rare distant cluster", "near copies"])
def test_bandwidth_on_the_scale_of_the_nearest_rows(name):
    x, y = hard_pair(name, 1201, 1201, 19)
    sigma = float(np.median(naive.neighbors(x, y, 1)[0]))
    promises.check_mmd(x, y, gm.Gaussian(sigma))
    promises.check_kernel_sum(x, y, gm.Gaussian(sigma))


@every_input
@widths
def test_parzen(name, width):
    test, samples = hard_pair(name, 131, 2003, width)
    for share in (0.003, 0.1, 1):
        promises.check_parzen(samples, test, share * promises.median_distance(samples))


@every_input
@pytest.mark.parametrize("width", [8, 300])
@pytest.mark.parametrize("leave_out", [False, True])
def test_narrow_and_wide_windows_together(name, width, leave_out):
    queries, data = hard_pair(name, 67, 1009, width)
    queries = data[::15] if leave_out else queries
    sigmas = np.array([1e-4, 0.003, 0.03, 0.1, 1]) * promises.median_distance(data)
    found = log_sums(as_rows(queries, "queries"), as_rows(data, "data"), sigmas, skip_copies=leave_out)
    expected = [naive.log_sums(queries, data, sigma, leave_out) for sigma in sigmas]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-4)


@every_input
@widths
def test_kernel_sum(name, width, rng):
    queries, data = hard_pair(name, 131, 503, width)
    weights = np.c_[rng.normal(size=503), np.arange(503) == 7]
    for kernel in kernels_for(data, name):
        promises.check_kernel_sum(queries, data, kernel)
        promises.check_kernel_sum(queries, data, kernel, weights)


@every_input
def test_float64_precision(name):
    x, y = hard_pair(name, 101, 203, 13)
    with gm.config(precision="float64"):
        for kernel in kernels_for(x, name):
            promises.check_kernel_sum(x, y, kernel, tolerance=1e-12)
            value, magnitude = naive.mmd2(x, y, kernel)
            assert abs(gm.mmd2(x, y, kernel=kernel).value - value) <= 1e-12 * magnitude


@given(
    name=st.sampled_from(sorted(HARD_INPUTS)),
    n=st.integers(3, 200),
    m=st.integers(3, 300),
    width=st.integers(1, 140),
    k=st.integers(1, 300),
    seed=st.integers(0, 1000),
)
def test_any_shape_in_many_small_tasks(tiny_tasks, name, n, m, width, k, seed):
    x, y = hard_pair(name, n, m, width, seed)
    sigma = promises.median_distance(y)
    promises.check_neighbors(x, y, min(k, m))
    promises.check_neighbors(y, None, min(k, m - 1))
    promises.check_neighbors(y, None, 2)
    promises.check_mmd(x, y, gm.Gaussian(sigma))
    promises.check_parzen(y, x, sigma / 20)
    promises.check_kernel_sum(x, y, gm.Gaussian(sigma))


def test_images_too_wide_for_plain_int32_sums(rng):
    images = np.repeat(rng.choice(np.uint8([0, 255]), (30, 256, 256, 1)), 3, axis=3)
    images[:8], images[8] = 255, 0
    images[:8, 0, 0, 0] = np.arange(8)
    promises.check_neighbors(images[:12], images[4:], 3)
    promises.check_mmd(images[::2], images[1::2], gm.Gaussian())


@pytest.mark.parametrize("scale", [1e4, 1e6, 1e8])
@pytest.mark.parametrize("seed", range(4))
def test_far_rows_that_are_near_each_other(scale, seed):
    x, y = hard_pair("normal", 1500, 1500, 32, seed)
    x[:60] *= scale
    y[:20] = x[:20] + np.linspace(0, 1, 20)[:, None]
    y[20:60] *= scale
    promises.check_mmd(x, y, gm.Gaussian())


def test_equal_terms_do_not_make_float32_drift(rng):
    data, queries = 1.0 * (rng.random((2, 300, 3072)) < 0.02)
    queries[7::50] = np.linspace(0.1, 0.6, 6)[:, None]
    promises.check_kernel_sum(queries, data, gm.Gaussian(3))
    promises.check_parzen(data, queries, 3)


def test_extreme_bandwidths(rng):
    x = rng.normal(size=(300, 32))
    promises.check_parzen(x * 1e-150, x * 1.1e-150, 3e-152)
    assert np.isfinite([gm.parzen(x, x, sigma=1e308).value, gm.parzen(x, x * 1e150, sigma=1e-3).value]).all()
    with pytest.raises(gm.InputError, match="underflows"):
        gm.parzen(x * 1e-153, x * 1e-153, sigma=3e-155)
