import json
from pathlib import Path

import pytest

import fastgm as gm


def verdicts(comparison):
    return {change.score: change.verdict for change in comparison.changes}


def test_verdicts(sets, rng):
    real, generated, _ = sets
    old = gm.evaluate(real, generated)
    worse = gm.compare(old, gm.evaluate(real, generated + 1))
    assert [change.score for change in worse.moved] == ["mmd", "kid", "precision", "density"]
    assert verdicts(worse)["frechet"] == verdicts(worse)["recall"] == "untested"
    assert not gm.compare(old.to_dict(), gm.evaluate(real, rng.normal(0.3, size=(307, 6)), rng=1)).moved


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
    assert "untested" in command("compare old.json new.json")[1]
    Path("new.json").write_text("{")
    code, _, err = command("compare old.json new.json")
    assert code == 2 and "new.json" in err
