import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

import fastgm as gm


@given(bits=st.integers(1, 32), interval=st.sampled_from([(0, 1), (-1, 1), (0, 256)]))
def test_noise_is_uniform_within_each_cell(bits, interval):
    levels = np.random.default_rng(1).integers(2**bits, size=(50, 4, 5))
    points = gm.dequantize(levels, bits=bits, interval=interval)
    noise = (points - interval[0]) / (interval[1] - interval[0]) * 2**bits - levels
    assert 0 <= noise.min() < noise.max() < 1
    assert kstest(noise.ravel(), "uniform").pvalue > 0.01


@pytest.mark.parametrize("bits", [1, 5, 8])
def test_reduction_keeps_the_leading_bits(bits):
    levels = np.arange(256, dtype=np.uint8).reshape(4, 8, 8)
    np.testing.assert_array_equal(gm.reduce_bit_depth(levels, bits=bits), levels >> (8 - bits), strict=True)


@pytest.mark.parametrize("value", [0.5, -1, 256, np.nan])
def test_data_must_be_levels(value):
    with pytest.raises(gm.InputError, match="row 1 of data has"):
        gm.dequantize([[0, 1], [2, value]])


def test_bad_options():
    with pytest.raises(gm.InputError, match="exceeds from_bits"):
        gm.reduce_bit_depth([1], bits=9)
    with pytest.raises(gm.InputError, match="interval"):
        gm.dequantize([1], interval=(1, 0))
