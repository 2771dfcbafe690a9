import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist

import fastgm as gm
from fastgm.cli import main
from fastgm.data import as_rows
from fastgm.metrics.images.windows import Grid, ImageLayout, WindowRows
from fastgm.pitfalls.inputs import textures
from tests.altered_images import FILLS, collages, moved, noisy


@given(st.integers(0, 999), st.integers(0, 2), st.booleans(), st.sampled_from([1, 3]))
def test_matches_a_search_of_every_variant(seed, margin, flips, channels):
    queries, data = np.split(np.random.default_rng(seed).normal(size=(12, 7, 9, channels)), [5])
    found = gm.image_neighbors(queries, data, max_shift=margin, flips=flips)
    shifts = list(itertools.product(range(-margin, margin + 1), repeat=2))
    variants = list(itertools.product(range(len(data)), shifts, range(1 + flips)))
    inner = np.s_[margin : 7 - margin, margin : 9 - margin]
    distances = cdist(
        [query[inner].ravel() for query in queries],
        [moved(data[index], shift, flip)[inner].ravel() for index, shift, flip in variants],
    )
    np.testing.assert_allclose(found.distances, distances.min(axis=1), rtol=1e-12)
    transforms = zip(found.indices, map(tuple, found.shifts), found.flipped, strict=True)
    assert list(transforms) == [variants[best] for best in distances.argmin(axis=1)]


@given(st.integers(0, 999), st.integers(2, 5))
def test_patches_match_a_search_of_every_position(seed, size):
    queries, data = np.split(np.random.default_rng(seed).normal(size=(7, 7, 9, 3)), [3])
    found = gm.patch_neighbors(queries, data, patch_size=size)
    versions = np.stack([data, data[:, :, ::-1]], axis=1)
    windows = sliding_window_view(versions, (size, size), axis=(2, 3))
    for query, down, across in np.ndindex(found.patch_indices.shape):
        top, left, at = min(down * size, 7 - size), min(across * size, 9 - size), (query, down, across)
        patch = queries[query, top : top + size, left : left + size].transpose(2, 0, 1)
        distances = np.sqrt(np.square(windows - patch).sum(axis=(4, 5, 6)))
        assert found.patch_distances[at] == pytest.approx(distances.min(), rel=1e-12)
        match = found.patch_indices[at], found.patch_flipped[at], *found.patch_corners[at]
        assert match == np.unravel_index(distances.argmin(), distances.shape)
    np.testing.assert_allclose(found.distances**2, np.square(found.patch_distances).sum(axis=(1, 2)))


@pytest.mark.parametrize("search", [gm.image_neighbors, gm.patch_neighbors])
def test_layout_changes_nothing(rng, search):
    sets = rng.integers(256, size=(2, 6, 10, 12, 3), dtype=np.uint8)
    expected = search(*sets).arrays()
    np.testing.assert_equal(search(*sets.transpose(0, 1, 4, 2, 3)).arrays(), expected)
    np.testing.assert_equal(search(*sets.reshape(2, 6, -1), shape=(10, 12, 3)).arrays(), expected)


def test_ties_go_to_the_first_image_untransformed():
    found = gm.image_neighbors(np.ones((1, 12, 12)), np.ones((3, 12, 12)))
    assert (found.indices[0], *found.shifts[0], found.flipped[0], found.is_copy[0]) == (0, 0, 0, False, True)


@pytest.mark.parametrize(("search", "alteration"), [(gm.image_neighbors, 2), (gm.patch_neighbors, 0)])
def test_an_image_repeated_in_the_data_is_still_flagged(rng, search, alteration):
    images = textures(120, rng)
    data = np.vstack([images.train, noisy(images.train[[0] * 30], alteration, rng)])
    found = search(np.vstack([noisy(images.train[:1], 2, rng), images.test]), data)
    assert found.is_copy.tolist() == [True] + [False] * len(images.test)


