"""A small float64 sample of a pass, from which to choose how to run it."""

import math
from dataclasses import dataclass

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample
from fastgm.engine.pairs.passes import pair_matrix
from fastgm.tiles.formats import FLOAT32, FLOAT64, SCREEN_FORMATS, SUM_FORMATS, Format
from fastgm.tiles.frame import Frame
from fastgm.tiles.packing import Packing, row_lengths
from fastgm.tiles.sweep import CLOSE

PILOT_LANES, PILOT_ROWS = 64, 1024
# Computing this share of the pairs one by one costs about as much as the next finer format.
TOLERABLE_WASTE = 0.025


@dataclass(frozen=True)
class Pilot:
    """Sampled lanes and rows, and their true squared distances as [row, lane]."""

    lanes: Rows
    rows: Rows
    frame: Frame
    squared: np.ndarray

    @classmethod
    def of(cls, lanes: Rows, rows: Rows, frame: Frame) -> "Pilot":
        lanes = sample(lanes, PILOT_LANES, seed=1)
        rows = sample(rows, min(PILOT_ROWS, 2**20 // rows.width + 64))
        return cls(lanes, rows, frame, pair_matrix(Packing(FLOAT64, frame), lanes, rows))

    def kth_smallest(self, share: float) -> np.ndarray:
        """For each lane, the squared distance within which this share of the rows lies, copies aside."""
        place = min(math.ceil(share * len(self.rows)), len(self.rows)) - 1
        return np.partition(np.where(self.squared > 0, self.squared, np.inf), place, axis=0)[place]

    def coarsest_screen(self, squared_reach: np.ndarray) -> Packing:
        """The fastest format that rules out nearly all pairs beyond each lane's reach."""
        needed = np.mean(self.squared <= squared_reach)
        for format in SCREEN_FORMATS[:-1]:
            packing = Packing(format, self.frame)
            errors = packing.rows(self.rows).errors[: len(self.rows), None]
            errors = errors + packing.rows(self.lanes).errors[: len(self.lanes)]
            with np.errstate(over="ignore"):
                limits = (np.sqrt(squared_reach) + errors.astype(np.float64) / packing.unit) ** 2
            if np.mean(self.squared <= limits) - needed < TOLERABLE_WASTE:
                return packing
        return Packing(FLOAT64, self.frame)

    def has_many_copies(self) -> bool:
        """Copies are equally far from every lane."""
        fingerprints = self.squared @ np.sqrt(np.arange(2, 2 + len(self.lanes)) / 1e4)
        return len(np.unique(fingerprints)) < 0.9 * len(self.rows)

    def has_contrast(self) -> bool:
        """Whether lanes are much nearer to some rows than to most, without which a tree cannot prune."""
        return bool(np.mean(4 * self.squared.min(axis=0) <= np.median(self.squared[::16], axis=0)) > 0.95)

    def is_sorted(self) -> bool:
        """Whether rows keep getting nearer, which in random order happens about ln n times."""
        return bool((np.diff(np.minimum.accumulate(self.squared), axis=0) < 0).sum(axis=0).mean() > 15)


def formats_for(packing: Packing, lanes: Rows, rows: Rows) -> tuple[Format, ...]:
    """To try for a sum. Where integers need close pairs computed one by one, those must be few."""
    if not packing.exact_when_close:
        return SUM_FORMATS
    frame = packing.frame
    pilot = Pilot.of(lanes, sample(rows, PILOT_LANES), frame)
    with np.errstate(over="ignore"):
        close = pilot.squared * frame.unit * frame.unit <= 2 * CLOSE * row_lengths(pilot.lanes, frame) ** 2
    return SUM_FORMATS if close.mean() < TOLERABLE_WASTE * min(rows.width / 64, 1) else (FLOAT32, FLOAT64)
