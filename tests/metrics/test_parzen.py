import numpy as np
import pytest

import fastgm as gm
from tests import naive, promises


@pytest.mark.parametrize(("sigma", "expected"), [(0.17, 242.44853), (0.2, 230.79249), (1, -740.97839)])
def test_mnist_values(mnist, sigma, expected):
    result = gm.parzen(mnist["train"][:10_000] / 255, mnist["test"] / 255, sigma=sigma)
    assert result.value == pytest.approx(expected, abs=1e-4)
    assert sigma != 0.17 or result.stderr == pytest.approx(2.05, abs=0.005)


def test_high_dimensions_and_distant_points(rng):
    samples, test = rng.random((2, 500, 784))
    test[0] += 1e9
    promises.check_parzen(samples, test, 0.2)


@pytest.mark.parametrize("width", [1, 5, 100])
def test_auto_finds_the_best_sigma_on_validation_rows(width, rng):
    samples, validation, test = rng.normal(size=(3, 300, width)) * 1e3
    result = gm.parzen(samples, test, validation=validation)
    grid = result.sigma * np.geomspace(0.3, 3, 101)
    best = grid[np.argmax([naive.parzen(samples, validation, sigma).mean() for sigma in grid])]
    assert result.sigma == pytest.approx(best, rel=0.025)
    assert result.settings["chosen_by"] == "validation on 300 rows"
    assert gm.parzen(samples, test * 5, validation=validation).sigma == result.sigma


def test_candidates_are_scored_by_leaving_out_each_row_and_its_copies(fast_formats, rng):
    samples = rng.normal(size=(200, 20))[rng.integers(200, size=300)]
    result = gm.parzen(samples, samples[:5], sigma=[0.01, 0.9, 5])
    for sigma, score in result.candidates.items():
        others = [samples[(samples != row).any(axis=1)] for row in samples]
        scores = [
            naive.parzen(rest, [row], sigma) + np.log(len(rest) / 299)
            for rest, row in zip(others, samples, strict=True)
        ]
        assert score == pytest.approx(np.mean(scores), abs=1e-4)
    assert result.sigma == 0.9


def test_samples_drawn_with_replacement_do_not_collapse_sigma(mnist, rng):
    samples, test = mnist["train"][rng.integers(3000, size=3000)] / 255, mnist["test"][:1000] / 255
    assert gm.parzen(samples, test).value > gm.parzen(samples, test, validation=test).value - 3


@pytest.mark.parametrize("sigma", ["auto", [1, 2]])
def test_sigma_cannot_be_chosen_from_one_distinct_row(sigma):
    with pytest.raises(gm.InputError, match="sigma cannot be chosen"):
        gm.parzen(np.ones((9, 2)), np.zeros((3, 2)), sigma=sigma)
