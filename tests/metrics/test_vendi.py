import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm


@given(n=st.integers(1, 50), width=st.integers(1, 50), scale=st.sampled_from([1e-300, 1, 1e140]))
def test_matches_the_full_similarity_matrix(n, width, scale):
    rows = np.random.default_rng(0).normal(size=(n, width))
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    expected = np.exp(scipy.stats.entropy(np.linalg.eigvalsh(unit @ unit.T).clip(0)))
    assert gm.vendi_score(rows * scale).value == pytest.approx(expected, rel=1e-10)


def test_counts_distinct_directions_across_blocks():
    assert gm.vendi_score(np.ones((9, 4), np.float16)).value == pytest.approx(1)
    assert gm.vendi_score(np.repeat(255 * np.eye(5, dtype=np.uint8), 8000, axis=0)).value == pytest.approx(5)


@pytest.mark.parametrize(("value", "cause"), [(0, "is zero"), (np.nan, "has NaN")])
def test_bad_row(value, cause):
    rows = np.ones((20_000, 3))
    rows[17_000] = value
    with pytest.raises(gm.InputError, match=f"row 17000 of samples {cause}"):
        gm.vendi_score(rows)
