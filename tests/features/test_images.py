"""From each way of holding images to features, and the cache."""

import json
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import fastgm as gm
from fastgm.cli import main
from fastgm.data import as_rows
from fastgm.features import encoded_rows
from fastgm.features.batches import Batches
from fastgm.features.choose import choose_encoder, restore_encoder


def test_every_container_gives_the_same_features(encoded, images, folder, tmp_path):
    import torch

    np.savez_compressed(tmp_path / "adm.npz", images, np.arange(10))
    pillow = [Image.fromarray(image) for image in images]
    tensor = torch.from_numpy(images).permute(0, 3, 1, 2)
    sources = [
        *(folder, f"{folder}/*/*.png", sorted(folder.glob("*/*.png")), tmp_path / "adm.npz"),
        *(shutil.make_archive(tmp_path / "a", kind, folder) for kind in ("zip", "gztar", "zstdtar")),
        *(images, list(images), tensor, pillow, iter(pillow), iter([pillow[:3], [], pillow[3:]])),
        ((image, "a label") for image in pillow),
        ({"image": image, "text": "a caption"} for image in pillow),
        torch.utils.data.DataLoader(torch.utils.data.TensorDataset(tensor, torch.arange(10)), batch_size=3),
        [image[: 8 + number % 3] for number, image in enumerate(images)],
    ]
    for source in sources:
        assert np.array_equal(gm.extract_features(source), images[:, 0, 0]), source
    assert np.array_equal(gm.extract_features(images[..., 0]), images[:, 0, 0, [0, 0, 0]])


def test_rows_keep_their_files_labels_and_pictures(encoded, images, folder):
    encoder = choose_encoder(folder)
    items = encoder.open(folder, "real").select(np.array([7, 1]))
    rows = encoder.encode(items)
    assert len(encoded) == 2
    assert items.labels.tolist() == ["dog", "cat"]
    assert rows.locate(0) == str(folder / "dog" / "7.png")
    assert np.array_equal(pickle.loads(pickle.dumps(rows.section(1, 2))).read(0, 1), images[[1], 0, 0])
    for each in (items, encoder.open(images, "real").select(np.array([7, 1]))):
        assert np.array_equal(each.pictures(np.array([1, 0])), images[[1, 7]])
        assert each.pictures(np.array([0]), (4, 5)).shape == (1, 4, 5, 3)


