import pickle
import sys
import zipfile

import numpy as np
import psutil
import pytest

from fastgm.data import as_labels, as_rows, stored_moments
from fastgm.data.readers import decoded
from fastgm.errors import InputError
from tests.data.checks import assert_refused, assert_rows, everything, open_under


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(decoded, "BLOCK_VALUES", 50)
    return tmp_path


def save_parquet(path, x):
    save_table(path, {"id": range(len(x)), "emb": x.tolist()})


def save_table(path, columns):
    table = pytest.importorskip("pyarrow").table(columns)
    pytest.importorskip("pyarrow.parquet").write_table(table, path, row_group_size=40)


def save_hdf5(path, x):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.create_dataset("group/x", data=x, chunks=(7, *x.shape[1:]), compression="gzip")
        file["labels"] = np.arange(len(x))


WRITERS = {
    "x.npy": np.save,
    "stored.npz": np.savez,
    "compressed.npz": np.savez_compressed,
    "x.parquet": save_parquet,
    "x.h5": save_hdf5,
    "x.safetensors": lambda path, x: pytest.importorskip("safetensors.numpy").save_file({"any": x}, path),
    "x.zarr": lambda path, x: pytest.importorskip("zarr").create_array(path, data=x, chunks=(50, 2, 3)),
}


@pytest.mark.parametrize("path", WRITERS)
def test_each_format(folder, rng, path):
    x = rng.normal(size=(301, 4, 3)).astype(np.float32)
    WRITERS[path](path, x)
    rows = assert_rows(path, x)
    assert rows.shape == x.shape
    assert len(pickle.dumps(rows.section(5, 300))) < 4000
    assert not open_under(folder)


