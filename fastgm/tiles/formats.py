"""The number formats in which pairs can be computed, from fastest to most accurate."""

from dataclasses import dataclass

import numpy as np

from fastgm.simd.processor import INSTRUCTIONS


@dataclass(frozen=True)
class Format:
    name: str
    # The largest integer that an entry is rounded to; 0 for floats.
    largest: int = 0

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.name)

    @property
    def tile_dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.name == "float64" else np.float32)

    @property
    def word_bytes(self) -> int:
        return self.tile_dtype.itemsize

    @property
    def is_coarse(self) -> bool:
        """Bytes without an 8-bit dot product: they have fewer levels, and gain less over int16."""
        return 0 < self.largest < 127

    @property
    def lane_bias(self) -> int:
        """What this processor's dot step needs added to every entry of a lane."""
        step = INSTRUCTIONS.dot_steps.get(self.name)
        return step.lane_bias if step else 0


def _integer_format(name: str) -> Format:
    step = INSTRUCTIONS.dot_steps.get(name)
    return Format(name, step.largest if step else int(np.iinfo(name).max))


INT8, INT16 = _integer_format("int8"), _integer_format("int16")
FLOAT32, FLOAT64 = Format("float32"), Format("float64")

# Sums use the rounded values themselves. A screen only rules pairs out, so it can be coarser.
SUM_FORMATS = (INT16,) * ("int16" in INSTRUCTIONS.dot_steps) + (FLOAT32, FLOAT64)
SCREEN_FORMATS = (INT8,) * ("int8" in INSTRUCTIONS.dot_steps) + SUM_FORMATS
