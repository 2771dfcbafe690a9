"""What the engine learns about the data before a pass: its frame and its rows' lengths."""

import functools

import numpy as np

from fastgm.data import Rows
from fastgm.data.sampling import sample_indices
from fastgm.engine.pairs.plan import PAIR_OVERHEAD, blocks, work
from fastgm.engine.tasks.runner import mapped
from fastgm.errors import InputError
from fastgm.tiles.frame import SHORTEST_DISTANCE, Frame, frame_of
from fastgm.tiles.packing import row_lengths

SMALL_WORK = 1e8
FRAME_SAMPLE = 63
SURVEY_BLOCK_ENTRIES = 2**21


def is_small(lanes: int, rows: int, width: int) -> bool:
    """Whether float64 would finish before a faster format had been chosen."""
    return max(lanes, 64) * rows * (width + PAIR_OVERHEAD) < SMALL_WORK


def choose_frame(rows: Rows, *, centred: bool = True) -> Frame:
    # Small inputs are computed in float64, which hardly uses the frame.
    size = FRAME_SAMPLE if len(rows) > 4 * FRAME_SAMPLE else 5
    frame = frame_of(rows.take(sample_indices(len(rows), size)), centred=centred)
    if centred and frame.unit * SHORTEST_DISTANCE > 1:
        raise InputError(
            f"the rows of {rows.name} differ by about {1 / frame.unit:.0e}, so squared distances "
            "underflow float64; rescale the data"
        )
    return frame


def lengths_of(rows: Rows, frame: Frame) -> np.ndarray:
    """Every row's distance from the frame's centre, in its unit. Refuses a bad row."""
    size = max(SURVEY_BLOCK_ENTRIES // rows.width, 1)
    if len(rows) <= size:
        return row_lengths(rows, frame)
    sections = [rows.section(span.start, span.stop) for span in blocks(len(rows), size)]
    measure, label = functools.partial(row_lengths, frame=frame), f"checking {rows.name}"
    return np.concatenate(
        mapped(measure, sections, label=label, task_bytes=8 * SURVEY_BLOCK_ENTRIES, most_in_a_row=16)
    )


def check_before_long_pass(lanes: Rows, rows: Rows, frame: Frame) -> None:
    """Packing finds any bad row, but in a long pass the user should hear of it at the start."""
    if min(len(lanes), len(rows)) > 2**14 and work(len(lanes), len(rows), rows.width) > 2e12:
        lengths_of(lanes, frame)
        if rows is not lanes:
            lengths_of(rows, frame)
