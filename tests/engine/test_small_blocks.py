"""Many blocks in one sweep, and the thin products beside them, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine.pairs.small_blocks import EndToEnd, sweep_blocks
from fastgm.reductions.kernel_moments import KernelMoments
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.frame import frame_of
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs
from fastgm.tiles.thin_products import row_products, weighted_row_sums
from tests import naive


@given(st.lists(st.tuples(st.integers(1, 140), st.integers(1, 140)), min_size=1, max_size=4), st.booleans())
def test_each_block_meets_only_its_own_partner(sizes, within):
    rng = np.random.default_rng(len(sizes))
    points = rng.normal(size=(300, 5))
    lanes, rows = (
        [rng.choice(300, size, replace=False) for size in side] for side in zip(*sizes, strict=True)
    )
    rows = lanes if within else rows
    layouts = EndToEnd.of(lanes), EndToEnd.of(rows)
    sides = [as_rows(points[each.indices], "rows") for each in layouts]
    packing = Packing(FLOAT64, frame_of(points, centred=True))
    sums = KernelMoments(packing, gm.Gaussian(1), np.zeros(1), *map(len, sides))
    sweep_blocks(sums, *sides, layouts, Pairs.UNORDERED if within else Pairs.ALL)
    matrices = [
        np.exp(-naive.squared_distances(points[a], points[b]) / 2) for a, b in zip(lanes, rows, strict=True)
    ]
    for axis, found, layout in zip((1, 0), (sums.lane_sums, sums.row_sums), layouts, strict=True):
        expected = np.concatenate([(np.triu(each, 1) if within else each).sum(axis) for each in matrices])
        np.testing.assert_allclose(found[0, layout.places], expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
@pytest.mark.parametrize("width", [1, 64, 131])
def test_thin_products(rng, dtype, width):
    block = rng.uniform(0, 200, (77, width)).astype(dtype)
    frame, weights, vectors = (
        frame_of(block, centred=True),
        rng.normal(size=(77, 4)),
        rng.normal(size=(3, width)),
    )
    centred = (block - frame.centre[:width]) * frame.unit
    np.testing.assert_allclose(weighted_row_sums(block, frame, weights), weights.T @ centred, atol=1e-12)
    np.testing.assert_allclose(row_products(block, frame, vectors), centred @ vectors.T, atol=1e-12)
