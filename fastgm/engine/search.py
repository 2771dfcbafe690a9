"""Exact searches: nearest rows, and rows inside balls."""

import math
from dataclasses import dataclass

import numpy as np

from fastgm.data import Rows
from fastgm.engine.passes import pair_matrix, run_pass
from fastgm.engine.settings import require_memory
from fastgm.engine.survey import check_before_long_pass, choose_frame, is_small, sample
from fastgm.reductions.ball_counts import BallCounts, Balls, empty_balls
from fastgm.reductions.heap import Heaps, empty_heaps, sort_heaps
from fastgm.reductions.nearest import Nearest
from fastgm.tiles.formats import FLOAT64, SCREEN_FORMATS
from fastgm.tiles.frame import Frame
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs

PILOT_LANES, PILOT_ROWS = 64, 1024
# Computing this share of the pairs one by one costs about as much as the next finer format.
TOLERABLE_WASTE = 0.02
# Beyond this, keeping heaps for both sides of a task costs more than visiting pairs twice.
MOST_SYMMETRIC_K = 32


@dataclass(frozen=True)
class Pilot:
    """A small sample of a pass, and its true squared distances as [row, lane]."""

    lanes: Rows
    rows: Rows
    frame: Frame
    squared: np.ndarray

    @classmethod
    def of(cls, lanes: Rows, rows: Rows, frame: Frame) -> "Pilot":
        lanes, rows = (
            sample(lanes, PILOT_LANES, seed=1),
            sample(rows, min(PILOT_ROWS, 2**23 // rows.width + 8)),
        )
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


def _screen(lanes: Rows, rows: Rows, k: int) -> Packing:
    frame = choose_frame(rows)
    if is_small(len(lanes), len(rows), rows.width):
        return Packing(FLOAT64, frame)
    check_before_long_pass(lanes, rows, frame)
    pilot = Pilot.of(lanes, rows, frame)
    return pilot.coarsest_screen(pilot.kth_smallest(k / len(rows)))


def find_nearest(queries: Rows, data: Rows | None, k: int, *, skip_copies: bool = False) -> Heaps:
    """Squared distances and indices, ascending. With no `data`, among the other queries.

    With `skip_copies`, rows at distance 0 are passed over; where fewer than k remain, the last
    distances are infinite.
    """
    require_memory(16 * len(queries) * k, f"{k:,} neighbours of {len(queries):,} rows", "ask for fewer")
    rows = queries if data is None else data
    symmetric = data is None and k <= MOST_SYMMETRIC_K
    pairs = Pairs.UNORDERED if symmetric else Pairs.DISTINCT if data is None else Pairs.ALL
    found = empty_heaps(len(queries), k)
    reduction = Nearest(
        _screen(queries, rows, k), found, found if symmetric else None, skip_copies=skip_copies
    )
    run_pass(reduction, queries, rows, label="neighbours", pairs=pairs, lane_bytes=32 * k)
    sort_heaps(found)
    return found


def count_in_balls(
    first: Rows, first_squared_radii: np.ndarray, second: Rows, second_squared_radii: np.ndarray, *, k: int
) -> tuple[Balls, Balls]:
    """Each set's rows in the other's balls. A negative radius is no ball; a typical ball holds `k` rows."""
    balls = empty_balls(first_squared_radii), empty_balls(second_squared_radii)
    run_pass(BallCounts(_screen(first, second, k), *balls), first, second, label="ball counts")
    return balls
