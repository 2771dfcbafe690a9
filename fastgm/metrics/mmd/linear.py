"""The linear-time estimator: k(x, x') + k(y, y') - k(x, y') - k(x', y) over disjoint pairs of rows."""

import functools
import math

import numpy as np

from fastgm.data import Rows
from fastgm.engine.runner import run_tasks
from fastgm.engine.shuffle import Window, window_size, windows
from fastgm.engine.survey import choose_frame, lengths_of
from fastgm.engine.two_sample import with_sum
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.result import MMD, mmd_result
from fastgm.metrics.running_mean import RunningMean
from fastgm.tiles.exact import exact_pairs


def linear_mmd(x: Rows, y: Rows, kernel: Kernel, rng: np.random.Generator | None) -> MMD:
    used = min(len(x), len(y)) // 2 * 2
    terms = RunningMean()

    def merge(_: object, found: RunningMean) -> None:
        nonlocal terms
        terms += found

    run_tasks(
        functools.partial(linear_terms, kernel),
        zip(windows(x, used, rng), windows(y, used, rng), strict=True),
        merge,
        label="linear MMD",
        total=math.ceil(used / window_size(x.width)),
        task_bytes=min(window_size(x.width), used) * x.width * (x.dtype.itemsize + y.dtype.itemsize),
    )
    settings = {"n_x": len(x), "n_y": len(y), "rows_used": used, "shuffle": rng is not None}
    return mmd_result(terms.mean, terms.variance, kernel, estimator="linear", **settings)


def linear_terms(kernel: Kernel, pair: tuple[Window, Window]) -> RunningMean:
    (x, x_order), (y, y_order) = (window.fetch() for window in pair)
    pairs = functools.partial(exact_pairs, distances=kernel.uses_distances)
    x_first, x_second, y_first, y_second = x_order[0::2], x_order[1::2], y_order[0::2], y_order[1::2]
    measured = np.array(
        [
            pairs(x, x, x_first, x_second),
            pairs(y, y, y_first, y_second),
            pairs(x, y, x_first, y_second),
            pairs(x, y, x_second, y_first),
        ]
    )
    if np.isnan(measured).any():
        for window in pair:
            lengths_of(window.rows, choose_frame(pair[0].rows, centred=kernel.uses_distances))
    xx, yy, xy, yx = kernel_values(kernel.formula(), measured).swapaxes(0, 1)
    with np.errstate(all="ignore"):
        return RunningMean.of(with_sum((xx - xy) + (yy - yx)))
