import gc
import json
import pickle
import weakref
from collections.abc import Mapping

import numpy as np
import pytest

import fastgm as gm


def test_batches_score_as_their_whole(sets, sweeps):
    real, generated, other = sets
    evaluator, buffer = gm.Evaluator(real, k=3), np.empty((100, 6))
    for start in range(0, len(generated), 100):
        batch = buffer[: len(generated[start : start + 100])]
        batch[:] = generated[start : start + 100]
        evaluator.update(batch).update(batch[:0])
    expected = gm.evaluate(real, generated, k=3).to_dict()
    assert evaluator.compute().to_dict() == expected
    with pytest.raises(gm.InputError, match="features"):
        evaluator.update(np.ones((5, 2)))
    assert pickle.loads(pickle.dumps(evaluator)).compute().to_dict() == expected
    sweeps.clear()
    assert (
        evaluator.compute().to_dict()
        == evaluator.score(iter(np.array_split(generated, 7))).to_dict()
        == expected
    )
    assert (401, 401) not in sweeps
    with pytest.raises(gm.InputError, match="no samples"):
        evaluator.reset().compute()
    assert evaluator.update(other).compute().models[0].generated.size == len(other)


def test_a_refilled_real_array_is_refused(sets):
    real, generated, _ = sets
    evaluator = gm.Evaluator(real, metrics="frechet")
    evaluator.score(generated)
    real[17, 2] += 1
    with pytest.raises(gm.InputError, match="changed"):
        evaluator.score(generated)


def test_one_model_is_held_at_a_time_and_the_report_holds_none(rng):
    made, most_alive = [], []

    class Checkpoints(Mapping):
        def __getitem__(self, step):
            gc.collect()
            most_alive.append(sum(each() is not None for each in made))
            rows = np.random.default_rng(step).normal(size=(60, 3))
            made.append(weakref.ref(rows))
            return rows

        def __iter__(self):
            return iter(range(6))

        def __len__(self):
            return 6

    real = rng.normal(size=(60, 3))
    made.append(weakref.ref(real))
    report = gm.evaluate(real, Checkpoints())
    del real
    gc.collect()
    assert max(most_alive) == 1 and not any(each() is not None for each in made)
    with pytest.raises(gm.InputError, match="no longer in memory"):
        _ = report["0"]["prdc"].realism
    assert pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()


def test_realism_is_found_again_from_arrays_and_files(sets, files):
    expected = gm.prdc(*sets[:2]).realism
    for sources in (sets[:2], ("real.npy", "generated.npy")):
        np.testing.assert_array_equal(gm.evaluate(*sources)["prdc"].realism, expected)


def test_a_loaded_report_is_the_saved_one(sets, files):
    real, generated, holdout = sets
    models = {"step_20": generated, "step_100": generated - 0.3}
    report = gm.evaluate(real, models, holdout=holdout, labels=np.arange(401) % 3)
    report.save("report.json")
    loaded = gm.Report.load("report.json")
    assert loaded.to_json() == report.to_json() and repr(loaded) == repr(report)
    assert loaded.to_records() == report.to_records() and loaded.steps == [20, 100]
    assert loaded.ranking("frechet") == ["step_100", "step_20"] and loaded.tied_with_best("kid") == [
        "step_100"
    ]
    assert loaded.scalars()["step_20/kid"] == report["step_20"]["kid"].value
    assert loaded["step_20"].against_holdout.size == 151
    ours, theirs = (each.difference("step_20", "step_100")["mmd"] for each in (report, loaded))
    assert ours.to_dict() == theirs.to_dict() and ours.direction == "better" and ours.pvalue < 0.01


def test_the_command_orders_checkpoints_and_takes_names(sets, files, command):
    for step in (2, 10):
        np.save(f"lr=0.1_step{step}", sets[1])
    out = command("evaluate real.npy lr=0.1_step10.npy lr=0.1_step2.npy --metrics kid --json")[1]
    assert gm.Report.from_dict(json.loads(out)).steps == [2, 10]
    out = command("evaluate real.npy ours=generated.npy base=holdout.npy --metrics kid --json")[1]
    assert gm.Report.from_dict(json.loads(out)).names == ["ours", "base"]


def test_a_misspelt_option_is_refused(sets):
    with pytest.raises(TypeError, match="no option 'kk'"):
        gm.evaluate(*sets[:2], kk=3)


def test_each_batch_has_a_label_for_each_row(sets):
    with pytest.raises(gm.InputError, match="10 samples has 9 labels"):
        gm.Evaluator(sets[0]).update(sets[1][:10], np.arange(9))


def test_models_named_by_numbers_are_found_by_them(sets):
    report = gm.evaluate(sets[0], {100: sets[1], 200: sets[2]}, metrics="kid", findings=False)
    assert 100 in report and report[200] is report["200"]
    assert report.difference(100, 200)["kid"].direction == "better"


def test_computed_moments_are_not_taken_for_batches(sets):
    real, generated, _ = sets
    expected = pytest.approx(gm.frechet_distance(real, generated).value)
    assert gm.evaluate(gm.Moments(real).compute(), generated)["frechet"].value == expected
    assert gm.evaluate(real, gm.Moments(generated).compute())["frechet"].value == expected


def test_a_real_list_is_read_as_the_generated_array_fits(rng):
    real, generated = rng.normal(size=(2, 30, 5, 4))
    for shape in ((30, 5, 4), (150, 4)):
        found = gm.evaluate(list(real), generated.reshape(shape), metrics="frechet", findings=False)
        expected = gm.frechet_distance(real.reshape(shape), generated.reshape(shape))
        assert found["frechet"].value == pytest.approx(expected.value)
