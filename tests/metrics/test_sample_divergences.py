import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import digamma

import fastgm as gm
from fastgm.cli import main

# Of unit Gaussians one unit apart, by quadrature.
TRUE_JS = 0.111421


def kth(distances, k):
    return np.sort(np.where(distances > 0, distances, np.inf), axis=1)[:, k - 1]


@given(st.integers(0, 999), st.integers(8, 60), st.integers(8, 60), st.integers(1, 6), st.integers(1, 4))
def test_kl_matches_the_formula(seed, n, m, width, k):
    p, q = np.split(np.random.default_rng(seed).normal(size=(n + m, width)), [n])
    expected = width * np.log(kth(cdist(p, q), k) / kth(cdist(p, p), k)).mean() + math.log(m / (n - 1))
    assert gm.kl_divergence(p, q, k=k).value == pytest.approx(expected, abs=1e-10)
    assert gm.reverse_kl_divergence(q, p, k=k).value == pytest.approx(expected, abs=1e-10)


@given(st.integers(0, 999), st.integers(8, 60), st.integers(1, 6), st.integers(1, 4))
def test_js_matches_the_formula(seed, n, width, k):
    p, q = np.random.default_rng(seed).normal(size=(2, n, width))
    q += 1
    counts = [(cdist(a, b) < kth(cdist(a, a), k)[:, None]).sum(axis=1) for a, b in ((p, q), (q, p))]
    expected = digamma(2 * n) - digamma(n) + digamma(k) - digamma(k + np.array(counts)).mean()
    expected = np.clip(expected, 0, math.log(2))
    assert gm.js_divergence(p, q, k=k).value == pytest.approx(expected, abs=1e-12)
    assert gm.js_distance(q, p, k=k).value == pytest.approx(math.sqrt(expected), abs=1e-6)


@pytest.mark.parametrize("width", [1, 5])
def test_unit_gaussians_one_unit_apart(rng, width):
    p, q = rng.normal(size=(2, 50_000, width))
    q[:, 0] += 1
    assert gm.kl_divergence(p, q).value == pytest.approx(0.5, abs=0.05)
    assert gm.js_divergence(p, q).value == pytest.approx(TRUE_JS, abs=0.01)


def test_direction_of_kl(rng):
    narrow, wide = rng.normal(0, 1, 30_000), rng.normal(0, 1.3, 30_000)
    assert gm.kl_divergence(narrow, wide, k=5).value == pytest.approx(
        math.log(1.3) + 0.5 / 1.69 - 0.5, abs=0.02
    )
    assert gm.reverse_kl_divergence(narrow, wide, k=5).value == pytest.approx(0.345 - math.log(1.3), abs=0.02)


def test_js_weighs_sorted_sets_of_unequal_size_equally(rng):
    p, q = np.sort(rng.normal(0, 1, 23_000)), rng.normal(1, 1, 4000)
    assert gm.js_divergence(p, q).value == pytest.approx(TRUE_JS, abs=0.02)
    assert gm.js_divergence(q, p).value == gm.js_divergence(p, q).value


def test_identical_and_disjoint_sets(rng):
    p = rng.normal(size=(1000, 2))
    assert gm.kl_divergence(p, p).value == pytest.approx(math.log(1000 / 999))
    assert gm.js_divergence(p, p).value == 0
    assert gm.js_divergence(p, p + 100).value == math.log(2)


@pytest.mark.parametrize("estimator", [gm.kl_divergence, gm.js_divergence])
def test_a_few_repeats_count_once(rng, estimator):
    p, q = rng.normal(size=(2, 500, 2))
    q += 1
    result = estimator(np.vstack([p, p[:20], p[:5]]), np.vstack([q, q[:10]]))
    assert result.value == pytest.approx(estimator(p, q).value)
    assert result.settings["repeats_left_out"] == 35


