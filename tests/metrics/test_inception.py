import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax

import fastgm as gm


def naive(chances):
    return np.exp(np.mean(np.sum(chances * np.log(chances / chances.mean(axis=0)), axis=1)))


@given(n=st.sampled_from([20, 37, 101, 17_000]), classes=st.integers(2, 9), splits=st.integers(1, 10))
def test_consecutive_splits_match_naive(n, classes, splits):
    logits = 3 * np.random.default_rng(0).normal(size=(n, classes))
    chances = softmax(logits, axis=1)
    expected = [naive(chances[i * n // splits : (i + 1) * n // splits]) for i in range(splits)]
    for predictions in logits, chances, log_softmax(logits, axis=1):
        result = gm.inception_score(predictions, splits=splits, shuffle=False)
        assert result.value == pytest.approx(np.mean(expected))
        assert result.std == pytest.approx(np.std(expected))
        assert result.unsplit == pytest.approx(naive(chances))


def test_class_sorted_rows_score_their_number_of_classes():
    one_hot = np.repeat(np.eye(10), 1000, axis=0)
    assert gm.inception_score(one_hot).value == pytest.approx(10, rel=0.01)
    assert gm.inception_score(np.where(one_hot, 0, -np.inf)).value == gm.inception_score(one_hot).value
    assert gm.inception_score(one_hot, shuffle=False).value == 1


def test_stderr_matches_the_spread_of_repeats(rng):
    results = [gm.inception_score(3 * rng.normal(size=(500, 5))) for _ in range(200)]
    spread = np.std([result.value for result in results])
    assert np.mean([result.stderr for result in results]) == pytest.approx(spread, rel=0.2)


def test_float16_probabilities_and_positive_logits(rng):
    logits = rng.normal(size=(200, 50))
    expected = gm.inception_score(logits).value
    assert gm.inception_score(softmax(logits, axis=1).astype(np.float16)).value == pytest.approx(
        expected, 1e-3
    )
    assert gm.inception_score(logits + 1000, kind="logits").value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        (np.ones((30, 4)), "row 0 of predictions sums to 4"),
        (np.arange(30), "one value per row"),
        (np.eye(5), "at least 20 rows"),
        ([[-1, 0]] * 29 + [[0, np.nan]], "row 29 of predictions has NaN"),
        ([[1, 0]] * 29 + [[0, np.inf]], "row 29 of predictions has infinity"),
    ],
)
def test_bad_input(predictions, message):
    with pytest.raises(gm.InputError, match=message):
        gm.inception_score(predictions)
