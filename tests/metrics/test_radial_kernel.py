"""Users' own kernels, and kernels called on arrays."""

import functools
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import as_rows
from fastgm.data.sample_sets import SampleSet
from tests import naive, promises
from tests.hard_inputs import HARD_INPUTS, hard_pair

FUNCTIONS = {
    "cauchy": lambda s: 1 / (1 + s / 9),
    "matern": lambda s: (1 + np.sqrt(s) / 3) * np.exp(-np.sqrt(s) / 3),
    "powers": lambda s: (
        (1 + s) ** -0.3 - s**0.35 + np.maximum(2 - s, 0) ** 2 + (2 + s) ** -1.5 - np.log(1 + s)
    ),
    "wide": lambda s: (1 + s / 1e5) ** -0.5,
    "box": lambda s: (s <= 16) * 1.0,
}


@functools.cache
def radial(name):
    kernel = gm.RadialKernel(FUNCTIONS[name])
    vars(kernel)["naive"] = FUNCTIONS[name]
    return kernel


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values(name):
    distances = np.r_[0, np.geomspace(1e-100, 1e100, 999), np.linspace(0, 9, 1000)]
    np.testing.assert_allclose(
        radial(name)([0], distances)[0], FUNCTIONS[name](distances**2), rtol=1e-13, atol=1e-15
    )


@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=5)
@given(st.sampled_from(sorted(set(HARD_INPUTS) - {"tiny", "huge"})), st.integers(2, 40))
def test_promises(fast_formats, name, data, width):
    x, y = hard_pair(data, 301, 257, width)
    if naive.mmd2(x, y, radial(name))[1] > 1e-150:
        promises.check_mmd(x, y, radial(name))
    promises.check_kernel_sum(x, y, radial(name))


def test_every_estimator_agrees_with_the_built_in_kernel(rng):
    x, y = rng.normal(size=(2, 200, 3))
    kernels = gm.RadialKernel(lambda squared: math.exp(-squared / 8)), gm.Gaussian(2)
    for call in [
        *(
            functools.partial(gm.mmd2, x, y, estimator=name)
            for name in ("biased", "auto", "linear", "block", "anytime")
        ),
        functools.partial(gm.mmd_test, x, y, n_resamples=9),
        lambda kernel: gm.BlockMMD(kernel=kernel).update(x, y).compute(),
        lambda kernel: gm.evaluate(x, y, metrics="mmd", kernel=kernel)["mmd"],
    ]:
        ours, built_in = (call(kernel=kernel).value for kernel in kernels)
        assert ours == pytest.approx(built_in, rel=1e-9)


def test_an_edit_is_never_served_from_stored_work(tiny_tasks, tmp_path, rng):
    x, y = rng.normal(size=(2, 1100, 3))
    real, table = SampleSet(as_rows(x, "x")), np.ones(2)
    with gm.config(checkpoint=tmp_path):
        for table[1] in (1.0, 2.0, 1.0):
            found = gm.mmd2(real, y, kernel=gm.RadialKernel(lambda s: np.exp(-s / (2 * table[1] ** 2))))
            assert abs(found.value - naive.mmd2(x, y, gm.Gaussian(table[1]))[0]) < 0.01 * found.stderr
    assert len(real.store.entries) == 2 and len(list(tmp_path.iterdir())) == 6


def test_it_travels_to_another_process():
    kernels = [gm.RadialKernel(FUNCTIONS[name]) for name in ("box", "matern")]
    script = "import pickle, sys; print([(k, k([0], [3]).item()) for k in pickle.load(sys.stdin.buffer)])"
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(kernels), capture_output=True, check=True
    )
    assert done.stdout.decode().strip() == str([(k, k([0], [3]).item()) for k in kernels])


def raises_when_far(squared):
    if squared > 4:
        raise ValueError
    return 1.0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s: naive.flat(s), "cannot be compiled"),
        (lambda s, t: s, "cannot be compiled"),
        (lambda s: (s, s), "cannot be compiled"),
        (2.0, "must be a Python function"),
        (lambda s: 1 / s, "finite at distance 0"),
        (lambda s: np.exp(np.sqrt(4 - s)), "undefined on this data"),
        (raises_when_far, "undefined on this data"),
    ],
)
def test_bad_functions(function, message):
    with pytest.raises(gm.InputError, match=message) as caught:
        gm.mmd2(range(5), range(6), kernel=gm.RadialKernel(function))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "kernel", [gm.Gaussian(), gm.Laplace([1, 2]), gm.InverseMultiquadric(2), gm.Polynomial(), gm.Energy()]
)
def test_any_kernel_can_be_called(kernel, rng):
    x, y = rng.normal(size=(7, 3)), rng.normal(size=(5, 3))
    resolved = gm.mmd2(x, y, kernel=kernel).kernel
    np.testing.assert_allclose(kernel(x, y), naive.kernel_matrix(resolved, x, y), rtol=1e-12)
    np.testing.assert_allclose(kernel(x), naive.kernel_matrix(resolved, x, x), rtol=1e-12)
    with pytest.raises(gm.InputError, match="too large"):
        kernel(np.zeros(20_000))
