import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastgm as gm


def verdicts(comparison):
    return {change.score: change.verdict for change in comparison.changes}


def test_every_default_score_is_tested_and_has_a_direction(sets, rng):
    real, generated, _ = sets
    old, new = gm.evaluate(real, generated), gm.evaluate(real, generated + 1.5)
    assert [change.direction for change in gm.compare(old, new).changes] == ["worse"] * 7
    assert [change.direction for change in gm.compare(new, old).changes] == ["better"] * 7
    assert not gm.compare(old.to_dict(), gm.evaluate(real, rng.normal(0.3, size=(305, 6)), rng=1)).moved


def test_pairing_finds_a_change_that_the_noise_of_the_real_set_hides(rng):
    real, found = rng.normal(size=(500, 16)), []
    evaluator = gm.Evaluator(real, metrics="mmd", baseline=False, findings=False)
    for _ in range(5):
        old, new = (evaluator.score(rng.normal(shift, size=(5000, 16))) for shift in (0.20, 0.22))
        [change] = gm.compare(old, new).changes
        assert change.difference < 1.96 * math.hypot(old["mmd"].stderr, new["mmd"].stderr)
        found.append(change.direction)
    assert found == ["worse"] * 5


def test_false_alarms_are_rare_over_all_scores_together(rng):
    def alarm():
        real, first, second = rng.normal(size=(3, 250, 5))
        evaluator = gm.Evaluator(real, baseline=False, findings=False)
        return bool(gm.compare(evaluator.score(first + 0.3), evaluator.score(second[:245] + 0.3)).moved)

    # 5% would exceed this count one time in a hundred.
    assert sum(alarm() for _ in range(60)) <= 7


def test_margin_is_the_95_percent_interval_of_the_difference(sets):
    old, new = (gm.evaluate(*sets[:2], metrics="kid").to_dict() for _ in range(2))
    old["models"][0]["bases"]["kid"]["real_groups"] = None
    old["models"][0]["scores"]["kid"].update(value=0, stderr=3)
    for value, verdict in ((9.79, "within noise"), (-9.81, "moved")):
        new["models"][0]["scores"]["kid"].update(value=value, stderr=4)
        assert verdicts(gm.compare(old, new)) == {"kid": verdict}


def test_incomparable_reports_are_refused(sets):
    real, generated, holdout = sets
    old = gm.evaluate(real, generated, holdout=holdout)
    for new, message in [
        (gm.evaluate(real, generated, k=3), "of k differ"),
        (gm.evaluate(real, generated, kernel=gm.Gaussian(1)), "of kernel differ"),
        (gm.evaluate(real, generated, estimator="linear"), "of estimator differ"),
        (gm.evaluate(real, generated[:200]), "frechet's settings of n_generated differ"),
        (gm.evaluate(real + 1, generated), "real sets differ"),
        (gm.evaluate(real, generated, holdout=holdout + 1), "holdout sets differ"),
        (gm.evaluate(real, generated, metrics="vendi"), "in common"),
        (old.to_dict() | {"format_version": 3}, "format version 3"),
        (old.to_dict() | {"models": [1]}, "cannot read new"),
        ({"value": 1}, "not a report"),
    ]:
        with pytest.raises(gm.InputError, match=message):
            gm.compare(old, new)
    unbiased = gm.compare(old, gm.evaluate(real, generated[:200], metrics="kid"))
    assert list(verdicts(unbiased)) == ["kid"] and "frechet" in unbiased.unmatched


def test_command(files, command):
    command("evaluate real.npy generated.npy holdout.npy -o old.json")
    command("evaluate real.npy holdout.npy generated.npy -o new.json")
    code, out, _ = command("compare old.json new.json --json")
    assert code == 0 and [change["difference"] for change in json.loads(out)["changes"]] == [0] * 14
    assert "none better or worse" in command("compare old.json new.json")[1]
    Path("new.json").write_text("{")
    code, _, err = command("compare old.json new.json")
    assert code == 2 and "new.json" in err


def test_a_log_gates_a_pipeline_from_its_first_run(sets, files, command):
    codes = []
    for name, shift in (("ours_1", 0), ("other", 3), ("ours_2", 0), ("ours_3", 1)):
        np.save(name, sets[1] + shift)
        command(f"evaluate real.npy {name}.npy --metrics kid --log runs.jsonl")
        codes.append(command("compare runs.jsonl --fail-on-worse --html history.html")[0])
        if name == "ours_2":
            assert gm.compare("runs.jsonl").changes[0].difference == 0
    assert codes == [0, 1, 0, 1] and command("compare runs.jsonl")[0] == 0
    assert Path("history.html").read_text("utf-8").count("<circle") == 4


def test_a_log_survives_concurrent_jobs_and_a_killed_one(sets, files):
    report = gm.evaluate(*sets[:2])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(report.log, ["runs.jsonl"] * 40))
    with Path("runs.jsonl").open("a") as log:
        log.write(report.log_line()[:500])
    report.log("runs.jsonl")
    comparison = gm.compare("runs.jsonl")
    assert comparison.new.startswith("run 41,") and "Line 41" in comparison.notes[0]


def test_more_rows_do_not_make_a_model_best(rng):
    real, many, few = (rng.normal(size=(count, 6)) for count in (300, 1500, 60))
    report = gm.evaluate(real, {"many": many, "few": few}, metrics="frechet,coverage", findings=False)
    assert report.ranking("frechet") == report.ranking("coverage") == ["many", "few"]
    assert "**" not in report.to_markdown()


def test_a_score_that_is_nan_ranks_last_and_is_worse(sets):
    old = gm.evaluate(sets[0], dict(zip("abc", sets, strict=True)), metrics="frechet", findings=False)
    content = old.to_dict()
    content["models"][0]["scores"]["frechet"]["value"] = "nan"
    new = gm.Report.from_dict(content)
    assert old.ranking("frechet") == ["a", "c", "b"] and new.ranking("frechet") == ["c", "b", "a"]
    assert [change.model for change in gm.compare(old, new).worse] == ["a"]
    assert "worse" in repr(gm.compare(old, new)) and "nan" in new.to_html()
