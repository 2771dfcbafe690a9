import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.metrics import blocks
from fastgm.metrics.moments import overlap


def naive(x, y):
    """From the centred rows themselves, so no covariance is formed or factorised."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    x, y = x - x[0], y - x[0]
    a, b = ((rows - rows.mean(axis=0)) / np.sqrt(len(rows) - 1) for rows in (x, y))
    means = np.square(x.mean(axis=0) - y.mean(axis=0)).sum()
    return means + np.square(a).sum() + np.square(b).sum() - 2 * scipy.linalg.svdvals(a @ b.T).sum()


def moments_of(rows):
    return rows.mean(axis=0), np.cov(rows.T)


@given(n=st.integers(2, 60), m=st.integers(2, 60), width=st.integers(1, 30), rank=st.integers(1, 30))
def test_matches_naive_at_any_rank(n, m, width, rank):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, width)), rng.normal(size=(m, width))
    assert gm.frechet_distance(x, y).value == pytest.approx(naive(x, y), rel=1e-10)


def test_matches_the_matrix_square_root(rng):
    x, y = rng.normal(size=(500, 20)), rng.gamma(2, size=(400, 20))
    (mean_x, cov_x), (mean_y, cov_y) = moments_of(x), moments_of(y)
    result = gm.frechet_distance(x, y)
    assert result.mean_term == pytest.approx(np.square(mean_x - mean_y).sum())
    assert result.covariance_term == pytest.approx(
        np.trace(cov_x + cov_y - 2 * scipy.linalg.sqrtm(cov_x @ cov_y))
    )


HARD = {
    "few rectified rows": lambda rng: np.maximum(rng.normal(size=(100, 2048)), 0),
    "three distinct rows": lambda rng: np.tile(rng.normal(size=(3, 40)), (50, 1)),
    "constant columns": lambda rng: np.hstack([rng.normal(size=(200, 5)), np.full((200, 5), 0.1)]),
    "float32 offset": lambda rng: (rng.normal(size=(300, 512)) + 1000).astype(np.float32),
    "float64 offset": lambda rng: rng.normal(size=(300, 50)) + 1e8,
    "float16": lambda rng: (300 * rng.normal(size=(300, 50))).astype(np.float16),
    "column on another scale": lambda rng: rng.normal(size=(300, 4)) * [1e6, 1, 1, 1e-6],
    "outlier": lambda rng: np.vstack([np.full(8, 1e7) * rng.random(), rng.normal(size=(300, 8))]),
    "far clusters": lambda rng: rng.normal(size=(300, 8)) * 1e-3 + 1e4 * rng.integers(2, size=(300, 1)),
    "huge": lambda rng: rng.normal(size=(50, 4)) * 1e140,
    "tiny": lambda rng: rng.normal(size=(50, 4)) * 1e-140,
    "eigenvalue route": lambda rng: rng.normal(size=(700, 520)),
    "steep spectrum": lambda rng: rng.normal(size=(700, 520)) * np.logspace(0, -9, 520),
}


@pytest.mark.parametrize("kind", HARD)
def test_hard_inputs(rng, kind):
    x, y = HARD[kind](rng), HARD[kind](rng)
    x.flags.writeable = y.flags.writeable = False
    value = gm.frechet_distance(x, y).value
    assert value == pytest.approx(naive(x, y), rel=1e-8, abs=0)
    assert gm.frechet_distance(x, y.astype(np.float64)).value == value
    assert 0 <= gm.frechet_distance(x, x).value <= 1e-13 * x.astype(float).var(axis=0).sum()


def test_equal_rows(rng):
    point, cloud = np.full((30, 3), 0.1), rng.normal(size=(30, 3))
    assert gm.frechet_distance(point, point).value == 0
    assert gm.frechet_distance(point, cloud).value == pytest.approx(naive(point, cloud))
    assert gm.frechet_distance((np.zeros(3), np.zeros((3, 3))), (np.ones(3), np.eye(3))).value == 6


def test_few_large_images_need_no_covariance(rng):
    x, y = rng.integers(256, size=(2, 6, 256, 256, 3), dtype=np.uint8)
    assert gm.frechet_distance(x, y).value == pytest.approx(naive(x.reshape(6, -1), y.reshape(6, -1)))


def test_every_kind_of_argument_agrees(rng, tmp_path):
    x, y = rng.normal(size=(2, 90, 6))
    mean, covariance = moments_of(x)
    np.savez(tmp_path / "stats.npz", mu=mean, sigma=covariance)
    np.save(tmp_path / "rows.npy", x)
    files = [tmp_path / "stats.npz", tmp_path / "rows.npy"]
    for real in *files, (mean, covariance), gm.Moments(x), gm.Moments(x).compute():
        assert gm.frechet_distance(real, y).value == pytest.approx(naive(x, y), rel=1e-12)
        assert gm.frechet_distance(y, real).value == pytest.approx(naive(x, y), rel=1e-12)
    assert gm.frechet_distance((x[0], x[1]), y).value == pytest.approx(naive(x[:2], y))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-6)])
def test_singular_stored_covariance(rng, dtype, tolerance):
    x, y = np.maximum(rng.normal(size=(40, 200)), 0), rng.normal(size=(300, 200))
    x[:, 3] = 0
    stored = tuple(moment.astype(dtype) for moment in moments_of(x))
    assert gm.frechet_distance(stored, y).value == pytest.approx(naive(x, y), rel=tolerance)


def test_reference_with_pixels_and_feature_moments(rng, tmp_path):
    pixels, other = rng.integers(256, size=(2, 20, 4, 4, 3), dtype=np.uint8)
    features, generated = rng.normal(size=(2, 50, 6))
    path = tmp_path / "reference.npz"
    np.savez(path, pixels, mu=features.mean(axis=0), sigma=np.cov(features.T))
    for samples in other, generated:
        with pytest.raises(gm.InputError, match="both images and the moments"):
            gm.frechet_distance(path, samples)
    with pytest.raises(gm.InputError, match="6 features but generated has 48"):
        gm.frechet_distance(f"{path}:mu", other)
    assert gm.frechet_distance(f"{path}:mu", generated).value == pytest.approx(naive(features, generated))
    assert gm.frechet_distance(f"{path}:arr_0", other).value == gm.frechet_distance(pixels, other).value


@pytest.mark.parametrize(
    ("real", "message"),
    [
        (np.empty((0, 2)), "real has no rows"),
        (np.ones((1, 2)), "at least 2 rows, but real has 1"),
        (np.eye(3), "real has 3 features but generated has 2"),
        ([[0, 1], [2, 3], [4, np.nan]], "row 2 of real has NaN"),
        ((np.zeros(2), np.eye(3)), r"not \(d,\) and \(d, d\)"),
        ((np.zeros(2), [[1, 2], [2, 1]]), "negative eigenvalue"),
        ((np.zeros(2), -np.eye(2)), "negative eigenvalue"),
        ((np.zeros(2), [[1, 0.5], [0, 1]]), "not symmetric"),
        ((np.full(2, np.nan), np.eye(2)), "NaN or infinity"),
        ((np.full(2, 1e200), np.eye(2)), "overflows"),
    ],
)
def test_bad_input(real, message):
    with pytest.raises(gm.InputError, match=message):
        gm.frechet_distance(real, np.eye(2))


def test_covariance_too_large_for_memory():
    images = np.broadcast_to(np.uint8(0), (10**6, 1024, 1024, 3))
    with pytest.raises(gm.InputError, match=r"second moments of real .* too much"):
        gm.frechet_distance(images, images)


def test_known_answers(dinov2):
    real, test = gm.Moments(dinov2["train"][:5000]), dinov2["test"]
    assert gm.frechet_distance(real, test[:5000]).value == pytest.approx(11.446290, abs=1e-6)
    assert gm.frechet_distance(real, test[dinov2["test_labels"] < 5]).value == pytest.approx(
        22.021200, abs=1e-6
    )


def test_few_wide_rows_need_no_float64_copy(rng, monkeypatch):
    monkeypatch.setattr(overlap, "MOST_HELD_VALUES", 10_000)
    monkeypatch.setattr(overlap, "BLOCK_VALUES", 2**16)
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 2**16)
    x, y = rng.normal(5, 1, size=(2, 40, 50_000)).astype(np.float32)
    expected = gm.frechet_distance(gm.Moments(x), y[:30]).value
    tracemalloc.start()
    result = gm.frechet_distance(x, y[:30])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2 and result.stderr > 0
    assert result.value == expected == pytest.approx(naive(x, y[:30]), rel=1e-10)
    y[17, 40_000] = np.inf
    with pytest.raises(gm.InputError, match="row 17 of generated has infinity"):
        gm.frechet_distance(x, y)


def test_two_batches_are_not_taken_for_moments(rng):
    x, y = rng.normal(size=(2, 64, 6))
    assert gm.frechet_distance([x[:40], x[40:]], y).value == gm.frechet_distance(x, y).value
