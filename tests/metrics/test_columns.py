import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fastgm import config
from fastgm.errors import InputError
from fastgm.metrics.columns.compare import compare_columns, mean_scores
from fastgm.metrics.columns.result import ColumnType

LEVELS = [f"level {code}" for code in range(300)]
TYPES = [ColumnType(name) for name in ("normal", "skewed", "sparse", "gaps")] + [
    ColumnType(name, "category", LEVELS, len(LEVELS)) for name in ("few", "many")
]


def awkward(rng, count):
    """Related columns with heavy tails, ties, rare values and missing ones."""
    z = rng.normal(size=(count, 6)) + rng.normal(size=(count, 1))
    return np.column_stack(
        [
            z[:, 0] * 1e-9 + 1,
            np.exp(3 * z[:, 1]),
            np.where(z[:, 2] > 3, z[:, 2], 0),
            np.where(z[:, 0] > 1.5, np.nan, np.round(z[:, 3])),
            np.where(z[:, 1] > 2, np.nan, np.digitize(z[:, 4], [-1, 0, 3])),
            np.minimum(np.floor(np.exp(1.5 * z[:, 5] + 1)), 299),
        ]
    )


def total_variation(first, second):
    a, b = Counter(first), Counter(second)
    return sum(abs(a[key] / len(first) - b[key] / len(second)) for key in a | b) / 2


def naive_pair(real, generated, pair):
    if not any(TYPES[index].is_categorical for index in pair):
        whole = [each[:, pair][~np.isnan(each[:, pair]).any(axis=1)] for each in (real, generated)]
        if any((np.ptp(each, axis=0) == 0).any() for each in whole):
            return np.nan
        return 1 - abs(np.subtract(*(np.corrcoef((each - each[0]).T)[0, 1] for each in whole))) / 2

    def key(row, index):
        if np.isnan(row[index]) or TYPES[index].is_categorical:
            return str(row[index])
        edges = np.linspace(np.nanmin(real[:, index]), np.nanmax(real[:, index]), 11)[1:-1]
        return int((row[index] >= edges).sum())

    return 1 - total_variation(*([tuple(key(row, i) for i in pair) for row in s] for s in (real, generated)))


def smallest_adjusted(result):
    return min(each["adjusted_pvalue"] for each in result.columns + result.pairs)


@given(st.integers(20, 60), st.integers(20, 60), st.integers(0, 1000))
def test_scores_match_naive_ones(n, m, seed):
    rng = np.random.default_rng(seed)
    real, generated = awkward(rng, n), awkward(rng, m)
    result = compare_columns(real, generated, TYPES)
    for kind, found, *sides in zip(TYPES, result.columns, real.T, generated.T, strict=True):
        x, y = (each[~np.isnan(each)] for each in sides)
        gap = total_variation(x, y) if kind.is_categorical else stats.ks_2samp(x, y, method="asymp").statistic
        assert found["score"] == pytest.approx(1 - gap, abs=1e-12)
        assert [sum(found["histogram"][side]) for side in ("real", "generated")] == [len(x), len(y)]
    pairs = list(itertools.combinations(range(6), 2))
    expected = [naive_pair(real, generated, list(pair)) for pair in pairs]
    np.testing.assert_allclose([result.pair_scores[pair] for pair in pairs], expected, atol=1e-9)
    assert result.pair_trends == pytest.approx(np.nanmean(expected))
    assert mean_scores(real, generated, TYPES)["pair_trends"].value == result.pair_trends
    json.dumps(result.to_dict(), allow_nan=False)


@pytest.mark.filterwarnings("ignore")
def test_scores_match_sdmetrics(rng):
    single = pytest.importorskip("sdmetrics.single_column")
    paired, pandas = pytest.importorskip("sdmetrics.column_pairs"), pytest.importorskip("pandas")
    cells = awkward(rng, 900), awkward(rng, 700)
    result = compare_columns(*cells, TYPES)
    real, generated = (pandas.DataFrame(each, columns=[kind.name for kind in TYPES]) for each in cells)
    for kind, found in zip(TYPES, result.columns, strict=True):
        metric = single.TVComplement if kind.is_categorical else single.KSComplement
        assert found["score"] == pytest.approx(
            metric.compute(real[kind.name], generated[kind.name]), abs=1e-5
        )
    for pair in result.pairs:
        sides = real[pair["names"]].copy(), generated[pair["names"]].copy()
        numbers = [name for name in pair["names"] if name not in ("few", "many")]
        if len(numbers) == 2:
            expected = paired.CorrelationSimilarity.compute(*sides)
        else:
            expected = paired.ContingencySimilarity.compute(*sides, continuous_column_names=numbers)
        assert pair["score"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("n", "m"), [(300, 300), (2000, 40), (40, 2000)])
