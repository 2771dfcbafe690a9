import json
import pickle

import numpy as np
import pytest

import fastgm as gm
from fastgm.evaluation import run
from fastgm.evaluation.demo import demo_report
from fastgm.scores.registry import owners

SCORES = [
    name
    for name, metric in owners().items()
    if name not in ("mauve", "sliced_wasserstein", "mind", "column_shapes", "pair_trends")
]
DEFAULT = ["mmd", "kid", "frechet", "precision", "recall", "density", "coverage"]


def values(scores):
    return {name: (scores[name].value, scores[name].stderr) for name in scores}


def test_scores_equal_the_metrics_called_alone(sets, capsys):
    real, generated, holdout = sets
    report = gm.evaluate(real, generated, holdout=holdout, metrics=SCORES, k=3)
    balls, copies = gm.prdc(real, generated, k=3), gm.memorization(real, generated, holdout=holdout)
    alone = {
        "mmd": gm.mmd2(real, generated),
        "kid": gm.kid(real, generated),
        "cmmd": gm.cmmd(real, generated),
        "energy": gm.energy_distance(real, generated),
        "frechet": gm.frechet_distance(real, generated),
        "nn_accuracy": gm.nn_accuracy(real, generated),
        "vendi": gm.vendi_score(generated),
        "inception": gm.inception_score(generated),
        "kl": gm.kl_divergence(real, generated),
        "js": gm.js_divergence(real, generated),
        "parzen": gm.parzen(generated, real),
    }
    for name in SCORES:
        expected = alone.get(name) or getattr(balls if hasattr(balls, name) else copies, name)
        assert report[name].value == float(expected), name
    assert report.holdout_scores["authenticity"].value == copies.holdout.authenticity
    np.testing.assert_array_equal(report["memorization"].nearest_index, copies.nearest_index)
    assert capsys.readouterr().out == ""


def test_default_report_is_repeatable_strict_json_and_pickles(sets):
    report = gm.evaluate(*sets[:2])
    assert list(report) == DEFAULT
    content = json.loads(report.to_json())
    with gm.config(threads=1):
        assert content == gm.evaluate(*sets[:2]).to_dict() == pickle.loads(pickle.dumps(report)).to_dict()
    assert (content["format_version"], content["fastgm_version"]) == (2, gm.__version__)
    assert (content["real"]["size"], content["models"][0]["generated"]["size"]) == (401, 307)
    drawn = gm.evaluate(*sets[:2], rng=None)
    assert drawn.to_dict() == gm.evaluate(*sets[:2], rng=drawn.settings["seed"]).to_dict()


def test_several_models_share_the_real_work_and_score_as_alone(sets, sweeps):
    real, first, second = sets
    gm.evaluate(real, first)
    for_one = sweeps.count((401, 401))
    sweeps.clear()
    report = gm.evaluate(real, {"first": first, "second": second})
    assert sweeps.count((401, 401)) == for_one > 0
    alone = gm.evaluate(real, second).models[0]
    assert values(report["second"]) == values(alone) == values(gm.evaluate(real, [first, second]).models[1])
    assert values(report["second"].matched.scores) == values(alone.matched.scores)
    assert [model.matched.size for model in report.models] == [200, 151]


def test_baseline_of_sorted_rows_is_shuffled_and_at_matched_sizes(rng):
    def draw(classes, count):
        return 1.5 * np.eye(10, 100)[np.sort(rng.integers(classes, size=count))] + rng.normal(
            size=(count, 100)
        )

    model = gm.evaluate(draw(10, 4000), draw(5, 4000)).models[0]
    beside, baseline = model.matched.scores, model.matched.baseline
    assert model["frechet"].value < baseline["frechet"].value < beside["frechet"].value
    assert abs(baseline["mmd"].value) < 3 * baseline["mmd"].stderr < beside["mmd"].value
    assert model["frechet"].settings["n_generated"] == 4000 and model.matched.size == 2000


def test_baseline_sizes(sets):
    real, generated, _ = sets
    assert gm.evaluate(real, generated, baseline=50).models[0].matched.size == 50
    assert gm.evaluate(real, generated, baseline=False).models[0].matched is None
    assert "too few rows" in repr(gm.evaluate(real[:12], generated))


def test_missing_classes_are_under_covered(dinov2):
    real, labels, test = dinov2["train"][:5000], dinov2["train_labels"][:5000], dinov2["test"]
    models = {"all": test[:5000], "half": test[dinov2["test_labels"] < 5]}
    report = gm.evaluate(real, models, labels=labels, metrics="coverage", baseline=False)
    under = [{each.label for each in model.classes if each.under_covered} for model in report.models]
    assert under[0] == set() and set() < under[1] <= {5, 6, 7, 8, 9}


