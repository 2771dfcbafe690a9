"""A metric from outside the package gets everything that a built-in one has."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import fastgm as gm
from fastgm.data.work import Work
from fastgm.results import Influence
from fastgm.scores import METRICS, Cost, Metric, Outcome, Score, option, register

READS = []


class Column(NamedTuple):
    values: np.ndarray


@dataclass(frozen=True)
class ReadColumn(Work):
    column: int
    name, version, result = "toy column", 1, Column

    def compute(self, rows):
        READS.append(len(rows))
        return Column(rows.read_float64(0, len(rows))[:, self.column])


class MeanExcess(Metric):
    name = "excess"
    scores = {"excess": Score("Mean excess", "Of one column over the real one.", best=0.0, sized_by=())}
    toy_column: int = option(0, "the column to compare")

    def prepare(self, real):
        real.rows.work(ReadColumn(self.toy_column))

    def compute(self, real, generated):
        x, y = (each.rows.work(ReadColumn(self.toy_column)).values for each in (real, generated))
        of_real, of_generated = (x.mean() - x) / len(x), (y - y.mean()) / len(y)
        influence = Influence(of_real, of_generated, of_generated @ of_generated)
        return Outcome(
            {
                "excess": gm.Estimate(
                    name="", value=y.mean() - x.mean(), stderr=influence.stderr, _influence=influence
                )
            }
        )

    def cost(self, n, m, width):
        return Cost(n, m)


@pytest.fixture(autouse=True)
def registered():
    register(MeanExcess)
    yield
    METRICS.pop("excess", None)


def test_options_baseline_json_and_page(sets, files, command):
    real, generated, _ = sets
    report = gm.evaluate(real, generated, metrics="excess", toy_column=2)
    assert report["excess"].value == pytest.approx(generated[:, 2].mean() - real[:, 2].mean())
    assert abs(report.models[0].matched.baseline["excess"].value) < 0.3
    code, out, _ = command(
        "evaluate real.npy generated.npy --metrics excess --toy-column 2 --json --html page.html"
    )
    assert code == 0 and json.loads(out)["value"] == report["excess"].value
    assert "Mean excess" in Path("page.html").read_text("utf-8")
    assert "the column to compare" in command("evaluate --help")[1]
    assert (
        json.loads(command("evaluate real.npy generated.npy --metrics excess --dry-run --json")[1])["seconds"]
        > 0
    )


def test_a_reference_keeps_its_work_and_options(sets, files):
    gm.Reference(sets[0], metrics="excess", toy_column=3).save("reference.npz")
    READS.clear()
    report = gm.evaluate("reference.npz", sets[1], metrics="excess")
    assert report["excess"].settings["toy_column"] == 3 and READS == [307, 200]


def test_saved_reports_compare_and_render_without_it(sets, files):
    real, generated, _ = sets
    for name, shift, column in (("old", 0, 0), ("new", 1, 0), ("other", 0, 1)):
        gm.evaluate(real, generated + shift, metrics="excess", toy_column=column).save(f"{name}.json")
    del METRICS["excess"]
    assert [change.direction for change in gm.compare("old.json", "new.json").changes] == ["worse"]
    assert "Mean excess" in gm.Report.load("new.json").to_html()
    with pytest.raises(gm.InputError, match="toy_column differ"):
        gm.compare("old.json", "other.json")


def test_paired_error_leaves_out_the_noise_of_the_real_set(rng):
    def difference():
        real, a, b = rng.normal(size=(100, 1)), *rng.normal(size=(2, 2000, 1))
        report = gm.evaluate(real, {"a": a, "b": b}, metrics="excess", baseline=False, findings=False)
        return report["a"]["excess"].stderr, report.difference("a", "b")["excess"].stderr

    alone, paired = np.mean([difference() for _ in range(5)], axis=0)
    assert alone == pytest.approx(0.1, rel=0.15) and paired == pytest.approx((2 / 2000) ** 0.5, rel=0.05)


def test_a_name_cannot_be_taken_twice():
    class Clash(MeanExcess):
        name = "clash"

    with pytest.raises(gm.InputError, match="already belongs"):
        register(Clash)


def test_the_runner_names_no_metric():
    folder = Path(gm.__file__).parent / "evaluation"
    # "precision" is also a setting of the engine.
    names = "|".join(
        {name for each in METRICS.values() for name in (each.name, *each.scores)} - {"precision"}
    )
    for file in ("run.py", "real_side.py", "baseline.py", "timing.py", "scoring.py", "options.py"):
        assert not re.search(rf'"({names})"', (folder / file).read_text("utf-8")), file