@pytest.mark.parametrize("estimator", [gm.kl_divergence, gm.js_divergence])
def test_bad_input(rng, estimator):
    smooth, discrete = rng.normal(size=(300, 2)), rng.integers(5, size=(300, 2))
    with pytest.raises(gm.InputError, match=r"q_samples repeat.*dequantize"):
        estimator(smooth, discrete)
    with pytest.raises(gm.InputError, match="at least 4 rows, but p_samples has 3"):
        estimator(smooth[:3], smooth, k=3)
    with pytest.raises(gm.InputError, match="row 300 of q_samples has NaN"):
        estimator(smooth, np.vstack([smooth, [np.nan, 0]]))


def test_command(rng, tmp_path, capsys):
    p, q = rng.normal(0, 1, 200), rng.normal(1, 2, 300)
    np.savez(tmp_path / "x.npz", p=p, q=q)
    assert (
        main(["divergence", f"{tmp_path}/x.npz:p", f"{tmp_path}/x.npz:q", "--kind", "reverse-kl", "--json"])
        == 0
    )
    assert json.loads(capsys.readouterr().out)["value"] == gm.kl_divergence(q, p).value


@pytest.mark.parametrize(("points", "share"), [(1, 0.09), (3, 0.4), (200, 0.09)])
def test_point_masses_that_the_data_lacks(rng, points, share):
    p, q = rng.normal(size=(2, 20_000, 2))
    count = round(share * len(q))
    q[:count] = q[rng.integers(points, size=count)]
    expected = gm.js_from_probabilities([0, 1], [share, 1 - share]).value
    assert gm.js_divergence(p, q).value == pytest.approx(expected, abs=0.005)
    assert gm.kl_divergence(p, q, k=5).value == pytest.approx(-math.log(1 - share), abs=0.02)
    assert gm.reverse_kl_divergence(p, q).value == math.inf


def test_shared_point_masses_and_chance_repeats(rng):
    p, q = rng.normal(size=(8000, 1)), rng.normal(1, 1, size=(16_000, 1))
    p[:4000], q[:4000] = 0, 0
    expected = 0.5 * math.log(0.5 / 0.25) + 0.5 * (math.log(0.5 / 0.75) + 0.5)
    assert gm.kl_divergence(p, q, k=5).value == pytest.approx(expected, abs=0.03)
    pool = rng.normal(size=(100_000, 2))
    p, q = (pool[rng.integers(len(pool), size=size)] for size in (2000, 8000))
    for estimator in (gm.kl_divergence, gm.reverse_kl_divergence, gm.js_divergence):
        result = estimator(p, q, k=5)
        assert abs(result.value) < 0.05 and "point_masses" not in result.settings


def test_estimates_that_the_rows_cannot_support_are_true_lower_bounds(rng):
    p, q = rng.normal(size=(2, 2000, 200))
    shift = np.eye(200)[0]
    line = rng.normal(size=(2, 2000, 1)) * np.ones(4)
    for first, second, truth, least in [
        (p, q + shift, 0.5, 0.2),
        (p, q, 0, 0),
        (p, 1.03 * q, 200 * (math.log(1.03) + 0.5 / 1.03**2 - 0.5), 0.08),
        (line[0], line[1] + 1, 0.5, 0.3),
        (p[:, :2], q[:, :2] + 8 * shift[:2], 32, 5),
    ]:
        result = gm.kl_divergence(first, second)
        assert result.settings["bound"] == "lower" and least <= result.value <= truth
    assert gm.js_divergence(p, q).value == 0 < gm.js_divergence(p, q + shift).value < TRUE_JS
    for estimator in (gm.js_divergence, gm.js_distance):
        assert estimator(p, q + shift).settings["bound"] == "lower"
    for estimator in (gm.kl_divergence, gm.js_divergence):
        assert "bound" not in estimator(p[:, :2], q[:, :2] + shift[:2]).settings


def test_command_prints_a_bound_as_one(rng, tmp_path, capsys):
    np.savez(tmp_path / "x.npz", p=rng.normal(size=(100, 30)), q=rng.normal(size=(100, 30)))
    assert main(["divergence", f"{tmp_path}/x.npz:p", f"{tmp_path}/x.npz:q"]) == 0
    assert "at least" in capsys.readouterr().out
