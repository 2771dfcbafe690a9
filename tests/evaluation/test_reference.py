import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import fastgm as gm
from fastgm.metrics.moments.accumulator import FactoredMoments

# Written by gm.Reference(version_1_rows(0, 61)).save(...). Never write it again.
VERSION_1 = Path(__file__).parents[1] / "stored/version_1/small_reference.npz"


def version_1_rows(start, count):
    return (np.arange(start, start + 3 * count).reshape(count, 3) ** 2 * 7919 % 1009 / 256).astype(np.float32)


def models(report):
    return report.to_dict()["models"]


def numbers(report):
    [model] = report.models
    parts = model.scores, model.matched.scores, model.matched.baseline
    return [score.value for part in parts for score in part.values()]


def rewrite(path, change):
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    manifest = json.loads(arrays["fastgm_reference"].item())
    change(manifest, arrays)
    np.savez(path, **arrays | {"fastgm_reference": json.dumps(manifest)})


@pytest.mark.parametrize("kind", ["object", "saved array", "saved path", "pickled"])
def test_same_results_without_the_real_work(sets, files, sweeps, monkeypatch, kind):
    real, generated, _ = sets
    expected, distance = gm.evaluate(real, generated), gm.frechet_distance(real, generated).value
    reference = gm.Reference("real.npy" if kind == "saved path" else real)
    reference.save("reference.npz")
    reference = {"object": reference, "pickled": pickle.loads(pickle.dumps(reference))}.get(
        kind, "reference.npz"
    )
    counts, compute = [], FactoredMoments.compute
    monkeypatch.setattr(
        FactoredMoments, "compute", lambda self, rows: counts.append(len(rows)) or compute(self, rows)
    )
    sweeps.clear()
    assert models(gm.evaluate(reference, generated)) == models(expected)
    # Three metrics, each within the generated part and between it and the real one.
    assert sweeps.count((200, 200)) == 6
    assert gm.frechet_distance(reference, generated).value == distance
    assert gm.mmd2(reference, generated).value == expected["mmd"].value
    assert gm.prdc(reference, generated, k=3).recall > 0
    assert (401, 401) not in sweeps and sorted(counts) == [200, 307, 307]


def test_other_settings_are_computed_afresh(sets):
    real, generated, holdout = sets
    reference = gm.Reference(real)
    for options in (
        {"k": 9},
        {"kernel": gm.Laplace(2)},
        {"rng": 1},
        {"ties": "strict"},
        {"holdout": holdout},
    ):
        assert models(gm.evaluate(reference, generated, **options)) == models(
            gm.evaluate(real, generated, **options)
        )


def test_changed_rows_are_refused(sets, files):
    real, generated, _ = sets
    in_memory = gm.Reference(real)
    gm.Reference("real.npy").save("reference.npz")
    real[233, 4] += 1e-9
    np.save("real", real)
    for reference in (in_memory, "reference.npz"):
        for metric in (gm.evaluate, gm.frechet_distance, gm.kid, gm.prdc):
            with pytest.raises(gm.InputError, match="changed"):
                metric(reference, generated)
    Path("real.npy").unlink()
    with pytest.raises(gm.InputError, match=r"cannot be read.*real\.npy"):
        gm.Reference.load("reference.npz")


def test_shards_are_found_after_a_move_and_a_new_one_is_noticed(sets, files):
    Path("old/shards").mkdir(parents=True)
    for number, shard in enumerate(np.array_split(sets[0], 3)):
        np.save(f"old/shards/{number}", shard)
    reference = gm.Reference("old/shards", metrics="kid")
    with pytest.raises(gm.InputError, match="among the shards"):
        reference.save("old/shards/reference.npz")
    reference.save("old/reference.npz")
    shutil.move("old/reference.npz", "alone.npz")
    assert len(gm.Reference.load("alone.npz")) == 401
    reference.save("old/reference.npz")
    shutil.move("old", "new")
    assert gm.kid("new/reference.npz", sets[1]).value == gm.kid(*sets[:2]).value
    np.save("new/shards/3", sets[2])
    with pytest.raises(gm.InputError, match="changed"):
        gm.kid("new/reference.npz", sets[1])


def test_columns_of_a_table_are_still_matched_by_name(sets, files):
    pandas = pytest.importorskip("pandas")
    real, generated = (pandas.DataFrame(rows, columns=list("abcdef")) for rows in sets[:2])
    for features, expected in (("raw", gm.evaluate(*sets[:2])), ("auto", gm.evaluate(real, generated))):
        gm.Reference(real, features=features).save("reference.npz")
        assert numbers(gm.evaluate("reference.npz", generated[list("fedcba")])) == numbers(expected)


def test_an_encoded_reference_never_meets_raw_rows(sets, files):
    pandas = pytest.importorskip("pandas")
    real, generated = (pandas.DataFrame(rows, columns=list("abcdef")) for rows in sets[:2])
    real.to_csv("real.csv", index=False)
    gm.Reference("real.csv").save("reference.npz")
    expected, report = gm.kid("real.csv", generated).value, gm.evaluate("real.csv", generated)
    assert gm.kid("reference.npz", generated).value == expected
    assert gm.kid(gm.Reference(real), generated).value == pytest.approx(expected)
    real[::-1].to_csv("real.csv", index=False)
    with pytest.raises(gm.InputError, match="changed"):
        gm.evaluate("reference.npz", generated)
    Path("real.csv").unlink()
    assert gm.compare(report, gm.evaluate("reference.npz", generated)).changes[0].difference == 0
    with pytest.raises(gm.InputError, match="features='raw'"):
        gm.kid("reference.npz", generated)
    with pytest.raises(gm.InputError, match="has table features"):
        gm.evaluate("reference.npz", generated, features="raw")


