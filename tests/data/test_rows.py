import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastgm.data import ArrayRows, as_labels, as_rows, concatenate, matching_rows
from fastgm.data.readers import mapped
from fastgm.errors import InputError
from tests.data.checks import assert_refused, assert_rows, shipped


@given(st.lists(st.integers(0, 6), min_size=1, max_size=6), st.data())
def test_concatenated_rows_are_the_stacked_parts(sizes, data):
    rng = np.random.default_rng(0)
    dtypes = st.sampled_from(["u1", "f2", ">f4", "i8"])
    parts = [rng.integers(99, size=(size, 2, 3)).astype(data.draw(dtypes)) for size in [*sizes, 3]]
    rows = concatenate([ArrayRows(f"part{index}", part) for index, part in enumerate(parts)], "all")
    assert_rows(rows, np.concatenate(parts))
    assert rows.locate(len(rows) - 1) == f"row 2 of part{len(sizes)}"


def test_sections_of_an_array_pickle_only_their_rows(rng):
    rows = as_rows(rng.normal(size=(5000, 16)), "x")
    for whole in (rows, rows.select(rng.permutation(5000)), concatenate([rows, rows], "both")):
        assert len(pickle.dumps(whole.section(100, 110))) < 3000
    assert len(shipped(rows.section(5, 5))) == 0


def test_a_memmap_pickles_as_its_file_unless_changed_privately(tmp_path, rng):
    x = rng.normal(size=(2000, 16))
    np.save(tmp_path / "x.npy", x)
    view = np.load(tmp_path / "x.npy", mmap_mode="r")[:100:-2, 3:]
    assert len(pickle.dumps(assert_rows(view, x[:100:-2, 3:]).section(0, 900))) < 1500
    private = np.load(tmp_path / "x.npy", mmap_mode="c")
    private += 1
    assert_rows(private, x + 1)


def test_threads_take_from_cold_shards_with_one_hint_per_run(tmp_path, rng, monkeypatch):
    x = rng.normal(size=(3000, 128)).astype(np.float32)
    for index, part in enumerate(np.split(x, 3)):
        np.save(tmp_path / f"{index}.npy", part)
    hinted, will_need = [], mapped.will_need
    monkeypatch.setattr(mapped, "disk_waits", iter(range(99)).__next__)
    monkeypatch.setattr(mapped, "will_need", lambda at, sizes: (hinted.extend(sizes), will_need(at, sizes)))
    indices = (np.arange(0, 3000, 100)[:, None] + np.arange(32)).ravel()
    with ThreadPoolExecutor(3) as pool:
        for block in pool.map(as_rows(tmp_path, "x").take, [indices] * 3):
            np.testing.assert_array_equal(block, x[indices])
    assert hinted == [32 * 128 * 4] * 90


def test_hints_stop_once_a_file_is_cached(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", np.zeros((3000, 128), np.float32))
    rows, hints, waits = as_rows(tmp_path / "x.npy", "x"), [], iter([0])
    monkeypatch.setattr(mapped, "disk_waits", lambda: next(waits, 1))
    monkeypatch.setattr(mapped, "will_need", lambda *span: hints.append(span))
    for _ in range(10):
        rows.take(np.arange(0, 3000, 5))
    assert len(hints) == 2


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.ones((3, 2), complex), "complex"),
        (np.array([["a"]]), "text"),
        (np.ones((3, 2), object), "objects"),
        (np.zeros(3, "f4,f4"), "records"),
        ([[1, 2], [3]], "ragged: row 1"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 4), "row 1 of x has masked"),
        (3.0, "single number"),
        (np.ones((3, 0)), "no features"),
        ([], "no rows"),
        (None, "NoneType"),
        ({1.0, 2.0}, "is a set"),
    ],
)
def test_what_is_not_samples_is_refused(samples, message):
    assert_refused(samples, message)


def test_sparse_is_refused():
    assert_refused(pytest.importorskip("scipy.sparse").eye_array(3).tocsr(), "sparse")


def test_plain_inputs():
    assert_rows([1, 2, 3], [[1], [2], [3]])
    assert_rows(np.ma.masked_array(np.eye(3)), np.eye(3))
    assert_rows(np.eye(3, dtype=bool), np.eye(3))


def test_image_shapes_must_agree():
    with pytest.raises(InputError, match="NHWC against NCHW"):
        matching_rows(flat=np.ones((2, 48)), x=np.ones((2, 4, 4, 3)), y=np.ones((2, 3, 4, 4)))
    with pytest.raises(InputError, match="x has 2 features but y has 3"):
        matching_rows(x=np.ones((2, 2)), y=np.ones((2, 3)))
    assert len(matching_rows(x=np.ones((2, 4, 4)), y=np.ones((2, 1, 4, 4)), z=np.ones((2, 16)))) == 3


def test_labels(tmp_path):
    rows = as_rows(np.eye(3), "x")
    np.save(tmp_path / "y.npy", np.array([b"a", b"b", b"a"]))
    np.savez(tmp_path / "y.npz", np.eye(3), [4, 5, 4])
    (tmp_path / "y.csv").write_text("f,kind,n\n0.5,a,4\n1.5,b,5\n2.5,a,4\n")
    for source in (["a", "b", "a"], tmp_path / "y.npy", f"{tmp_path}/y.csv:kind"):
        assert as_labels(source, rows).tolist() == ["a", "b", "a"]
    for source in ([[4], [5], [4]], tmp_path / "y.npz", f"{tmp_path}/y.npz:arr_1", f"{tmp_path}/y.csv:n"):
        assert as_labels(source, rows).tolist() == [4, 5, 4]
    for source, message in [
        ([1, 2], "each of 3 rows"),
        (["a", None, "b"], "row 1"),
        ([1, 2, np.nan], "row 2"),
        (tmp_path / "y.csv", "name the column"),
    ]:
        with pytest.raises(InputError, match=message):
            as_labels(source, rows)


def test_import_loads_nothing_heavy():
    code = "import sys, fastgm.data; fastgm.data.as_rows([[1]], 'x'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {"scipy", "numba", "pandas", "pyarrow", "duckdb", "torch", "dask", "h5py", "zarr", "PIL"}
    assert not heavy & set(loaded.split())
