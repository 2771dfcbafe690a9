"""Fills in what a kernel leaves to the data: the median bandwidth, and the polynomial's gamma."""

import math
from typing import NamedTuple

import numpy as np

from fastgm.data import Rows, concatenate
from fastgm.data.sampling import sample
from fastgm.data.work import Work
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.engine.pairs.survey import choose_frame
from fastgm.errors import InputError
from fastgm.formulas import kernel_values
from fastgm.kernels import MEDIAN_ROWS, Gaussian, Kernel
from fastgm.tiles.formats import FLOAT64
from fastgm.tiles.packing import Packing

MOST_BANDWIDTHS = 10
# The squares of smaller kernel values underflow, and with them the standard error.
NEGLIGIBLE = 1e-150


class Median(NamedTuple):
    value: np.ndarray


class MedianDistance(Work[Median]):
    name, version, result = "median", 1, Median

    def compute(self, rows: Rows) -> Median:
        return Median(np.array(_median(rows)))


class Bandwidths(NamedTuple):
    sigmas: np.ndarray


class ManyBandwidths(Work[Bandwidths]):
    """Doublings from well inside the distance between near neighbours up to twice the median distance."""

    name, version, result = "bandwidths", 1, Bandwidths

    def compute(self, rows: Rows) -> Bandwidths:
        squared = positive_squared_distances(rows)
        if not len(squared):
            return Bandwidths(np.ones(1))
        near, median = np.sqrt(np.quantile(squared, [0.002, 0.5]))
        narrowest, widest = near / 3, 2 * median
        count = min(round(math.log2(widest) - math.log2(narrowest)) + 1, MOST_BANDWIDTHS)
        return Bandwidths(np.geomspace(narrowest, widest, count))


def checked_kernel(kernel: Kernel | None) -> Kernel:
    if not isinstance(kernel, Kernel | None):
        raise InputError(f"kernel must be a kernel such as fastgm.Gaussian(2.0), not {kernel!r}")
    return kernel or Gaussian()


def resolve_kernel(kernel: Kernel | None, reference: Rows, other: Rows | None = None) -> Kernel:
    """The median comes from `reference` alone where it can, so that all models share a kernel."""
    return checked_kernel(kernel).resolved(
        reference.width,
        lambda: (
            float(reference.work(MedianDistance()).value) or _pooled_median(reference, other or reference)
        ),
    )


def refuse_too_narrow(value: float, kernel: Kernel, x: Rows, y: Rows) -> None:
    """A kernel that is 0 for every pair gives 0 ± 0, which would read as "equal"."""
    if abs(value) < NEGLIGIBLE and kernel.uses_distances and (median := _pooled_median(x, y)):
        at_zero, typical = np.abs(kernel_values(kernel.formula(), np.array([0, median**2]))).sum(axis=0)
        if typical < NEGLIGIBLE * at_zero:
            raise InputError(
                f"{kernel} is 0 for the pairs of {x.name} and {y.name}, whose median distance is "
                f"{median:.3g}; use a bandwidth of about that size"
            )


def _pooled_median(x: Rows, y: Rows) -> float:
    return _median(concatenate([sample(side, MEDIAN_ROWS // 2) for side in (x, y)], "x and y"))


def positive_squared_distances(rows: Rows) -> np.ndarray:
    """Within a fixed subsample. Each pair appears twice."""
    few = sample(rows, MEDIAN_ROWS)
    squared = pair_matrix(Packing(FLOAT64, choose_frame(few)), few, few)
    return squared[squared > 0]


def _median(rows: Rows) -> float:
    squared = positive_squared_distances(rows)
    if not len(squared):
        return 0.0
    half = len(squared) // 2
    squared.partition(half)
    return float(np.sqrt(squared[:half].max()) + np.sqrt(squared[half])) / 2