def test_only_new_content_is_encoded(encoded, images, folder):
    gm.extract_features(folder)
    encoder = choose_encoder(folder)
    before = encoder.open(folder, "real")
    assert encoder.seconds(before) == 0
    fingerprint, encoded[:] = before.fingerprint, []
    (folder / "dog" / "9.png").rename(folder / "dog" / "99.png")
    assert np.array_equal(gm.extract_features(folder), images[:, 0, 0])
    assert not encoded

    path = folder / "cat" / "0.png"
    stat = path.stat()
    Image.fromarray(255 - images[0]).save(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert encoder.seconds(encoder.open(folder, "real")) > 0
    assert encoder.open(folder, "real").fingerprint != fingerprint
    assert np.array_equal(gm.extract_features(folder)[0], 255 - images[0, 0, 0])
    assert len(encoded) == 1
    with pytest.raises(gm.InputError, match=r"0\.png changed while"):
        before.load(0)
    gm.extract_features(folder, "inception")
    assert len(encoded) == 11


def test_an_interrupted_run_resumes(encoded, images, monkeypatch):
    def interrupt(self, row):
        if row == 8:
            raise KeyboardInterrupt
        return Image.fromarray(images[row])

    with monkeypatch.context() as patch, gm.config(threads=1), pytest.raises(KeyboardInterrupt):
        patch.setattr("fastgm.features.images.ImageArray.load", interrupt)
        gm.extract_features(images)
    encoded.clear()
    assert np.array_equal(gm.extract_features(images), images[:, 0, 0])
    assert len(encoded) == 2


def test_copies_are_encoded_once_even_without_a_cache(encoded, images, monkeypatch, own_cache):
    monkeypatch.setenv("FASTGM_CACHE_DIR", "off")
    order = [2, 0, 2, 1, 0]
    assert np.array_equal(gm.extract_features(images[order]), images[order, 0, 0])
    assert len(encoded) == 3
    assert not own_cache.exists()


def test_a_damaged_cache_costs_only_time(encoded, images, own_cache):
    gm.extract_features(images)
    [path] = own_cache.iterdir()
    with (database := sqlite3.connect(path)):
        database.execute("UPDATE features SET row = zeroblob(20) WHERE rowid = 3")
    database.close()
    assert np.array_equal(gm.extract_features(images), images[:, 0, 0])
    assert len(encoded) == 11
    path.write_bytes(b"junk" * 999)
    with pytest.warns(UserWarning, match="cannot be used"):
        assert np.array_equal(gm.extract_features(images), images[:, 0, 0])
    gm.extract_features(images)
    encoded.clear()
    gm.extract_features(images)
    assert not encoded


@pytest.mark.parametrize("name", ["9.png", "10.heic"])
def test_an_unreadable_file_is_named_before_any_encoding(encoded, folder, name):
    (folder / "dog" / name).write_bytes(
        (folder / "dog" / "8.png").read_bytes()[: 200 if "png" in name else 0]
    )
    with pytest.raises(gm.InputError, match=f"cannot read .*{name}"):
        gm.extract_features(folder)
    assert not encoded


def test_arrays_that_are_not_plainly_images(encoded, images):
    for array in (images / 255, images > 99, images.reshape(10, -1)):
        assert choose_encoder(array).name == "raw"
    for array in (images / 255, images.reshape(10, -1)):
        with pytest.raises(gm.InputError, match="takes uint8 images"):
            gm.extract_features(array, "dinov2-small")
    encoder = choose_encoder(np.eye(3))
    encoder.open(np.eye(3), "real")
    with pytest.raises(gm.InputError, match=r"holds images.*dinov2-small or inception features"):
        encoder.open(images, "generated")


def test_a_file_of_features_knows_its_recipe_and_labels(encoded, images, folder, tmp_path, capsys):
    small, other = tmp_path / "small.npy", tmp_path / "other.npy"
    assert main(["features", str(folder), "-o", str(small), "--json"]) == 0
    recipe = json.loads(capsys.readouterr().out)["recipe"]
    assert main(["features", str(folder), "-o", str(other), "--features", "inception"]) == 0
    assert np.array_equal(np.load(small), images[:, 0, 0])
    assert gm.frechet_distance(small, images[:, 0, 0]).value == pytest.approx(0, abs=1e-6)

    encoder = restore_encoder(choose_encoder(small).state())
    assert encoder.recipe == recipe
    assert encoder.open(small, "real").labels.tolist() == ["cat"] * 4 + ["dog"] * 6
    assert np.array_equal(encoder.encode(encoder.open(images, "generated")).read(0, 10), np.load(small))
    assert "is taken as dinov2-small" in encoder.open(np.load(small), "generated").notes[0]
    raw = choose_encoder(small, "raw")
    raw.open(small, "real")
    for each, source in [(encoder, other), (raw, other), (encoder, [small, other])]:
        with pytest.raises(gm.InputError, match="cannot be compared"):
            each.open(source, "generated")
    with pytest.raises(gm.InputError, match="5 columns, not 3"):
        encoder.open(np.eye(5), "generated")


def test_an_adm_reference_lends_its_moments_to_inception_alone(encoded, images, tmp_path):
    np.savez(path := tmp_path / "adm.npz", images, mu=np.ones(3), sigma=np.eye(3))
    items = choose_encoder(path, "inception").open(path, "real")
    assert (len(items), items.moments.mean.tolist()) == (10, [1, 1, 1])
    assert choose_encoder(path).open(path, "real").moments is None


def test_info_shows_the_cache(encoded, images, own_cache, capsys):
    gm.extract_features(images)
    assert main(["info", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["feature_cache"] == str(own_cache)
    assert facts["feature_cache_bytes"] == sum(path.stat().st_size for path in own_cache.iterdir()) > 0


def test_batches_are_copied_as_they_come(encoded, images):
    for convert in (np.copy, lambda batch: [Image.fromarray(image.copy()) for image in batch]):
        batches = Batches(encoder := choose_encoder(images), "generated", as_rows(np.eye(3), "real"))
        for part in (images[:3], images[:0], images[3:]):
            batches.add(batch := convert(part))
            for each in batch:
                each.fill(0) if isinstance(each, np.ndarray) else each.paste(0, (0, 0, 4, 4))
        assert np.array_equal(encoder.encode(batches.items()).read(0, len(batches)), images[:, 0, 0])


def test_a_function_gets_arrays_as_stored_and_files_as_rgb(images, folder):
    def corner(batch):
        return batch[:, 0, 0] / 2

    Image.fromarray(images[5, :9]).save(folder / "dog" / "5.png")
    for source in (images, folder, images.astype(np.float32)):
        assert np.array_equal(gm.extract_features(source, corner), images[:, 0, 0] / 2)
    encoder = choose_encoder(folder, corner)
    encoder.open(folder, "real")
    with pytest.raises(gm.InputError, match="but the real set has RGB images"):
        encoder.open(images.transpose(0, 3, 1, 2), "generated")
    assert restore_encoder(encoder.state(), features=corner).recipe == encoder.recipe
    with pytest.raises(gm.InputError, match="not the function"):
        restore_encoder(encoder.state(), features=lambda batch: batch[:, 0, 1])
    with pytest.raises(gm.InputError, match="a row of numbers for each sample"):
        gm.extract_features(images, lambda batch: batch[0, 0, :1])


def test_features_beyond_the_budget_go_to_a_file():
    with gm.config(memory="16MB"):
        features = encoded_rows.empty_features(5000, 1000)
    features[-1] = 1
    assert isinstance(features.base, np.memmap)
    assert features.sum() == 1000


def test_without_the_extra_the_error_says_what_to_do(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(gm.InputError, match=r'pip install "\.\[images\]".*--features raw'):
        gm.extract_features(folder)
    with pytest.raises(gm.InputError, match=r'pip install "\.\[text\]"'):
        gm.extract_features(["some words"])
    assert gm.extract_features(folder, "raw").shape == (10, 12 * 16 * 3)


def test_importing_needs_no_framework():
    code = "import sys, fastgm.features.extract; sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_evaluate_takes_an_adm_reference_and_adm_samples(encoded, images, tmp_path, capsys):
    real, generated = tmp_path / "real.npz", tmp_path / "generated.npz"
    np.savez(real, images, mu=np.ones(3), sigma=np.eye(3))
    np.savez(generated, 255 - images, np.arange(10))
    assert (
        main(
            [
                "evaluate",
                str(real),
                str(generated),
                "--features",
                "inception",
                "-k",
                "3",
                "-o",
                f"{tmp_path}/r.json",
            ]
        )
        == 0
    )
    report, features = gm.Report.load(tmp_path / "r.json"), 255.0 - images[:, 0, 0]
    assert report["frechet"].value == pytest.approx(
        gm.frechet_distance((np.ones(3), np.eye(3)), features).value
    )
    assert report["recall"].value == gm.prdc(images[:, 0, 0], features, k=3).recall
    with pytest.raises(gm.InputError, match="dinov2-small has no classifier"):
        gm.evaluate(real, generated, metrics="inception")


def test_a_forgotten_output_name_overwrites_no_array(encoded, images, tmp_path):
    first, second, output = (str(tmp_path / name) for name in ("a.npy", "b.npy", "features.npy"))
    np.save(first, images)
    np.save(second, images)
    assert main(["features", "-o", first, second]) == 2
    assert np.array_equal(np.load(first), images)
    assert [main(["features", second, "-o", output]) for _ in range(2)] == [0, 0]


def test_a_slow_function_is_not_kept_waiting_for_a_damaged_file(tmp_path, images, monkeypatch):
    for number in range(400):
        Image.fromarray(images[number % 10]).save(tmp_path / f"{number}.png")
    sizes = []

    def corner(batch):
        sizes.append(len(batch))
        return batch[:, 0, 0]

    assert np.array_equal(gm.extract_features(tmp_path, corner), np.tile(images[:, 0, 0], (40, 1)))
    assert sizes == [64] * 6 + [16]
    (tmp_path / "399.png").write_bytes(b"damaged")
    monkeypatch.setattr("fastgm.features.function_encoder.CHECK_AFTER_SECONDS", -1)
    with pytest.raises(gm.InputError, match=r"399\.png"):
        gm.extract_features(tmp_path, corner)
    assert sizes[7:] == [64]


def test_an_image_has_one_key_in_any_array_or_pillow(encoded, images):
    sources = images, images.transpose(0, 3, 1, 2), [Image.fromarray(image) for image in images]
    assert len({choose_encoder(each).open(each, "real").fingerprint for each in sources}) == 1
