"""The same faults, through every function that the engine serves directly."""

import numpy as np
import pytest

import fastgm as gm

# Each with the name of its second argument.
CALLS = {
    "mmd": (gm.mmd2, "y"),
    "kid": (lambda x, y: gm.mmd2(x, y, kernel=gm.Polynomial()), "y"),
    "linear": (lambda x, y: gm.mmd2(x, y, estimator="linear"), "y"),
    "neighbors": (gm.nearest_neighbors, "data"),
    "cosine": (lambda x, y: gm.nearest_neighbors(x, y, metric="cosine"), "data"),
    "parzen": (lambda x, y: gm.parzen(x, y, sigma=0.1), "test"),
    "kernel_sum": (gm.kernel_sum, "data"),
}
pytestmark = pytest.mark.parametrize(("call", "name"), CALLS.values(), ids=CALLS)


@pytest.mark.parametrize("count", [10, 3000])
@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [(np.nan, "f4", "NaN in column 2"), (-np.inf, "f2", "infinity in column 2"), (1e200, "f8", ".*overflow")],
)
def test_a_bad_value_is_located(call, name, count, value, dtype, cause, rng):
    x, y = rng.normal(size=(2, count, 5)).astype(dtype)
    y[count - 3, 2] = value
    with pytest.raises(gm.InputError, match=f"row {count - 3} of {name} has {cause}"):
        call(x, y)


def test_unequal_widths_and_no_rows(call, name):
    with pytest.raises(gm.InputError, match=f"{name} has 3"):
        call(np.ones((5, 2)), np.ones((5, 3)))
    with pytest.raises(gm.InputError, match=f"{name} has no rows"):
        call(np.ones((5, 2)), np.ones((0, 2)))


def test_distances_that_underflow_are_refused_but_angles_are_not(call, name, rng):
    if call is CALLS["kid"][0]:
        pytest.skip("it takes no distances")
    rows = rng.normal(size=(2, 20, 3))
    if call is CALLS["cosine"][0]:
        np.testing.assert_allclose(call(*rows * 1e-170), call(*rows), rtol=1e-10)
        return
    with pytest.raises(gm.InputError, match="underflow"):
        call(*rows * 1e-170)
