import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import fastgm as gm

SCORES = ("precision", "recall", "density", "coverage")


def scores(result):
    return [getattr(result, name) for name in SCORES]


def within(rows):
    squared = cdist(rows, rows, "sqeuclidean")
    np.fill_diagonal(squared, np.inf)
    return squared


def assert_matches_definition(real, generated, k=5, ties="inclusive"):
    result = gm.prdc(real, generated, k=k, ties=ties)
    cross, own = cdist(real, generated, "sqeuclidean"), within(real)
    radii, other_radii = np.sort(own)[:, [k - 1]], np.sort(within(generated))[:, k - 1]
    inside = np.less_equal if ties == "inclusive" else np.less
    held = inside(cross, radii)
    edge = (k - (own < radii).sum(1, keepdims=True)) / ((own == radii).sum(1, keepdims=True) + 1)
    density = (held * np.where(cross == radii, edge, 1)).sum() / (k * len(generated))
    recalled = inside(cross, other_radii).any(1)
    assert scores(result) == pytest.approx([held.any(0).mean(), recalled.mean(), density, held.any(1).mean()])
    np.testing.assert_array_equal(result.ball_counts, held.sum(0))
    np.testing.assert_array_equal(result.is_precise, held.any(0))
    np.testing.assert_array_equal(result.is_covered, held.any(1))
    np.testing.assert_array_equal(result.is_recalled, recalled)
    with np.errstate(all="ignore"):
        realism = np.where(cross > 0, np.sqrt(radii / cross), np.inf).max(0)
    np.testing.assert_allclose(result.realism, realism, rtol=1e-12)


@given(
    st.integers(0, 999),
    st.integers(1, 6),
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 4),
    st.sampled_from(["inclusive", "strict"]),
)
def test_grids_with_repeated_rows_match_the_definition(seed, k, n, m, width, ties):
    rng = np.random.default_rng(seed)
    assert_matches_definition(
        rng.integers(3, size=(k + n, width)), rng.integers(4, size=(k + m, width)), k, ties
    )


@pytest.mark.parametrize("case", ["offset32", "offset64", "outlier", "clusters", "column", "float16"])
def test_hard_inputs_match_the_definition(rng, case):
    rows = rng.normal(size=(1400, 200))
    rows = {
        "offset32": (rows + 1000).astype(np.float32),
        "offset64": rows + 1e8,
        "clusters": rows * 1e-3 + 1e4 * rng.integers(3, size=(1400, 1)),
        "column": rows * np.r_[1e6, np.ones(199)],
        "outlier": rows * np.r_[1e9, np.ones(1399)][:, None],
        "float16": rows.astype(np.float16),
    }[case]
    rows.flags.writeable = False
    assert_matches_definition(rows[:797], rows[797:].astype(np.float64))


def test_equal_rows_and_coin_flips_score_one(rng):
    for real, generated in (np.ones((2, 300, 3)), rng.integers(2, size=(2, 1000, 1))):
        result = gm.prdc(real, generated)
        assert scores(result) == pytest.approx([1, 1, 1, 1], abs=0.01)


@pytest.mark.parametrize("k", [1, 5])
def test_tied_distances_leave_the_density_of_real_data_at_one(rng, k):
    densities = [gm.prdc(*rng.integers(2, size=(2, 1000, 30)), k=k).density for _ in range(5)]
    assert np.mean(densities) == pytest.approx(1, abs=0.04)


def test_tight_cloud_is_precise_without_recall(rng):
    real = rng.normal(size=(500, 8))
    result = gm.prdc(real, real[0] + 1e-3 * rng.normal(size=(500, 8)))
    assert result.precision == 1 and result.recall < 0.01


def test_drop_in_equals_the_prdc_package(rng):
    package = pytest.importorskip("prdc")
    real, fake = rng.normal(size=(2, 300, 16))
    options = {"real_features": real, "fake_features": fake + 0.2, "nearest_k": 3}
    assert gm.compute_prdc(**options) == pytest.approx(package.compute_prdc(**options))


def test_known_answers(dinov2):
    real, test = dinov2["train"][:5000], dinov2["test"]
    assert scores(gm.prdc(real, test[:5000], ties="strict")) == pytest.approx(
        [0.8292, 0.8284, 1.00436, 0.9698]
    )
    half = test[dinov2["test_labels"] < 5]
    assert scores(gm.prdc(real, half, ties="strict")) == pytest.approx([0.8282, 0.8090, 0.97172, 0.9362])


def test_result_pickles_and_refuses_realism_of_changed_rows(rng):
    real, generated = rng.normal(size=(2, 50, 3))
    result = gm.prdc(real, generated)
    twin = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(twin.realism >= 1, result.is_precise)
    result = gm.prdc(real, generated)
    generated += 1
    with pytest.raises(gm.InputError, match="has changed"):
        _ = result.realism


@pytest.mark.parametrize("metric", ["prdc", "nn_accuracy", "memorization"])
def test_bad_input_is_named(rng, metric):
    good, bad = rng.normal(size=(2, 30, 3))
    bad[17, 1] = np.nan
    for first, second, message in [
        (good, bad, "row 17 of generated has NaN"),
        (bad, good, "row 17 of (real|train) has NaN"),
        (good, good[:, :2], "3 features but generated has 2"),
        (good, good[:0], "generated has no rows"),
        (good[:1], good, "real|train"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            getattr(gm, metric)(first, second)


def test_bad_options_are_named(rng):
    rows = rng.normal(size=(30, 3))
    with pytest.raises(gm.InputError, match="k=5 exceeds the 4 other rows of generated"):
        gm.prdc(rows, rows[:5])
    with pytest.raises(gm.InputError, match="ties must be"):
        gm.prdc(rows, rows, ties="loose")
