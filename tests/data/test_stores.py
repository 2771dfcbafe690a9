"""Files whose libraries would hand out something other than the samples."""

from pathlib import Path

import numpy as np
import pytest

import fastgm as gm
from fastgm.data import as_rows
from fastgm.data.file_guard import one_run
from fastgm.data.writing import FileKind, Output
from tests.data.checks import assert_refused, assert_rows

X = np.random.default_rng(0).normal(size=(40, 6))
MEAN, COVARIANCE = X.mean(axis=0), np.cov(X.T)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


@pytest.fixture
def zarr():
    return pytest.importorskip("zarr")


@pytest.mark.parametrize("keys", [("mean", "cov"), ("arr_0", "arr_1"), ("m", "S"), ("mu_real", "sigma_real")])
@pytest.mark.parametrize("mean", [MEAN, MEAN[None]], ids=["vector", "row"])
def test_moments_under_any_keys(keys, mean):
    np.savez("m.npz", **dict(zip(keys, (mean, COVARIANCE), strict=True)), n=40)
    assert gm.frechet_distance("m.npz", X + 1).value == pytest.approx(6)
    assert_refused("m.npz", "only moments")
    assert_refused(f"m.npz:{keys[1]}", "stored moments")


def test_other_symmetric_matrices_are_neither_moments_nor_samples(h5py):
    np.savez("sums.npz", features_sum=X.sum(axis=0), features_cov_sum=X.T @ X)
    with h5py.File("m.h5", "w") as file:
        file.update(mean=MEAN, cov=COVARIANCE)
    for path in ("sums.npz", "m.h5"):
        with pytest.raises(gm.InputError, match="as an npz of mu and sigma"):
            gm.frechet_distance(path, X)


def test_samples_beside_moments_or_labels_stay_samples():
    np.savez("square.npz", x=X[:6], y=np.arange(6.0))
    np.savez("all.npz", x=X, mean=MEAN + 5, cov=COVARIANCE)
    assert_rows("square.npz", X[:6])
    assert gm.frechet_distance("all.npz", X).value == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("shards", [None, (40, 6)])
def test_zarr_chunks_must_be_written(zarr, shards):
    array = zarr.create_array("x.zarr", shape=X.shape, dtype="f8", chunks=(10, 3), shards=shards)
    array[:20] = X[:20]
    assert_refused("x.zarr", "never written")
    assert_refused(array, "never written")
    array[20:] = X[20:]
    assert_rows("x.zarr", X)


def test_hdf5_values_must_be_written(h5py):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("half", X.shape, "f8", chunks=(10, 6))[:20] = X[:20]
        file.create_dataset("none", X.shape, "f8")
        file.create_dataset("raw", data=X, external="raw.bin")
        assert_refused(file["half"], "2 of the 4 chunks of x were never written")
    assert_refused("x.h5:none", "never written")
    assert_rows("x.h5:raw", X)
    Path("raw.bin").write_bytes(b"short")
    assert_refused("x.h5:raw", "raw.bin, which is missing or too short")


def test_hdf5_virtual_datasets(h5py):
    Path("data").mkdir()
    layout = h5py.VirtualLayout(X.shape, "f8")
    with h5py.File("data/all.h5", "w") as whole:
        for start in (0, 20):
            with h5py.File(f"data/{start}.h5", "w") as file:
                file["x"] = X[start : start + 20]
            layout[start : start + 20] = h5py.VirtualSource(f"{start}.h5", "x", (20, 6))
            whole.create_virtual_dataset(f"to_{start + 20}", layout)
    assert_rows("data/all.h5:to_40", X)
    assert_refused("data/all.h5:to_20", "only 50%")
    with one_run(), pytest.raises(gm.InputError, match="also an input"):
        as_rows("data/all.h5:to_40", "x")
        Output("data/20.h5", FileKind("anything", lambda _: True))
    h5py.File("data/20.h5", "w").close()
    assert_refused("data/all.h5:to_40", "20.h5:x is missing")
    Path("data/20.h5").unlink()
    assert_refused("data/all.h5:to_40", "source 20.h5 is missing")


def test_hdf5_links(h5py):
    with h5py.File("x.h5", "w") as file:
        file["group/x"] = X
        file.update(soft=h5py.SoftLink("/group/x"), hard=file["group/x"], folder=h5py.SoftLink("/group"))
    with h5py.File("outer.h5", "w") as file:
        file["far"] = h5py.ExternalLink("x.h5", "/group/x")
    for source in ("x.h5", "x.h5:soft", "x.h5:/hard", "x.h5:folder/x", "outer.h5", "outer.h5:far"):
        assert_rows(source, X)
    Path("x.h5").unlink()
    assert_refused("outer.h5", "link to x.h5:/group/x, which is missing")


def test_packed_values_are_unpacked(h5py, zarr):
    stored = (X * 100).astype(np.int16)
    attributes = {"scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -9999}
    array = zarr.create_array("x.zarr", data=stored, attributes=attributes)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=stored).attrs.update(attributes | {"add_offset": [3.0]})
    for source in ("x.h5", "x.zarr", array):
        assert_rows(source, stored * 0.01 + 3)
    array[7, 2] = -9999
    with pytest.raises(gm.InputError, match=r"row 7 of x\.zarr has NaN in column 2"):
        as_rows("x.zarr", "x").read_float64(0, 40)


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_float8(name):
    x = np.abs(X).astype(getattr(pytest.importorskip("ml_dtypes"), f"float8_{name}"))
    assert_rows(x, x)
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(x.astype(np.float32)).to(getattr(torch, f"float8_{name}"))
    pytest.importorskip("safetensors.torch").save_file({"x": tensor}, "x.safetensors")
    assert_rows("x.safetensors", x)
    assert_rows(tensor, x)


@pytest.mark.parametrize(
    "names", [("train-00000-of-00001", "test-00000-of-00001"), ("X_train", "X_val"), ("real0", "fake0")]
)
def test_a_folder_of_several_splits_is_not_pooled(names):
    for name in names:
        np.save(name, X)
    assert_refused(".", "mixes the splits '(test', 'train|train', 'val|fake', 'real)'")
    assert len(as_rows("*.npy", "x")) == 80


def test_the_longest_path_decides_where_the_key_starts():
    Path("run").mkdir()
    np.savez("run:2.npz", **{"a": X, "b:c": -X})
    assert_rows("run:2.npz:a", X)
    assert_rows("run:2.npz:b:c", -X)
