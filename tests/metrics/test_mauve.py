import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from scipy.stats import entropy

import fastgm as gm
from fastgm.data import as_rows, batches
from fastgm.metrics import k_means
from fastgm.metrics.fidelity.mauve import area, divergence_curve, precision_and_recall
from fastgm.metrics.fidelity.pooled_cells import principal_rows


def naive_mauve(p, q):
    mixtures = [w * p + (1 - w) * q for w in np.linspace(1e-6, 1 - 1e-6, 25)]
    points = np.array(
        [(1, 0), *((np.exp(-5 * entropy(q, r)), np.exp(-5 * entropy(p, r))) for r in mixtures), (0, 1)]
    )
    x, y = points.T
    return (np.trapezoid(y[::-1], x[::-1]) + np.trapezoid(x, y)) / 2


def modes(rng, count, kept=10):
    return 8 * np.eye(12)[rng.integers(kept, size=count)] + rng.normal(size=(count, 12))


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=20))
def test_the_area_follows_the_definition(counts):
    p, q = np.array([(1, 2), *counts], float).T
    p, q = p / p.sum(), q / q.sum()
    assert area(divergence_curve(p, q)) == pytest.approx(naive_mauve(p, q), abs=1e-12)


def test_known_answers(rng):
    x = rng.normal(size=(300, 6))
    assert gm.mauve(x, rng.permutation(x)).value == 1
    assert gm.mauve(x[:, 0], rng.permutation(x[:, 0])).value == 1
    assert gm.mauve(np.ones((30, 3)), np.ones((40, 3))).value == 1
    assert gm.mauve(x + 30, x[:200] - 30).value == pytest.approx(0.0040720963, abs=1e-10)
    precision, recall = precision_and_recall(np.array([1.0, 0]), np.array([0.5, 0.5]))
    assert (precision[500], recall[500]) == pytest.approx((0.5, 0.5))


@pytest.mark.parametrize("shape", [(700, 20), (30, 90), (50, 2), (300, 200)])
def test_the_components_hold_nine_tenths_of_the_variance(rng, shape):
    x = rng.normal(size=shape) * np.geomspace(1, 0.05, shape[1]) + 3
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    left, values, _ = np.linalg.svd(unit - unit.mean(axis=0), full_matrices=False)
    kept = np.argmax(np.cumsum(values**2) >= 0.9 * np.sum(values**2)) + 1
    rows = principal_rows(as_rows(x, "x"))
    found, expected = pdist(rows.read(0, len(rows))), pdist((left * values)[:, :kept])
    assert rows.width == kept
    np.testing.assert_allclose(found / found.mean(), expected / expected.mean(), atol=1e-4)


@given(st.integers(1, 60), st.integers(1, 40))
def test_a_step_of_k_means_moves_centres_to_their_cells_means(seed, entries):
    x = np.random.default_rng(seed).normal(size=(50, 3))
    starts = np.vstack([x[:3], [99, 99, 99], x[3:6]])
    nearest = cdist(x, starts).argmin(axis=1)
    expected = [x[nearest == cell].mean(axis=0) if cell != 3 else starts[3] for cell in range(7)]
    with mock.patch.object(k_means, "SUMMED_ENTRIES", entries):
        centres, _ = k_means.k_means(as_rows(x, "x"), starts.copy(), 1)
    np.testing.assert_allclose(centres, expected, atol=1e-14)


def test_dropped_modes_lower_recall_and_not_precision(rng):
    result = pickle.loads(pickle.dumps(gm.mauve(modes(rng, 1000), modes(rng, 800, kept=5))))
    assert result.value == pytest.approx(naive_mauve(result.real_histogram, result.generated_histogram))
    assert len(result.real_histogram) == 80
    precision, recall = result.precision_recall_curve
    assert precision[-1] > 0.97
    assert 0.45 < recall[0] < 0.65


def test_neither_threads_nor_spilling_change_a_bit(rng, monkeypatch):
    x, y = modes(rng, 4000), modes(rng, 3000, kept=9)
    with gm.config(threads=1):
        expected = gm.mauve(x, y)
    monkeypatch.setattr(batches, "SEGMENT_BYTES", 10_000)
    with gm.config(threads=3):
        found = gm.mauve(x, y)
    assert (found.value, found.stderr) == (expected.value, expected.stderr)


@pytest.mark.parametrize(("kept", "shift"), [(7, 0), (10, 0.5)])
def test_the_standard_error_does_not_understate_fresh_draws(rng, kept, shift):
    results = [gm.mauve(modes(rng, 400), modes(rng, 400, kept) + shift, rng=rng) for _ in range(60)]
    spread = np.std([result.value for result in results], ddof=1)
    assert 0.85 < np.mean([result.stderr for result in results]) / spread < 2.5


def test_bad_input(rng):
    x = rng.normal(size=(30, 3))
    with pytest.raises(gm.InputError, match="row 5 of generated is zero"):
        gm.mauve(x, x * (np.arange(30) != 5)[:, None])
    with pytest.raises(gm.InputError, match="more than the 60 rows"):
        gm.mauve(x, x, cells=61)


def test_in_evaluate(rng):
    x, y = modes(rng, 300), modes(rng, 300, kept=5)
    report = gm.evaluate(x, y, metrics=["mauve", "sliced_wasserstein", "mind"], projections=50)
    distance = gm.sliced_wasserstein(x, y, projections=50)
    expected = {"mauve": gm.mauve(x, y), "sliced_wasserstein": distance, "mind": distance.mind}
    assert report.scalars() == {name: estimate.value for name, estimate in expected.items()}
