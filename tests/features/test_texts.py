import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.features.choose import choose_encoder
from fastgm.features.sources import open_items

TEXTS = ["A cat sat.", 'He said, "no"\u2028twice', "docs", "*", "naïve 猫", "see photo.png"]


def texts_of(source, **options):
    items = open_items(source, "x", **options)
    return items.texts(np.arange(len(items)))


def test_every_container_gives_the_same_texts(tmp_path, encoded):
    pandas, polars, arrow = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    (tmp_path / "a.txt").write_bytes("\r\n\r\n".join(TEXTS).encode("utf-8-sig"))
    records = [json.dumps({"id": 1, "reply": text, "by": "x"}, ensure_ascii=False) for text in TEXTS]
    (tmp_path / "a.jsonl").write_text("\n".join(records) + "\n", "utf-8")
    frame = pandas.DataFrame({"score": range(6), "reply": TEXTS})
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.csv", f"{tmp_path}/a.parquet:reply"):
        assert texts_of(source, texts=True) == TEXTS
    sentences = [f"This is the sentence with the number {number} in it." for number in range(99)]
    pandas.DataFrame({"score": np.arange(99) % 7, "reply": sentences}).to_csv(tmp_path / "b.csv", index=False)
    assert choose_encoder(f"{tmp_path}/b.csv:reply").name == "minilm"
    assert choose_encoder(tmp_path / "b.csv").name == "table"
    sources = [
        *(tmp_path / "a.txt", f"{tmp_path}/a.jsonl:reply", TEXTS, tuple(TEXTS), np.array(TEXTS)),
        *(pandas.Series(TEXTS), polars.Series(TEXTS), arrow.chunked_array([TEXTS])),
        *(iter(TEXTS), iter([TEXTS[:2], TEXTS[2:]]), iter([[tuple(TEXTS), np.arange(6)]])),
        ({"text": text, "by": "x"} for text in TEXTS),
    ]
    for source in sources:
        assert gm.extract_features(source).tolist() == [[len(text), ord(text[0])] for text in TEXTS], source
    assert len(encoded) == len(TEXTS)
    items = open_items(tmp_path / "a.txt", "x")
    assert items.select(np.array([2])).locate(0) == f"line 5 of {tmp_path / 'a.txt'}"
    assert "5 that are blank" in items.notes[0]


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_json_lines_keep_any_text(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("texts") / "a.jsonl"
    path.write_text("\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in texts), "utf-8")
    assert texts_of(path) == texts


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"text": "a"}\n{"text": null}', "line 2 of .* has no text"),
        ('{"text": "a"}\n{"text": [1]}', "line 2 of .* is a list"),
        ('{"text": "a"}\n\n{"other": "b"}', "line 3 of .* has no 'text'"),
        ('{"text": "a"}\n{"text": "b', "cannot read line 2"),
        ('{"prompt": "a", "reply": "b"}', "several fields of text .*FILE:prompt"),
        ('{"text": "\\ud800"}', "line 1 of .* surrogate"),
        ("\n", "has no texts"),
    ],
)
def test_bad_json_lines_are_named(tmp_path, encoded, content, cause):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(gm.InputError, match=cause):
        gm.extract_features(tmp_path / "a.jsonl")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("a naïve line\nand one more\n", encoding)
    with pytest.raises(gm.InputError, match="not UTF-8"):
        texts_of(tmp_path / "a.txt")


@pytest.mark.parametrize(
    "content", ["1 2\n3 4\n", "# made by some tool\n1e-3,-2\n", "1.5\nnan\n2\n", "1 2\n3 x\n"]
)
def test_numbers_in_a_txt_file_are_not_texts(tmp_path, content):
    (tmp_path / "a.txt").write_text(content)
    assert choose_encoder(tmp_path / "a.txt").name == "raw"


def test_a_misspelt_path_does_not_make_a_list_into_texts(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    for source in ([str(tmp_path / "a.npy"), "b.npy"], ["a.npy", "b.npz:key"], [str(tmp_path), "folder"]):
        with pytest.raises(gm.InputError, match="no file matches"):
            gm.extract_features(source)
    assert texts_of([".", "*"], texts=True) == [".", "*"]


def test_a_reference_of_texts_keeps_their_features_and_not_the_texts(tmp_path, encoded):
    real, generated = ([f"{word} " * count for count in range(1, 30)] for word in ("secret", "other"))
    gm.Reference(real, metrics="frechet").save(path := tmp_path / "reference.npz")
    assert not any("secret".encode(encoding) in path.read_bytes() for encoding in ("utf-8", "utf-32-le"))
    expected = gm.frechet_distance(gm.extract_features(real), gm.extract_features(generated)).value
    evaluator = gm.Evaluator(path, metrics="frechet", findings=False)
    assert evaluator.score(generated)["frechet"].value == pytest.approx(expected)
    evaluator.update(generated[:9]).update(generated[9:])
    assert evaluator.compute()["frechet"].value == pytest.approx(expected)


def test_a_function_gets_a_column_as_strings(tmp_path):
    (tmp_path / "a.csv").write_text("score,reply\n1,a cat\n2,two dogs\n")
    lengths = gm.extract_features(f"{tmp_path}/a.csv:reply", lambda texts: [len(text) for text in texts])
    assert lengths.tolist() == [[5], [8]]
