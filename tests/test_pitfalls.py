import json
import math
import sys

import numpy as np
import pytest
from scipy import stats

import fastgm as gm
from fastgm.cli import main
from fastgm.pitfalls import parzen_convergence
from fastgm.pitfalls.inputs import textures
from fastgm.pitfalls.models import normal_rows


def first_table(name, **options):
    return next(iter(gm.pitfalls.run(name, quick=True, **options).tables.values()))


def column(table, name):
    return [row[name] for row in table.values()]


def test_objectives():
    modes, elongated, isotropic = gm.pitfalls.run("objectives", quick=True).tables.values()
    assert column(modes, "mean x") == pytest.approx([-0.308, -0.402, -0.437, -0.438], abs=0.03)
    assert column(modes, "mean y") == pytest.approx([-0.090, -0.844, -1.079, -1.082], abs=0.03)
    assert column(modes, "std") == pytest.approx([1.491, 1.120, 0.768, 0.748], abs=0.03)
    assert column(isotropic, "std") == pytest.approx([1] * 4, abs=0.01)
    for table in (modes, elongated):
        assert table["KL"]["recall"] > table["reverse KL"]["recall"]
        assert table["KL"]["precision"] < table["reverse KL"]["precision"]


def test_discrete():
    table = first_table("discrete")
    bound = table["1"]["the discrete model"]
    assert table["1"]["dequantised"] == pytest.approx(bound)
    assert max(column(table, "dequantised")[1:]) < bound
    assert table["1e-06"]["on the integers"] == pytest.approx(bound + math.log(500_000.5))


def test_likelihood():
    good, noisy, blind, lookup = first_table("likelihood").values()
    assert 0 < good["log-likelihood"] - noisy["log-likelihood"] < 4.61
    assert lookup["log-likelihood"] < good["log-likelihood"] - 1000
    assert noisy["precision of samples"] < 0.05 and lookup["precision of samples"] > 0.85
    assert noisy["classifier accuracy"] == good["classifier accuracy"] > 0.9
    assert blind["classifier accuracy"] < 0.2


def test_neighbors():
    table = first_table("neighbors")
    assert table["0"]["nearest_neighbors"] == 1 and table["4"]["nearest_neighbors"] < 0.3
    assert column(table, "image_neighbors") == [1] * 5


def test_parzen_convergence_with_streamed_blocks(monkeypatch):
    monkeypatch.setattr(parzen_convergence, "BLOCK_ROWS", 1000)
    table = first_table("parzen-convergence")
    estimates = column(table, "Parzen estimate")
    assert (np.diff(estimates) > 5).all()
    assert estimates[-1] < table["10"]["true log-likelihood"] - 100


def test_parzen_kmeans():
    real, centroids = first_table("parzen-kmeans").values()
    assert centroids["Parzen, nats"] > real["Parzen, nats"] + 3
    assert centroids["recall"] < real["recall"] - 0.3
    assert centroids["MMD²"] > real["MMD²"]


@pytest.mark.parametrize("name", gm.pitfalls.NAMES)
def test_command_on_a_file_draws_the_figure(name, rng, tmp_path, capsys):
    pytest.importorskip("matplotlib")
    np.save(tmp_path / "images.npy", textures(300, rng).train[:, :16, :16, 0])
    options = [
        "--data",
        str(tmp_path / "images.npy"),
        "--out",
        str(tmp_path / "figures"),
        "--quick",
        "--json",
    ]
    assert main(["pitfalls", name, *options]) == 0
    assert json.loads(capsys.readouterr().out)["settings"]["data"].endswith("images.npy")
    assert (tmp_path / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_command_prints_numbers_and_advice(capsys):
    assert main(["pitfalls", "discrete", "--quick"]) == 0
    printed = capsys.readouterr().out
    assert "1e-06" in printed and "Instead: Dequantise" in printed


def test_bad_input(rng, tmp_path, monkeypatch):
    rows = rng.normal(size=(200, 5))
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    for name, options, message in [
        ("parzen", {}, "name must be one of"),
        ("neighbors", {"data": rows}, "needs images"),
        ("discrete", {"data": rows}, "whole numbers"),
        ("likelihood", {"data": rows[:50]}, "at least 120 rows"),
        ("likelihood", {"data": np.vstack([rows, [np.nan] * 5])}, "row 200 of data has NaN"),
        ("discrete", {"out": tmp_path}, "plots"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            gm.pitfalls.run(name, **options)


def test_figure_2_on_cifar(real_data):
    table = first_table("neighbors", data=real_data / "cifar10_images.npz")
    assert column(table, "nearest_neighbors") == [1, 0.996, 0.538, 0.1765, 0.072]
    assert column(table, "image_neighbors") == [1] * 5


def test_table_1_on_mnist(real_data):
    table = first_table("parzen-kmeans", data=real_data / "mnist.npz")
    assert column(table, "Parzen, nats") == pytest.approx([243, 313], abs=6)


def test_normal_rows_are_independent_normal_draws_on_any_threads():
    stds = np.array([1, 3, 0.1], np.float32)
    rows = normal_rows(400_001, stds, np.random.default_rng(0))
    with gm.config(threads=1):
        np.testing.assert_array_equal(normal_rows(400_001, stds, np.random.default_rng(0)), rows)
    assert rows.shape == (400_001, 3)
    assert stats.kstest((rows / stds).ravel(), "norm").pvalue > 0.01
    # Rows that are half the count apart share their random numbers.
    twins = np.hstack([rows[:200_000], rows[200_001:]])
    for values in (twins, twins**2):
        np.testing.assert_allclose(np.corrcoef(values.T), np.eye(6), atol=0.01)