def test_evaluate_takes_the_options_of_its_reference(sets, files, command):
    command("reference real.npy -o reference.npz --sigma 2 -k 3 --estimator block --block-size 20")
    settings = gm.evaluate("reference.npz", sets[1]).settings
    assert (settings["kernel"], settings["k"], settings["mmd_options"]) == (
        gm.Gaussian(2),
        3,
        {"block_size": 20},
    )
    settings = gm.evaluate("reference.npz", sets[1], k=4, estimator="auto").settings
    assert (settings["kernel"], settings["k"], settings["mmd_options"]) == (gm.Gaussian(2), 4, {})


def test_the_command_keeps_other_files_and_the_mode_of_its_own(files, command):
    before = Path("generated.npy").read_bytes()
    assert (
        command("reference -o generated.npy real.npy")[0] == 2
        and Path("generated.npy").read_bytes() == before
    )
    command("reference real.npy -o reference.npz --metrics kid")
    Path("reference.npz").chmod(0o600)
    mode = Path("reference.npz").stat().st_mode
    assert (
        command("reference real.npy -o reference.npz")[0] == 0
        and Path("reference.npz").stat().st_mode == mode
    )


def test_command_stores_what_was_asked_for(sets, files, command, sweeps):
    options = "--metrics frechet mmd --estimator linear --sigma 2 --no-findings"
    assert command(f"reference real.npy -o reference.npz {options}")[0] == 0
    assert not sweeps
    with np.load("reference.npz", allow_pickle=False) as archive:
        np.testing.assert_allclose(archive["mu"], sets[0].mean(0))
        np.testing.assert_allclose(archive["sigma"], np.cov(sets[0].T))
    assert command("reference reference.npz -o reference.npz --estimator auto")[0] == 0
    sweeps.clear()
    code, out, _ = command("evaluate reference.npz generated.npy --json")
    assert code == 0 and (401, 401) not in sweeps
    assert json.loads(out)["models"] == models(
        gm.evaluate("real.npy", "generated.npy", kernel=gm.Gaussian(2))
    )
    assert command("reference real.npy -o real.npy")[0] == 2


def test_failed_save_leaves_the_old_file(sets, files, monkeypatch):
    reference = gm.Reference(sets[0])
    reference.save("reference.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        reference.save("reference.npz")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_missing_and_unknown_entries_mean_computing_again(sets, files):
    def damage(manifest, arrays):
        manifest["work"]["from the future"] = {"value": "mu"}
        del arrays[manifest["work"]["moments@1"]["factor"]], manifest["work"]["median@1"]

    gm.Reference(sets[0]).save("reference.npz")
    rewrite("reference.npz", damage)
    assert models(gm.evaluate("reference.npz", sets[1])) == models(gm.evaluate(*sets[:2]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest, _: manifest.update(format_version=3), "format version 3"),
        (lambda manifest, _: manifest.pop("work"), "cannot read reference.npz"),
        (lambda _, arrays: arrays.update(rows=arrays["rows"][::-1]), "corrupt"),
        (lambda _, arrays: arrays.update(work_0_value=np.array([None])), "pickled"),
    ],
)
def test_bad_files_are_refused(sets, files, change, message):
    gm.Reference(sets[0]).save("reference.npz")
    rewrite("reference.npz", change)
    with pytest.raises(gm.InputError, match=message):
        gm.Reference.load("reference.npz")


def test_version_1_file_is_still_read_and_used(sweeps):
    generated = version_1_rows(500, 47)
    gm.prdc(VERSION_1, generated)
    assert sweeps and (61, 61) not in sweeps
    found = numbers(gm.evaluate(VERSION_1, generated))
    assert found == pytest.approx(numbers(gm.evaluate(version_1_rows(0, 61), generated)), rel=1e-9)


def test_an_encoded_reference_serves_as_a_model_and_as_the_holdout(rng, files):
    pandas = pytest.importorskip("pandas")
    real, generated, holdout = (
        pandas.DataFrame({"size": rng.normal(size=80), "colour": rng.choice(["red", "blue"], 80)})
        for _ in range(3)
    )
    holdout.to_csv("holdout.csv", index=False)
    gm.Reference("holdout.csv").save("holdout.npz")
    found = gm.evaluate(real, gm.Reference(generated), holdout="holdout.npz", findings=False)
    assert found.scalars() == gm.evaluate(real, generated, holdout="holdout.csv", findings=False).scalars()

    # Without its samples, it serves only where its features are this run's.
    gm.Reference(real).save("table.npz")
    with pytest.raises(gm.InputError, match="pass its samples"):
        gm.evaluate(generated, "table.npz")
    realism = gm.evaluate("table.npz", generated, findings=False)["prdc"].realism
    np.testing.assert_array_equal(realism, gm.evaluate(real, generated, findings=False)["prdc"].realism)
