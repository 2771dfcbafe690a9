import json

import pytest

import fastgm as gm
from tests.features.test_tables import people, save_csv

pandas = pytest.importorskip("pandas")
table_models = pytest.importorskip("benchmarks.table_models")
QUICK = {"baseline": False, "findings": False}


@pytest.fixture(scope="module")
def diamonds(real_data):
    """Training, holdout and fresh rows."""
    table = pandas.read_csv(real_data / "diamonds.csv").sample(6000, random_state=0)
    return [table[start : start + 2000].reset_index(drop=True) for start in (0, 2000, 4000)]


def test_fresh_rows_beat_a_copula_which_beats_independent_columns(diamonds, rng):
    real, _, fresh = diamonds
    models = {
        "shuffled": real.apply(rng.permutation),
        "copula": table_models.gaussian_copula(real, rng),
        "fresh": fresh,
    }
    report = gm.evaluate(real, models, **QUICK)
    for score in ("mmd", "kid", "frechet", "precision", "density", "coverage", "pair_trends"):
        assert report.ranking(score) == ["fresh", "copula", "shuffled"]


@pytest.mark.parametrize("kept", [["number"], ["number", "object", "string"]])
def test_a_noisy_resample_is_copying(diamonds, rng, kept):
    real, holdout, fresh = (each.select_dtypes(kept) for each in diamonds)
    noisy = table_models.noisy_resample(real, rng)
    report = gm.evaluate(
        real, {"noisy": noisy, "fresh": fresh}, holdout=holdout, metrics="memorization", **QUICK
    )
    assert report["noisy"]["closer_to_train"] > 0.8
    assert report["fresh"]["closer_to_train"].value == pytest.approx(0.5, abs=0.05)


def test_a_small_column_counts(rng):
    table = pytest.importorskip("sklearn.datasets").load_breast_cancer(as_frame=True).data
    real, fresh = table[::2], table[1::2]
    name = table.std().idxmin()
    report = gm.evaluate(real, {"fresh": fresh, "broken": fresh.assign(**{name: fresh[name] * -10})}, **QUICK)
    for score in ("mmd", "kid", "frechet", "column_shapes"):
        assert report.ranking(score) == ["fresh", "broken"]
    columns = report["broken"]["columns"].columns
    assert [each["name"] for each in columns if each["score"] < 1e-12] == [name]


def test_dropped_and_invented_categories_are_results(diamonds):
    real, _, fresh = diamonds
    report = gm.evaluate(real, fresh.replace({"I1": "flawless"}), metrics="columns", **QUICK)
    [column] = [each for each in report["columns"].columns if each["adjusted_pvalue"] < 0.01]
    assert [column["name"], *(each["name"] for each in column["dropped"] + column["invented"])] == [
        "clarity",
        "I1",
        "flawless",
    ]


def test_references_and_batches_give_the_same_scores(tmp_path):
    real, generated = pandas.DataFrame(people(120)), pandas.DataFrame(people(90, seed=1))
    options = {"metrics": ["frechet", "columns"], "findings": False}
    expected = gm.evaluate(real, generated, **options)
    gm.Reference(real, **options).save(tmp_path / "real.npz")
    evaluator = gm.Evaluator(tmp_path / "real.npz", **options)
    report = evaluator.update(generated[:40]).update(generated[40:]).compute()
    assert report.scalars() == pytest.approx(expected.scalars())
    assert report.recipe == expected.recipe and report.real.fingerprint == expected.real.fingerprint
    with pytest.raises(gm.InputError, match="features, not its columns"):
        evaluator.score(evaluator.encode(generated))
    plain = gm.Evaluator(real, metrics="frechet", **QUICK)
    assert plain.update(plain.encode(generated)).compute()["frechet"].value == pytest.approx(
        expected["frechet"].value
    )
    for other_fit in (gm.extract_features(generated), gm.Evaluator(generated, **QUICK).encode(generated)):
        with pytest.raises(gm.InputError, match=r"columns but|cannot be compared"):
            plain.score(other_fit)


def test_the_command_takes_types_and_its_json_holds_no_rows(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    real = people(120)
    real["city"][0] = "Rarity"
    save_csv(tmp_path / "real.csv", real)
    save_csv(tmp_path / "generated.csv", people(90, seed=1))
    code, printed, _ = command("evaluate real.csv generated.csv --column age=skip -o report.json")
    assert code == 0 and "pair_trends" in printed and "'customer_id'" in printed
    saved = (tmp_path / "report.json").read_text()
    assert list(json.loads(saved)["recipe"]["columns"]) == ["income", "city", "member", "joined"]
    private = ["secret", "Rarity", *(f"{income}," for income in real["income"] if income and income % 1)]
    assert [each for each in private if each in saved] == []


@pytest.mark.parametrize("form", ["csv", "parquet", "pandas", "lazy"])
def test_labels_can_name_a_column(tmp_path, rng, form):
    """Even one that the path leaves out of the features."""
    tables = [
        pandas.DataFrame({"size": rng.normal(size=90), "class": rng.integers(classes, size=90)})
        for classes in (3, 2)
    ]
    sources = list(tables)
    for place, table in enumerate(tables):
        if form == "lazy":
            sources[place] = pytest.importorskip("polars").from_pandas(table).lazy()
        elif form != "pandas":
            getattr(table, f"to_{form}")(path := tmp_path / f"{place}.{form}")
            sources[place] = f"{path}:-class"
    options = {"metrics": "coverage", "features": "table", "baseline": False}
    named = gm.evaluate(*sources, labels="class", generated_labels="class", **options)
    listed = gm.evaluate(*sources, labels=tables[0]["class"], generated_labels=tables[1]["class"], **options)
    assert repr(named.models[0].classes) == repr(listed.models[0].classes)
    assert {each.label for each in named.models[0].classes} == {0, 1, 2}
    with pytest.raises(gm.InputError, match="no column 'klass'"):
        gm.evaluate(*sources, labels="klass", **options)


def test_a_reference_of_a_data_frame_has_no_column_to_name(tmp_path, rng):
    table = pandas.DataFrame({"size": rng.normal(size=90), "class": rng.integers(3, size=90)})
    gm.Reference(table, features="table", metrics="coverage").save(path := tmp_path / "real.npz")
    with pytest.raises(gm.InputError, match="keeps no columns; pass the column's values"):
        gm.evaluate(path, table, labels="class")
    assert len(gm.evaluate(path, table, labels=table["class"], metrics="coverage").models[0].classes) == 3


@pytest.mark.parametrize("spelling", [("FALSE", "TRUE"), ("0", "1")])
def test_a_column_of_labels_is_read_as_the_table_reads_it(tmp_path, monkeypatch, rng, spelling):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "target").mkdir()
    real, made = (
        pandas.DataFrame({"size": rng.normal(size=90), "target": rng.random(90) < 0.5}) for _ in range(2)
    )
    made.assign(target=[spelling[each] for each in made["target"]]).to_csv("made.csv", index=False)
    options = {"metrics": "coverage", "baseline": False, "labels": "target", "generated_labels": "target"}
    from_file, from_frame = (gm.evaluate(real, each, **options) for each in ("made.csv", made))
    assert repr(from_file.models[0].classes) == repr(from_frame.models[0].classes)
    assert not any("no class" in note for note in from_file.notes)
    made.assign(target=[1] * 4 + [None] + [0] * 85).to_csv("gap.csv", index=False, na_rep="NA")
    with pytest.raises(gm.InputError, match=r"row 4 of column 'target' of .* has no label"):
        gm.evaluate(real, "gap.csv", **options)
