import pickle
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import fastgm as gm
from fastgm.data import as_rows
from fastgm.data.readers.image_files import ImageFile, as_displayed, open_images
from fastgm.data.readers.image_sets import find_images, folder_labels


def values(source):
    rows = as_rows(source, "x")
    return rows.read(0, len(rows)).reshape(rows.shape)


def displayed(path):
    with ImageFile(path).opened() as image:
        return np.asarray(as_displayed(image, "x"))


def write_deep_png(path, pixels, colour_type):
    """Pillow cannot write these."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", pixels.shape[1], len(pixels), 16, colour_type, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + lines) + chunk(b"IEND"))


@pytest.fixture
def colour(rng):
    return rng.integers(256, size=(8, 12, 3), dtype=np.uint8)


@pytest.mark.parametrize(("colour_type", "channels"), [(2, 3), (4, 2), (6, 4)])
def test_16_bit_colour_is_never_cut_to_its_high_bytes(tmp_path, colour_type, channels):
    pixels = np.full((8, 8, channels), 65535)
    pixels[..., 0] = 1000
    write_deep_png(path := tmp_path / "a.png", pixels, colour_type)
    with pytest.raises(gm.InputError, match=r"a\.png has .*16-bit colour"):
        values(path)
    assert displayed(path)[0, 0, 0] == 1000 >> 8


def test_16_bit_grey_is_exact_when_raw_and_scaled_for_encoders(tmp_path, rng):
    pixels = rng.integers(1 << 16, size=(8, 8), dtype=np.uint16)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    assert np.array_equal(values(path)[0], pixels)
    assert np.array_equal(displayed(path)[..., 1], pixels >> 8)


def test_grey_is_grey_in_formats_that_cannot_say_so(tmp_path, colour):
    grey = Image.fromarray(colour[..., 0])
    grey.save(tmp_path / "a.png")
    grey.save(tmp_path / "b.webp", lossless=True)
    grey.convert("P").save(tmp_path / "c.png")
    assert np.array_equal(values(tmp_path), [colour[..., 0]] * 3)
    grey.save(tmp_path / "d.webp", quality=50)
    assert values(tmp_path).shape == (4, 8, 12)
    assert gm.nearest_neighbors(tmp_path / "b.webp", tmp_path / "a.png").distances.item() == 0
    Image.fromarray(colour).save(tmp_path / "e.webp", lossless=True)
    assert np.array_equal(values(tmp_path)[4], colour)


def test_alpha_is_a_channel_only_where_something_is_transparent(tmp_path, colour):
    Image.fromarray(colour).convert("RGBA").save(tmp_path / "a.png")
    assert np.array_equal(values(tmp_path), [colour])
    glyph = np.dstack([np.zeros_like(colour), colour[..., 0]])
    Image.fromarray(glyph).save(tmp_path / "b.png")
    assert np.array_equal(values(tmp_path), [np.dstack([colour, np.full((8, 12), 255)]), glyph])
    assert np.array_equal(displayed(tmp_path / "b.png")[..., 0], 255 - colour[..., 0])
    Image.fromarray(colour).save(tmp_path / "a.png")
    with pytest.raises(gm.InputError, match=r"b\.png is transparent"):
        values(tmp_path)


@pytest.mark.parametrize("suffix", ["png", "webp", "tif"])
def test_exif_orientation_is_applied_once(tmp_path, colour, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer turns the stored pixels clockwise.
    Image.fromarray(np.rot90(colour)).save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    assert np.array_equal(open_images("x", [path]).read(0, 1).reshape(colour.shape), colour)
    assert np.array_equal(displayed(path), colour)


@pytest.mark.parametrize("suffix", ["png", "webp"])
def test_animations_are_refused(tmp_path, colour, suffix):
    first, second = Image.fromarray(colour), Image.fromarray(255 - colour)
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[second])
    with pytest.raises(gm.InputError, match="several frames"):
        values(tmp_path)


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar"])
def test_class_folders_give_labels_packed_or_not(tmp_path, rng, packing):
    images = rng.integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    names = ["cat/2.png", "cat/10.PNG", "cat/more/1.png", "dog/1.tif", "dog/._1.png", "__MACOSX/1.png"]
    for name, image in zip(names, [*images, *images[:2]], strict=True):
        (path := tmp_path / "set" / "train" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    (tmp_path / "set" / "labels.csv").write_text("a\n")
    source = shutil.make_archive(tmp_path / "set", packing, tmp_path / "set") if packing else tmp_path / "set"
    files = find_images(source)
    assert folder_labels(files).tolist() == ["cat", "cat", "cat", "dog"]
    rows = pickle.loads(pickle.dumps(open_images("x", files)))
    assert np.array_equal(rows.read(0, 4), images.reshape(4, -1))
    assert "1.tif" in rows.locate(3)


def test_folders_that_are_not_classes_or_not_images(tmp_path, colour):
    for folder in ("00000", "00001"):
        (tmp_path / folder).mkdir()
        Image.fromarray(colour).save(tmp_path / folder / "1.png")
    assert folder_labels(find_images(tmp_path)) is None
    assert folder_labels(find_images(tmp_path / "00000")) is None
    np.save(tmp_path / "shard.npy", np.eye(2))
    assert find_images(tmp_path) == []
    (tmp_path / "00000" / "loop").symlink_to(tmp_path / "00000")
    with pytest.raises(gm.InputError, match="link to a folder that holds it"):
        find_images(tmp_path / "00000")


def test_training_and_test_images_are_not_pooled(tmp_path, colour):
    for name in ("train/cat/1.png", "train/train/1.png", "test/cat/1.png"):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True)
        Image.fromarray(colour).save(path)
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    for source in (tmp_path / "set", archive):
        with pytest.raises(gm.InputError, match="mixes the splits 'test', 'train'"):
            values(source)
    assert len(values(f"{tmp_path}/set/**/*.png")) == 3
    assert folder_labels(find_images(f"{archive}:set/train")).tolist() == ["cat", "train"]
