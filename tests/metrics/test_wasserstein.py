import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.metrics import wasserstein


def naive(x, y, directions):
    """Both sets repeated to one size, which makes the transport one to one."""
    size = math.lcm(len(x), len(y))
    a, b = (np.sort(s.astype(float) @ directions, axis=0).repeat(size // len(s), axis=0) for s in (x, y))
    return np.sqrt(np.mean((a - b) ** 2))


@given(
    n=st.integers(1, 30),
    m=st.integers(1, 30),
    width=st.integers(1, 70),
    scale=st.sampled_from([1e-100, 1, 1e100]),
    ties=st.booleans(),
)
def test_matches_the_definition(n, m, width, scale, ties):
    rng = np.random.default_rng(n)
    x, y, directions = (
        rng.normal(size=(n, width)),
        rng.normal(1, size=(m, width)),
        rng.normal(size=(width, 7)),
    )
    x, y = (scale * (s.round() if ties else s) for s in (x, y))
    result = gm.sliced_wasserstein(x, y, projections=directions)
    assert result.value == pytest.approx(naive(x, y, directions), rel=1e-12, abs=0)
    assert result.mind.value == pytest.approx(3 * width * result.value**2, rel=1e-12, abs=0)


@pytest.mark.parametrize("gap", [1, 1e-2, 1e-4])
def test_float32_keeps_six_digits_far_from_the_origin_and_near_a_copy(rng, monkeypatch, gap):
    monkeypatch.setattr(wasserstein, "LEAST_FLOAT32_WORK", 0)
    x, directions = rng.normal(100, size=(2000, 40)).astype(np.float32), rng.normal(size=(40, 30))
    y = (x + gap * rng.normal(size=x.shape)).astype(np.float32)
    found = gm.sliced_wasserstein(x, y, projections=directions).value
    assert found == pytest.approx(naive(x, y, directions), rel=1e-6)


def test_agrees_with_pot(rng, monkeypatch):
    for backend in ("PYTORCH", "JAX", "TENSORFLOW"):  # Importing them takes seconds.
        monkeypatch.setenv(f"POT_BACKEND_DISABLE_{backend}", "1")
    ot = pytest.importorskip("ot")
    x, y, directions = rng.normal(size=(101, 5)), rng.random((57, 5)), rng.normal(size=(5, 20))
    expected = ot.sliced_wasserstein_distance(x, y, projections=directions)
    assert gm.sliced_wasserstein(x, y, projections=directions).value == pytest.approx(expected, rel=1e-12)


def test_a_shift_costs_its_length_over_the_root_of_the_width(rng):
    x = rng.normal(size=(50, 16))
    result = gm.sliced_wasserstein(x, x + 1)
    assert 0 < abs(result.value - 1) < 3 * result.projection_stderr < 0.1
    assert gm.sliced_wasserstein(x, x[::-1]).value < 1e-14


def test_groups_bound_the_memory_and_threads_change_no_bit(rng, monkeypatch):
    x, y = rng.normal(size=(2, 20_000, 4))
    whole = gm.sliced_wasserstein(x, y, projections=100)
    monkeypatch.setattr(wasserstein, "GROUP_BYTES", 2**21)
    tracemalloc.start()
    with gm.config(threads=1, memory="16MB"):
        one = gm.sliced_wasserstein(x, y, projections=100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with gm.config(threads=3):
        three = gm.sliced_wasserstein(x, y, projections=100)
    assert peak < 100 * 40_000 * 8 / 3
    assert (one.value, one.stderr) == (three.value, three.stderr)
    assert one.value == pytest.approx(whole.value, rel=1e-12)


@pytest.mark.parametrize("m", [300, 170])
def test_the_standard_error_matches_fresh_draws(rng, m):
    results = [
        gm.sliced_wasserstein(rng.normal(size=(300, 4)), rng.normal(0.3, 1.5, (m, 4)), projections=20)
        for _ in range(200)
    ]
    for estimates in (results, [result.mind for result in results]):
        spread = np.std([each.value for each in estimates], ddof=1)
        assert np.mean([each.stderr for each in estimates]) == pytest.approx(spread, rel=0.15)


def test_bad_input():
    x = np.ones((9, 3))
    for projections in (0, np.ones((2, 5)), np.full((3, 5), np.nan)):
        with pytest.raises(gm.InputError, match="projections must be"):
            gm.sliced_wasserstein(x, x, projections=projections)
    with pytest.raises(gm.InputError, match="row 0 of y has NaN"):
        gm.sliced_wasserstein(x, x * np.nan)
