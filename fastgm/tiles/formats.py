"""The number formats in which pairs can be computed, from fastest to most accurate."""

from dataclasses import dataclass

import numpy as np

from fastgm.simd.processor import LEVEL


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


INT8, INT16 = Format("int8", 127), Format("int16", 32767)
FLOAT32, FLOAT64 = Format("float32"), Format("float64")

# Sums use the rounded values themselves. A screen only rules pairs out, so it can be coarser.
SUM_FORMATS = (INT16,) * LEVEL.has_int16 + (FLOAT32, FLOAT64)
SCREEN_FORMATS = (INT8,) * LEVEL.has_int8 + SUM_FORMATS
