import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import mannwhitneyu, norm

import fastgm as gm


def grids(seed, *sizes):
    rng = np.random.default_rng(seed)
    return [rng.integers(4, size=(size, 3)) for size in sizes]


def votes_for_first(distances, count):
    nearest = distances == distances.min(1, keepdims=True)
    return nearest[:, :count].sum(1) / nearest.sum(1)


def scipy_z(generated, holdout):
    less, greater = (
        mannwhitneyu(generated, holdout, False, side, method="asymptotic").pvalue
        for side in ("less", "greater")
    )
    return norm.ppf(less) if less < greater else norm.isf(greater)


@given(st.integers(0, 999), st.integers(2, 50), st.integers(2, 50))
def test_nn_accuracy_matches_leave_one_out(seed, n, m):
    real, generated = grids(seed, n, m)
    distances = cdist(*[np.concatenate([real, generated])] * 2)
    np.fill_diagonal(distances, np.inf)
    votes = votes_for_first(distances, n)
    result = gm.nn_accuracy(real, generated)
    assert result.value == pytest.approx((votes[:n].mean() + 1 - votes[n:].mean()) / 2)
    assert result.pooled == pytest.approx(np.r_[votes[:n], 1 - votes[n:]].mean())


def test_nn_accuracy_of_equal_copied_and_distant_sets(rng):
    real = rng.normal(size=(3000, 4))
    assert gm.nn_accuracy(real, rng.normal(size=(500, 4))).value == pytest.approx(0.5, abs=0.03)
    assert gm.nn_accuracy(np.ones(100), np.ones(100)).value == pytest.approx(0.5, abs=0.01)
    assert gm.nn_accuracy(real, real).value == 0
    assert gm.nn_accuracy(real, real + 100).value == 1


@given(st.integers(0, 999), st.integers(10, 60), st.integers(10, 60), st.integers(10, 30))
def test_memorization_matches_the_definitions(seed, n, m, held):
    train, generated, holdout = grids(seed, n, m, held)
    result = gm.memorization(train, generated, holdout=holdout)
    cross, own = cdist(generated, train), cdist(train, train)
    nearest, (first, second) = cross.argmin(1), np.sort(cross)[:, :2].T
    spacing = np.where(own > 0, own, np.inf).min(1)[nearest]
    np.fill_diagonal(own, np.inf)
    np.testing.assert_array_equal(result.nearest_index, nearest)
    np.testing.assert_allclose(result.nearest_distance, first)
    np.testing.assert_allclose(result.distance_ratio, first / np.maximum(second, 1e-9))
    np.testing.assert_allclose(result.spacing_ratio, first / spacing)
    assert result.authenticity == np.mean(first > own.min(1)[nearest])
    assert result.exact_copies == np.mean(first == 0)
    assert result.holdout.authenticity == gm.memorization(train, holdout).authenticity
    votes = votes_for_first(cdist(generated, np.concatenate([train, holdout])), n)
    assert result.closer_to_train_raw == pytest.approx(votes.mean())
    assert result.data_copying == pytest.approx(scipy_z(first, cdist(holdout, train).min(1)), abs=1e-6)


def test_near_copies_of_repeated_rows_are_found(rng):
    train = np.repeat(rng.normal(size=(200, 32)), 3, axis=0)
    generated = np.concatenate([train[:10], train[:30] + 0.01, rng.normal(size=(60, 32))])
    result = gm.memorization(train, generated)
    assert (result.exact_copies, result.near_copies) == (0.1, 0.4)
    assert result.closer_to_train is None


def test_unequal_sizes_leave_even_odds_with_a_fair_error(rng):
    results = [
        gm.memorization(
            rng.normal(size=(400, 6)), rng.normal(size=(600, 6)), holdout=rng.normal(size=(100, 6))
        )
        for _ in range(100)
    ]
    shares = [result.closer_to_train for result in results]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.015)
    claimed = np.mean([result.stderrs["closer_to_train"] for result in results])
    assert 0.85 < claimed / np.std(shares) < 1.3


def test_cells_find_copying_that_underfitting_elsewhere_hides(rng):
    def draw(count, spread=1.0):
        return [rng.normal(size=(count, 8)) * scale + 100 * cell for cell, scale in enumerate((1, spread, 1))]

    train, holdout, generated = draw(300), draw(150), draw(150, spread=3)
    generated[0], generated[2] = rng.normal(train[0][:150], 0.01), generated[2][:20]
    holdout[1] = holdout[1][:140]
    result = gm.memorization(
        np.concatenate(train), np.concatenate(generated), holdout=np.concatenate(holdout)
    )
    expected = [
        scipy_z(*(cdist(side[cell], train[cell]).min(1) for side in (generated, holdout))) for cell in (0, 1)
    ]
    assert abs(result.data_copying) < 3
    assert sorted(cell.z for cell in result.cells if cell.z is not None) == pytest.approx(expected)
    assert result.data_copying_by_cell == pytest.approx(np.average(expected, weights=[150, 140]))


def test_constant_columns_and_equal_rows_give_defined_values(rng):
    train, generated = rng.normal(size=(2, 60, 3))
    padded = [np.c_[rows, np.full(60, 7.0)] for rows in (train, generated)]
    np.testing.assert_allclose(
        gm.memorization(*padded).distance_ratio, gm.memorization(train, generated).distance_ratio
    )
    same = np.ones((40, 2))
    result = gm.memorization(same, same, holdout=same)
    assert (result.exact_copies, result.closer_to_train, result.data_copying) == (1, 0.5, 0)
    assert gm.memorization(same, same + 1).near_copies == 0


def test_a_holdout_that_overlaps_the_training_set_is_refused(rng):
    train, generated, fresh = rng.normal(size=(3, 600, 8))
    repeated = np.repeat(train[:200], 3, axis=0)
    for first, holdout in [
        (train, train),
        (train, train[:4]),
        (train, train[::-1].astype(np.float16)),
        (train, np.vstack([train[:150], fresh])),
        (repeated, repeated),
    ]:
        with pytest.raises(gm.InputError, match="% of the rows of holdout are in train"):
            gm.memorization(first, generated, holdout=holdout)


def test_a_few_leaked_rows_are_left_out_and_natural_repeats_stay(rng):
    train, generated, fresh = rng.normal(size=(3, 1000, 8))
    leaky = gm.memorization(train, generated, holdout=np.vstack([train[:60], fresh]))
    assert leaky.settings["holdout_left_out"] == 60
    assert leaky.data_copying == gm.memorization(train, generated, holdout=fresh).data_copying
    train, holdout = fresh[rng.integers(1000, size=(2, 800))]
    assert "holdout_left_out" not in gm.memorization(train, generated, holdout=holdout).settings
