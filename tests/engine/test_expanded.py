"""Float32 tiles as |x|² + |y|² - 2 x·y: their error model, and the sums that use them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.sums import rounding
from fastgm.tiles.expanded import ExpandedPacking
from tests import naive, promises
from tests.hard_inputs import HARD_INPUTS, hard_pair

# Rows whose terms are equal, or nearly vanish beside another, and so round the same way at every step.
PATTERNS = {
    "constant": lambda width: np.ones(width),
    "alternating": lambda width: (-1.0) ** np.arange(width),
    "one hot": lambda width: np.eye(1, width)[0],
    "one large": lambda width: np.r_[1, np.full(width - 1, 2e-4)],
}


def excess(x, y):
    """Each entry's error over the model's."""
    lanes, rows = as_rows(x, "x"), as_rows(y, "y")
    frame = choose_frame(rows)
    lengths = lengths_of(lanes, frame)
    packing = ExpandedPacking.about(frame, rows.width, np.median(lengths))
    truth = naive.squared_distances(y, x) * frame.unit * frame.unit
    model = rounding.Rounding(packing, lengths, lengths_of(rows, frame).max())
    return np.abs(pair_matrix(packing, lanes, rows) - truth) / model.of_squared_distance(truth)


@pytest.mark.parametrize("name", sorted(set(HARD_INPUTS) - {"outlier beyond float32"}))
def test_the_model_holds_on_hard_inputs(name):
    assert excess(*hard_pair(name, 70, 101, 200)).max() < 1


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("width", [96, 784, 4000])
def test_the_model_holds_where_terms_are_equal(name, width, rng):
    rows = rng.uniform(-1, 1, (101, 1)) * PATTERNS[name](width)
    assert excess(rows[:70], rows).max() < 1


@given(st.integers(1, 70), st.integers(2, 60), st.integers(1, 200))
def test_any_shape(n, m, width):
    assert excess(*hard_pair("normal", n, m, width)).max() < 1


@pytest.fixture
def expanded_lanes(monkeypatch, tiny_tasks):
    """Short passes may be expanded too. Counts the lanes that are."""
    counts, lanes = [], ExpandedPacking.lanes
    monkeypatch.setattr(rounding, "LEAST_EXPANDED_WORK", 0)
    monkeypatch.setattr(ExpandedPacking, "lanes", lambda *job: counts.append(len(job[1])) or lanes(*job))
    return counts


@pytest.mark.parametrize("sigma", [1.5, 2, 4])
def test_wide_windows_on_digits(mnist, expanded_lanes, sigma):
    samples, test = mnist["train"][:300] / 255, mnist["test"][:200] / 255
    promises.check_parzen(samples, test, sigma)
    assert sum(expanded_lanes) > len(test)
    promises.check_kernel_sum(test, samples, gm.Gaussian(sigma))


@pytest.mark.parametrize("name", ["normal", "near copies", "coin flips", "pixels", "outlier", "sorted"])
@pytest.mark.parametrize("share", [0.08, 0.2])
def test_promises_hold(expanded_lanes, name, share):
    test, samples = hard_pair(name, 130, 301, 100)
    sigma = share * promises.median_distance(samples)
    promises.check_parzen(samples, test, sigma)
    promises.check_kernel_sum(test, samples, gm.Gaussian(sigma))
    assert expanded_lanes
