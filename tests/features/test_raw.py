import numpy as np
import pytest

import fastgm as gm
from fastgm.features.choose import choose_encoder, restore_encoder


def test_raw_rows_are_the_stored_values_and_selections_keep_their_place(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 5))
    np.save(path := tmp_path / "x.npy", values)
    encoder = restore_encoder(choose_encoder(path).state())
    items = encoder.open(path, "real").select(np.array([7, 2]))
    assert encoder.recipe == {"name": "raw"}
    assert np.array_equal(encoder.encode(items).read(0, 2), values[[7, 2]])
    assert items.locate(0) == f"row 7 of {path}"
    assert items.pictures(np.arange(2)) is None


def test_stored_moments_are_items_without_samples():
    encoder = choose_encoder(None, "raw")
    items = encoder.open((np.zeros(3), np.eye(3)), "real")
    assert len(items) == 0
    assert np.array_equal(items.moments.covariance, np.eye(3))
    with pytest.raises(gm.InputError, match="only moments"):
        encoder.encode(items)


@pytest.mark.parametrize("scale", [lambda x: x, lambda x: x / 255, lambda x: x / 127.5 - 1])
def test_pictures_are_bytes_at_any_usual_scale_and_layout(scale):
    images = np.random.default_rng(0).integers(256, size=(4, 9, 12, 3), dtype=np.uint8)
    items = choose_encoder(None, "raw").open(scale(images.transpose(0, 3, 1, 2)), "real")
    assert items.picture_size == (9, 12)
    assert np.array_equal(items.pictures(np.array([3, 1])), images[[3, 1]])
    assert items.pictures(np.array([0]), (4, 6)).shape == (1, 4, 6, 3)
