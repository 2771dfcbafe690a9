import csv
import datetime
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgm.data.readers import mixed_tables
from fastgm.errors import InputError
from fastgm.features.base import EncoderState
from fastgm.features.tables import TableEncoder, is_named_table, sampling
from fastgm.features.tables.values import DATE_FORMATS, BadCell, date_reader

KINDS = {
    "customer_id": "id",
    "income": "number",
    "age": "number",
    "city": "category",
    "member": "boolean",
    "joined": "date",
    "note": "text",
}


def people(count=60, seed=0):
    rng = np.random.default_rng(seed)

    def with_gaps(values):
        return [None if row % 11 == 3 else value for row, value in enumerate(values)]

    return {
        "customer_id": rng.permutation(10**6)[:count].tolist(),
        "income": with_gaps(np.round(np.exp(rng.normal(7, 1, count)), 2).tolist()),
        "age": rng.integers(18, 80, count).tolist(),
        "city": with_gaps(rng.choice(["Oslo", "Köln", "New York"], count).tolist()),
        "member": with_gaps((rng.random(count) < 0.4).tolist()),
        "joined": with_gaps(
            [
                datetime.date(2020, 1, 1) + datetime.timedelta(day)
                for day in rng.integers(900, size=count).tolist()
            ]
        ),
        "note": [f"secret remark, number {rng.integers(10**9)}" for _ in range(count)],
    }


