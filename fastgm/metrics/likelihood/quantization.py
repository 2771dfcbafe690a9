"""Between integer data and the continuous values that a density describes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows, Samples, as_rows
from fastgm.engine.tasks.settings import require_memory
from fastgm.errors import InputError, generator, whole_number
from fastgm.metrics.blocks import row_blocks
from fastgm.metrics.vectors import real_array

MOST_BITS = 32  # float64 then still has 21 bits for the noise.


@dataclass(frozen=True)
class Cells:
    """Equal cells side by side from `low`, one for each integer level."""

    count: int
    low: float
    width: float

    @classmethod
    def spanning(cls, bits: int, interval: tuple[float, float] = (0, 1)) -> Cells:
        if whole_number("bits", bits) > MOST_BITS:
            raise InputError(f"bits must be at most {MOST_BITS}, not {bits}")
        ends = real_array("interval", interval)
        if ends.shape != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
            raise InputError(f"interval must be a finite pair (low, high) with low < high, not {interval!r}")
        count = 2 ** int(bits)
        return cls(count, float(ends[0]), float(ends[1] - ends[0]) / count)

    def log_volume(self, dimensions: int) -> float:
        return dimensions * math.log(self.width)

    def read_levels(self, rows: Rows, start: int, stop: int) -> np.ndarray:
        """A checked block of integer data, as float64 in the samples' own shape."""
        block = rows.read_float64(start, stop)
        bad = (block < 0) | (block >= self.count) | (block != np.floor(block))
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise InputError(
                f"{rows.locate(start + int(row))} has {block[row, column]:g} in column {column}, "
                f"but must hold unscaled whole numbers from 0 to {self.count - 1}"
            )
        return block.reshape(-1, *rows.shape[1:])

    def points_in(self, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A uniform point in each level's cell."""
        # Rounding the sum could otherwise reach the next cell.
        noise = np.minimum(rng.random(levels.shape), 1 - np.spacing(float(self.count)))
        return self.low + (levels + noise) * self.width


def dequantize(
    data: Samples, *, bits: int = 8, interval: tuple[float, float] = (0, 1), rng: Any = 0
) -> np.ndarray:
    """Integers x as low + (high - low) (x + u) / 2^bits, with u uniform on [0, 1), in float64.

    A density can reach any likelihood on integers by growing spikes there. On dequantised
    data its likelihood is bounded by that of a discrete model.

    Parameters
    ----------
    data : array-like or path
        Whole numbers from 0 to 2^bits - 1.
    bits : int
        The data's bit depth.
    interval : tuple of float
        The range (low, high) that the model was trained on.
    rng : seed or numpy.random.Generator
        For the noise.

    Returns
    -------
    numpy.ndarray
        Of the data's shape.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.dequantize([[0, 255]], interval=(0, 256)).astype(int).tolist()
    [[0, 255]]
    """
    cells, rows, rng = Cells.spanning(bits, interval), as_rows(data, "data"), generator(rng)
    points = _empty_like(rows, np.dtype(np.float64))
    for start, stop in row_blocks(rows):
        points[start:stop] = cells.points_in(cells.read_levels(rows, start, stop), rng)
    return points


def reduce_bit_depth(data: Samples, *, bits: int, from_bits: int = 8) -> np.ndarray:
    """The leading `bits` of each integer: floor(x / 2^(from_bits - bits)), from 0 to 2^bits - 1.

    Parameters
    ----------
    data : array-like or path
        Whole numbers from 0 to 2^from_bits - 1.
    bits, from_bits : int
        The bit depths of the result and of the data.

    Returns
    -------
    numpy.ndarray
        Of the data's shape, in the smallest unsigned type that holds it.

    Examples
    --------
    >>> import fastgm as gm
    >>> gm.reduce_bit_depth([[7, 8, 255]], bits=5).tolist()
    [[0, 1, 31]]
    """
    if whole_number("bits", bits) > whole_number("from_bits", from_bits):
        raise InputError(f"bits={bits} exceeds from_bits={from_bits}")
    fine, coarse, rows = Cells.spanning(from_bits), Cells.spanning(bits), as_rows(data, "data")
    reduced = _empty_like(rows, np.min_scalar_type(coarse.count - 1))
    for start, stop in row_blocks(rows):
        reduced[start:stop] = np.floor(fine.read_levels(rows, start, stop) * (coarse.count / fine.count))
    return reduced


def _empty_like(rows: Rows, dtype: np.dtype) -> np.ndarray:
    size = len(rows) * rows.width * dtype.itemsize
    require_memory(size, f"{rows.name} as {dtype}", "pass it a batch at a time")
    return np.empty(rows.shape, dtype)
