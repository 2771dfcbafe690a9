"""KID, CMMD, the energy distance, the witness, and the command."""

import json

import numpy as np
import pytest

import fastgm as gm
from fastgm.cli import main
from fastgm.data import ArrayRows
from fastgm.data.sample_sets import SampleSet
from tests import naive


@pytest.fixture
def pair(rng):
    return rng.normal(size=(101, 5)), rng.normal(0.4, size=(83, 5))


def test_kid_uses_all_rows_and_remembers_the_real_set(pair):
    real = SampleSet(ArrayRows("real", pair[0]))
    found = gm.kid(real, pair[1])
    assert found.value == pytest.approx(naive.mmd2(*pair, gm.Polynomial())[0], rel=1e-10)
    assert found.name == "KID" and found.stderr > 0 and real.store.entries


def test_kid_on_dinov2(dinov2):
    real, test = dinov2["train"][:5000], dinov2["test"]
    for generated, expected in [(test[:5000], -0.00747268), (test[dinov2["test_labels"] < 5], 0.26987209)]:
        found = gm.kid(real, generated)
        assert abs(found.value - expected) < 0.01 * found.stderr


@pytest.mark.parametrize("seed", [{}, {"rng": 5}])
def test_kid_subsets_are_drawn_as_in_torch_fidelity(pair, seed):
    real, generated = pair
    random = np.random.RandomState(seed.get("rng", 2020))
    draws = [
        [side[random.choice(len(side), 30, replace=False)] for side in (generated, real)] for _ in range(7)
    ]
    values = [naive.mmd2(*draw, gm.Polynomial())[0] for draw in draws]
    found = gm.kid(real, generated, subsets=7, subset_size=30, **seed)
    assert (found.value, found.subset_std) == pytest.approx((np.mean(values), np.std(values)), rel=1e-10)
    assert found.stderr is None


def test_kid_subset_size_limits(pair):
    assert gm.kid(*pair, subsets=2).settings["subset_size"] == 83
    with pytest.raises(gm.InputError, match="subset_size=90 exceeds the 83 rows of generated"):
        gm.kid(*pair, subset_size=90)


def test_cmmd_survives_cancellation_and_scales_rows(rng):
    raw = rng.normal(1, size=(1100, 96)), rng.normal(1.05, size=(900, 96))
    unit = [(rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32) for rows in raw]
    expected = 1000 * naive.mmd2(*unit, gm.Gaussian(10), biased=True)[0]
    for found in (gm.cmmd(*unit), gm.cmmd(*raw)):
        assert abs(found.value - expected) < 0.01 * found.stderr < 0.01 * expected
    as_given = 1000 * naive.mmd2(*raw, gm.Gaussian(10), biased=True)[0]
    found = gm.cmmd(*raw, normalize=False)
    assert abs(found.value - as_given) < 0.01 * found.stderr


def test_energy_distance_is_the_square_of_scipys(rng):
    from scipy.stats import energy_distance

    x, y = rng.normal(size=40), rng.normal(1, size=31)
    assert gm.energy_distance(x, y, estimator="biased").value == pytest.approx(energy_distance(x, y) ** 2)
    assert gm.energy_distance(x, y).value == pytest.approx(naive.mmd2(x, y, gm.Energy())[0])


@pytest.mark.parametrize("kernel", [gm.Gaussian([1, 2]), gm.Polynomial(), gm.Energy()])
def test_witness_values(pair, kernel, rng):
    def mean(points, rows):
        matrix = naive.kernel_matrix(kernel, points, rows)
        return (
            (matrix.sum(axis=1) - matrix.diagonal()) / (len(rows) - 1)
            if points is rows
            else matrix.mean(axis=1)
        )

    (x, y), points = pair, rng.normal(size=(9, 5))
    rows = gm.mmd_witness_rows(x, y, kernel=kernel)
    for at, found in [(points, gm.mmd_witness(x, y, points, kernel=kernel)), (x, rows.at_x), (y, rows.at_y)]:
        np.testing.assert_allclose(found, mean(at, x) - mean(at, y), atol=1e-12)


def test_witness_rows_point_at_a_dropped_and_an_invented_mode(rng):
    x, y = rng.normal(size=(2, 300, 2))
    x[:40] += 10
    y[-40:] -= 10
    rows = gm.mmd_witness_rows(x, y, count=5)
    assert len(rows.missing) == 5 and (rows.missing < 40).all() and (rows.excess >= 260).all()


@pytest.fixture
def command(pair, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", pair[0]), np.save("y.npy", pair[1])
    return lambda options: main(f"mmd x.npy y.npy {options}".split())


@pytest.mark.parametrize(
    ("options", "function", "arguments"),
    [
        ("--metric kid", "kid", {}),
        (
            "--metric kid --subsets 3 --subset-size 9 --seed 1",
            "kid",
            {"subsets": 3, "subset_size": 9, "rng": 1},
        ),
        ("--metric cmmd --no-normalize", "cmmd", {"normalize": False}),
        ("--metric energy --estimator biased", "energy_distance", {"estimator": "biased"}),
        ("--estimator block --block-size 5", "mmd2", {"estimator": "block", "block_size": 5}),
        ("--estimator anytime --rtol 0.1 --time-budget 9", "mmd2", {"estimator": "anytime", "rtol": 0.1}),
    ],
)
def test_command_metrics(command, pair, capsys, options, function, arguments):
    expected = getattr(gm, function)(*pair, **arguments)
    assert command(f"{options} --json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["value"], printed["stderr"]) == (expected.value, expected.stderr)
    assert command(options) == 0
    assert f"{expected.value:.6g}" in capsys.readouterr().out


def test_command_test_and_witness(command, pair, capsys):
    assert command("--test --resamples 49 --witness 2 --json") == 0
    printed = json.loads(capsys.readouterr().out)
    test = gm.mmd_test(*pair, n_resamples=49)
    assert (printed["pvalue"], printed["test"]["statistic"]) == (test.pvalue, test.statistic)
    assert [each["row"] for each in printed["witness"]["excess"]] == gm.mmd_witness_rows(*pair).excess[
        :2
    ].tolist()
    assert command("--test --estimator block --block-size 9 --witness 2") == 0
    table = capsys.readouterr().out
    assert "999 permutations in 10 blocks" in table and "too little" in table


@pytest.mark.parametrize(
    "options",
    ["--subsets 3", "--metric kid --sigma 1", "--metric cmmd --test", "--resamples 9", "--rtol 0.1"],
)
def test_command_refuses_idle_options(command, capsys, options):
    assert command(options) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