def test_each_fault_of_the_demo_shows_in_its_metric(command):
    report = demo_report()
    faithful, dropping, noisy, memorising, *_ = report.models
    real = faithful.matched.baseline

    def gap(model, name):
        return model.matched.scores[name].value - real[name].value

    assert all(abs(gap(faithful, name)) < 0.06 for name in ("precision", "recall", "coverage"))
    assert abs(faithful["mmd"].value) < 3 * faithful["mmd"].stderr
    assert (
        max(gap(dropping, "recall"), gap(dropping, "coverage")) < -0.25 and gap(dropping, "precision") > -0.05
    )
    assert dropping["mmd"].value > 5 * dropping["mmd"].stderr
    assert {each.label for each in dropping.classes if each.under_covered} == {6, 7, 8, 9}
    assert not any(each.under_covered for each in faithful.classes)
    assert max(gap(noisy, "precision"), gap(noisy, "density")) < -0.25 and gap(noisy, "recall") > 0
    assert memorising["near_copies"].value > 0.99 and memorising["data_copying"].value < -20
    assert memorising["precision"].value > 0.99
    assert all(abs(model["closer_to_train"].value - 0.5) < 0.06 for model in (faithful, dropping, noisy))
    code, out, _ = command("demo")
    assert code == 0 and repr(report) in out


@pytest.mark.parametrize("estimator", ["linear", "block", "anytime"])
def test_estimators_reach_mmd(sets, estimator):
    report = gm.evaluate(*sets[:2], metrics=["mmd"], estimator=estimator, rng=3)
    assert report["mmd"].value == gm.mmd2(*sets[:2], estimator=estimator, rng=3).value


def test_stored_moments_serve_the_frechet_distance_alone(sets, files):
    real, generated, _ = sets
    np.savez("stats", mu=real.mean(0), sigma=np.cov(real.T))
    report = gm.evaluate("stats.npz", generated)
    assert list(report) == ["frechet"] and "only moments" in repr(report)
    assert report["frechet"].value == pytest.approx(gm.frechet_distance(real, generated).value)
    with pytest.raises(gm.InputError, match="only moments"):
        gm.evaluate("stats.npz", generated, metrics="kid")
    np.savez("adm", arr_0=real.reshape(-1, 1, 2, 3), mu=real.mean(0), sigma=np.cov(real.T))
    with pytest.raises(gm.InputError, match="both images and the moments"):
        gm.evaluate("adm.npz", generated)


def test_frechet_distance_that_cannot_fit_is_left_out_unless_asked_for(sets, monkeypatch):
    monkeypatch.setattr("fastgm.metrics.moments.covariance.WORKING_MATRICES", 10**15)
    report = gm.evaluate(*sets[:2])
    assert "frechet" not in report and "left out" in report.notes[0]
    with pytest.raises(gm.InputError, match="second moments"):
        gm.evaluate(*sets[:2], metrics="frechet")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["kdi"]}, "metrics must be one of"),
        ({"metrics": []}, "metrics is empty"),
        ({"metrics": "data_copying"}, "needs a holdout"),
        ({"k": 307}, "k=307 exceeds"),
        ({"labels": [1, 2]}, "one label for each"),
        ({"holdout": np.ones((9, 2))}, "holdout has 2"),
        ({"baseline": "all"}, "baseline must be"),
        ({"mmd_options": {"speed": 1}}, "mmd_options"),
    ],
)
def test_bad_options_are_refused_before_any_work(sets, sweeps, options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.evaluate(*sets[:2], **options)
    assert not sweeps


def test_long_run_is_announced_only_when_asked(sets, files, command, capsys, monkeypatch):
    assert "will take" not in command("evaluate real.npy generated.npy")[2]
    monkeypatch.setattr(run, "LONG_WORK", 1)
    gm.evaluate(*sets[:2])
    assert capsys.readouterr().err == ""
    assert "will take about" in command("evaluate real.npy generated.npy")[2]
    assert json.loads(command("evaluate real.npy generated.npy --dry-run --json")[1])["seconds"] > 0


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--fail-above kid=100 --fail-below recall=0.1 precision=0.1", 0),
        ("--fail-above kid=0.01", 1),
        ("--fail-above kid=0.01 --fail-above kid=100", 1),
        ("--fail-below recall=1.1 --json", 1),
        ("--fail-above vendi=1", 2),
        ("--fail-above kid", 2),
        ("--fail-above kid=nan", 2),
        ("-o real.npy", 2),
    ],
)
def test_exit_codes(files, command, options, code):
    found, _, err = command(f"evaluate real.npy holdout.npy generated.npy {options}")
    assert found == code
    assert ("fastgm: failed" in err) == (code == 1)


def test_command_prints_the_report_of_the_library(files, command):
    _, out, _ = command("evaluate real.npy generated.npy --holdout holdout.npy --json -k 3")
    assert json.loads(out) == gm.evaluate("real.npy", "generated.npy", holdout="holdout.npy", k=3).to_dict()
    single = json.loads(command("evaluate real.npy generated.npy --metrics kid --json")[1])
    assert single["value"] == gm.kid("real.npy", "generated.npy").value


def test_names_cannot_break_the_table(sets):
    assert "\x1b" not in repr(gm.evaluate(sets[0], {"a\x1b[2J": sets[1][:10]}, labels=["\x1b"] * 401))


def test_a_pickled_report_holds_no_samples_and_still_renders(rng):
    real, generated, holdout = rng.normal(size=(3, 300, 50))
    pickled = pickle.dumps(gm.evaluate(real, generated, holdout=holdout))
    assert not any(rows[7].tobytes() in pickled for rows in (real, generated, holdout))
    assert "coverage" in pickle.loads(pickled).to_html().lower()
