"""Searches with few queries, or with few rows, for distances and for products alike."""

import functools

import numpy as np

from fastgm.data import Rows
from fastgm.engine.pairs.passes import Block
from fastgm.engine.pairs.plan import blocks, plan_pass
from fastgm.engine.pairs.survey import SURVEY_BLOCK_ENTRIES, lengths_of
from fastgm.engine.tasks import settings
from fastgm.engine.tasks.runner import run_tasks
from fastgm.reductions.base import length
from fastgm.reductions.heap import Heaps, empty_heaps, merge_heaps
from fastgm.reductions.scan import scan
from fastgm.reductions.shortlist import choose_best
from fastgm.tiles.frame import SHORTEST_DISTANCE, Frame
from fastgm.tiles.packing import Packing
from fastgm.tiles.sweep import Pairs

# For this few queries, packing a row and filling a tile with it cost more than its products in float32.
MOST_SCANNED_QUERIES = 12
# A panel's values for this many rows fit the second-level cache, and the rows themselves the third.
MOST_LISTED_ROWS, MOST_LISTED_BYTES = 2**11, 2**23
# Ranking a shortlist takes time in the square of its length.
MOST_LISTED_K = 128


def scan_rows(queries: Rows, data: Rows, k: int, frame: Frame, *, distances: bool = True) -> Heaps:
    """Heaps of squared distances, or of negated products."""
    lengths_of(queries, frame)
    found = empty_heaps(len(queries), k)
    size = max(4 * SURVEY_BLOCK_ENTRIES // max(data.width, 128), 1)
    run_tasks(
        functools.partial(_scan_block, queries.read(0, len(queries)), k, frame, distances),
        # A task starts from the k-th values merged so far. That saves work and cannot change the result.
        ((Block.of(data, span), found.values[:, :1].copy()) for span in blocks(len(data), size)),
        lambda _, heaps: merge_heaps(found, 0, heaps),
        label="neighbours",
        total=-(-len(data) // size),
        task_bytes=(len(data) > size) * size * data.width * data.dtype.itemsize,
        uses_blas=False,
    )
    return found


def _scan_block(
    queries: np.ndarray, k: int, frame: Frame, distances: bool, task: tuple[Block, np.ndarray]
) -> Heaps:
    (block, limits), count = task, len(task[0].rows)
    found = empty_heaps(len(queries), min(k, count), limits)
    if not scan(queries, block.rows.read(0, count), block.span.start, frame, found, distances=distances):
        lengths_of(block.rows, frame)
    return found


def suits_shortlist(data: Rows, k: int) -> bool:
    """Its tasks write straight into the result, so cannot be sent to a cluster or saved."""
    current = settings.current()
    fits = len(data) <= MOST_LISTED_ROWS and len(data) * data.width * data.dtype.itemsize <= MOST_LISTED_BYTES
    return fits and k <= MOST_LISTED_K and current.client is None and current.checkpoint is None


def from_shortlists(queries: Rows, data: Rows, k: int, packing: Packing) -> Heaps:
    """Squared distances, or negated products, in ascending order."""
    rows, row_lengths = packing.rows(data), None if packing.distances else packed_lengths(data, packing)
    found = Heaps(np.empty((len(queries), k)), np.empty((len(queries), k), np.int64))

    def task(span: slice) -> None:
        block = queries.section(span.start, span.stop)
        lengths = None if row_lengths is None else [packed_lengths(block, packing), row_lengths]
        choose_best(packing.lanes(block), rows, packing, lengths, Heaps(*(part[span] for part in found)))

    size = plan_pass(len(queries), len(data), data.width, packing.format, Pairs.ALL).lanes_per_task
    # A block as stored, and twice as packed.
    lane_bytes = data.width * (queries.dtype.itemsize + 2 * packing.format.dtype.itemsize) + 32
    run_tasks(
        task,
        blocks(len(queries), size),
        lambda *_: None,
        label="neighbours",
        total=len(queries),
        amount=length,
        task_bytes=(len(queries) > size) * (size * lane_bytes + 1024 * len(data)),
        uses_blas=False,
    )
    return found


def packed_lengths(rows: Rows, packing: Packing) -> np.ndarray:
    """Upper bounds, which allow for squares that underflow. Refuses a bad row."""
    floor = 1e4 * SHORTEST_DISTANCE
    return (lengths_of(rows, packing.frame) + floor) * (packing.unit / packing.frame.unit) + floor