@pytest.mark.parametrize("path", [path for path in WRITERS if path != "x.zarr"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_truncated_files(folder, rng, path, kept):
    WRITERS[path](path, rng.normal(size=(50, 4, 3)))
    content = (folder / path).read_bytes()
    (folder / path).write_bytes(content[: int(len(content) * kept)])
    caught = assert_refused(path, path)
    assert caught.traceback and not open_under(folder)


@pytest.mark.parametrize("path", ["x.npy", "stored.npz", "compressed.npz"])
@pytest.mark.parametrize("dtype", ["u1", "f2", ">f4", ">i2"])
@pytest.mark.parametrize("order", "CF")
def test_numpy_layouts(rng, path, dtype, order):
    x = np.asarray(rng.integers(200, size=(23, 2, 3)), dtype, order)
    WRITERS[path](path, x)
    assert_rows(path, x)


@pytest.mark.parametrize("path", ["stored.npz", "compressed.npz"])
def test_a_flipped_bit_in_an_npz_is_found(folder, rng, path):
    WRITERS[path](path, rng.normal(size=(5000, 3)))
    content = bytearray((folder / path).read_bytes())
    content[len(content) // 2] ^= 1
    (folder / path).write_bytes(content)
    assert_refused(path, "corrupt|CRC|decompress")


def test_reading_a_native_npy_copies_nothing():
    np.save("x.npy", np.ones((1000, 100)))
    rows = as_rows("x.npy", "x")
    assert np.shares_memory(rows.read(0, 10), rows.read(5, 20))


def test_absurd_headers_and_pickles(folder):
    with (folder / "x.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**15, 10**9)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("x.npy")
    assert_refused("x.npy", "header claims")
    assert_refused("x.npz", "header claims")
    with pytest.importorskip("h5py").File("x.h5", "w") as file:
        file.create_dataset("x", (10**6, 10**12), "f4", chunks=(1, 100))
        file.create_dataset("y", (10**15, 3), "f4", chunks=(100, 3))
    assert_refused("x.h5:x", "features")
    assert_refused("x.h5:y", "claims .* rows")
    with (folder / "appended.npy").open("wb") as file:
        np.save(file, np.eye(2))
        np.save(file, np.eye(2))
    assert_refused("appended.npy", "several arrays")
    np.save("objects.npy", np.array([{}]))
    assert_refused("objects.npy", "pickled")
    (folder / "x.pt").write_bytes(pickle.dumps([1]))
    assert_refused("x.pt", "pickle")
    assert_refused("missing.npy", "no file matches")


def test_layouts_of_other_tools(rng):
    pixels, features = rng.integers(255, size=(5, 4, 4, 3), dtype=np.uint8), rng.normal(size=(5, 2))
    moments = {"mu": np.ones(2), "sigma": np.eye(2)}
    np.savez("adm.npz", pixels, np.arange(5))
    np.savez("reference.npz", pixels, **moments, mu_s=np.zeros(3), sigma_s=np.eye(3))
    np.savez_compressed("fid.npz", **moments)
    np.savez("dgm.npz", reps=features, model="dinov2", hparams={"a": 1})
    np.savez("datacomp.npz", l14_img=features, l14_txt=-features)
    assert_rows("adm.npz", pixels)
    assert_rows("reference.npz", pixels)
    assert_rows("dgm.npz", features)
    assert_rows("datacomp.npz:l14_txt", -features)
    assert_refused("datacomp.npz", "'l14_img', 'l14_txt'")
    assert_refused("dgm.npz:hparams", "pickled")
    for source in ("fid.npz", "fid.npz:mu", "reference.npz:mu"):
        assert_refused(source, "moments")
        np.testing.assert_equal(stored_moments(source), (np.ones(2), np.eye(2)))
    assert len(stored_moments("reference.npz:mu_s")[0]) == 3
    for source in ("reference.npz", "reference.npz:arr_0", "adm.npz", features):
        assert stored_moments(source) is None
    np.savez("bad.npz", mu=np.ones(2), sigma=np.eye(3))
    with pytest.raises(InputError, match="shapes"):
        stored_moments("bad.npz")


def test_shards(folder, rng):
    x = rng.normal(size=(24, 3)).astype(np.float16)
    for kind in ("img_emb", "text_emb"):
        (folder / kind).mkdir()
        for index, part in enumerate(np.split(x, 12)):
            np.save(f"{kind}/{kind}_{index}.npy", part)
    assert assert_rows("img_emb", x).locate(21) == "row 1 of img_emb/img_emb_10.npy"
    assert_rows("img_emb/*.npy", x)
    assert_rows(["img_emb/img_emb_1.npy", folder / "img_emb/img_emb_0.npy"], x[[2, 3, 0, 1]])
    assert b"emb_3" not in pickle.dumps(as_rows("img_emb", "x").section(0, 6))
    assert_refused(".", "'img_emb', 'text_emb'")
    np.save("img_emb/img_emb_12.npy", np.ones((2, 4)))
    assert_refused("img_emb", "3 features but img_emb/img_emb_12.npy has 4")
    np.savez("img_emb/other.npz", x)
    assert_refused("img_emb", "mixes formats")


def test_one_vector_a_file_is_not_taken_for_scalars():
    np.save("a.npy", np.ones(4))
    np.save("b.npy", np.ones(4))
    assert_refused(".", "one sample or 4")


@pytest.mark.skipif(sys.platform == "win32", reason="counts descriptors")
def test_thousands_of_shards_hold_no_descriptors():
    for index in range(2000):
        np.save(f"{index}.npy", [[index, 0.5]])
    before = psutil.Process().num_fds()
    rows = as_rows(".", "x")
    views = [rows.read(index, index + 1) for index in range(2000)]
    assert psutil.Process().num_fds() <= before
    assert [view[0, 0] for view in views] == list(range(2000))


def test_safetensors_bfloat16(rng):
    x = rng.normal(size=(9, 3)).astype(pytest.importorskip("ml_dtypes").bfloat16)
    WRITERS["x.safetensors"]("x.safetensors", x)
    assert_rows("x.safetensors:any", x)


def test_open_hdf5_datasets_and_zarr_groups(rng):
    x = rng.normal(size=(30, 3))
    save_hdf5("x.h5", x)
    with pytest.importorskip("h5py").File("x.h5") as file:
        assert_rows(file["group/x"], x)
    pytest.importorskip("zarr").save_group("g.zarr", a=x, b=-x)
    assert_rows("g.zarr:b", -x)


def test_parquet_columns(folder, rng):
    a, b = rng.normal(size=(2, 90))
    save_table("x.parquet", {"n": range(90), "a": a, "b": b, "kind": ["cat"] * 90})
    assert_refused("x.parquet", "'kind' of x.parquet holds string")
    assert_refused("x.parquet:-kind", "'n' of x.parquet looks like an index")
    rows = assert_rows("x.parquet:b,a", np.column_stack([b, a]))
    assert as_labels("x.parquet:kind", rows).tolist() == ["cat"] * 90
    for bad, message in [(None, "a null"), ([1.0, None], "a null"), ([1.0], "a list of 1")]:
        save_table("x.parquet", {"emb": [[1.0, 2.0]] * 70 + [bad]})
        caught = assert_refused("x.parquet", f"row 70 of x.parquet has {message}")
        assert caught.traceback and not open_under(folder)


def test_image_folders(folder, rng):
    image = pytest.importorskip("PIL.Image")
    x = rng.integers(255, size=(3, 256, 256, 3), dtype=np.uint8)
    x[0] = x[0, :, :, :1]
    for path, pixels in zip(["1.png", "2.PNG", "10.png"], [x[0, :, :, 0], x[1], x[2]], strict=True):
        image.fromarray(pixels).save(path)
    (folder / "metadata.csv").write_text("a\n")
    assert assert_rows(".", x).shape == x.shape
    assert everything("1.png").shape == (1, 256 * 256)
    image.fromarray(x[0, :9]).save("11.JPG")
    assert_refused(".", "11.JPG is 256 x 9")
    (folder / "11.JPG").write_bytes(b"junk")
    assert_refused(".", "cannot read .*11.JPG")


def test_a_missing_extra_is_named(folder, monkeypatch):
    (folder / "x.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert_refused("x.h5", r'pip install "\.\[hdf5\]"')