def test_false_alarms_are_as_rare_as_promised(rng, n, m):
    results = [compare_columns(awkward(rng, n), awkward(rng, m), TYPES, errors=False) for _ in range(60)]
    assert sum(smallest_adjusted(result) < 0.05 for result in results) <= 4
    for group in ("columns", "pairs"):
        assert (
            np.mean([each["pvalue"] < 0.05 for result in results for each in getattr(result, group)]) < 0.06
        )


def test_sparse_wide_arrays_raise_no_alarm(rng):
    x = np.exp(rng.normal(size=(3300, 150)) + rng.normal(size=(3300, 1))) ** 3
    x = np.where(x > np.geomspace(0.1, 1e6, 150), x, 0)
    x[:, 1] = x[:, 0]
    assert smallest_adjusted(compare_columns(x[:3000], x[3000:])) > 0.01


@pytest.mark.parametrize(
    ("index", "change", "cause"),
    [
        (0, lambda x: x + 4e-10, "distribution"),
        (1, lambda x: np.where(np.arange(len(x)) % 70, x, -1), "tails"),
        (1, lambda x: np.where(np.arange(len(x)) % 70, x, np.nan), "missing"),
        (4, lambda x: np.where(x == 3, 2, x), "category"),
    ],
)
def test_a_broken_column_is_found_on_any_scale(rng, index, change, cause):
    real, generated = awkward(rng, 3000), awkward(rng, 3000)
    generated[:, index] = change(generated[:, index])
    columns = compare_columns(real, generated, TYPES).columns
    assert [(i, each["cause"]) for i, each in enumerate(columns) if each["adjusted_pvalue"] < 0.01] == [
        (index, cause)
    ]
    assert [each["name"] for each in columns[4]["dropped"]] == ["level 3"] * (index == 4)


def test_one_shuffled_column_among_many_shows_in_its_pairs(rng, monkeypatch):
    monkeypatch.setattr("fastgm.metrics.columns.correlations.BLOCK_COLUMNS", 32)
    real, generated = rng.normal(size=(2, 1000, 80)) + rng.normal(size=(2, 1000, 1))
    rng.shuffle(generated[:, 17])
    result = compare_columns(real, generated)
    assert min(each["adjusted_pvalue"] for each in result.columns) > 0.01
    expected = 1 - np.abs(np.corrcoef(real.T) - np.corrcoef(generated.T)) / 2
    np.testing.assert_allclose(np.nan_to_num(result.pair_scores, nan=1), expected, atol=1e-12)
    assert result.columns[17]["differing_pairs"] == 79
    assert max(each["differing_pairs"] for each in result.columns if each["name"] != 17) == 1


def test_a_lost_relation_without_correlation_is_found(rng):
    x = rng.normal(size=(3, 1000))
    [pair] = compare_columns(np.c_[x[0], x[0] ** 2], np.c_[x[1], x[2] ** 2]).pairs
    assert pair["adjusted_pvalue"] < 1e-9 and pair["score"] > 0.9


def test_standard_errors_match_the_spread(rng):
    def model():
        cells = awkward(rng, 500)
        cells[:, 0] += 1e-9
        cells[:, 1] = rng.permutation(cells[:, 1]) * 30
        cells[:, 4] = rng.permutation(np.minimum(cells[:, 4], 1))
        return cells[:, [0, 1, 4]]

    types = [TYPES[index] for index in (0, 1, 4)]
    runs = [compare_columns(awkward(rng, 500)[:, [0, 1, 4]], model(), types).estimates for _ in range(100)]
    for name in runs[0]:
        spread = np.std([run[name].value for run in runs])
        assert 0.8 < np.mean([run[name].stderr for run in runs]) / spread < 1.6


def test_plain_arrays(rng):
    x = rng.integers(3, size=(500, 2)) / 10
    assert compare_columns(x, x.astype(np.float32)).column_shapes == 1
    assert compare_columns(x[:, 0], x[:, 1], max_rows=50).settings["sampled_rows"] == [50, 50]
    assert compare_columns(np.ones((5, 2)), np.ones((5, 2))).pair_trends is None
    x[7, 1] = np.nan
    with pytest.raises(InputError, match="row 7 of generated has NaN"):
        compare_columns(np.ones((5, 2)), x)
    with pytest.raises(InputError, match="at most 4,096"):
        compare_columns(np.ones((2, 5000)), np.ones((2, 5000)))


def test_threads_change_no_bit(rng, monkeypatch):
    sets = awkward(rng, 700), awkward(rng, 500)
    alone = compare_columns(*sets, TYPES)
    monkeypatch.setattr("fastgm.metrics.columns.pooled.LEAST_THREADED_ROWS", 0)
    with config(threads=5):
        threaded = compare_columns(*sets, TYPES)
    assert (threaded.columns, threaded.pairs) == (alone.columns, alone.pairs)
    assert threaded.estimates["pair_trends"].stderr == alone.estimates["pair_trends"].stderr
