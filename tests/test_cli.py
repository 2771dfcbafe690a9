import io
import json
import subprocess
import sys

import numpy as np
import pytest

import fastgm as gm
from fastgm.cli import main


@pytest.fixture
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    x, y = rng.normal(size=(60, 3)), rng.normal(1, size=(50, 3))
    np.save("x.npy", x)
    np.savez("both.npz", x=x, y=y)
    return x, y


def run_json(capsys, command):
    assert main([*command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("", {}),
        ("--sigma 1,2 --estimator biased", {"kernel": gm.Gaussian([1, 2]), "estimator": "biased"}),
        ("--kernel polynomial --degree 2", {"kernel": gm.Polynomial(2)}),
        ("--estimator linear --seed 3 --threads 1 --memory 1GB", {"estimator": "linear", "rng": 3}),
    ],
)
def test_mmd(files, capsys, options, arguments):
    printed, expected = run_json(capsys, f"mmd x.npy both.npz:y {options}"), gm.mmd2(*files, **arguments)
    assert (printed["value"], printed["stderr"]) == (expected.value, expected.stderr)
    assert main(f"mmd x.npy both.npz:y {options}".split()) == 0
    assert f"{expected.value:.6g}" in capsys.readouterr().out


def test_parzen(files, capsys):
    x, y = files
    printed = run_json(capsys, "parzen x.npy both.npz:y --sigma 0.1,1 --validation both.npz:y")
    assert (printed["value"], printed["sigma"]) == (gm.parzen(x, y, sigma=1).value, 1)


def test_neighbors_in_every_output(files, capsys):
    distances, indices = gm.nearest_neighbors(*files, k=2)
    command = "neighbors x.npy both.npz:y -k 2"
    assert run_json(capsys, command) == {"distances": distances.tolist(), "indices": indices.tolist()}
    assert main([*command.split(), "-o", "out.npz"]) == main([*command.split(), "-o", "out.csv"]) == 0
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["indices"], indices)
    np.testing.assert_array_equal(np.loadtxt("out.csv", delimiter=",", skiprows=1)[:, 3], distances.ravel())
    assert main(command.split()) == 0
    assert "80 more" in capsys.readouterr().out


def test_a_failed_run_leaves_the_old_output(files, tmp_path):
    (tmp_path / "out.csv").write_text("query,rank,index,distance\nold")
    assert main(["neighbors", "x.npy", "-k", "999", "-o", "out.csv"]) == 2
    assert (tmp_path / "out.csv").read_text().endswith("old")
    assert len(list(tmp_path.iterdir())) == 3


def test_info(capsys):
    assert run_json(capsys, "info --threads 3")["threads"] == 3


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("mmd x.npy missing.npy", "missing.npy"),
        ("mmd x.npy both.npz", "both.npz"),
        ("mmd x.npy x.npy --sigma -1", "sigma must be a positive"),
        ("mmd x.npy x.npy --kernel energy --sigma 1", "--sigma does not apply"),
        ("mmd x.npy x.npy --memory lots", "memory must be"),
        ("mmd x.npy x.npy --threads 0", "threads must be"),
        ("mmd x.npy x.npy --seed -1 --estimator linear", "seed"),
        ("mmd x.npy", "required: Y"),
        ("neighbors both.npz:x -o both.npz", "also an input"),
        ("neighbors x.npy -o nowhere/out.npz", "cannot write"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(files, command, cause):
    done = subprocess.run([sys.executable, "-m", "fastgm", *command.split()], capture_output=True, text=True)
    lines = [line for line in done.stderr.splitlines() if "compiling" not in line]
    assert (done.returncode, done.stdout, len(lines)) == (2, "", 1)
    assert cause in lines[0]


def test_an_unexpected_error_is_not_a_failed_threshold(files, capsys, monkeypatch):
    monkeypatch.setattr(gm, "nearest_neighbors", lambda *_: 1 / 0)
    assert main(["neighbors", "x.npy"]) == 2
    assert capsys.readouterr().err.startswith("fastgm: error: unexpected ZeroDivisionError")


@pytest.mark.parametrize("encoding", ["ascii", "cp1251"])
def test_output_survives_a_narrow_encoding(files, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["neighbors", "x.npy", "-o", "é.npz"]) == 0
    assert rb"\xe9.npz" in sys.stdout.buffer.getvalue()


def test_terminal_escapes_never_reach_stderr(files, capsys):
    name = "\x1b]0;title\x07\x9b2J.npy"
    np.save(name, np.full((3, 3), np.nan))
    assert main(["neighbors", name]) == 2
    with pytest.raises(SystemExit):
        main(["neighbors", "x.npy", "x.npy", name])
    lines = capsys.readouterr().err.splitlines()
    assert all(map(str.isprintable, lines))
    assert sum(r"\x1b]0;title\x07" in line for line in lines) == 2
