import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy, multivariate_normal, norm

import fastgm as gm


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)), max_size=8))
def test_counts_match_scipy(pairs):
    p, q = np.array([(1, 0), (2, 7), (0, 0), *pairs]).T
    assert gm.kl_from_probabilities(p, q).value == entropy(p, q) == math.inf
    assert gm.reverse_kl_from_probabilities(p, q).value == pytest.approx(entropy(q, p))
    assert gm.kl_from_probabilities(p, q + 1).value == pytest.approx(entropy(p, q + 1))
    assert gm.js_distance_from_probabilities(p, q).value == pytest.approx(jensenshannon(p, q))
    assert gm.js_from_probabilities(p / p.sum(), q).value == pytest.approx(jensenshannon(p, q) ** 2)


def test_equal_nearly_equal_and_disjoint():
    assert gm.js_from_probabilities([1, 0], [0, 1]).value == math.log(2)
    assert gm.js_distance_from_probabilities([1e308, 1e308], [1, 1]).value == 0
    near = gm.js_distance_from_probabilities([0.5, 0.5], [0.5 + 1e-9, 0.5 - 1e-9])
    assert near.value == pytest.approx(1e-9 / math.sqrt(2), rel=1e-5, abs=0)


def log_densities(rng, p, q, n, m):
    from_p, from_q = p.rvs(n, random_state=rng), q.rvs(m, random_state=rng)
    return p.logpdf(from_p), q.logpdf(from_p), p.logpdf(from_q), q.logpdf(from_q)


def js_by_quadrature(p, q):
    def integrand(x):
        a, b = p.pdf(x), q.pdf(x)
        return (a * math.log(2 * a / (a + b)) + b * math.log(2 * b / (a + b))) / 2

    return quad(integrand, -15, 15)[0]


@pytest.mark.parametrize("width", [1, 5])
def test_unit_gaussians_one_unit_apart(rng, width):
    p, q = multivariate_normal(np.zeros(width)), multivariate_normal(np.eye(width)[0])
    logs, js = log_densities(rng, p, q, 50_000, 50_000), js_by_quadrature(norm(), norm(1))
    for result, truth in [
        (gm.kl_from_log_densities(*logs[:2]), 0.5),
        (gm.reverse_kl_from_log_densities(*logs[2:]), 0.5),
        (gm.js_from_log_densities(*logs), js),
        (gm.js_distance_from_log_densities(*logs), math.sqrt(js)),
    ]:
        assert abs(result.value - truth) < 4 * result.stderr < 0.05


def test_estimates_are_centred_and_their_errors_calibrated(rng):
    p, q = norm(), norm(1, 2)
    repeats, js = [log_densities(rng, p, q, 300, 700) for _ in range(300)], js_by_quadrature(p, q)
    for estimate, truth in [
        (lambda *logs: gm.kl_from_log_densities(*logs[:2]), math.log(2) - 0.25),
        (lambda *logs: gm.reverse_kl_from_log_densities(*logs[2:]), 2 - math.log(2)),
        (gm.js_from_log_densities, js),
        (gm.js_distance_from_log_densities, math.sqrt(js)),
    ]:
        values, errors = np.array([(r.value, r.stderr) for r in (estimate(*logs) for logs in repeats)]).T
        assert abs(values.mean() - truth) < 4 * values.std() / math.sqrt(len(values))
        assert errors.mean() == pytest.approx(values.std(), rel=0.15)


def test_zero_mass_and_extreme_logs():
    own, never = np.full(3, -1e5), np.full(3, -np.inf)
    result = gm.kl_from_log_densities(own, never)
    assert (result.value, result.stderr) == (math.inf, None)
    assert gm.js_from_log_densities(own, never, never, own).value == pytest.approx(math.log(2))
    assert gm.js_from_log_densities(own, 2 * own, 2 * own, own).value == pytest.approx(math.log(2))
    assert gm.js_distance_from_log_densities(own, own, own, own).value == 0


@pytest.mark.parametrize(
    ("function", "p", "q", "message"),
    [
        ("kl_from_probabilities", [1, -1], [1, 1], "row 1 of p has -1"),
        ("kl_from_probabilities", [1, 1], [0, 0], "q is zero everywhere"),
        ("js_from_probabilities", [1, 1], [1, 1, 1], "same outcomes"),
        ("js_from_probabilities", ["a"], [1], "real numbers"),
        ("kl_from_log_densities", [0, 0], [0, np.nan], "row 1 of log_q_at_p has nan"),
        ("kl_from_log_densities", [0, -np.inf], [0, 0], "row 1 of log_p_at_p has -inf"),
        ("kl_from_log_densities", [0, 0], [0], "same samples"),
        ("kl_from_log_densities", np.eye(2), np.eye(2), "one log-density per sample"),
        ("kl_from_log_densities", [], [], "empty"),
        ("kl_from_log_densities", [-3.0] * 20, [-0.5] * 20, "not normalised"),
    ],
)
def test_bad_input(function, p, q, message):
    with pytest.raises(gm.InputError, match=message):
        getattr(gm, function)(p, q)
