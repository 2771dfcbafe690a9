"""The linear-time estimator: k(x, x') + k(y, y') - k(x, y') - k(x', y) over disjoint pairs of rows."""

import functools
import math

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.survey import choose_frame, lengths_of
from fastgm.engine.shuffle import Window, window_size, windows
from fastgm.engine.sums.two_sample import with_sum
from fastgm.formulas import kernel_values
from fastgm.kernels import Kernel
from fastgm.metrics.mmd.result import MMD, mean_of_terms
from fastgm.metrics.mmd.running_mean import RunningMean, mean_over_tasks
from fastgm.tiles.exact import exact_quartets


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
    (x, x_order), (y, y_order) = (_block_and_order(window) for window in pair)
    measured = exact_quartets(x, y, x_order, y_order, distances=kernel.uses_distances)
    xx, yy, xy, yx = checked_values(kernel, measured, pair[0].rows, pair[1].rows).swapaxes(0, 1)
    with np.errstate(all="ignore"):
        return RunningMean.of((xx - xy) + (yy - yx))


def _block_and_order(window: Window) -> tuple[np.ndarray, np.ndarray]:
    order = window.paired_order()
    return window.rows.in_place(order) or (window.rows.read(0, len(order)), order)


def checked_values(kernel: Kernel, measured: np.ndarray, left: Rows, right: Rows) -> np.ndarray:
    """The kernel of exact pairs of these rows, as [bandwidth, *their shape]. Refuses a bad row."""
    if not np.isfinite(measured).all():
        for side in (left, right):
            lengths_of(side, choose_frame(left, centred=kernel.uses_distances))
    with np.errstate(all="ignore"):
        return with_sum(kernel_values(kernel.formula(), measured))
