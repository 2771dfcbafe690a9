"""On a clock that only a toy metric moves, so that nothing here depends on the machine's speed."""

import re
import time

import numpy as np
import pytest

import fastgm as gm
from fastgm.evaluation.run import forecast_text
from fastgm.scores import METRICS, Cost, Metric, Outcome, Score, register


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    for name in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: now[0])

    def toy(score, seconds, cost):
        class Toy(Metric):
            name, scores = score, {score: Score(score, "")}

            def compute(self, real, generated):
                now[0] += 1e-4 + seconds(len(real), len(generated))
                return Outcome(
                    {score: gm.Estimate(name="", value=float(real.rows.read(0, len(real)).mean()))}
                )

            def cost(self, n, m, width):
                return Cost(0, cost(n, m))

        register(Toy)

    toy("pairs", lambda n, m: 1e-7 * n * m, lambda n, m: n * m)
    toy("rows", lambda n, m: 1e-5 * (n + m), lambda n, m: n + m)
    toy("understated", lambda n, m: 1e-7 * n * m, lambda n, m: n + m)
    yield now
    for name in ("pairs", "rows", "understated"):
        del METRICS[name]


@pytest.mark.parametrize("slow", ["pairs", "understated"])
@pytest.mark.parametrize("budget", [20, 100])
def test_the_budget_is_kept_and_used_on_random_rows(clock, slow, budget):
    real = np.linspace(0, 1, 100_000)
    report = gm.evaluate(
        real,
        {"a": real, "b": real[:90_000]},
        metrics=["rows", slow],
        time_budget=budget,
        findings=False,
        baseline=False,
    )
    assert 0.7 * budget < clock[0] <= 1.05 * budget
    [size] = {model[slow].settings[name] for model in report.models for name in ("n_real", "n_generated")}
    assert size < 90_000 and f"{slow} used at most {size:,} random rows" in repr(report)
    assert report["a"]["rows"].settings["n_real"] == 100_000
    assert report["a"][slow].value == report["b"][slow].value == pytest.approx(0.5, abs=0.02)


def test_an_ample_budget_changes_no_score(sets):
    assert gm.evaluate(*sets[:2], time_budget=1e4).scalars() == gm.evaluate(*sets[:2]).scalars()


def test_copies_are_sought_in_all_the_training_rows_however_short_the_budget(rng):
    train = rng.normal(size=(3000, 4))
    report = gm.evaluate(train, train[::2], metrics="exact_copies,recall", time_budget=1e-3)
    assert report["exact_copies"].value == 1 and report["exact_copies"].settings["n_generated"] == 256
    assert report["recall"].settings["n_real"] == 256


def test_a_long_forecast_names_the_option(clock, files, command):
    np.save("large", np.zeros(100_000))
    out = command("evaluate large.npy large.npy --metrics pairs --baseline none --dry-run")[1]
    assert re.search("about 1[67] minutes", out) and "--time-budget" in out
    assert "--time-budget" in forecast_text(np.float64(61))
    assert command("evaluate real.npy generated.npy --time-budget 0")[0] == 2
