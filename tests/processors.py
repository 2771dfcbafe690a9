"""Checks the promises on the processor that Numba compiles for, and prints its instruction set.

It is a script, because an emulated Python can start no subprocess: `python -m tests.processors`.
"""

import numpy as np

import fastgm as gm
from fastgm.data import as_rows
from fastgm.engine.pairs import survey
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.simd.processor import INSTRUCTIONS
from fastgm.tiles.expanded import ExpandedPacking
from fastgm.tiles.formats import SCREEN_FORMATS
from fastgm.tiles.packing import Packing
from tests import naive, promises
from tests.hard_inputs import hard_pair


def check_fastest_format(x, y):
    """Its error bounds hold and are tight, whether or not the engine would choose it."""
    lanes, rows = as_rows(x, "x"), as_rows(y, "y")
    packing = Packing(SCREEN_FORMATS[0], survey.choose_frame(rows))
    tile = np.sqrt(np.maximum(pair_matrix(packing, lanes, rows), 0).astype(float))
    truth = np.sqrt(naive.squared_distances(y, x)) * packing.unit
    errors = packing.rows(rows).errors[: len(y), None].astype(float) + packing.lanes(lanes).errors[: len(x)]
    assert (np.abs(tile - truth) <= errors + truth * (packing.slack - 1)).all()
    assert errors.max() < 0.1 * truth.max()


def check_expanded_tiles():
    x, y = hard_pair("normal", 37, 53, 131)
    lanes, rows = as_rows(x, "x"), as_rows(y, "y")
    packing = ExpandedPacking.about(survey.choose_frame(rows), 131, 1.0)
    tile = pair_matrix(packing, lanes, rows) / packing.unit**2
    np.testing.assert_allclose(tile, naive.squared_distances(y, x), rtol=2e-6)


def main():
    survey.SMALL_WORK = 0
    # Rows that are largest in every entry, with either sign, come nearest to overflowing a dot step.
    extremes = np.repeat([[1.0], [-1.0], [0.0]], 131, axis=1)
    check_fastest_format(extremes, extremes)
    for name in ("normal", "float16", "pixels", "far tight clusters"):
        x, y = hard_pair(name, 131, 1009, 67)
        sigma = promises.median_distance(y)
        check_fastest_format(x, y)
        promises.check_neighbors(x, y, 5)
        promises.check_neighbors(x, None, 2)
        promises.check_mmd(x, y, gm.Gaussian(sigma))
        promises.check_parzen(y, x, sigma)
        promises.check_kernel_sum(x, y, gm.Gaussian(sigma))
    check_expanded_tiles()
    print(INSTRUCTIONS.name)


if __name__ == "__main__":
    main()