def test_only_patches_find_collages(rng):
    images = textures(120, rng).train
    queries = noisy(collages(images, 20, rng), 2, rng)
    assert gm.patch_neighbors(queries, images).copy_share == 1
    assert gm.image_neighbors(queries, images).copy_share == 0


def test_a_section_of_windows_pickles_only_its_images(rng):
    grid = Grid(ImageLayout(8, 8, 1, False), 4, 4, range(5), range(5), flips=True)
    windows = WindowRows(as_rows(rng.normal(size=(100, 8, 8)), "data"), grid)
    pickled = pickle.dumps(windows.section(520, 610))
    np.testing.assert_array_equal(pickle.loads(pickled).read(0, 90), windows.read(520, 610))
    assert len(pickled) < 5000


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 144), {}, "not images"),
        ((2, 144), {"shape": (12, 13)}, "does not hold the 144 features"),
        ((2, 12, 12, 12), {}, "whether channels is"),
        ((2, 8, 8), {}, "max_shift=4 leaves nothing"),
        ((2, 12, 12), {"max_shift": -1}, "max_shift must be"),
    ],
)
def test_bad_input(shape, options, message):
    with pytest.raises(gm.InputError, match=message):
        gm.image_neighbors(np.ones(shape), np.ones(shape), **options)


def test_a_bad_pixel_in_the_border_is_refused(rng):
    queries, data = rng.normal(size=(2, 3, 12, 12))
    queries[2, 0, 1] = np.nan
    with pytest.raises(gm.InputError, match="row 2 of queries has NaN in column 1"):
        gm.image_neighbors(queries, data)


def test_command(rng, tmp_path, capsys):
    data = textures(24, rng).train
    np.savez(tmp_path / "x.npz", queries=[moved(data[7], (2, -3), True)], data=data)
    command = ["images", f"{tmp_path}/x.npz:queries", f"{tmp_path}/x.npz:data"]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["indices"], found["shifts"], found["flipped"]) == ([7], [[2, -3]], [True])
    assert main([*command, "--patches", "-o", str(tmp_path / "found.npz")]) == 0
    assert "1 of 1 queries are copies" in capsys.readouterr().out
    with np.load(tmp_path / "found.npz") as saved:
        assert saved["indices"].tolist() == [7]
    assert main([*command, "--stride", "2"]) == 2


def test_cifar_copies_are_flagged_and_test_images_are_not(cifar_images, rng):
    train = cifar_images["train"]
    shifts, flips = rng.integers(-4, 5, (2000, 2)), rng.random(2000) < 0.5
    moves = map(moved, train, shifts, flips, itertools.cycle(FILLS), strict=False)
    found = gm.image_neighbors(noisy(list(moves), 8, rng), train)
    right = (
        (found.indices == np.arange(2000)) & (found.shifts == shifts).all(axis=1) & (found.flipped == flips)
    )
    assert np.mean(right & found.is_copy) >= 0.99
    assert gm.image_neighbors(cifar_images["test"], train).copy_share <= 0.01


def test_cifar_collages_are_flagged_and_test_images_are_not(cifar_images, rng):
    train = cifar_images["train"][:500]
    assert gm.patch_neighbors(noisy(collages(train, 100, rng), 4, rng), train).copy_share >= 0.99
    assert gm.patch_neighbors(cifar_images["test"][:200], train).copy_share <= 0.01


@pytest.mark.parametrize("search", [gm.image_neighbors, gm.patch_neighbors])
def test_sets_on_different_scales_are_refused(search, rng):
    images = rng.integers(256, size=(6, 16, 16), dtype=np.uint8)
    units = images / 255
    for pair in ((units, images), (images, units), (2 * units - 1, units), (images, 2 * units - 1)):
        with pytest.raises(gm.InputError, match="one scale"):
            search(*pair)
    assert search(images + rng.normal(size=images.shape), images).copy_share == 1
    assert search(images[:1] // 100, images).copy_share == 0
