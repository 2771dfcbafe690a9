import json

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm, uniform

import fastgm as gm

# Figure 1 of Theis, van den Oord and Bethge (2016): weight, mean and variance of each component.
COMPONENTS = np.array(
    [
        [0.012371, 0.544589, 0.152968, 0.519675],
        [0.050346, 0.833625, -0.376394, 0.383305],
        [0.008340, -1.632824, -0.118218, 0.490698],
        [0.020835, 0.035542, -1.627746, 0.398411],
        [0.013829, 3.748765, 0.892393, 0.344950],
        [0.000032, -3.735046, -0.958362, 0.808858],
        [0.281100, -0.352294, -1.661755, 0.270346],
        [0.226878, -0.146345, 3.159219, 0.252802],
        [0.163848, -1.329794, -0.851082, 0.355403],
        [0.222423, -0.205070, -0.719925, 0.310307],
    ]
)
SIGMAS = np.array([0.5, 1, 2, 4, 8]) / np.sqrt(2)
# Mean, standard deviation and minimum.
OPTIMA = {
    "kl": (-0.308, -0.090, 1.491, 0.9337),
    "mmd": (-0.402, -0.844, 1.120, 0.1547),
    "js": (-0.437, -1.079, 0.768, 0.1012),
    "reverse_kl": (-0.438, -1.082, 0.748, 0.3195),
}


def log_density(points):
    weight, x, y, variance = COMPONENTS.T[:, :, None]
    squared_distance = (points[:, 0] - x) ** 2 + (points[:, 1] - y) ** 2
    logs = np.log(weight / (2 * np.pi * variance)) - squared_distance / (2 * variance)
    return logs.max(axis=0) + np.log(np.exp(logs - logs.max(axis=0)).sum(axis=0))


def draw(rng, count):
    chosen = rng.choice(COMPONENTS, count, p=COMPONENTS[:, 0] / COMPONENTS[:, 0].sum())
    return chosen[:, 1:3] + np.sqrt(chosen[:, 3:]) * rng.normal(size=(count, 2))


@pytest.mark.parametrize("objective", OPTIMA)
def test_figure_1_from_the_density(objective):
    fit = gm.fit_gaussian_to_density(log_density, [(-8, 8)] * 2, objective=objective, sigma=SIGMAS)
    assert (*fit.mean, fit.std, fit.value) == pytest.approx(OPTIMA[objective], abs=0.003)
    if objective in ("js", "reverse_kl"):
        assert any(np.allclose(optimum.mean, (-0.145, 3.15), atol=0.02) for optimum in fit.optima[1:])
    json.dumps(fit.to_dict(), allow_nan=False)


@pytest.mark.parametrize("objective", OPTIMA)
def test_figure_1_from_samples_alone(rng, objective):
    fit = gm.fit_gaussian(draw(rng, 50_000), objective=objective, sigma=SIGMAS)
    assert (*fit.mean, fit.std) == pytest.approx(OPTIMA[objective][:3], abs=0.03)


@pytest.mark.parametrize("objective", OPTIMA)
@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1), (0, 1e-30)])
def test_objectives_agree_when_the_model_is_right(rng, objective, offset, scale):
    fit = gm.fit_gaussian(offset + scale * rng.normal(size=(4000, 3)), objective=objective)
    assert (*(fit.mean - offset) / scale, fit.std / scale) == pytest.approx((0, 0, 0, 1), abs=0.05)


def test_stretched_gaussian_has_closed_forms(rng):
    target = multivariate_normal([0, 0], [9, 1])
    samples = target.rvs(20_000, random_state=rng)
    forward = gm.fit_gaussian(samples, log_density=target.logpdf)
    assert (forward.std, forward.value) == pytest.approx((np.sqrt(5), np.log(5 / 3)), abs=0.03)
    reverse = gm.fit_gaussian(samples, objective="reverse_kl", log_density=target.logpdf)
    assert (reverse.std, reverse.value) == pytest.approx((np.sqrt(1.8), np.log(5 / 3)), abs=1e-4)


@pytest.mark.parametrize("objective", ["js", "reverse_kl"])
def test_finds_the_heaviest_of_several_tight_far_modes(rng, objective):
    centres = rng.choice([-1000, 0, 700, 2000], 4000, p=[0.2, 0.22, 0.2, 0.38])
    fit = gm.fit_gaussian(centres + rng.normal(0, 0.01, 4000), objective=objective)
    assert (*fit.mean, fit.std) == pytest.approx((2000, 0.01), abs=0.001)


@pytest.mark.parametrize("objective", ["js", "reverse_kl", "mmd"])
@pytest.mark.parametrize("count", [3000, 40_000])
def test_outliers_do_not_move_the_robust_fits(rng, objective, count):
    samples = np.vstack([rng.normal(size=(count, 2)), [[1e9, 1e9], [-1e5, 1e7], [500, 0]]])
    fit = gm.fit_gaussian(samples, objective=objective)
    assert (*fit.mean, fit.std) == pytest.approx((0, 0, 1), abs=0.05)


def test_column_on_another_scale(rng):
    fit = gm.fit_gaussian(rng.normal(size=(4000, 2)) * [1e6, 1], objective="reverse_kl")
    assert fit.std == pytest.approx(np.sqrt(2), abs=0.05)


def test_bounded_support(rng):
    samples = rng.random(1000)
    grid = np.linspace(-2, 3, 5001)
    stds = np.linspace(0.2, 0.4, 41)
    scores = [gm.js_from_probabilities(uniform.pdf(grid), norm.pdf(grid, 0.5, std)).value for std in stds]
    fit = gm.fit_gaussian(samples, objective="js", log_density=uniform.logpdf)
    assert (*fit.mean, fit.std, fit.value) == pytest.approx(
        (0.5, stds[np.argmin(scores)], min(scores)), abs=0.005
    )
    with pytest.raises(gm.InputError, match="infinite"):
        gm.fit_gaussian(samples, objective="reverse_kl", log_density=uniform.logpdf)


def test_bad_input(rng):
    with pytest.raises(gm.InputError, match="are equal"):
        gm.fit_gaussian(np.ones((50, 2)))
    with pytest.raises(gm.InputError, match="dequantize"):
        gm.fit_gaussian(rng.integers(3, size=(100, 2)), objective="js")
    with pytest.raises(gm.InputError, match="constant or dependent"):
        gm.fit_gaussian(rng.normal(size=(100, 2)) * [1, 0], objective="js")
    with pytest.raises(gm.InputError, match="sigma"):
        gm.fit_gaussian([0, 1, 2], objective="mmd", sigma=-1)
    with pytest.raises(gm.InputError, match="integrates to"):
        gm.fit_gaussian_to_density(log_density, [(-1, 1)] * 2)