def save_csv(path, table, spell=str, missing="", top="", **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write(top)
        rows = (
            [missing if cell is None else spell(cell) for cell in row]
            for row in zip(*table.values(), strict=True)
        )
        csv.writer(file, **dialect).writerows([list(table), *rows])
    return path


def features(encoder, source):
    rows = encoder.encode(encoder.open(source, "generated"))
    return rows.read(0, len(rows))


def german(cell):
    if isinstance(cell, datetime.date):
        return cell.strftime("%d.%m.%Y")
    return str(cell).upper() if isinstance(cell, bool) else str(cell).replace(".", ",")


def american(cell):
    return f"{cell.month}/{cell.day}/{cell.year}" if isinstance(cell, datetime.date) else f" {cell} "


def save_parquet(path, table):
    pytest.importorskip("pandas").DataFrame(table).rename_axis("n").sample(frac=1).sort_index().to_parquet(
        path
    )
    return path


def shards(folder, table):
    for number, part in enumerate((slice(0, 25), slice(25, None))):
        save_csv(folder / f"{number}.csv", {name: table[name][part] for name in table})
    return folder


def frame(module, maker="DataFrame"):
    return getattr(pytest.importorskip(module), maker)


FORMS = {
    "german": lambda at, table: save_csv(at / "x.csv", table, german, "NA", "Kunden;;\n\n", delimiter=";"),
    "american": lambda at, table: save_csv(at / "x.tsv", table, american, "?", delimiter="\t"),
    "shards": shards,
    "parquet": lambda at, table: save_parquet(at / "[x].parquet", table),
    "pandas": lambda _, table: frame("pandas")(table),
    "nullable": lambda _, table: (
        frame("pandas")(table).convert_dtypes().astype({"city": "category", "joined": "datetime64[ns, UTC]"})
    ),
    "float32": lambda _, table: frame("pandas")(table).astype({"income": "f4", "joined": "datetime64[s]"}),
    "polars": lambda _, table: frame("polars")(table),
    "arrow": lambda _, table: frame("pyarrow", "table")(
        table | {"city": frame("pyarrow", "array")(table["city"]).dictionary_encode()}
    ),
    "lazy": lambda _, table: frame("polars", "LazyFrame")(table),
    "frames": lambda _, table: [frame("polars")(table)[:9], frame("polars")(table)[9:]],
}


@pytest.fixture
def real(tmp_path):
    return save_csv(tmp_path / "real.csv", people())


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_features(tmp_path, real, monkeypatch, form):
    plain = TableEncoder.fit(real)
    expected = features(plain, real)
    monkeypatch.setattr(mixed_tables, "BATCH_CELLS", 50)
    monkeypatch.setattr(mixed_tables, "FEWEST_BATCH_ROWS", 7)
    monkeypatch.setattr(mixed_tables, "PARQUET_BATCH_CELLS", 150)
    (tmp_path / "other").mkdir()
    source = FORMS[form](tmp_path / "other", people())
    encoder = TableEncoder.fit(source)
    assert is_named_table(source)
    assert encoder.kinds == KINDS and encoder.recipe == plain.recipe
    assert encoder.real.fingerprint == plain.real.fingerprint
    for each in (plain, encoder):
        np.testing.assert_array_equal(features(each, source), expected)


def test_parquet_keeps_what_pandas_knows(tmp_path):
    table = frame("pandas")(
        {"wait": np.array([1500, 30, 1500], "m8[ms]"), "floor": [7, 2, 7], "x": [{"a": 1}] * 3}
    )
    table = table.astype({"floor": "category"})
    table.to_parquet(tmp_path / "x.parquet")
    for source in (table, tmp_path / "x.parquet"):
        with pytest.raises(InputError, match="records in 'x'"):
            TableEncoder.fit(source)
        wait, floor = TableEncoder.fit(source, {"x": "skip"}).fields
        assert (wait.knots, floor.categories) == ([0.03, 1.5], ["2", "7"])


def test_float32_values_are_those_of_their_csv(rng):
    x = np.append(rng.normal(size=999) * 10.0 ** rng.integers(-9, 15, 999), [0, 0.1, 61.5, np.nan]).astype(
        "f4"
    )
    [[values]] = mixed_tables.open_shards(x[:, None], "x")[0].batches(["0"])
    np.testing.assert_array_equal(values, x.astype(str).astype(float))


def test_parquet_needs_no_extra(tmp_path):
    path = save_parquet(tmp_path / "x.parquet", people())
    script = (
        "import sys; sys.modules.update(pyarrow=None, pandas=None, pytz=None)\n"
        "from fastgm.data.readers.mixed_tables import open_shards\n"
        f"[shard] = open_shards({str(path)!r}, 'x')\n"
        "assert [len(values) for values in next(shard.batches(shard.columns))] == [60] * 7"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_parquet_shards_share_one_database_which_ends_with_the_call(tmp_path, monkeypatch):
    duckdb = pytest.importorskip("duckdb")
    for number in range(3):
        save_parquet(tmp_path / f"{number}.parquet", people(seed=number))
    started, start = [], duckdb.connect
    monkeypatch.setattr(duckdb, "connect", lambda **options: started.append(start(**options)) or started[-1])
    assert len(TableEncoder.fit(tmp_path).real) == 180
    [database] = started
    with pytest.raises(duckdb.ConnectionException):
        database.execute("select 1")


def test_the_state_restores_and_the_recipe_holds_no_data(tmp_path, real):
    encoder, other = TableEncoder.fit(real), save_csv(tmp_path / "x.csv", people(seed=1))
    settings, arrays = encoder.state()
    restored = TableEncoder.restore(EncoderState(json.loads(json.dumps(settings, allow_nan=False)), arrays))
    np.testing.assert_array_equal(features(restored, other), features(encoder, other))
    assert restored.recipe == encoder.recipe != TableEncoder.fit(other).recipe
    assert "secret" not in json.dumps(settings) and "Oslo" not in json.dumps([encoder.recipe, encoder.notes])
    assert "ids: 'customer_id'" in encoder.notes[0] and "text: 'note'" in encoder.notes[1]


@given(st.integers(0, 1000), st.floats(-100, 100), st.floats(0.01, 5))
def test_numbers_share_a_scale_that_skew_and_outliers_do_not_ruin(seed, exponent, skew):
    x = np.sort(np.exp(skew * np.random.default_rng(seed).normal(size=500))) * 10.0**exponent
    x[-1] *= 1e12
    scaled = features(TableEncoder.fit(x[:, None], {"0": "number"}), x[:, None].copy())[:, 0]
    assert (np.diff(scaled) >= 0).all() and scaled[-2] < scaled[-1] < 30
    assert 0.3 < scaled[250] - scaled[125] < 1 and 0.3 < scaled[375] - scaled[250] < 3


def test_what_real_rows_never_have_moves_a_row(tmp_path, real):
    table = {name: values[:1] * 4 for name, values in people().items()}
    table["city"][1], table["age"][2], table["income"][3] = "Atlantis", None, None
    rows = features(TableEncoder.fit(real), save_csv(tmp_path / "x.csv", table))
    assert (np.linalg.norm(rows[1:] - rows[0], axis=1) >= 1).all()


def test_many_categories_make_few_features_and_stay_distinct(monkeypatch):
    monkeypatch.setattr(mixed_tables, "BATCH_CELLS", 5000)
    names = np.array([f"shop{code % 10_000}" for code in range(30_000)])[:, None]
    rows = features(TableEncoder.fit(names), names)
    assert rows.shape[1] < 40 and len(np.unique(rows, axis=0)) == 10_000


def test_types_come_from_the_whole_of_a_sorted_table(monkeypatch):
    monkeypatch.setattr(mixed_tables, "BATCH_CELLS", 500)
    monkeypatch.setattr(sampling, "SAMPLE_CELLS", 1)
    rows = [[row, None if row < 4000 else row / 7, "1" if row < 4000 else "many"] for row in range(5000)]
    assert list(TableEncoder.fit(np.array(rows, object)).kinds.values()) == ["id", "number", "category"]


def test_a_row_is_shown_without_ids_or_free_text(real):
    first = {name: str(values[0]) for name, values in people().items() if KINDS[name] not in ("id", "text")}
    items = TableEncoder.fit(real).real.select(np.array([3, 0]))
    assert items.record(1) == first | {"member": first["member"].lower()}
    assert items.record(0)["city"] == ""


def test_overrides(tmp_path, real):
    for columns in ({"*e": "skip", "age": "category"}, ["age=category", "*e=skip"]):
        assert TableEncoder.fit(real, columns).recipe["columns"] == {
            name: {**KINDS, "age": "category"}[name] for name in ("age", "city", "member", "joined")
        }
    for columns, message in [
        ({"agee": "skip"}, "no column 'agee'"),
        ({"age": "int"}, "one of"),
        ("age", "NAME="),
    ]:
        with pytest.raises(InputError, match=message):
            TableEncoder.fit(real, columns)
    path = save_csv(tmp_path / "x.csv", {"day": ["01/02/2024", "03/02/2024"]})
    with pytest.raises(InputError, match="day first or month first"):
        TableEncoder.fit(path)
    assert np.diff(TableEncoder.fit(path, {"day": "%d/%m/%Y"}).fields[0].knots) == 2 * 86400


@pytest.mark.parametrize(
    ("column", "cell"),
    [("income", "#DIV/0!"), ("income", "1,234.5"), ("age", "inf"), ("joined", "2021-02-30")],
)
def test_a_stray_cell_is_named(tmp_path, real, column, cell):
    table = people()
    table[column][40] = cell
    path = save_csv(tmp_path / "x.csv", table)
    for read in (TableEncoder.fit, lambda source: features(TableEncoder.fit(real), source)):
        with pytest.raises(InputError, match=f"row 40 of .*x.csv has '{cell}' in column '{column}'"):
            read(path)


@given(st.sampled_from(list(DATE_FORMATS)), st.lists(st.integers(0, 2**31), min_size=1, max_size=5))
def test_dates_are_read_as_strptime_reads_them(form, moments):
    cells = [datetime.datetime.fromtimestamp(each, datetime.UTC).strftime(form) for each in moments]
    expected = [datetime.datetime.strptime(f"{cell}Z", f"{form}%z").timestamp() for cell in cells]
    np.testing.assert_array_equal(date_reader(form)([*cells, " NA"]), [*expected, np.nan])
    with pytest.raises(BadCell):
        date_reader(form)([cells[0].rpartition(" ")[0] or "x"])


def test_a_sorted_column_of_dates_has_one_format_throughout(tmp_path, monkeypatch):
    """The first batch, of days up to the 12th, also fits the real table's format."""
    monkeypatch.setattr(mixed_tables, "BATCH_CELLS", 1)
    monkeypatch.setattr(mixed_tables, "FEWEST_BATCH_ROWS", 12)
    table = {"day": [datetime.date(2024, 3, day) for day in range(1, 25)]}
    encoder = TableEncoder.fit(save_csv(tmp_path / "real.csv", table, lambda day: day.strftime("%d/%m/%Y")))
    other = encoder.open(save_csv(tmp_path / "x.csv", table, american), "x")
    np.testing.assert_array_equal(other.cells.read(0, 24), encoder.real.cells.read(0, 24))


def test_columns_are_matched_by_name_or_position(tmp_path, real):
    encoder, table = TableEncoder.fit(real), people()
    expected, used = features(encoder, real), [field.name for field in encoder.fields]
    path = save_csv(tmp_path / "x.csv", {name: table[name] for name in used[::-1]} | {"extra": table["age"]})
    np.testing.assert_array_equal(features(encoder, path), expected)
    assert "'extra'" in encoder.open(path, "x").notes[0]
    for names in (used, table):
        np.testing.assert_array_equal(
            features(encoder, np.array([table[n] for n in names], object).T), expected
        )
    with pytest.raises(InputError, match="lacks 'age'"):
        encoder.open(f"{path}:-age", "x")


def test_totals_and_empty_rows(tmp_path, real):
    with real.open("a") as file:
        file.write(f",,{sum(people()['age'])},Total,,,\n")
    with pytest.raises(InputError, match=r"row 60 .* total"):
        TableEncoder.fit(real)
    path = save_csv(tmp_path / "x.csv", {"a": [1.5, None, 2.5], "b": ["u", None, "u"]})
    with pytest.raises(InputError, match=r"row 1 .* empty"):
        TableEncoder.fit(path)
    assert [len(TableEncoder.fit(f"{path}:empty={choice}").real) for choice in ("skip", "keep")] == [2, 3]


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("a,b", "{},2", True),
        ("x1,x2,price", "{},2,3", True),
        ("q1,q2", "yes,no", True),
        ("height", "{}", True),
        ("emb_0,emb_1", "{},2", False),
        ("id,label,emb_0,emb_1", "1,cat,{},2", False),
        (",0,1", "1,{},2", False),
        ("f1,f2", "{},2", False),
        ("", "{},2", False),
        ("text", "a sentence of a few words and {}", False),
    ],
)
def test_named_tables_are_told_from_embeddings(tmp_path, header, row, expected):
    (tmp_path / "x.csv").write_text("\n".join([header, *(row.format(line + 0.5) for line in range(30))]))
    assert is_named_table(tmp_path / "x.csv") is expected


def test_list_columns_and_arrays_are_not_named_tables(tmp_path):
    table = {"kind": ["a", "b"], "emb": [[1.0, 2.0], [3.0, 4.0]]}
    for source in (frame("polars")(table), save_parquet(tmp_path / "x.parquet", table), np.eye(2)):
        assert not is_named_table(source)


def test_a_column_of_texts(tmp_path):
    table = {"n": [1, 2, 3], "text": ['He said, "no"\nand left', None, "None"]}
    for source in (save_csv(tmp_path / "x.csv", table), save_parquet(tmp_path / "x.parquet", table)):
        assert mixed_tables.column_values(f"{source}:text", "x") == table["text"]
    assert mixed_tables.column_values(frame("pandas")(table), "x", "text") == table["text"]
