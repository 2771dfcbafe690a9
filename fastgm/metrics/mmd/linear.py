"""The linear-time estimator: k(x, x') + k(y, y') - k(x, y') - k(x', y) over disjoint pairs of rows."""

import functools
import math

import numpy as np

from fastgm.data import Rows
from fastgm.engine.shuffle import Fetched, Window, window_size, windows
from fastgm.engine.survey import choose_frame, lengths_of
from fastgm.engine.two_sample import with_sum
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.result import MMD, mean_of_terms
from fastgm.metrics.running_mean import RunningMean, mean_over_tasks
from fastgm.tiles.exact import exact_pairs


def linear_mmd(x: Rows, y: Rows, kernel: Kernel, rng: np.random.Generator | None) -> MMD:
    used = min(len(x), len(y)) // 2 * 2
    terms = mean_over_tasks(
        functools.partial(linear_terms, kernel),
        zip(windows(x, used, rng), windows(y, used, rng), strict=True),
        label="linear MMD",
        total=math.ceil(used / window_size(x.width)),
        task_bytes=min(window_size(x.width), used) * x.width * (x.dtype.itemsize + y.dtype.itemsize),
    )
    settings = {"n_x": len(x), "n_y": len(y), "rows_used": used, "shuffle": rng is not None}
    return mean_of_terms(terms, kernel, estimator="linear", **settings)


def linear_terms(kernel: Kernel, pair: tuple[Window, Window]) -> RunningMean:
    (x, x_order), (y, y_order) = (window.fetch() for window in pair)
    x_first, x_second, y_first, y_second = x_order[0::2], x_order[1::2], y_order[0::2], y_order[1::2]
    xx, yy = listed_values(kernel, x, x, x_first, x_second), listed_values(kernel, y, y, y_first, y_second)
    xy, yx = listed_values(kernel, x, y, x_first, y_second), listed_values(kernel, x, y, x_second, y_first)
    with np.errstate(all="ignore"):
        return RunningMean.of((xx - xy) + (yy - yx))


def listed_values(
    kernel: Kernel, left: Fetched, right: Fetched, left_rows: np.ndarray, right_rows: np.ndarray
) -> np.ndarray:
    """The kernel of listed pairs of rows in float64, as [bandwidth, *the lists' shape]."""
    measured = exact_pairs(
        left.array, right.array, left_rows.ravel(), right_rows.ravel(), distances=kernel.uses_distances
    )
    if np.isnan(measured).any():
        for side in (left, right):
            lengths_of(side, choose_frame(left, centred=kernel.uses_distances))
    with np.errstate(all="ignore"):
        return with_sum(kernel_values(kernel.formula(), measured.reshape(left_rows.shape)))
