"""A small float64 sample of a pass, from which to choose how to run it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample, sample_indices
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
    lane_indices: np.ndarray
    row_indices: np.ndarray
    frame: Frame
    squared: np.ndarray

    @classmethod
    def of(cls, lanes: Rows, rows: Rows, frame: Frame) -> Pilot:
        lane_indices = sample_indices(len(lanes), PILOT_LANES, seed=1)
        row_indices = sample_indices(len(rows), min(PILOT_ROWS, 2**20 // rows.width + 64))
        lanes, rows = lanes.select(lane_indices), rows.select(row_indices)
        squared = pair_matrix(Packing(FLOAT64, frame), lanes, rows)
        return cls(lanes, rows, lane_indices, row_indices, frame, squared)

    def kth_smallest(self, share: float) -> np.ndarray:
        """For each lane, the squared distance within which this share of the rows lies, copies aside."""
        place = min(math.ceil(share * len(self.rows)), len(self.rows)) - 1
        return np.partition(np.where(self.squared > 0, self.squared, np.inf), place, axis=0)[place]

    def coarsest_screen(self, squared_reach: np.ndarray) -> Packing:
        """The fastest format that rules out nearly all pairs beyond each lane's reach."""
        reach = np.sqrt(squared_reach)
        needed = np.mean(self.squared <= squared_reach)
        return self._coarsest(lambda errors: np.mean(self.squared <= (reach + errors) ** 2) - needed)

    def coarsest_for_balls(self, lane_radii: np.ndarray, row_radii: np.ndarray) -> Packing:
        """The fastest format that leaves few pairs too near the edge of a ball to call. Radii are squared."""
        with np.errstate(invalid="ignore"):
            # NaN where there is no ball.
            to_edge = np.fmin(
                *(np.abs(np.sqrt(self.squared) - np.sqrt(radii)) for radii in (lane_radii, row_radii))
            )
        return self._coarsest(lambda errors: np.mean((to_edge > 0) & (to_edge <= errors)))

    def _coarsest(self, waste: Callable[[np.ndarray], Any]) -> Packing:
        """`waste` is the share of pairs that are measured needlessly, given each pair's rounding error."""
        for format in SCREEN_FORMATS[:-1]:
            packing = Packing(format, self.frame)
            errors = packing.rows(self.rows).errors[: len(self.rows), None]
            errors = errors + packing.rows(self.lanes).errors[: len(self.lanes)]
            with np.errstate(over="ignore"):
                tolerable = TOLERABLE_WASTE / (2 if format.is_coarse else 1)
                if waste(errors.astype(np.float64) / packing.unit) < tolerable:
                    return packing
        return Packing(FLOAT64, self.frame)

    def has_many_copies(self, *, among_lanes: bool = False) -> bool:
        """Whether a tenth of the rows are copies, or a hundredth are one row. Copies have equal distances."""
        squared = self.squared.T if among_lanes else self.squared
        weights = np.sqrt(np.arange(2, 2 + squared.shape[1])) / 1e5
        counts = np.unique(np.einsum("ij,j->i", squared, weights), return_counts=True)[1]
        return bool(len(counts) < 0.9 * len(squared) or counts.max() > max(0.01 * len(squared), 3))

    def has_contrast(self) -> bool:
        """Whether lanes are much nearer to some rows than to most, without which a tree cannot prune."""
        return bool(np.mean(4 * self.squared.min(axis=0) <= np.median(self.squared[::16], axis=0)) > 0.95)

    def is_sorted(self) -> bool:
        """Whether rows keep getting nearer, which in random order happens about ln n times."""
        return bool(
            (np.diff(np.minimum.accumulate(self.squared[:, ::4]), axis=0) < 0).sum(axis=0).mean() > 15
        )


def formats_for(packing: Packing, lanes: Rows, rows: Rows) -> tuple[Format, ...]:
    """To try for a sum. Where integers need close pairs computed one by one, those must be few."""
    if not packing.exact_when_close:
        return SUM_FORMATS
    frame = packing.frame
    pilot = Pilot.of(lanes, sample(rows, PILOT_LANES), frame)
    with np.errstate(over="ignore"):
        close = pilot.squared * frame.unit * frame.unit <= 2 * CLOSE * row_lengths(pilot.lanes, frame) ** 2
    return SUM_FORMATS if close.mean() < TOLERABLE_WASTE * min(rows.width / 64, 1) else (FLOAT32, FLOAT64)
