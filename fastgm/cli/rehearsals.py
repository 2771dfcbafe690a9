"""Small jobs that reach all the compiled code: `python -m fastgm.cli.rehearsals NAME:FORMAT...`.

It lowers the engine's thresholds so that small inputs take the routes of large ones, and therefore
runs only in a process of its own. A new reduction or compiled function needs a line here.
"""

import math
import sys

import numpy as np

import fastgm as gm
from fastgm.data import Rows, as_rows
from fastgm.tiles import formats
from fastgm.tiles.formats import Format
from fastgm.tiles.frame import frame_of
from fastgm.tiles.packing import Packing

X, Y = np.random.default_rng(0).standard_normal((2, 300, 64), np.float32)
SIGMA = 12.0


def _sides(width: int = 64) -> tuple[Rows, Rows]:
    return as_rows(X[:, :width], "x"), as_rows(Y[:, :width], "y")


def _packing(format: Format) -> Packing:
    return Packing(format, frame_of(Y, centred=True))


def _kernels() -> list[gm.Kernel]:
    return [
        gm.Gaussian(SIGMA),
        gm.Laplace(SIGMA),
        gm.InverseMultiquadric(SIGMA),
        gm.Energy(),
        gm.Polynomial(),
    ]


def nearest(format: Format, *, pruned: bool = False) -> None:
    from fastgm.engine.search.nearest import Search, sweep_nearest
    from fastgm.tiles.projection import Projection

    projection = Projection(_packing(format), np.eye(64, 16, dtype=np.float32)) if pruned else None
    sweep_nearest(Search(*_sides(), 3), _packing(format), projection)


def balls(format: Format, *, pruned: bool = False) -> None:
    from fastgm.engine.pairs.pruned_pass import run_screen
    from fastgm.reductions.ball_counts import BallCounts, empty_sums
    from fastgm.tiles.projection import Projection

    projection = Projection(_packing(format), np.eye(64, 16, dtype=np.float32)) if pruned else None
    sums = (empty_sums(np.ones(len(X)), np.ones((1, len(X)), np.uint64)) for _ in range(2))
    run_screen(BallCounts(_packing(format), *sums), projection, *_sides(), label="")


def pruned_screens(format: Format) -> None:
    if format.largest:
        nearest(format, pruned=True)
        balls(format, pruned=True)


def narrow_window(format: Format) -> None:
    from fastgm.engine.pairs.passes import run_pass
    from fastgm.reductions.log_sums import ScreenedLogSums

    run_pass(ScreenedLogSums(_packing(format), np.ones(1), len(X), 1.0), *_sides(), label="")


def screens(format: Format) -> None:
    """The screens that `nearest` and `balls` leave."""
    from fastgm.engine.pairs.pruned_pass import run_screen
    from fastgm.engine.search.nearest import Search, sweep_nearest
    from fastgm.engine.search.products import sweep_products
    from fastgm.engine.search.short_sides import from_shortlists, packed_lengths
    from fastgm.reductions.log_sums import ScreenedLogSums
    from fastgm.reductions.pairs_within import PairsWithin, empty_list
    from fastgm.tiles.half_panel import for_few_lanes
    from fastgm.tiles.projection import Projection

    (x, y), packing = _sides(), _packing(format)
    from_shortlists(x, y, 3, packing)
    packing.rows(as_rows(X.astype(np.float64), "x"))
    projections: list[Projection | None] = [None]
    pruned_screens(format)
    if format.largest:
        projections.append(Projection(packing, np.eye(64, 16, dtype=np.float32)))
    for projection in projections:
        run_screen(ScreenedLogSums(packing, np.ones(1), len(x), 1.0), projection, x, y, label="")
        found = empty_list(1.0, np.arange(len(x)) * len(y), np.zeros(len(x), np.int64), 0, 9)
        run_screen(PairsWithin(packing, found, np.full(len(x), 9)), projection, x, y, label="")
    packing = Packing(format, frame_of(Y, centred=False), distances=False)
    sweep_products(packing, x, y, packed_lengths(y, packing), 3)
    if format == formats.SCREEN_FORMATS[0]:
        sweep_nearest(Search(x.section(0, 1), y, 3), for_few_lanes(_packing(format)))
        run_screen(
            PairsWithin(for_few_lanes(_packing(format)), found, np.full(1, 9)),
            None,
            x.section(0, 1),
            y,
            label="",
        )
        sweep_products(for_few_lanes(packing), x.section(0, 1), y, packed_lengths(y, packing), 3)


