"""Where rows are measured from, and in what unit, before they are rounded."""

import hashlib
import math
from typing import NamedTuple

import numpy as np

# Squares of anything shorter are below float64's normal range, and of twice anything longer, above it.
SHORTEST_DISTANCE = 1.5e-154
LONGEST_ROW = 6.7e153


class Frame(NamedTuple):
    # Zero-padded to whole strips.
    centre: np.ndarray
    # A power of two, so that multiplying by it is exact. It brings typical rows near length 1.
    unit: float

    def digest(self) -> str:
        return hashlib.sha256(np.append(self.centre, self.unit).tobytes()).hexdigest()[:16]


def frame_of(sample: np.ndarray, *, centred: bool) -> Frame:
    """Medians, so that an outlier or a bad row in the sample moves nothing."""
    width = sample.shape[1]
    centre = np.zeros(padded(width))
    values = sample.astype(np.float64)
    values[~np.isfinite(values)] = 0
    if centred:
        centre[:width] = np.sort(values, axis=0)[len(values) // 2]
    with np.errstate(over="ignore"):
        sizes = np.sort(np.abs(values - centre[:width]).max(axis=1))
    sizes = sizes[sizes > 0]
    exponent = math.frexp(sizes[len(sizes) // 2])[1] if len(sizes) else 0
    return Frame(centre, math.ldexp(1.0, -max(exponent, -1000)))


def padded(count: int) -> int:
    """Room for whole strips on any processor, so that tasks can move between machines."""
    return count + -count % 64
