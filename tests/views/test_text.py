import csv
import io
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.views.numbers import rounded
from fastgm.views.summary import short_names


@pytest.mark.parametrize(
    ("value", "stderr", "expected"),
    [
        (0.785123, 0.012997, ("0.785", "0.013")),
        (417.4974, 41.0, ("420", "40")),
        (-0.00001, 0.0005, ("0.0000", "0.0005")),
        (3182160532.17, 830587086.5, ("3.2e9", "0.8e9")),
        (8.966e-8, 2.1e-9, ("8.97e-8", "0.21e-8")),
        (0.123456, None, ("0.1235", "")),
        (np.inf, 1.0, ("inf", "")),
    ],
)
def test_digits_follow_the_error(value, stderr, expected):
    assert rounded(value, stderr) == expected


@given(st.floats(-1e4, 1e4), st.floats(0.1, 10), st.integers(-100, 100))
def test_rounding_moves_a_value_by_little_of_its_error(value, stderr, power):
    value, stderr = value * 10.0**power, stderr * 10.0**power
    assert np.abs(np.array(rounded(value, stderr), float) - [value, stderr]).max() <= 0.17 * stderr


def test_names_lose_what_they_share_and_stay_distinct():
    assert list(short_names(["runs/a/step_10.npy", "runs/a/step_20.npy"], 20).values()) == [
        "step_10",
        "step_20",
    ]
    assert list(short_names(["runs/1/samples.npy", "runs/2/samples.npy"], 20).values()) == ["1", "2"]
    assert len(set(short_names([f"{'x' * 30}{n}{'y' * 30}" for n in "ab"], 20).values())) == 2


def test_twenty_models_fit_a_screen(rng):
    real = rng.normal(size=(200, 4))
    models = {
        f"experiments/run/samples_step_{100 * step}.npy": rng.normal(2 / step, size=(200, 4))
        for step in range(1, 21)
    }
    lines = repr(gm.evaluate(real, models)).splitlines()
    assert max(map(len, lines)) <= 100 and len(lines) <= 55
    first, last = (next(line for line in lines if line.startswith(f"samples_step_{n} ")) for n in (100, 2000))
    assert "*" in last and first.count("*") <= 1


def test_a_copier_is_named_and_never_best(rng):
    real, good, shifted = rng.normal(size=(3, 300, 8))
    report = gm.evaluate(real, {"copier": real + 1e-3, "good": good, "shifted": shifted + 1})
    assert report.ranking("frechet")[0] == "copier"
    assert "copier: copies" in repr(report) and "good: Indistinguishable from real data" in repr(report)
    copier, good, _ = report.to_markdown().splitlines()[2:]
    assert "**" not in copier and "| copies" in copier and "**" in good


def test_exported_tables_keep_names_as_text(sets, files, command):
    names = ["=cmd|'x'!A1", "<b>*a*</b>|\n"]
    report = gm.evaluate(sets[0], dict(zip(names, sets[1:], strict=True)), metrics="kid")
    first, second = csv.DictReader(io.StringIO(report.to_csv()))
    assert first["model"] == "'=cmd|'x'!A1" and float(second["value"]) == report[names[1]]["kid"].value
    assert report.to_markdown().splitlines()[3].startswith(r"| \<b\>\*a\*\</b\>\|\\n |")
    for _ in range(2):
        assert command("evaluate real.npy generated.npy --csv scores.csv --markdown scores.md")[0] == 0
    assert len(np.loadtxt("scores.csv", str, delimiter=",")) == 8
    np.savetxt("samples.csv", sets[0])
    assert command("evaluate real.npy generated.npy --csv samples.csv")[0] == 2


@pytest.mark.skipif(os.name != "posix", reason="needs ulimit")
def test_a_page_that_does_not_fit_costs_neither_the_json_nor_an_ascii_terminal(files):
    arguments = "evaluate real.npy generated.npy --metrics kid -o r.json --html r.html"
    line = f'ulimit -f 16; "{sys.executable}" -m fastgm {arguments}'
    done = subprocess.run(
        ["sh", "-c", line], capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 2 and "cannot write r.html" in done.stderr
    assert "+- one standard error" in done.stdout and "\\x" not in done.stdout
    assert gm.Report.load("r.json")["kid"].value > 0