def kernels(format: Format) -> None:
    from fastgm.metrics.mmd.auto import estimate as auto
    from fastgm.metrics.mmd.estimate import mmd_estimates

    for name in ("MOST_SHARE", "STAKE", "MOST_LEFT_OVER"):
        setattr(auto, name, math.inf)
    auto.SMALLEST_WORK = 0
    for kernel in _kernels():
        for estimator in ("unbiased", "auto", "linear", "block", "anytime"):
            gm.mmd2(X, Y, kernel=kernel, estimator=estimator)
        if kernel.uses_distances:
            mmd_estimates(*_sides(), [kernel, gm.Polynomial(gamma=1 / 64)], estimator="unbiased")


def gaussian_test(format: Format) -> None:
    gm.mmd_test(X, Y, kernel=gm.Gaussian(SIGMA), n_resamples=99)


def permutations(format: Format) -> None:
    for kernel in _kernels():
        gm.mmd_test(X, Y, kernel=kernel, n_resamples=99)


def windows(format: Format) -> None:
    """Sums for each query."""
    from fastgm.engine.pairs.passes import pair_matrix, run_pass
    from fastgm.reductions.log_sums import LogSums
    from fastgm.reductions.refined_log_sums import RefinedLogSums
    from fastgm.reductions.weighted_sums import WeightedSums
    from fastgm.tiles.expanded import ExpandedPacking

    for kernel in _kernels():
        gm.kernel_sum(X, Y, kernel)
    (x, y), packings = _sides(), [_packing(format)]
    if format == formats.FLOAT32:
        packings.append(expanded := ExpandedPacking.about(packings[0].frame, x.width, 1.0))
        pair_matrix(expanded, x, y)
        for kernel in (gm.Gaussian(SIGMA), gm.InverseMultiquadric(SIGMA)):
            run_pass(WeightedSums(expanded, kernel, np.ones((1, len(y))), len(x)), x, y, label="")
    for packing in packings:
        run_pass(LogSums(packing, np.ones(1), len(x)), x, y, label="")
        if format != formats.FLOAT64:
            run_pass(RefinedLogSums(packing, np.ones(1), len(x), 0.01, skip_copies=False), x, y, label="")


def others(format: Format) -> None:
    """Whatever has no number format."""
    from fastgm.engine.search.nearest import STRATEGIES, Search
    from fastgm.engine.search.tree import count_in_trees
    from fastgm.reductions.ball_counts import empty_sums

    x, y = _sides(3)
    for name in ("scan", "tree"):
        STRATEGIES[name].run(Search(x.section(0, 2) if name == "scan" else x, y, 3))
    first, second = (empty_sums(np.ones(len(X)), np.ones((1, len(X)), np.uint64)) for _ in range(2))
    count_in_trees(x, first, y, second)
    gm.neighbors_within(np.random.default_rng(0).normal(size=(20_000, 2)), radius=0.01)
    gm.frechet_distance(*np.random.default_rng(0).normal(size=(2, 20_000, 256)))
    gm.nearest_neighbors(X[:1], Y, metric="cosine")
    for precision in ("auto", "float64"):
        with gm.config(precision=precision):
            gm.sliced_wasserstein(X, Y)
    gm.evaluate(X, Y)


REHEARSALS = {
    job.__name__: job
    for job in (
        nearest,
        balls,
        pruned_screens,
        narrow_window,
        screens,
        kernels,
        gaussian_test,
        permutations,
        windows,
        others,
    )
}


def main(*jobs: str) -> None:
    by_name = {"fastest": formats.SCREEN_FORMATS[0]} | {each.name: each for each in formats.SCREEN_FORMATS}
    if jobs[0].endswith("float32"):
        # Before the engine is imported, which then finds no faster format.
        formats.SUM_FORMATS = formats.FLOAT32, formats.FLOAT64
    from fastgm.engine.pairs import survey

    survey.SMALL_WORK = 0
    for name, _, format in (job.partition(":") for job in jobs):
        with gm.config(threads=1, precision="float64" if format == "float64" else "auto"):
            REHEARSALS[name](by_name[format])


if __name__ == "__main__":
    main(*sys.argv[1:])
