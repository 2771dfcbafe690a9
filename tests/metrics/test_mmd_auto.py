"""The auto estimator, on sets that are small but take the route of large ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import as_rows
from fastgm.data.sample_sets import SampleSet
from fastgm.metrics.mmd import anytime
from fastgm.metrics.mmd.auto import blocks, estimate
from fastgm.metrics.mmd.estimate import mmd_estimates, prepare_mmd
from tests import naive
from tests.hard_inputs import HARD_INPUTS, hard_pair


@pytest.fixture
def always_sampled(monkeypatch):
    monkeypatch.setattr(estimate, "fixed_work", lambda *_: 0)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 128)
    monkeypatch.setattr(estimate, "RESIDUAL_ROWS", 512)


def embeddings(rng, count, width=48):
    """Rectified classes with a decaying spectrum, sorted by class."""
    centres = np.random.default_rng(1).normal(size=(10, width)) / 2
    rows = centres[np.sort(rng.integers(10, size=count))] + rng.normal(size=(count, width))
    return np.maximum(rows * np.linspace(1, 0.5, width) + 0.5, 0)


def with_far_rows(rows, size):
    rows[[5, 700, 1500]] *= size
    rows[9] = rows[5] * 1.001
    return rows


CASES = {
    "equal": lambda rng, x, y: (x, y),
    "shifted": lambda rng, x, y: (x, y + 0.3),
    "scaled": lambda rng, x, y: (x, y * 1.5),
    "unequal sizes": lambda rng, x, y: (x, y[::12]),
    "all copies": lambda rng, x, y: (x, x.copy()),
    "a few copies": lambda rng, x, y: (x, np.concatenate([y, x[::300]])),
    "collapsed": lambda rng, x, y: (x, y[rng.integers(50, size=len(y)) * 40]),
    "outliers": lambda rng, x, y: (with_far_rows(x, 6), y),
    "far outliers": lambda rng, x, y: (with_far_rows(x, 1e6), with_far_rows(y, 1e4)),
    "heavy tails": lambda rng, x, y: [
        rows / np.sqrt(rng.chisquare(12, (len(rows), 1)) / 12) for rows in (x, y)
    ],
    "offset": lambda rng, x, y: (x + 100, y + 100),
}


def gaps(x, y, kernel, seeds):
    full = gm.mmd2(x, y, kernel=kernel)
    found = [gm.mmd2(x, y, kernel=kernel, estimator="auto", rng=seed) for seed in range(seeds)]
    return full, found, np.array([(each.value - full.value) / full.stderr for each in found])


@pytest.mark.parametrize("kernel", [gm.Gaussian(), gm.Polynomial()], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_within_a_tenth_of_the_standard_error(always_sampled, case, kernel, rng):
    x, y = CASES[case](rng, embeddings(rng, 3001), embeddings(rng, 2500))
    full, found, off = gaps(x, y, kernel, 3)
    assert np.sqrt(np.mean(off**2)) < 0.1 and found[0].settings["share_of_pairs"] < 0.7
    assert found[0].stderr == pytest.approx(full.stderr, rel=0.1)
    assert np.linalg.norm(found[0]._influence.real - full._influence.real) < 0.2 * full.stderr


@settings(max_examples=12)
@given(
    st.sampled_from(sorted(HARD_INPUTS)),
    st.sampled_from([gm.Gaussian(), gm.Energy(), gm.Laplace(), gm.InverseMultiquadric()]),
    st.integers(1, 70),
)
def test_hard_inputs(always_sampled, name, kernel, width):
    x, y = hard_pair(name, 1100, 900, width)
    found = gm.mmd2(x, y, kernel=kernel, estimator="auto")
    value, size = naive.mmd2(x, y, found.kernel)
    assert abs(found.value - value) <= max(0.3 * found.stderr, 1e-12 * size)


def test_it_is_unbiased_however_poor_the_surrogate(always_sampled, monkeypatch, rng):
    monkeypatch.setattr(estimate, "AIM", 10)
    monkeypatch.setattr(estimate, "LIMIT", 100)
    _, _, off = gaps(embeddings(rng, 700, 3), embeddings(rng, 600, 3) + 0.2, gm.Gaussian([0.5, 1]), 40)
    assert off.std() > 0.05 and abs(off.mean()) < 3 * off.std() / np.sqrt(len(off))


def test_small_sets_and_narrow_kernels_get_the_full_pass(request, rng):
    x, y = embeddings(rng, 1500), embeddings(rng, 1400)
    for kernel in (gm.Gaussian(), gm.Gaussian(1.0)):
        full, (found,), _ = gaps(x, y, kernel, 1)
        assert (found.value, found.stderr, found.settings["share_of_pairs"]) == (full.value, full.stderr, 1)
        request.getfixturevalue("always_sampled")


@pytest.mark.parametrize("function", [gm.kid, gm.cmmd, gm.energy_distance])
def test_named_scores(always_sampled, function, rng):
    x, y = embeddings(rng, 3000), embeddings(rng, 2500) + 0.1
    full, found = function(x, y), function(x, y, estimator="auto")
    assert abs(found.value - full.value) < 0.3 * full.stderr and found.settings["share_of_pairs"] < 0.5
    assert found._influence.stderr == pytest.approx(full.stderr, rel=0.25)


def test_threads_shards_and_stored_work_change_no_bit(always_sampled, monkeypatch, tmp_path, rng):
    monkeypatch.setattr(blocks, "MOST_TASK_ROWS", 400)
    x, y = embeddings(rng, 3000).astype(np.float32), embeddings(rng, 2500)
    for number, shard in enumerate(np.array_split(x, 7)):
        np.save(tmp_path / f"{number}.npy", shard)
    kernels = [gm.Gaussian(5.0), gm.Polynomial(3, 0.02), gm.Gaussian(1.0)]
    with gm.config(threads=1):
        expected = [gm.mmd2(x, y, kernel=kernel, estimator="auto").value for kernel in kernels]
    real = SampleSet(as_rows(tmp_path, "x"))
    prepare_mmd(real, kernels, estimator="auto")
    stored = set(real.store.entries)
    with gm.config(threads=3):
        found = mmd_estimates(real, as_rows(y, "y"), kernels, estimator="auto")
    assert [each.value for each in found] == expected and set(real.store.entries) == stored


@pytest.mark.parametrize("options", [{"rtol": 1e-3}, {"time_budget": 1e4}])
def test_anytime_takes_the_shortcut_when_tiles_would_take_longer(always_sampled, monkeypatch, options, rng):
    monkeypatch.setattr(anytime, "fixed_work", lambda *_: 1e7)
    monkeypatch.setattr(anytime, "MOST_PART_ROWS", 100)
    x, y = embeddings(rng, 3000), embeddings(rng, 3000)
    full, found = gm.mmd2(x, y), gm.mmd2(x, y, estimator="anytime", **options)
    assert found.settings["stopped_by"] == "converged" and found.settings["share_of_pairs"] < 0.2
    assert abs(found.value - full.value) < 0.3 * full.stderr


def test_anytime_stops_when_more_pairs_cannot_help(monkeypatch, rng):
    monkeypatch.setattr(anytime, "fixed_work", lambda *_: 1e7)
    monkeypatch.setattr(anytime, "MOST_PART_ROWS", 100)
    x, y = rng.normal(size=(3000, 2)), rng.normal(1, size=(3000, 2))
    full, found = (
        gm.mmd2(x, y, kernel=gm.Gaussian(0.3), **options)
        for options in ({}, {"estimator": "anytime", "rtol": 1e-6})
    )
    assert found.settings["stopped_by"] == "converged" and found.settings["share_of_pairs"] < 0.5
    assert (
        found.stderr == pytest.approx(full.stderr, rel=0.05) and abs(found.value - full.value) < full.stderr
    )


@pytest.mark.parametrize(("shift_a", "shift_b"), [(0, 0), (0, 0.15), (0.4, 0.45)])
@pytest.mark.parametrize(("n", "m"), [(40, 160), (120, 50)])
def test_paired_differences_have_honest_errors(n, m, shift_a, shift_b, rng):
    differences, errors = [], []
    for _ in range(150):
        x = rng.normal(size=(n, 8))
        a, b = (
            gm.mmd2(x, rng.normal(shift, size=(m, 8)), kernel=gm.Gaussian(4)) for shift in (shift_a, shift_b)
        )
        first, second = a._influence, b._influence
        differences.append(b.value - a.value)
        errors.append(
            np.sqrt(((first.real - second.real) ** 2).sum() + first.own_variance + second.own_variance)
        )
    assert 0.8 < np.mean(errors) / np.std(differences) < 1.3
